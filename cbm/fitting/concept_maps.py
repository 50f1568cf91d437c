"""The two bottleneck models that most methods return: dot products with concept vectors, and a small network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cbm.interface import Model, Task, stacked


class Projecting(Model):
    """Scores a concept by the image's dot product with its vector. The last `learned` vectors are trained ones."""

    bottleneck = True
    fixed_ME: Tensor

    def __init__(self, width: int, classes: int, concepts: Sequence[str], unit: bool = False, learned: int = 0) -> None:
        """With `unit`, the image is scaled to unit length first."""
        super().__init__(len(concepts), classes, concepts)
        self.arguments |= {"width": width, "unit": unit, "learned": learned}
        self.register_buffer("fixed_ME", torch.zeros(len(concepts) - learned, width))
        self.learned_ME = nn.Parameter(torch.zeros(learned, width))

    @torch.no_grad()
    def set_vectors(self, vectors_ME: Tensor) -> None:
        self.fixed_ME.copy_(vectors_ME[: len(self.fixed_ME)])
        self.learned_ME.copy_(vectors_ME[len(self.fixed_ME) :])

    def scores(self, features: Tensor) -> Tensor:
        images_BE = normalize(features, dim=1) if self.arguments["unit"] else features
        return torch.cat([images_BE @ self.fixed_ME.T, images_BE @ self.learned_ME.T], dim=1)


class Detecting(Model):
    """A concept's score is its logit from linear maps, with a ReLU between each two."""

    bottleneck = True

    def __init__(self, width: int, classes: int, concepts: Sequence[str], layers: int) -> None:
        super().__init__(len(concepts), classes, concepts)
        self.arguments |= {"width": width, "layers": layers}
        self.layer = nn.Sequential(nn.Linear(width, len(concepts)))
        for _ in range(layers - 1):
            self.layer.extend([nn.ReLU(), nn.Linear(len(concepts), len(concepts))])

    def scores(self, features: Tensor) -> Tensor:
        return self.layer(features)


def unit_texts(task: Task, texts: Sequence[str]) -> Tensor:
    return normalize(stacked(task.text_vectors, texts), dim=1).to(task.device)


def nearest_words(task: Task, vectors_ME: Tensor, words: Sequence[str]) -> list[str]:
    """Name each vector after its nearest word, with a prefix that marks the name as approximate."""
    words_WE = unit_texts(task, words)
    nearest = torch.cat([(part @ words_WE.T).argmax(1) for part in vectors_ME.detach().split(256)])
    return [Model.NEAR + words[index] for index in nearest.tolist()]
