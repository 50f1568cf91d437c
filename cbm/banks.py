"""A concept bank: which texts describe which classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Bank:
    """Parallel lists of entries. A text that three classes list is three entries."""

    texts: tuple[str, ...]
    owners: tuple[int, ...]

    @property
    def concepts(self) -> tuple[str, ...]:
        """The distinct texts, in order of first appearance."""
        return tuple(dict.fromkeys(self.texts))

    def membership_CM(self, classes: int) -> Tensor:
        """Which classes list each of `concepts`."""
        column = {text: index for index, text in enumerate(self.concepts)}
        membership_CM = torch.zeros(classes, len(column), dtype=torch.bool)
        membership_CM[list(self.owners), [column[text] for text in self.texts]] = True
        return membership_CM

    def restricted(self, classes: Sequence[int]) -> "Bank":
        """The entries of some classes, whose owners are renumbered by their place in `classes`."""
        place = {owner: index for index, owner in enumerate(classes)}
        kept = [index for index, owner in enumerate(self.owners) if owner in place]
        return Bank(tuple(self.texts[i] for i in kept), tuple(place[self.owners[i]] for i in kept))
