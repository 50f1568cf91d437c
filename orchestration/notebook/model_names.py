"""Finding the model that STUDY/ROW names."""

import re
from typing import Any

from cbm.errors import InputError, suggestion
from orchestration.notebook.study_results import StudyResults
from orchestration.search.cells import stored_studies
from workloads.storage import Home, place


def model_folder(model: str, home: str | None, encoder: str | None, **cell: Any) -> tuple[str, str | None]:
    """The folder that `model` names, directly or as STUDY/ROW. Also returns `encoder`, unless it chose the cell."""
    if "/" not in model or "://" in model or place(model).exists() or place(model).parent.name == "models":
        return model, encoder
    studies = {study.name: study for study in stored_studies(Home.locate(home))}
    name = max((name for name in studies if model.startswith(f"{name}/")), key=len, default=None)
    if name is None:
        hint = suggestion(model.partition("/")[0], studies) if studies else "Give its --home."
        raise InputError(
            f"{model!r} is not a saved model, nor STUDY/ROW of a study in {Home.locate(home).root}. {hint}"
        )
    chosen = encoder if encoder in {one.setup.encoder.name for one in studies[name].cells} else None
    try:
        folder = StudyResults(name, Home.locate(home)).model_folder(model[len(name) + 1 :], encoder=chosen, **cell)
    except InputError as error:
        raise InputError(re.sub(r"with (\w+)=", r"with --\1", str(error))) from error
    return folder, None if chosen else encoder
