"""Reading the results that earlier releases did not store as exams: ANEC, and a judge's verdicts.

Those releases wrote ANEC into the confirmation's record, and listed it under `measures` there and in each cell. They
wrote a judge's verdicts into a file that does not say which fit was judged.
"""

from collections.abc import Mapping
from typing import Any

from workloads.storage import Home, Value


class _Judgement(Value):
    FORMAT = "judgement"
    verdicts: list[list[bool | None]]


def older_result(home: Home, exam: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any] | None:
    """The fields of an `ExamResult`, if an earlier release stored this exam's result for this confirmation."""
    if exam["kind"] == "saved model" and exam["name"] in record["measures"]:
        return {"metrics": {name: value for name, value in record["metrics"].items() if name.startswith("test/anec_")}}
    if exam["kind"] == "judge":
        found = home.find(f"judgements/{record['key']}-{exam['name']}-{exam['source']}.json", _Judgement)
        return dict(found) if found else None
    return None


def without_measures(cell: Any) -> Any:
    """A stored cell without its list of measures, which repeats what its study's `metrics` says."""
    return {name: value for name, value in cell.items() if name != "measures"} if isinstance(cell, dict) else cell
