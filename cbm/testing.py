"""The contract suite that every built-in method passes, for a plug-in's own tests."""

from dataclasses import replace
from typing import Any

import torch

from cbm.contract import check_declaration, check_fitted
from cbm.errors import FitError, InputError
from cbm.evaluation.explanations import concept_levels
from cbm.evaluation.outcomes import evaluate
from cbm.interface import Method, Split
from cbm.planted import planted_task
from cbm.rows.reading import Mapped

_LEAST_ACCURACY = 0.6
"""Always answering the largest class gives 0.4."""


def check_method(method: Method, *, device: str | torch.device = "cpu", **settings: Any) -> None:
    """Fit the method on a small generated task, and raise AssertionError with the first promise that it breaks.

    It must be declared rightly, read its rows by index alone, beat chance if it reads anything, predict the same once
    saved, score each image alone, and repeat under a seed. `settings` override its config's defaults.
    """
    try:
        check_declaration(method)
        config = method.config(**settings)
        task, held_out = planted_task(method, config, torch.device(device), noise=0.25)
        task = replace(task, train=_as_stored(task.train), val=_as_stored(task.val))
        model = method.fit(config, task)
        check_fitted(method, model, task)
    except (InputError, FitError) as error:
        raise AssertionError(f"The method breaks its contract: {error}.") from error
    accuracy, logits_NC = evaluate(model, held_out, "test").accuracy, model.logits(held_out.features)
    alone_1C = model.logits(held_out.features[torch.arange(1)])
    if model.bottleneck:
        concept_levels(model, task.train)
    torch.rand(5)  # A fit must draw from the task's seed, and not from whatever state it finds.
    again_NC = method.fit(config, task).eval().logits(held_out.features)
    promises = {
        f"it should learn the planted classes, and got {accuracy:.0%}": accuracy >= _LEAST_ACCURACY
        or not held_out.features.shape[1],
        "an image's logits should not depend on the others in its batch": torch.allclose(
            alone_1C, logits_NC[:1], 1e-3, 1e-3
        ),
        "two fits with one `task.seed` should give the same model": torch.equal(again_NC, logits_NC),
    }
    if broken := [promise for promise, kept in promises.items() if not kept]:
        raise AssertionError(f"The method breaks its contract: {broken[0]}.")


def _as_stored(split: Split) -> Split:
    """The split with features that can only be indexed, in half precision, as those in a home."""
    return replace(split, features=Mapped(torch.Tensor.half, split.features, torch.device("cpu")))
