"""The seeded choices of images: splits, class subsets and shots. No method has a say in them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workloads.datasets.listings import UNSPLIT, Listing
from workloads.datasets.manifests import Manifest
from workloads.storage import Value, derive_seed

_TEST_SHARE, _VAL_SHARE = 0.2, 0.1


class Sampling(Value):
    seed: int
    """The study's seed, which settles the splits and the class subset."""
    class_count: int | None = None
    shots: int | None = None


@dataclass(frozen=True)
class Draw:
    """The chosen classes, and the ascending dataset rows of each split."""

    classes: np.ndarray
    """The dataset's labels that take part. A method sees their places in this array."""
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def draw(data: Listing | Manifest, sampling: Sampling, fit_seed: int) -> Draw:
    """Choose the classes, splits and, by `fit_seed`, shots. Fewer classes or shots are a subset of more."""

    def shuffled_classes(rows: np.ndarray, seed: int, purpose: str) -> list[np.ndarray]:
        rows = rows[np.argsort(data.labels[rows], kind="stable")]
        labels, starts = np.unique(data.labels[rows], return_index=True)
        return [
            _shuffled(group, seed, purpose, data.classes[label])
            for label, group in zip(labels, np.split(rows, starts[1:]), strict=False)
        ]

    def hold_out(rows: np.ndarray, share: float, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        """Take a share of each class: at least one image, but never its last."""
        groups = shuffled_classes(rows, sampling.seed, purpose)
        held = _joined([group[: min(max(1, round(share * len(group))), len(group) - 1)] for group in groups])
        return np.setdiff1d(rows, held), held

    classes = np.sort(_shuffled(np.arange(len(data.classes)), sampling.seed, "classes")[: sampling.class_count])
    chosen = np.isin(data.labels, classes)
    train, val, test, unsplit = (
        np.flatnonzero(chosen & (data.splits == split)) for split in ("train", "val", "test", UNSPLIT)
    )
    if len(unsplit):
        train, test = hold_out(unsplit, _TEST_SHARE, "test")
    if "val" not in data.splits:
        train, val = hold_out(train, _VAL_SHARE, "val")
    if sampling.shots is not None:
        train = _joined([group[: sampling.shots] for group in shuffled_classes(train, fit_seed, "shots")])
    return Draw(classes, train, val, test)


def extra_rows(data: Listing | Manifest, labels: Sequence[int], drawn: Draw) -> np.ndarray:
    """The rows of an extra test set that are scored: its test split, or with none all of it, in the drawn classes.

    `labels` gives the dataset's label for each of its classes.
    """
    tested = data.splits == "test"
    return np.flatnonzero((tested | ~tested.any()) & np.isin(np.array(labels)[data.labels], drawn.classes))


def first_shots(data: Listing | Manifest, sampling: Sampling, fit_seed: int, count: int) -> np.ndarray:
    """The rows of at most `count` training images a class. Without a limit on shots, every seed gets the same."""
    fewer = sampling.model_copy(update={"shots": min(count, sampling.shots or count)})
    return draw(data, fewer, fit_seed if sampling.shots else sampling.seed).train


def _shuffled(values: np.ndarray, seed: int, *purpose: str) -> np.ndarray:
    # RandomState, because NumPy promises never to change its stream.
    return np.random.RandomState(derive_seed(seed, *purpose)).permutation(values)


def _joined(groups: list[np.ndarray]) -> np.ndarray:
    return np.sort(np.concatenate(groups))
