"""Running a model's linear layers and 1 × 1 convolutions through oneDNN, in float32.

torch gives both to MKL, which runs them at under half the speed on AMD's processors with AVX-512. Without those
instructions MKL's linear layers are the faster ones, and are kept.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

_FEWEST_ROWS = 32
"""With fewer, reordering the weights for oneDNN costs more than it saves."""


def on_onednn(device: torch.device) -> AbstractContextManager[Any]:
    """Within this block and thread, oneDNN takes MKL's place. Results and gradients change only by rounding."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    in_float32 = device.type == "cpu" and not torch.is_autocast_enabled("cpu")  # torch itself gives it bfloat16.
    return _OneDnn() if in_float32 and has_both and torch.backends.mkldnn.enabled else nullcontext()


class _OneDnn(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (linear, conv2d) and not kwargs and args[0].dtype == torch.float32:
            if func is linear and self._has_avx512 and args[0].shape[:-1].numel() >= _FEWEST_ROWS:
                return _linear(*args)
            if func is conv2d and args[1].shape[2:] == (1, 1) and args[3:] == ((1, 1), (0, 0), (1, 1), 1):
                return _pointwise(*args[:3])
        return func(*args, **kwargs or {})


def _linear(given: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # oneDNN's own linear layer either needs tensors of its own layout or has no gradient. So each row is a pixel.
    image = given.reshape(1, -1, 1, given.shape[-1]).permute(0, 3, 1, 2)
    return _pointwise(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*given.shape[:-1], -1)


def _pointwise(images_BDHW: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.mkldnn_convolution(images_BDHW, weight, bias, (0, 0), (1, 1), (1, 1), 1)
