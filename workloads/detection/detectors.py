"""A detection worker's job, through transformers: one shard's boxes or regions into the feature store."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn.functional import logsigmoid, pad
from torchvision.ops import box_convert, nms

from cbm.errors import InputError
from workloads.datasets.shards import read_shard
from workloads.detection.info import KIND, REGIONS, Detection, weights_of
from workloads.encoders.encoder import load_encoder
from workloads.features.decoders import decoded
from workloads.features.encoding import EncodeJob, Report
from workloads.features.store import feature_file, write_features
from workloads.storage import Home

_SHORTEST, _LONGEST = 320, 800
"""The range of an image's short side, for the proposer. Enlarging a thumbnail further shows it nothing new."""
_MOST_OVERLAP, _LEAST_SIDE = 0.5, 4


class DetectionWorker:
    def __init__(self, home: Home, detection: Detection, device: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._home, self._detection, self._info, self._lock = home, detection, detection.info, threading.Lock()
        folder, encoder = weights_of(home, detection.detector), detection.encoder
        self._encoder = load_encoder(home, encoder, device) if encoder else None
        try:
            self._model: Any = (Proposer if encoder else Grounder)(folder, device)
        except (OSError, ValueError) as error:
            kind = "an object detector" if encoder else "an open-vocabulary detector"
            raise InputError(f"{detection.name!r} is not {kind} of transformers ({str(error)[:120]!r}).") from error

    def run(self, job: EncodeJob, report: Report | None = None) -> None:
        """Store a shard's detections. It makes no reports, so its images count once it is finished."""
        assert job.shard is not None
        offsets = job.offsets.get(KIND)
        if self._home.exists(feature_file(self._info, KIND, job.shard, offsets)):
            return
        keys, rows, wanted, length = [], [], set(offsets or ()), self._info.shapes[KIND][0]
        for place, (key, sample) in enumerate(read_shard(self._home, job.shard)):
            keys.append(key)
            if offsets is None or place in wanted:
                with self._lock:
                    found = self._find(decoded(job.shard, key, sample), sample.class_name)
                rows.append(pad(found, (0, 0) * (found.ndim - 1) + (0, length - len(found))).half())
        write_features(self._home, self._info, KIND, job.shard, keys, torch.stack(rows), offsets)

    def _find(self, image: Image.Image, class_name: str) -> Tensor:
        if self._encoder is None:
            name, *concepts = self._detection.prompts[class_name]
            return self._model.scores(image, name, concepts)
        crops = [np.array(self._encoder.geometry(image.crop(box)))[None] for box in self._model.boxes(image)]
        if not crops:
            return torch.zeros(0, self._info.shapes[KIND][1])
        return self._encoder.images(crops, ["embedding"])["embedding"]


def _loaded(kind: Any, folder: Path, device: str) -> Any:
    model, found = kind.from_pretrained(folder, output_loading_info=True)
    if found["missing_keys"]:
        raise ValueError(f"its weights lack {min(found['missing_keys'])}")
    return model.eval().to(device)


class Proposer:
    """A detector of DETR's kind. Its boxes are used, and its labels are not."""

    def __init__(self, folder: Path, device: str) -> None:
        self._model = _loaded(transformers.AutoModelForObjectDetection, folder, device)
        self._processor = transformers.AutoImageProcessor.from_pretrained(folder)

    @torch.inference_mode()
    def boxes(self, image: Image.Image) -> list[Any]:
        """The most confident boxes that do not overlap much, as left, top, right and bottom."""
        side = min(_LONGEST, max(_SHORTEST, min(image.size)))
        given = self._processor(image, size={"shortest_edge": side, "longest_edge": 2 * side}, return_tensors="pt")
        outputs = self._model(**given.to(self._model.device))
        (found,) = self._processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        boxes_X4 = found["boxes"].cpu().clamp_min(0).minimum(torch.tensor(image.size * 2)).round()
        large_X = (box_convert(boxes_X4, "xyxy", "xywh")[:, 2:] >= _LEAST_SIDE).all(1)
        kept = nms(boxes_X4[large_X], found["scores"].cpu()[large_X], _MOST_OVERLAP)[:REGIONS]
        return boxes_X4[large_X][kept].int().tolist()


class Grounder:
    """An open-vocabulary detector: Grounding DINO, which scores a caption's tokens, or OWL, which scores texts."""

    def __init__(self, folder: Path, device: str) -> None:
        self._model = _loaded(transformers.AutoModelForZeroShotObjectDetection, folder, device)
        self._processor = transformers.AutoProcessor.from_pretrained(folder)

    @torch.inference_mode()
    def scores(self, image: Image.Image, name: str, concepts: Sequence[str]) -> Tensor:
        """Each concept's score at its best box. For Grounding DINO, it is the geometric mean over its tokens."""
        if not hasattr(self._model.config, "max_text_len"):
            return self._logits(image, [list(concepts)], truncation=True).sigmoid().amax(0)
        scores = []
        for caption, spans in self._captions(name, concepts):
            logs_QT = logsigmoid(self._logits(image, caption))
            offsets = self._processor.tokenizer(caption, return_offsets_mapping=True)["offset_mapping"]
            for start, end in spans:
                own = [token for token, (first, last) in enumerate(offsets) if start <= first < last <= end]
                scores.append(logs_QT[:, own].mean(1).amax().exp().nan_to_num())
        return torch.stack(scores)

    def _logits(self, image: Image.Image, text: Any, **options: Any) -> Tensor:
        given = self._processor(images=image, text=text, return_tensors="pt", **options)
        return self._model(**given.to(self._model.device)).logits[0].float().cpu()

    def _captions(self, name: str, concepts: Sequence[str]) -> Iterator[tuple[str, list[tuple[int, int]]]]:
        """Yield captions of as many concepts as fit, with their spans. The class name opens each, to steady boxes."""

        def fits(text: str) -> bool:
            return len(self._processor.tokenizer(text)["input_ids"]) <= self._model.config.max_text_len

        opening, *phrases = (" ".join(t.lower().replace(".", " ").replace("?", " ").split()) for t in (name, *concepts))
        caption, spans = f"{opening} .", list[tuple[int, int]]()
        for phrase in phrases:
            if spans and not fits(f"{caption} {phrase} ."):
                yield caption, spans
                caption, spans = f"{opening} .", []
            spans.append((len(caption) + 1, len(caption) + 1 + len(phrase)))
            caption += f" {phrase} ."
            if not fits(caption):
                raise InputError(f"the concept {phrase!r} is too long for the detector. Shorten it.")
        yield caption, spans
