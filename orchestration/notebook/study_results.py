"""A study's results for a notebook: tables, features, predictions and models, read from the home."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pandas import DataFrame, Index, concat

from cbm.errors import InputError, listed, suggestion
from cbm.evaluation.outcomes import outputs
from cbm.inputs import Input
from orchestration.notebook.choosing import choose, chosen_seed, narrowed
from orchestration.results.comparisons import Entry, compare
from orchestration.results.leaderboard import ranked_entries
from orchestration.search.cells import NotPlannedYet, stored_study
from orchestration.search.history import History, read_histories
from workloads.datasets.manifests import Manifest, read_manifest, read_paths
from workloads.datasets.sampling import Draw, draw
from workloads.features.stored_rows import StoredRows
from workloads.storage import Home
from workloads.trials.job_data import JobData
from workloads.trials.records import Job
from workloads.trials.saved_models import read_predictions
from workloads.truth.predictions import stored_given

if TYPE_CHECKING:
    from workloads.inference.classifier import Classifier

_SPLITS = ("train", "val", "test")


class StudyResults:
    """A stored study. Each call reads the home afresh, so it follows a study that is still running.

    Where several cells match a call, `dataset=`, `shots=`, `encoder=` and `classes=` choose among them. `seed=` is
    a confirmation's index, from 0, or its own seed.
    """

    def __init__(self, name: str, home: Home, plugins: str | Sequence[str] | None = None) -> None:
        self.name, self._home, self._plugins = name, home, [plugins] if isinstance(plugins, str) else plugins
        self._histories()

    def __repr__(self) -> str:
        return f"<study {self.name!r} in {self._home.root}>"

    def leaderboard(self) -> DataFrame:
        return DataFrame([entry.row.as_dict() for entry in self.entries()])

    def entries(self) -> list[Entry]:
        return ranked_entries(self._histories())

    def _histories(self) -> list[History]:
        """Empty while the study is still fetching or packing its images."""
        try:
            return read_histories(self._home, stored_study(self._home, self.name))
        except NotPlannedYet:
            return []

    def trials(self) -> DataFrame:
        """Each trial that counts, with its metrics, and its settings both as `params` and as `params.NAME`."""
        return DataFrame(
            {
                **{key: entry.row[key] for key in ("dataset", "row", "shots", "classes", "encoder")},
                **{"trial": number, "status": record.status, "reason": record.reason, "traceback": record.traceback},
                **{"chosen": entry.history.searched and record is entry.history.best(), "params": record.settings},
                **record.metrics,
                **{f"params.{name}": value for name, value in record.settings.items()},
            }
            for entry in self.entries()
            if not entry.imported
            for number, record in enumerate(entry.history.counted, 1)
        )

    def images(self, dataset: str | None = None, split: str | None = None, *, seed: int = 0, **cell: Any) -> DataFrame:
        """The `path`, `class` and `split` of the images that the study uses. Shots are those of the given seed."""
        entry = choose(self.entries(), ignoring=("row", "encoder"), dataset=dataset, **cell)
        manifest, drawn = self._drawn(entry, seed)
        paths, rows = read_paths(self._home, manifest.name), _rows(drawn, split)
        splits = [name for name in _SPLITS if split in (None, name) for _ in getattr(drawn, name)]
        return DataFrame(
            {"path": paths[rows], "class": np.array(manifest.classes)[manifest.labels[rows]], "split": splits}
        )

    def features(
        self,
        dataset: str | None = None,
        split: str | None = None,
        input: Input = "embedding",
        *,
        seed: int = 0,
        **cell: Any,
    ) -> np.ndarray:
        """The stored features, unnormalised and in float32, in the order of `images`. `encoder=` may be the scorer."""
        entries = self.entries()
        scorers = {one.name: one for entry in entries if (one := entry.history.cell.setup.scorer)}
        scorer = scorers.get(cell.get("encoder", ""))
        wanted = cell | {"encoder": None} if scorer else cell
        entry = choose(entries, ignoring=("row", "encoder") if scorer else ("row",), dataset=dataset, **wanted)
        (manifest, drawn), info = self._drawn(entry, seed), (scorer or entry.history.cell.setup.encoder).info
        stored = [name.rpartition("/")[2] for name in self._home.names(f"features/{info.id}")]
        if input not in (kinds := [kind for kind in stored if kind != "text"]):
            raise InputError(
                f"no method of the study reads {input!r}, so it is not stored. The home has {listed(kinds)}."
            )
        rows = _rows(drawn, split)
        return StoredRows(self._home, info, input, manifest, rows)[torch.arange(len(rows))].float().numpy()

    def predictions(self, row: str, *, seed: int | None = None, **cell: Any) -> DataFrame:
        """Each test `image` with its `class`, the `predicted` one and its `probability`, for one seed or for each."""
        return self.predictions_of(self._finished(row, cell), seed)

    def predictions_of(self, entry: Entry, seed: int | None = None) -> DataFrame:
        manifest, drawn = self._drawn(entry, 0)
        if not len(drawn.test):
            raise InputError(f"{entry.row.dataset} has no test split, so {entry.row.row} has no test predictions.")
        classes, images = np.array(manifest.classes)[drawn.classes], read_paths(self._home, manifest.name)[drawn.test]
        shared, frames = {"image": images, "class": np.array(manifest.classes)[manifest.labels[drawn.test]]}, []
        if groups := entry.history.cell.test_groups(self._home):
            shared["group"] = np.array([group or None for group in groups.groups])
        for place in range(entry.row.seeds) if seed is None else [_place(entry, seed)]:
            predicted_N, probabilities_N = self._predicted(entry, place)
            own = {"predicted": classes[predicted_N], "probability": probabilities_N, "seed": place}
            frames.append(DataFrame(shared | own))
        return concat(frames, ignore_index=True)

    def concept_scores(self, row: str, split: str = "test", *, seed: int = 0, **cell: Any) -> DataFrame:
        """One seed's concept scores, as images by concepts."""
        entry = self._finished(row, cell)
        found, data = self._outputs(entry, _place(entry, seed), split)
        if found.concept_scores is None:
            raise InputError(f"{row} has no concepts.")
        images = Index(read_paths(self._home, data.manifest.name)[_rows(data.rows, split)], name="image")
        return DataFrame(found.concept_scores.numpy(), images, list(found.concepts))

    def model(self, row: str, *, seed: int = 0, device: str | None = None, **cell: Any) -> "Classifier":
        """One seed's model, to `predict` and `explain` new images with."""
        from workloads.inference.classifier import Classifier

        return Classifier(self.model_folder(row, seed=seed, **cell), str(self._home.root), None, device, self._plugins)

    def model_folder(self, row: str, *, seed: int = 0, **cell: Any) -> str:
        entry = self._finished(row, cell)
        return str(self._home.path(self._saved(entry, _place(entry, seed))[1]))

    def compare(self, first: str, second: str, **cell: Any) -> dict[str, Any]:
        """By how much the first row's test accuracy exceeds the second's, with a paired interval and test.

        Holm's correction covers this pair and the study's `compare`. On several datasets the result is the signed-rank
        test, with each one's own comparison under `by_dataset`.
        """
        entries = self.entries()
        for name in (first, second):
            choose(entries, ignoring=("dataset", "classes"), row=name, **cell)
        asked = stored_study(self._home, self.name).compare
        pairs = [pair for pair in asked if pair != (second, first)] + [(first, second)]
        wanted = narrowed(entries, row=first, **cell)
        found = [(entry, one) for entry, one in compare(entries, pairs) if entry in wanted and one["over"] == second]
        if not found:
            raise InputError(f"{first} and {second} have no test scores on the same images yet.")
        if len(found) == 1:
            return {"row": first, **found[0][1]}
        for dataset in {entry.row.dataset for entry, _ in found}:
            choose([entry for entry, _ in found], dataset=dataset)
        across = found[0][1]["across_datasets"] or {}
        return {"row": first, "over": second, **across, "by_dataset": {entry.row.dataset: one for entry, one in found}}

    def _finished(self, row: str, cell: dict[str, Any]) -> Entry:
        entry = choose(self.entries(), row=row, **cell)
        if entry.row.status != "complete":
            raise InputError(f"{row} is {entry.row.status}: {entry.row.note}.")
        return entry

    def _drawn(self, entry: Entry, seed: int) -> tuple[Manifest, Draw]:
        cell = entry.history.cell
        manifest = read_manifest(self._home, cell.setup.manifest)
        seeds = [fold.seed for fold in cell.confirmations]
        return manifest, draw(manifest, cell.setup.sampling, seeds[chosen_seed(seeds, seed)])

    def _saved(self, entry: Entry, place: int) -> tuple[Job, str]:
        """The job and the folder of one seed's model."""
        if entry.imported:
            raise InputError(f"{entry.row.row} was not run here, so the home has only its predictions.")
        return entry.history.confirmation_jobs()[place], entry.history.model_folders()[place]

    def _outputs(self, entry: Entry, place: int, split: str) -> tuple[Any, JobData]:
        job, folder = self._saved(entry, place)
        data = JobData(self._home, job, self._plugins)
        _rows(data.rows, split)  # Refuses an unknown split.
        return outputs(data.saved_model(folder), data.split(split), data.classes), data

    def _predicted(self, entry: Entry, place: int) -> tuple[np.ndarray, Any]:
        if entry.imported:
            return stored_given(self._home, entry.imported.stored).predictions_SN[place], np.nan
        stored = read_predictions(self._home, self._saved(entry, place)[1])
        probabilities_N = stored.probabilities_N
        if probabilities_N is None:
            probabilities_N = self._outputs(entry, place, "test")[0].logits.softmax(1).amax(1)
        return stored.predictions_N.numpy(), probabilities_N.numpy()


def _place(entry: Entry, seed: int) -> int:
    return chosen_seed([run["seed"] for run in entry.row.runs], seed)


def _rows(drawn: Draw, split: str | None) -> np.ndarray:
    if split not in (None, *_SPLITS):
        raise InputError(f"there is no split {split!r}. {suggestion(str(split), _SPLITS)}")
    return np.concatenate([getattr(drawn, name) for name in _SPLITS if split in (None, name)])
