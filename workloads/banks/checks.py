"""Checks that find likely problems in a concept bank, before anything is trained on it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from cbm.banks import Bank
from cbm.config import Quantile
from cbm.methods.ps_cbm.selection import measure_affinities, select
from cbm.rows.reading import Rows
from workloads.parsing.class_names import spoken, squashed


def text_findings(by_class: Mapping[str, Sequence[str]], flat: Sequence[str]) -> dict[str, Any]:
    """A bank's counts, repeats and concepts that name their class. A flat bank is checked against every class."""
    said = {name: _words(one) for name, one in zip(by_class, spoken(list(by_class)), strict=True)}
    spellings, owners = defaultdict(list), defaultdict(set)
    for name, own in ({None: flat} if flat else by_class).items():
        for text in own:
            spellings[name, squashed(text)].append(text)
            owners[text].add(name)
    words = {text: _words(text) for text in owners}
    return {
        "classes": len(by_class),
        "entries": sum(map(len, spellings.values())),
        "concepts": len(owners),
        "shared": sum(len(names) > 1 for names in owners.values()),
        "classes_without_concepts": [name for name, own in by_class.items() if not own and not flat],
        "repeats": [{"class": name, "concepts": texts} for (name, _), texts in spellings.items() if len(texts) > 1],
        "name_the_class": [
            {"class": name, "concept": text}
            for name, own in by_class.items()
            for text in dict.fromkeys(flat or own)
            if said[name].strip() and said[name] in words[text]
        ],
    }


def selection_findings(
    bank: Bank,
    classes: Sequence[str],
    images_NE: Rows,
    labels_N: Tensor,
    text_ME: Tensor,
    thresholds: tuple[float | Quantile, float | Quantile],
    max_exclusive: int,
) -> dict[str, Any]:
    """What PS-CBM's filtering, merging and pruning would leave of a bank."""
    owners_M = torch.tensor(bank.owners)
    affinities = measure_affinities(images_NE, labels_N, text_ME, owners_M)
    found = select(affinities, text_ME, owners_M, len(classes), *thresholds, max_exclusive)
    groups: dict[int, dict[str, None]] = defaultdict(dict)
    for entry, leader in enumerate(found.leaders.tolist()):
        if leader >= 0:
            groups[leader] |= dict.fromkeys([bank.texts[leader], bank.texts[entry]])
    return {
        "training_images": len(labels_N),
        "confidence_threshold": found.confidence_threshold,
        "merge_threshold": found.merge_threshold,
        "after_filtering": int((found.leaders >= 0).sum()),
        "after_merging": len(groups),
        "after_pruning": len(found.kept),
        "merges": [list(texts) for texts in groups.values() if len(texts) > 1],
        "classes_left_without": [name for name, own in zip(classes, found.membership, strict=True) if not own.any()],
    }


def _words(text: str) -> str:
    """The text's words in lower case, without plural s and with a space at each end, so that whole words match."""
    return " " + "".join(f"{word.removesuffix('s')} " for word in re.findall(r"[^\W_]+", text.casefold()))
