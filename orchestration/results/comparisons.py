"""Comparing two rows on the same test images: the winner's lead, and the pairs that a user asks for."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orchestration.results.row import Comparison, Lead, Row
from orchestration.results.significance import holm, paired_test, signed_rank
from orchestration.search.cells import Imported
from orchestration.search.history import History
from workloads.trials.model_files import has_model, read_predicted
from workloads.truth.predictions import stored_given

LEVEL = 0.05


@dataclass(eq=False)
class Entry:
    """A row, with where it comes from."""

    row: Row
    history: History
    """The history of its cell. An imported row has that of a cell with the same test images."""
    imported: Imported | None = None

    @cached_property
    def right_SN(self) -> np.ndarray | None:
        """Whether each seed got each test image right. None without a test score, or if the models were deleted."""
        home, folders = self.history.home, self.history.model_folders()
        if self.imported:
            given = stored_given(home, self.imported.stored)
            return given.predictions_SN == given.labels_N
        if self.row["accuracy"] is None or not all(has_model(home, folder) for folder in folders):
            return None
        return np.stack([read_predicted(home, folder).right_N for folder in folders])


def lead(first: Entry, second: Entry) -> Lead | None:
    if first.right_SN is None or second.right_SN is None:
        return None
    low, high, _ = paired_test(first.right_SN, second.right_SN)
    margin, significant = first.row["accuracy"] - second.row["accuracy"], _verdict(low > 0 or high < 0, first, second)
    return {"over": second.row.row, "by": margin, "low": low, "high": high, "significant": significant}


def _verdict(beyond_noise: bool, *entries: Entry) -> bool | None:
    # One seed cannot show how much of a difference is the luck of training.
    return None if beyond_noise and min(entry.row.seeds for entry in entries) == 1 else beyond_noise


def compare(entries: Sequence[Entry], pairs: Sequence[tuple[str, str]]) -> list[tuple[Entry, Comparison]]:
    """Compare each pair of rows in every table where both have a test score. Returns each result with its first row.

    Holm's correction covers all of them. A pair that meets on several datasets also gets a signed-rank test over those.
    """
    by_place = {(entry.row.conditions, entry.row.row): entry for entry in entries}
    met = [
        (first, second, found)
        for name, other in dict.fromkeys(pairs)
        for first in entries
        if first.row.row == name
        and (second := by_place.get((first.row.conditions, other)))
        and (found := lead(first, second))
    ]
    p_values = [paired_test(first.right_SN, second.right_SN)[2] for first, second, _ in met]  # type: ignore[arg-type]
    results: list[tuple[Entry, Comparison]] = []
    series = defaultdict[tuple, list[Comparison]](list)
    for (first, second, found), p, adjusted in zip(met, p_values, holm(p_values), strict=True):
        verdict, row = _verdict(adjusted < LEVEL, first, second), first.row
        results.append((first, {**found, "significant": verdict, "p": p, "p_holm": adjusted, "across_datasets": None}))
        series[row.row, found["over"], row.class_count, row.shots, row.encoder].append(results[-1][1])
    several = [own for own in series.values() if len(own) > 1]
    p_values = [signed_rank([one["by"] for one in own]) for own in several]
    for own, p, adjusted in zip(several, p_values, holm(p_values), strict=True):
        across = {"datasets": len(own), "by": statistics.fmean(one["by"] for one in own), "p": p, "p_holm": adjusted}
        for one in own:
            one["across_datasets"] = across
    return results
