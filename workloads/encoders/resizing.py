"""An encoder's resize and crop on tensors of bytes, which torch does several times as fast as Pillow."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from open_clip.transform import MaybeConvertMode
from PIL import Image
from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize
from torchvision.transforms.v2.functional import center_crop, resize

_FILTERS = (InterpolationMode.BICUBIC, InterpolationMode.BILINEAR)


def in_torch(geometry: Compose) -> Callable[[Image.Image], np.ndarray] | None:
    """The same steps for RGB images, within 2 levels of 255 of Pillow's pixels. None if torch lacks one of them."""
    steps = [step for step in geometry.transforms if not isinstance(step, MaybeConvertMode)]
    known = all(type(step) is CenterCrop or (type(step) is Resize and step.interpolation in _FILTERS) for step in steps)
    return partial(_apply, steps) if known else None


def _apply(steps: list[Resize | CenterCrop], image: Image.Image) -> np.ndarray:
    pixels_3HW = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    for step in steps:
        if isinstance(step, Resize):
            pixels_3HW = resize(pixels_3HW, step.size, step.interpolation, step.max_size, antialias=True)
        else:
            pixels_3HW = center_crop(pixels_3HW, step.size)
    return pixels_3HW.permute(1, 2, 0).numpy()
