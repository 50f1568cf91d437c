"""A confirmed model on disk: its weights in safetensors, and in JSON all else that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cbm.errors import InputError
from cbm.explanations import Levels
from cbm.interface import Input, Model
from cbm.methods import METHODS
from workloads.encoders.info import EncoderRef
from workloads.storage import Home, Value
from workloads.trials.records import Job


class ModelInfo(Value):
    FORMAT = "model"
    method: str
    revision: int
    settings: dict[str, Any]
    classes: tuple[str, ...]
    encoder: EncoderRef
    input: Input | None
    arguments: dict[str, Any]
    """The arguments that rebuild the model's module, concept names included."""
    members: Sequence[Sequence[str]] | None = None


@dataclass(frozen=True)
class Predictions:
    """How a model did on the test images, in the test split's order."""

    labels_N: Tensor
    predictions_N: Tensor
    association_CM: Tensor
    examples_B: Tensor
    """The indices of a few example images. `scores_BM` holds the model's scores for them."""
    scores_BM: Tensor


def save_model(
    home: Home, job: Job, model: Model, levels: Levels | None, classes: Sequence[str], kind: Input | None
) -> str:
    folder = f"models/{job.key}"
    info = ModelInfo(
        method=job.setup.method,
        revision=job.setup.revision,
        settings=job.settings,
        classes=tuple(classes),
        encoder=job.setup.encoder,
        input=kind,
        arguments=model.arguments,
        members=model.members,
    )
    home.write_tensors(f"{folder}/model.safetensors", model.state_dict(), "model")
    if levels:
        home.write_tensors(f"{folder}/levels.safetensors", vars(levels), "model")
    home.write(f"{folder}/model.json", info)
    return folder


def read_model(home: Home, folder: str) -> tuple[ModelInfo, Model]:
    info = home.read(f"{folder}/model.json", ModelInfo)
    if info.method not in METHODS or info.revision > METHODS[info.method].revision:
        raise InputError(
            f"{home.path(folder)} is a model of {info.method!r} at revision {info.revision}, which this cbmlab lacks. "
            "Upgrade it."
        )
    model = METHODS[info.method].model(**info.arguments)
    model.load_state_dict(home.read_tensors(f"{folder}/model.safetensors", "model")[0])
    model.members = info.members
    return info, model.eval().requires_grad_(False)


def read_levels(home: Home, folder: str) -> Levels:
    return Levels(**home.read_tensors(f"{folder}/levels.safetensors", "model")[0])


def save_predictions(home: Home, folder: str, outcomes: Predictions) -> None:
    home.write_tensors(f"{folder}/test.safetensors", vars(outcomes), "model")


def read_predictions(home: Home, folder: str) -> Predictions:
    return Predictions(**home.read_tensors(f"{folder}/test.safetensors", "model")[0])


def check_model(home: Home, folder: str, tested: bool) -> None:
    """Raise Damaged if a saved model's files are damaged. One that was deleted altogether, to save space, passes."""
    if home.names(folder):
        if read_model(home, folder)[1].bottleneck:
            read_levels(home, folder)
        if tested:
            read_predictions(home, folder)
