"""Classification by class name, with no training."""

from collections.abc import Sequence

import torch
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn.functional import normalize

from cbm.banks import Bank
from cbm.config import Config
from cbm.interface import Method, Model, Needs, Task, stacked


class ZeroShotConfig(Config):
    templates: list[str] = Field(default=["a photo of a {}."], min_length=1)
    """A class's vector is the mean over these prompts, with its name in place of `{}`."""

    @field_validator("templates")
    @classmethod
    def _name_the_class(cls, templates: list[str]) -> list[str]:
        if not all("{}" in template for template in templates):
            raise ValueError("every template needs {} where the class name goes")
        return templates


class ZeroShot(Model):
    """Classifies by cosine with the class prompts. It also scores a bank's concepts by cosine, but not to predict."""

    text_ME: Tensor

    def __init__(self, width: int, classes: int, concepts: Sequence[str] | None = None) -> None:
        super().__init__(width, classes, concepts)
        self.register_buffer("text_ME", torch.zeros(len(concepts or ()), width))

    def trained_weights(self) -> int:
        return 0

    def concept_scores(self, scores_BM: Tensor) -> Tensor:
        return scores_BM @ self.text_ME.T

    def scores(self, features: Tensor) -> Tensor:
        return normalize(features, dim=1)


def _prompts(config: ZeroShotConfig, classes: Sequence[str]) -> tuple[str, ...]:
    return tuple(template.replace("{}", name) for name in classes for template in config.templates)


def needs(config: ZeroShotConfig, classes: Sequence[str], bank: Bank | None) -> Needs:
    return Needs("embedding", texts=_prompts(config, classes) + (bank.concepts if bank else ()))


@torch.no_grad()
def fit(config: ZeroShotConfig, task: Task) -> Model:
    prompts = normalize(stacked(task.text_vectors, _prompts(config, task.classes)), dim=1)
    vectors_CE = normalize(prompts.unflatten(0, (len(task.classes), -1)).mean(1), dim=1)
    model = ZeroShot(vectors_CE.shape[1], len(task.classes), task.bank.concepts if task.bank else None)
    if task.bank:
        model.text_ME.copy_(normalize(stacked(task.text_vectors, task.bank.concepts), dim=1))
        model.membership_CM.copy_(task.bank.membership_CM(len(task.classes)))
    model.head.weight.copy_(100 * vectors_CE)  # CLIP's own scale; it changes no prediction.
    model.head.bias.zero_()
    return model.to(task.device)


_SPACE = {"templates": [["a photo of a {}."], ["{}"]]}
METHOD = Method(ZeroShotConfig, ZeroShot, needs, fit, needs_follow=("templates",), accepts_bank=True, space=_SPACE)
