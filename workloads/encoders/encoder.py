"""An open_clip model, ready to turn images and texts into features."""

import copy
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from open_clip import convert_weights_to_lp
from open_clip.transform import ResizeKeepRatio
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import Compose, Normalize, Resize, ToTensor

from cbm.errors import Damaged, InputError, logged
from cbm.inputs import Input, base_and_grid
from search_spaces.study_file.study import TIMM
from workloads.encoders.gpus import telling_gpu_errors_apart
from workloads.encoders.image_only import load_image_only, weightless_image_only
from workloads.encoders.info import LOCAL, EncoderInfo, EncoderRef, Shapes, info_file, loadable_name, write_info
from workloads.encoders.onednn import on_onednn
from workloads.encoders.texts import embed_texts
from workloads.encoders.towers import USUAL, Tower, coarser, tower_of
from workloads.encoders.weights import cut_texts, load_checkpoint, weightless_tower
from workloads.storage import VERSIONS, Home, named

_HALVES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
_Queued = tuple[dict[Input, Tensor], Tensor]
"""A batch's features, and whether all are finite. A GPU fills them in when it gets to that batch."""


class _FromPixels(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, tower: Tower, standardise: Normalize) -> None:
        super().__init__()
        self.tower = tower
        self.register_buffer("mean", torch.tensor(standardise.mean).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(standardise.std).view(-1, 1, 1))

    def forward(self, pixels_BHW3: Tensor, wanted: Collection[Input] = USUAL) -> dict[Input, Tensor]:
        with on_onednn(pixels_BHW3.device) if self.tower.shortcuts else nullcontext():
            return self.tower((pixels_BHW3.permute(0, 3, 1, 2) / 255).sub_(self.mean).div_(self.deviation), wanted)


class Encoder:
    """A loaded image-text model. Texts run in float32.

    Images run in float16 on a GPU unless that overflows. On a CPU they run in float32, or in `bfloat16` if asked.
    """

    def __init__(self, home: Home, name: str, device: torch.device, bfloat16: bool = False) -> None:
        model, transform, self._tokenizer, self.fingerprint = (
            load_image_only(name) if name.startswith(TIMM) else load_checkpoint(home, name)
        )
        *geometry, to_tensor, standardise = transform.transforms
        if not (isinstance(to_tensor, ToTensor) and isinstance(standardise, Normalize)):
            raise InputError("it prepares images in a way that cbmlab does not know. Use a fixed-size model")
        self.device = device
        self.precision = "float16" if device.type == "cuda" else "bfloat16" if bfloat16 else "float32"
        self.model = model.requires_grad_(False).to(device)
        if self.precision == "bfloat16":  # Autocast would convert frozen weights again for every batch.
            convert_weights_to_lp(model.visual, torch.bfloat16)
        self.tower = tower_of(model.visual)
        for layer in self.tower.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        self.geometry = Compose(geometry)
        """The resize and crop of open_clip's transform. Its other steps run on whole batches, on the device."""
        self._most_images: int | None = None
        self._from_pixels = _FromPixels(self.tower, standardise).to(device)

    def to_crop(self, points_P2: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Where an image's points lie in the encoder's crop, as x and y from 0 to 1. Points outside it are NaN."""
        blank = Image.new("L", size)
        for step in self.geometry.transforms:
            before, blank = np.array(blank.size), step(blank)
            # A step that does not scale the image crops or pads it about its centre.
            scales = isinstance(step, Resize | ResizeKeepRatio)
            points_P2 = points_P2 * blank.size / before if scales else points_P2 + (blank.size - before) / 2
        points_P2 = points_P2 / blank.size
        return np.where(((points_P2 >= 0) & (points_P2 <= 1)).all(1, keepdims=True), points_P2, np.nan)

    def fresh_tower(self) -> nn.Module:
        """A copy of the image tower that takes raw pixels, for a method to tune."""
        return copy.deepcopy(self._from_pixels)

    @torch.inference_mode()
    def images(
        self, pixels: Sequence[np.ndarray], inputs: Collection[Input], lock: AbstractContextManager | None = None
    ) -> dict[Input, Tensor]:
        """Encode a batch, given in parts of images × height × width × 3, to unnormalised float16 on the CPU.

        Threads that share the encoder must share a `lock`. It is free while a GPU computes, so that another thread can
        queue its batch meanwhile. Where a GPU runs out of memory, this batch and all later ones go through in parts.
        """
        on_gpu = self.device.type == "cuda"
        shape = (sum(map(len, pixels)), *pixels[0].shape[1:])
        pixels_BHW3 = torch.empty(shape, dtype=torch.uint8, pin_memory=on_gpu)
        np.concatenate(pixels, out=pixels_BHW3.numpy())
        with lock or nullcontext():
            in_float16 = self.precision == "float16"
            parts = self._queue_in_parts(pixels_BHW3, inputs)
            if on_gpu:
                ready = torch.cuda.Event(blocking=True)  # Waiting for it then takes no core from the decoders.
                ready.record(torch.cuda.current_stream(self.device))
        if on_gpu:
            with telling_gpu_errors_apart():
                ready.synchronize()
        if all(finite for _, finite in parts):
            return {kind: torch.cat([features[kind] for features, _ in parts]) for kind in inputs}
        if not in_float16:
            raise InputError("the encoder gives features that are NaN or beyond half precision. Check its weights.")
        logged("The encoder overflowed in float16, so it goes on in float32, which is slower.")
        self.precision = "float32, after float16 overflowed"
        return self.images(pixels, inputs, lock)

    def _queue_in_parts(self, pixels_BHW3: Tensor, inputs: Collection[Input]) -> list[_Queued]:
        while True:
            batches = pixels_BHW3.split(self._most_images or len(pixels_BHW3))
            try:
                with telling_gpu_errors_apart():
                    return [self._queue(batch, inputs) for batch in batches]
            except torch.OutOfMemoryError:
                if len(batches[0]) == 1:
                    raise
                self._most_images = len(batches[0]) // 2

    def _queue(self, pixels_BHW3: Tensor, inputs: Collection[Input]) -> _Queued:
        on_gpu, sources = self.device.type == "cuda", {kind: base_and_grid(kind) for kind in inputs}
        pixels_BHW3 = pixels_BHW3.to(self.device, non_blocking=on_gpu)
        with torch.autocast(self.device.type, _HALVES.get(self.precision), enabled=self.precision in _HALVES):
            features = self._from_pixels(pixels_BHW3, {base for base, _ in sources.values()})
        features |= {kind: coarser(features[base], grid) for kind, (base, grid) in sources.items() if grid}
        halves = {kind: features[kind].half() for kind in inputs}
        finite = torch.stack([values.isfinite().all() for values in halves.values()]).all()
        copies = {kind: values.to("cpu", non_blocking=on_gpu) for kind, values in halves.items()}
        return copies, finite.to("cpu", non_blocking=on_gpu)

    @torch.inference_mode()
    def texts(self, texts: Sequence[str]) -> Tensor:
        tokens_NT = self._tokenizer(list(texts)).to(self.device)
        with on_onednn(self.device):
            return embed_texts(self.model, tokens_NT).float().cpu()

    def cut(self, texts: Sequence[str]) -> list[str]:
        return cut_texts(self._tokenizer, texts)


def load_encoder(home: Home, encoder: EncoderRef, device: str, bfloat16: bool = False) -> Encoder:
    """Load an encoder, and check that its weights are those that made the stored features."""
    try:
        name = loadable_name(home, encoder.name, encoder.info.fingerprint)
        loaded = Encoder(home, name, torch.device(device), bfloat16)
    except Damaged:
        raise
    except InputError as error:
        raise InputError(f"encoder {encoder.name!r}: {error}.") from error
    if loaded.fingerprint != encoder.info.fingerprint:
        raise InputError(
            f"encoder {encoder.name!r} is no longer the one that made the stored features. To go on with it "
            f"as it is now, which encodes everything again, delete {home.path(info_file(encoder.name))}."
        )
    return loaded


def weightless(name: str) -> Tower:
    """Check a name and build its image tower on the meta device."""
    return tower_of((weightless_image_only if name.startswith(TIMM) else weightless_tower)(name))


def blank_images(tower: Tower, count: int) -> Tensor:
    """A batch of zeros in the shape that the tower takes, on its device."""
    size: Any = tower.visual.image_size
    height, width = (size, size) if isinstance(size, int) else size
    return torch.zeros(count, 3, height, width, device=next(tower.parameters()).device)


def expected_shapes(name: str) -> Shapes:
    """Check a name and work out its features' shapes, without its weights."""
    return _shapes(weightless(name))


def register(home: Home, name: str) -> EncoderInfo:
    """Fetch and load an encoder once, and store its EncoderInfo."""
    encoder = Encoder(home, name, torch.device("cpu"))
    label = Path(name.removeprefix(LOCAL)).name if name.startswith(LOCAL) else name
    info = EncoderInfo(
        id=named(label, VERSIONS["encoder"], encoder.fingerprint),
        fingerprint=encoder.fingerprint,
        shapes=_shapes(encoder.tower),
        weight_bytes=sum(weight.nbytes for weight in encoder.model.parameters()),
    )
    write_info(home, name, info, encoder.tower.projection_DE())
    return info


@torch.no_grad()
def _shapes(tower: Tower) -> Shapes:
    return {kind: tuple(values.shape[1:]) for kind, values in tower(blank_images(tower, 1)).items()}
