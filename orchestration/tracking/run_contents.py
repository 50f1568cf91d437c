"""What a row and a fit are called in MLflow, and their metrics, parameters and tags."""

import re
from collections.abc import Sequence
from importlib.metadata import version

from cbm.evaluation.metric_table import stored_name
from orchestration.results.row import Row, pair_name
from orchestration.search.cells import Cell, StoredStudy
from search_spaces.dimensions import Settings, spell
from workloads.storage import digest, named
from workloads.trials.records import Fold, Record

Metrics = Sequence[tuple[str, float, int]]
"""Each metric's name, value and step."""
_ROW_FIELDS = {
    "accuracy_std": "test/accuracy_std",
    "accuracy_without_repeats": "test/accuracy_without_repeats",
    "val_accuracy": "val/accuracy",
    "trials": "trials",
    "seeds": "seeds",
}
_MOST_PAIRS = 100
_MODEL_TAGS = ("row", "method", "encoder", "encoder_fingerprint", "scorer", "bank", "detector", "control")
_DATA_TAGS = ("dataset", "split", "shots", "classes", "encoded_in")


def fit_metrics(record: Record, confirms: bool) -> Metrics:
    """A fit's metrics. A confirmation's start with `seed/`, so that sorting by a row's metric lists only rows."""
    metrics = [(f"curve/{key}", value, step) for step, point in record.curve for key, value in point.items()]
    metrics += [(f"seed/{key}" if confirms else key, value, 0) for key, value in record.metrics.items()]
    if record.status == "pruned":  # MLflow draws a run that lacks a metric above all that have it.
        metrics.append(("val/accuracy", max(point.get("val/accuracy", 0) for _, point in record.curve), 0))
    curves = {"accuracy": record.corrections, **(record.truth.curves if record.truth else {})}
    metrics += [(f"curve/test/corrected_{name}", value, count) for name, own in curves.items() for count, value in own]
    return metrics + [(f"fit/{key}", value, 0) for key, value in record.facts.items()]


def parameters(settings: Settings) -> dict[str, str]:
    """Settings as MLflow's parameters. A quantile is a number under a name of its own, so that it gets a true axis."""
    quantiles = {name for name, value in settings.items() if isinstance(value, dict) and "quantile" in value}
    return {
        f"{name}_quantile" if name in quantiles else name: spell(value["quantile"] if name in quantiles else value)
        for name, value in settings.items()
    }


def row_metrics(row: Row) -> Metrics:
    values = {stored_name(name): value for name, value in row.means.items()}
    values |= {name: row[key] for key, name in _ROW_FIELDS.items()}
    values |= {f"extra/{name}": value for name, value in row.extra_tests.items()}
    values["test/over_control"] = row.over_control["by"] if row.over_control else None
    for pair in row.worst_groups[:_MOST_PAIRS]:
        values |= {f"group_{key}/{pair_name(pair)}": pair[key] for key in ("accuracy", "images")}
    for name, (low, high) in row.intervals.items():
        values |= {f"test/{name}_low": low, f"test/{name}_high": high}
    for name, found in (row.judged or {}).items():
        values |= {f"test/{name}_{key}": value for key, value in found.items() if key not in ("judge", "mean")}
    if row.review and row.review["mean"] is not None:
        values |= {f"test/explanations_{key}": row.review[key] for key in ("answers", "unsure")}
        for key, name in {"mean": "reason_true", "low": "reason_low", "high": "reason_high"}.items():
            values |= {f"{name}_{kind}": row.review[kind][key] for kind in ("present", "absent")}
            values |= {f"{name}/{part['concept']}": part[key] for part in row.review["concepts"]}
    return [(name, value, 0) for name, value in values.items() if value is not None]


def metric_name(name: str) -> str:
    """A metric's name as MLflow accepts it. A user's name within it loses odd characters, and ends in a hash."""
    found = re.fullmatch(r"(.*?(?:extra|group_accuracy|group_images|reason_[a-z]+)/)(.*)", name, re.DOTALL)
    return found[1] + named(found[2], found[2]) if found and not re.fullmatch(r"\w[\w -]{0,200}", found[2]) else name


def cell_name(cell: Cell, study: StoredStudy) -> str:
    """The title of a cell's run. MLflow shows only its start, so the row comes first, with `x=word` cut to `word`."""
    sampling = cell.setup.sampling
    parts = [
        re.sub(r" \w+=(?=[a-z])(?!true|false|null|none|quantile)", " ", cell.row),
        any(other.dataset != cell.dataset for other in study.cells) and cell.dataset,
        sampling.class_count and f"{sampling.class_count} classes",
        sampling.shots and f"{sampling.shots}-shot",
        any(other.setup.encoder.name != cell.setup.encoder.name for other in study.cells) and cell.setup.encoder.name,
    ]
    return " / ".join(part for part in parts if isinstance(part, str))


def row_tags(row: Row) -> dict[str, str]:
    tags = {name: row[name] for name in (*_MODEL_TAGS, *_DATA_TAGS)}
    tags["data_notes"] = " ".join(row.data_notes)[:5000] or None
    tags |= {f"{kind}_repeats": count for kind, count in (row.repeats or {}).items()}
    tags |= {"skipped_images": len(row.skipped_images) or None, "cbmlab_version": version("cbmlab")}
    tags |= {"kind": "leaderboard", "status": row.status}
    return {name: str(value) for name, value in tags.items() if value is not None}


def fit_tags(row: Row, record: Record, fold: Fold) -> dict[str, str]:
    return {name: value for name, value in row_tags(row).items() if name != "encoded_in"} | {
        **({"encoded_in": " and ".join(record.precisions)} if record.precisions else {}),
        "kind": "confirmation" if fold.confirms else "trial",
        "status": record.status,
        "seed": str(record.seed),
        "data_fingerprint": digest(fold.train, fold.val, fold.test),
        "cbmlab_version": record.version,
        "device": record.device,
        "node": record.node,
        **({"reason": record.reason} if record.reason else {}),
        **({"traceback": record.traceback[-5000:]} if record.traceback else {}),
    }
