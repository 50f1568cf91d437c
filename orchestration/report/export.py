"""A study's tables, figures, predictions and provenance as files, for a paper's supplement."""

import json
import math
import re
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import yaml
from matplotlib.lines import Line2D
from pandas import DataFrame, concat

from cbm.errors import InputError
from orchestration.notebook.study_results import StudyResults
from orchestration.report.charts import WIDTH, Chart, saved
from orchestration.report.gallery import Thumbnails
from orchestration.report.public_paths import PublicPaths
from orchestration.report.sections import sections
from orchestration.results import formats
from orchestration.results.comparisons import Entry
from orchestration.results.row import Row
from orchestration.search.cells import Cell, StoredStudy, stored_study
from orchestration.search.history import History
from workloads.inference.drawing import style, wrapped
from workloads.storage import Home, storage
from workloads.storage.disk import remove_abandoned_folders

_CELL = ("dataset", "shots", "classes", "encoder")
_README = """# {name}

| File | Holds |
|---|---|
| `tables.tex` | The leaderboard's tables, as a document. Each needs the packages booktabs and graphicx. |
| `leaderboard.csv`, `leaderboard.json` | Its rows |
| `figures/` | Each panel of each figure as PDF, and the figure's data as CSV |
| `predictions.csv` | Each row's and seed's prediction for each test image |
| `splits.csv` | Each image's class and split, with each seed's shots |
| `trials.csv` | Each trial's settings and validation figures |
| `study.yaml` | The study with its defaults filled in. `cbmlab run study.yaml` repeats it from the same data. |
| `provenance.json` | Versions, weights and hardware, and each cell's search space, chosen setting and seeds |

Images, banks, weights and plug-ins are not included. `study.yaml` names them by paths from this folder: put them there,
or change those paths. The leaderboard names each model by its folder in the home that the study ran in.
"""


def export_study(home: Home, name: str, folder: Path) -> dict[str, str]:
    """Write the folder, whole or not at all, with no absolute path in it.

    Returns the inputs that its study file expects under `inputs/`, each with its name there.
    """
    study, results = stored_study(home, name), StudyResults(name, home)
    entries = results.entries()
    remove_abandoned_folders(folder.absolute().parent)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Give a new folder.")
    if study.given is None:
        raise InputError(f"{name} was stored without its study file. Run it once more, which repeats no finished work.")
    if waiting := [entry.row.row for entry in entries if entry.row.status == "unfinished"]:
        raise InputError(f"{name} is not finished: {waiting[0]} still has fits to run. Run the study again.")
    public = PublicPaths(study.given, home, folder)
    rows = [Row(**public(vars(entry.row))) for entry in entries]
    histories = [_public_history(entry.history, public) for entry in entries if not entry.imported]
    texts = {
        "README.md": _README.format(name=formats.markdown_line(name)),
        "tables.tex": _document(formats.as_latex(rows)),
        "leaderboard.csv": formats.as_csv(rows) + "\n",
        "leaderboard.json": formats.as_json(rows),
        "predictions.csv": _csv(_predictions(results, entries, public)),
        "splits.csv": _csv(_splits(results, entries)),
        "trials.csv": _csv(results.trials().drop(columns=["params", "traceback"]).map(public)),
        "study.yaml": yaml.dump(public(study.given), Dumper=_Quoting, sort_keys=False, allow_unicode=True),
        "provenance.json": json.dumps(public(_provenance(study, entries)), indent=2, ensure_ascii=False),
    }
    if folder.is_dir():
        folder.rmdir()
    with storage(folder.absolute()).writing_folder() as partial, style():
        for file, text in texts.items():
            (partial / file).write_text(text, encoding="utf-8")
        (partial / "figures").mkdir()
        charts = [(one.title, chart) for one in sections(histories, rows, Thumbnails()) for chart in one.all_charts]
        for number, (title, chart) in enumerate(charts, 1):
            stem = re.sub(r"[^a-z0-9]+", "-", f"{number:02d} {title} {chart.title}".lower())[:90].strip("-")
            _write_chart(chart, partial / "figures", stem)
    return public.stand_ins


def _public_history(history: History, public: PublicPaths) -> History:
    """A copy to draw figures from, whose names and settings hold no absolute path."""
    shown = copy(history)
    shown.cell = Cell.model_validate(public(history.cell.model_dump()))
    shown.counted = [record.model_copy(update={"settings": public(record.settings)}) for record in history.counted]
    shown.confirmation_jobs = history.confirmation_jobs  # type: ignore[method-assign]  # Keys hash the true settings.
    return shown


class _Quoting(yaml.SafeDumper):
    """Quotes text that starts like a number, since a study reads more spellings as numbers than PyYAML does."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and re.match(r"[-+.\d]", data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)


def _document(tables: str) -> str:
    # pdflatex knows the Latin letters, and shows any other character by its number. XeLaTeX and LuaLaTeX need no help.
    others = [rf"\DeclareUnicodeCharacter{{{ord(c):04X}}}{{[U+{ord(c):04X}]}}" for c in sorted({*tables}) if c > "\xff"]
    narrowed = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{"
    tables = tables.replace(r"\begin{tabular}", narrowed + r"\begin{tabular}")
    start = [r"\documentclass{article}", r"\usepackage[T1]{fontenc}", r"\usepackage{booktabs,graphicx}"]
    start += [r"\ifdefined\pdftexversion", *others, r"\fi"] * bool(others)
    tables = tables.replace(r"\end{tabular}", r"\end{tabular}}").replace(r"\end{table}", "\\end{table}\n\\clearpage")
    return "\n".join([*start, r"\begin{document}", tables, r"\end{document}", ""])


def _csv(frame: DataFrame) -> str:
    return frame.map(formats.inert).to_csv(index=False, lineterminator="\n")


def _predictions(results: StudyResults, entries: Sequence[Entry], public: PublicPaths) -> DataFrame:
    frames = [DataFrame(columns=[*_CELL, "row", "seed"])]
    for entry in (entry for entry in entries if entry.row["accuracy"] is not None):
        frames.append(results.predictions_of(entry).assign(**{key: public(entry.row[key]) for key in (*_CELL, "row")}))
    return concat(frames)


def _splits(results: StudyResults, entries: Sequence[Entry]) -> DataFrame:
    frames = []
    for dataset, shots, classes in dict.fromkeys((e.row.dataset, e.row.shots, e.row.classes) for e in entries):
        for seed in [0] if shots == "all" else range(len(entries[0].history.cell.confirmations)):
            images = results.images(dataset, shots=shots, classes=classes, seed=seed)
            drawn_for = "all" if shots == "all" else seed
            frames.append(images.assign(dataset=dataset, shots=shots, classes=classes, seed=drawn_for))
    return concat(frames)


def _provenance(study: StoredStudy, entries: Sequence[Entry]) -> dict[str, Any]:
    cells, weights, machines = [], dict[str, str](), []
    for entry in (entry for entry in entries if not entry.imported):
        cell, runs = entry.history.cell, entry.history.confirmations()
        weights |= {one.name: one.info.fingerprint for one in (cell.setup.encoder, cell.setup.scorer) if one}
        weights |= {str(cell.detector): cell.search.detections.fingerprint} if cell.search.detections else {}
        machines += [(run.device, run.hardware, run.version) for run in (*entry.history.counted, *runs)]
        own = {key: entry.row[key] for key in (*_CELL, "row", "method", "fingerprint", "encoded_in", "params")}
        own |= {"revision": cell.setup.revision, "plugin_source": cell.setup.plugin and cell.setup.plugin.digest}
        space = {name: part.model_dump() for name, part in cell.space.items()}
        cells.append(own | {"space": space, "seeds": [run.seed for run in runs]})
    hardware = [dict(zip(("device", "hardware", "cbmlab"), one, strict=True)) for one in dict.fromkeys(machines)]
    return {"versions": study.versions, "weights": weights, "hardware": hardware, "cells": cells}


def _write_chart(chart: Chart, folder: Path, stem: str) -> None:
    (folder / f"{stem}.csv").write_text(_csv(DataFrame(chart.table() if chart.table else chart.data)), encoding="utf-8")
    for number, figure in enumerate(chart.figures, 1):
        if chart.legend:
            keys = [Line2D([], [], linestyle="", **look) for look in chart.legend.values()]
            names = [wrapped(name, 32, 1) for name in chart.legend]
            figure.legend(keys, names, loc="outside lower center", ncols=2, fontsize=7)
            figure.set_size_inches(WIDTH, figure.get_figheight() + 0.16 * math.ceil(len(names) / 2))
        (folder / f"{stem}{f'-{number}' * (len(chart.figures) > 1)}.pdf").write_bytes(saved(figure, "pdf"))
