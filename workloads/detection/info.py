"""Describing a detector and what it finds in images, which the feature store holds under an EncoderInfo of its own."""

from pathlib import Path

from cbm.errors import InputError
from workloads.encoders.info import LOCAL, EncoderInfo, EncoderRef, files_digest, loadable_name
from workloads.storage import VERSIONS, Home, Value, named

KIND = "detections"
REGIONS = 8
"""The most regions that DCBM takes from an image."""


class Detector(Value):
    FORMAT = "detections"
    name: str
    """A repository on the hub, a folder of weights, or a folder of annotations."""
    fingerprint: str
    weight_bytes: int = 0


class Detection(Value):
    """A detection task: to look for each class's concepts, or to propose regions for the encoder to embed."""

    detector: Detector
    prompts: dict[str, tuple[str, ...]] = {}
    """For each class, its spoken name and then its concepts."""
    encoder: EncoderRef | None = None

    @property
    def name(self) -> str:
        return self.detector.name

    @property
    def info(self) -> EncoderInfo:
        own = self.encoder.info if self.encoder else None
        shape = (REGIONS, *own.shapes["embedding"]) if own else (max(map(len, self.prompts.values())) - 1,)
        made_by = VERSIONS["detections"], self.detector.fingerprint, self.prompts, own and own.id
        return EncoderInfo(
            id=named("regions" if own else "boxes", *made_by),
            fingerprint=self.detector.fingerprint,
            shapes={KIND: shape},
            weight_bytes=self.detector.weight_bytes + (own.weight_bytes if own else 0),
        )


def detector_file(name: str) -> str:
    """Where the home records a detector. A folder is known by its contents, and a repository by its name."""
    return f"encoders/{named('detector', files_digest(model_files(name)) if name.startswith(LOCAL) else name)}.json"


def register_detector(home: Home, name: str) -> Detector:
    files = model_files(name)
    detector = Detector(name=name, fingerprint=files_digest(files), weight_bytes=sum(f.stat().st_size for f in files))
    home.write(detector_file(name), detector)
    return detector


def weights_of(home: Home, detector: Detector) -> Path:
    """The detector's folder on this node. Raises InputError if its weights have changed since it was registered."""
    name, files = detector.name, model_files(loadable_name(home, detector.name, detector.fingerprint))
    if files_digest(files) != detector.fingerprint:
        raise InputError(f"{name!r} has changed. To detect again, delete {home.path(detector_file(name))}.")
    return files[0].parent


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


def model_files(name: str) -> list[Path]:
    return sorted(path for path in model_folder(name).glob("[!.]*") if path.suffix in (".json", ".txt", ".safetensors"))
