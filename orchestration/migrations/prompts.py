"""The first release worded some class names differently in prompts, and left the wording out of a trial's key.

Resolving a cell adds the wording to its keys only where it has changed, so that all other stored trials still count.
"""

from collections.abc import Sequence

from cbm.banks import Bank
from search_spaces.study_file.rows import Row
from workloads.parsing.class_names import spoken, spoken_at_release
from workloads.storage import digest
from workloads.trials.inputs import resolve_inputs


def changed_prompts(row: Row, banks: Sequence[Bank], classes: Sequence[str], labels: Sequence[int]) -> str | None:
    """A hash of the names of the classes with these `labels`, or None if the row's texts are the first release's."""
    then, now = (tuple(names[label] for label in labels) for names in (spoken_at_release(classes), spoken(classes)))
    if then == now:
        return None
    old, new = (resolve_inputs(row.definition, row.space, names, banks or [None], False) for names in (then, now))
    return None if old == new else digest(now)
