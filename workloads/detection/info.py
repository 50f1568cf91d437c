"""What a second model finds in images. It is kept in the feature store, under a card of its own."""

import shutil
from pathlib import Path

from cbm.errors import InputError
from workloads.encoders.info import LOCAL, EncoderInfo, EncoderRef, copy_name
from workloads.storage.checksums import VERSIONS
from workloads.storage.folders import open_folder, store_folder
from workloads.storage.hashing import digest, file_digest, named
from workloads.storage.home import Home, Value

KIND = "detections"
REGIONS = 8
"""DCBM's most regions of an image."""


class Detector(Value):
    FORMAT = "detections"
    name: str
    """A repository on the hub, a folder of weights, or a folder of annotations."""
    fingerprint: str
    weight_bytes: int = 0


class Detection(Value):
    """Either each class's concepts are looked for, or regions are proposed and the encoder embeds them."""

    detector: Detector
    prompts: dict[str, tuple[str, ...]] = {}
    """By class: its spoken name, then its concepts."""
    encoder: EncoderRef | None = None

    @property
    def name(self) -> str:
        return self.detector.name

    @property
    def info(self) -> EncoderInfo:
        own = self.encoder.info if self.encoder else None
        shape = (REGIONS, *own.shapes["embedding"]) if own else (max(map(len, self.prompts.values())) - 1,)
        return EncoderInfo(
            id=named(
                "regions" if own else "boxes",
                VERSIONS["detections"],
                self.detector.fingerprint,
                self.prompts,
                own and own.id,
            ),
            fingerprint=self.detector.fingerprint,
            shapes={KIND: shape},
            weight_bytes=self.detector.weight_bytes + (own.weight_bytes if own else 0),
        )


def detector_file(name: str) -> str:
    """A folder is known by its contents, and a repository by its name."""
    return f"encoders/{named('detector', _fingerprint(model_folder(name)) if name.startswith(LOCAL) else name)}.json"


def register_detector(home: Home, name: str) -> Detector:
    folder = model_folder(name)
    size = sum(file.stat().st_size for file in _files(folder))
    detector = Detector(name=name, fingerprint=_fingerprint(folder), weight_bytes=size)
    home.write(detector_file(name), detector)
    return detector


def copy_detector_to_home(home: Home, detection: Detection) -> None:
    detector = detection.detector

    def copy(folder: Path) -> None:
        for file in _files(model_folder(detector.name)):
            shutil.copyfile(file, folder / file.name)

    if detector.name.startswith(LOCAL):
        store_folder(home, copy_name(detector.fingerprint), copy)


def weights_of(home: Home, detector: Detector) -> Path:
    """The folder of those very weights, on this node."""
    copy = copy_name(detector.fingerprint)
    folder = open_folder(home, copy) if home.at(copy).has_folder() else model_folder(detector.name)
    if _fingerprint(folder) != detector.fingerprint:
        raise InputError(
            f"{detector.name!r} has changed. To detect again, delete {home.path(detector_file(detector.name))}."
        )
    return folder


def model_folder(name: str) -> Path:
    if name.startswith(LOCAL):
        folder = Path(name.removeprefix(LOCAL))
    else:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()
        try:
            folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
        except Exception as error:  # The hub fails in many ways.
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{name!r} cannot be downloaded ({cause}). A copy can be given as {LOCAL}FOLDER."
            ) from error
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise InputError(f"{folder} must hold a model of transformers: config.json, and weights in safetensors.")
    return folder


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix in (".json", ".txt", ".safetensors"))


def _fingerprint(folder: Path) -> str:
    return digest([(path.name, file_digest(path)) for path in _files(folder)])
