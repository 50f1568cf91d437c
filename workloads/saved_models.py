"""A confirmed model on disk: its weights in safetensors, and in JSON all else that it needs."""

from collections.abc import Sequence
from typing import Any

from cbm.interface import Input, Model
from cbm.methods import METHODS
from workloads.cards import EncoderRef
from workloads.home import Home, Value
from workloads.records import Job


class ModelCard(Value):
    method: str
    revision: int
    settings: dict[str, Any]
    classes: tuple[str, ...]
    encoder: EncoderRef
    input: Input | None
    arguments: dict[str, Any]
    """What rebuilds the module, concept names included."""


def save_model(home: Home, job: Job, model: Model, classes: Sequence[str], kind: Input | None) -> str:
    folder = f"models/{job.key}"
    card = ModelCard(
        method=job.setup.method,
        revision=job.setup.revision,
        settings=job.settings,
        classes=tuple(classes),
        encoder=job.setup.encoder,
        input=kind,
        arguments=model.arguments,
    )
    home.write_tensors(f"{folder}/model.safetensors", model.state_dict())
    home.write(f"{folder}/model.json", card)
    return folder


def read_model(home: Home, folder: str) -> tuple[ModelCard, Model]:
    card = home.read(f"{folder}/model.json", ModelCard)
    model = METHODS[card.method].model(**card.arguments)
    model.load_state_dict(home.read_tensors(f"{folder}/model.safetensors")[0])
    return card, model.eval()
