"""Finding and reading a study, and making its paths absolute."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cbm.errors import InputError, suggestion
from search_spaces.ready import ready_studies
from search_spaces.study_file import limits
from search_spaces.study_file.sections import Generation
from search_spaces.study_file.study import Study, parse_study
from search_spaces.study_file.yaml_text import parse_yaml
from workloads.encoders.info import LOCAL
from workloads.parsing.text_files import read_text
from workloads.storage import place, storage


def load_study(study: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Study:
    """Read a study, making its paths absolute: from its file's folder, or else from the current one."""
    if isinstance(study, Mapping):
        return _anchored(parse_study(_plain(study), overrides), Path.cwd())
    path = Path(study).expanduser()
    if path.is_file():
        content = parse_yaml(read_text(path, "study file", limits.YAML_BYTES), str(path))
        return _anchored(parse_study(content, overrides, path.absolute().parent), path.absolute().parent)
    if str(study) in ready_studies():
        return load_ready_study(str(study), overrides)
    hint = suggestion(str(study), ready_studies())
    remedy = hint if hint.endswith("?") else "`cbmlab studies` lists them."
    raise InputError(f"there is no study file {str(study)!r}, nor a ready study of that name. {remedy}")


def load_ready_study(name: str, overrides: Sequence[str] = ()) -> Study:
    return _anchored(parse_study(parse_yaml(ready_studies()[name], name), overrides), Path.cwd())


def _plain(value: Any) -> Any:
    """Convert tuples, ranges, arrays and paths to the plain values that YAML would give."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _anchored(study: Study, base: Path) -> Study:
    def path(key: str, given: str) -> str:
        try:
            found = place(given)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        return str(storage(found).absolute(base))

    def encoder(key: str, name: str) -> str:
        if name.startswith(LOCAL) and "://" in name:
            raise InputError(f"{key}: {LOCAL} takes a folder on this machine, which cbmlab copies to the other nodes.")
        return LOCAL + path(key, name.removeprefix(LOCAL)) if name.startswith(LOCAL) else name

    def with_files(key: str, rows: Mapping[str, Any]) -> dict[str, Any]:
        files = {label: own["predictions"] for label, own in rows.items() if "predictions" in own}
        return {**rows, **{label: {"predictions": path(f"{key}.{label}", file)} for label, file in files.items()}}

    datasets = {}
    for name, dataset in study.datasets.items():
        given = {
            key: value
            for key, value in dataset
            if isinstance(value, str) and key not in ("bad_images", "class_folders")
        }
        paths: dict[str, Any] = {key: path(f"datasets.{name}.{key}", given[key]) for key in given}
        if isinstance(how := dataset.concepts, Generation) and how.knowledge:
            paths["concepts"] = how.model_copy(update={"knowledge": path(f"datasets.{name}.concepts", how.knowledge)})
        paths["extra_tests"] = {
            own: path(f"datasets.{name}.extra_tests", at) for own, at in dataset.extra_tests.items()
        }
        paths["methods"] = with_files(f"datasets.{name}.methods", dataset.methods)
        if files := dataset.concept_points:
            anchored = {key: path(f"datasets.{name}.concept_points", file) for key, file in files}
            paths["concept_points"] = files.model_copy(update=anchored)
        if (groups := dataset.subgroups) and groups.table:
            paths["subgroups"] = groups.model_copy(update={"table": path(f"datasets.{name}.subgroups", groups.table)})
        datasets[name] = dataset.model_copy(update=paths)
    return study.model_copy(
        update={
            "datasets": datasets,
            "methods": with_files("methods", study.methods),
            "encoder": tuple(encoder("encoder", name) for name in study.encoder),
            "scorer": study.scorer and encoder("scorer", study.scorer),
            "detector": study.detector and encoder("detector", study.detector),
            "proposer": encoder("proposer", study.proposer),
        }
    )
