"""The seeded choices of images: splits, class subsets and shots. No method has a say in them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from workloads.datasets.listings import SPLITS, UNSPLIT, Listing
from workloads.datasets.manifests import Manifest
from workloads.storage import Value, derive_seed, digest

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
    """The dataset's labels that take part. The labels that a method sees are indices into this array."""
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
    splits = data.splits if data.drawn is None else data.drawn
    train, val, test, unsplit = (np.flatnonzero(chosen & (splits == split)) for split in SPLITS)
    if len(unsplit):
        train, test = hold_out(unsplit, _TEST_SHARE, "test")
    if data.drawn is None and "val" not in splits:
        train, val = hold_out(train, _VAL_SHARE, "val")
    if sampling.shots is not None:
        train = _joined([group[: sampling.shots] for group in shuffled_classes(train, fit_seed, "shots")])
    return Draw(classes, train, val, test)


def sides_of(data: Listing | Manifest, seed: int) -> np.ndarray:
    """Each image's split, as `draw` gives it."""
    drawn, sides = draw(data, Sampling(seed=seed), seed), np.full(len(data.labels), "train")
    sides[drawn.val], sides[drawn.test] = "val", "test"
    return sides


def fresh_sides(listing: Listing, copies: Sequence[list[int]], seed: int) -> np.ndarray:
    """Each image's split if none was drawn before. `copies` has the sets of rows whose images are identical.

    Without groups, this is the split that `draw` gives, except that copies which it would separate are drawn again.
    """
    if listing.groups is not None:
        return completed_sides(listing, np.where(listing.splits == "test", "test", ""), copies, seed)
    sides = sides_of(listing, seed)
    sides[[row for rows in copies if len(set(sides[rows])) > 1 for row in rows]] = ""
    return completed_sides(listing, sides, copies, seed)


def completed_sides(listing: Listing, known: np.ndarray, copies: Sequence[list[int]], seed: int) -> np.ndarray:
    """Each image's split. An image keeps the side that is `known` for it, and is drawn one if that is empty.

    A group stays on one side, as does a set of copies. It is held out if that brings its classes nearer to their
    shares, or gives one of them its first image there, but never if it has a class's last training image.
    """
    sides = known.astype("<U5")
    rows = np.flatnonzero(np.isin(listing.splits, ("train", UNSPLIT)))
    new_copies = ([row for row in own if not sides[row]] for own in copies)
    members = _inseparable(listing, rows if listing.groups is not None else rows[sides[rows] == ""], new_copies)
    for own in members.values():
        if taken := set(sides[own]) - {""}:
            sides[own] = np.where(sides[own] == "", min(taken), sides[own])
    for side, share in [("test", _TEST_SHARE)] * (UNSPLIT in listing.splits) + [("val", _VAL_SHARE)]:
        held, left = (Counter(listing.labels[np.isin(sides, some)].tolist()) for some in ([side], ["", "train"]))
        sizes = Counter(listing.labels[rows if side == "test" else sides != "test"].tolist())
        free = [name for name, own in members.items() if not sides[own[0]]]
        for name in sorted(free, key=lambda name: digest(seed, side, name)):
            counts = Counter(listing.labels[members[name]].tolist())
            # The change in the classes' squared distances from their shares, each relative to its size.
            change = sum(n * (2 * (held[c] - share * sizes[c]) + n) / sizes[c] for c, n in counts.items())
            if (change < 0 or not all(held[c] for c in counts)) and all(left[c] > n for c, n in counts.items()):
                sides[members[name]] = side
                held.update(counts)
                left.subtract(counts)
    sides[sides == ""] = "train"
    return sides


def _inseparable(listing: Listing, rows: np.ndarray, copies: Iterable[list[int]]) -> dict[str, list[int]]:
    """Gather the rows into sets that must share a side: groups, and copies. Each is named after its first member."""
    name_of = {row: listing.paths[row] if listing.groups is None else str(listing.groups[row]) for row in rows.tolist()}
    joined: dict[str, str] = {}
    if links := [[name_of[row] for row in own] for own in copies if len(own) > 1]:
        from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and reading results needs this module.

        sets = DisjointSet(chain(*links))
        for first, second in chain(*map(pairwise, links)):
            sets.merge(first, second)
        for names in sets.subsets():
            joined |= dict.fromkeys(names, min(names))
    members = defaultdict(list)
    for row, name in name_of.items():
        members[joined.get(name, name)].append(row)
    return members


def extra_rows(data: Listing | Manifest, labels: Sequence[int], drawn: Draw) -> np.ndarray:
    """The scored rows of an extra test set: those of the drawn classes, and of its test split if it has one.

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
