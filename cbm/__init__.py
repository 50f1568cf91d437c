"""The science of concept bottleneck models, on plain tensors, and all that a method of your own needs.

Tensor names end in their dimensions: N images, B batch, T tokens, D backbone width,
E image-text width, K query width, M concepts, C classes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbm.banks import Bank
    from cbm.config import Config
    from cbm.errors import FitError
    from cbm.evaluation.metrics import concept_efficient_accuracy
    from cbm.evaluation.outcomes import Outputs
    from cbm.fitting.concept_maps import Detecting, Projecting, unit_texts
    from cbm.fitting.heads import fit_sparse_head, moments, validator
    from cbm.fitting.training import Batch, train
    from cbm.inputs import tokens, values
    from cbm.interface import Method, Model, Needs, Split, Task, needs_concepts, seeded
    from cbm.methods.ps_cbm.selection import select_concepts
    from cbm.rows.reading import Rows, chunks, map_rows
    from cbm.solvers.elastic_net import fit_elastic_net

__all__ = [
    "Bank", "Batch", "Config", "Detecting", "FitError", "Method", "Model", "Needs", "Outputs", "Projecting", "Rows",
    "Split", "Task", "chunks", "concept_efficient_accuracy", "fit_elastic_net", "fit_sparse_head", "map_rows",
    "moments", "needs_concepts", "seeded", "select_concepts", "tokens", "train", "unit_texts", "validator", "values",
]  # fmt: skip
_MODULES = (
    "errors", "inputs", "banks", "rows.reading", "interface", "evaluation.metrics", "solvers.elastic_net",
    "fitting.training", "fitting.heads", "fitting.concept_maps", "evaluation.outcomes", "methods.ps_cbm.selection",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, so that the package's other modules do not wait for torch."""
    for module in _MODULES if name in __all__ else ():
        if name in (found := vars(import_module(f"{__name__}.{module}"))):
            return found[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
