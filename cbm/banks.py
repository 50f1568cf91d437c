"""A concept bank: which texts describe which classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Bank:
    """Concept texts and their classes, as parallel lists. A text that three classes list is three entries."""

    texts: tuple[str, ...]
    owners: tuple[int, ...]
    """Each entry's class. Empty in a flat bank, whose concepts belong to no class."""
    words: tuple[str, ...] = ()
    """A vocabulary, for the methods that find or name concepts of their own."""

    @property
    def concepts(self) -> tuple[str, ...]:
        """The distinct texts, in order of first appearance."""
        return tuple(dict.fromkeys(self.texts))

    def membership_CM(self, classes: int, texts: Sequence[str] | None = None) -> Tensor:
        """A boolean matrix of which classes list each of `texts`, by default each of `concepts`."""
        column = {text: index for index, text in enumerate(self.concepts)}
        membership_CM = torch.zeros(classes, len(column), dtype=torch.bool)
        if self.owners:
            membership_CM[list(self.owners), [column[text] for text in self.texts]] = True
        return membership_CM if texts is None else membership_CM[:, [column[text] for text in texts]]

    def by_class(self, classes: int) -> list[list[str]]:
        """Each class's distinct texts."""
        owned: list[dict[str, None]] = [{} for _ in range(classes)]
        for text, owner in zip(self.texts, self.owners, strict=False):
            owned[owner][text] = None
        return [list(texts) for texts in owned]

    def restricted(self, classes: Sequence[int]) -> "Bank":
        """A bank of only these classes' entries, with owners renumbered by their position in `classes`."""
        if not self.owners:
            return self
        place = {owner: index for index, owner in enumerate(classes)}
        kept = [index for index, owner in enumerate(self.owners) if owner in place]
        return replace(
            self, texts=tuple(self.texts[i] for i in kept), owners=tuple(place[self.owners[i]] for i in kept)
        )
