"""constraints.txt, which makes a worker that starts later install what its head did."""

import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
LINES = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
PINS = list(map(Requirement, LINES))


def test_each_line_is_a_plain_version():
    assert [pin for pin in PINS if pin.url or pin.extras or "+" in str(pin) or "==" not in str(pin.specifier)] == []


def test_every_direct_and_indirect_dependency_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    waiting, seen = list(map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"])), set()
    while waiting:
        package = waiting.pop()
        for extra in ("", *package.extras):
            if (key := (canonicalize_name(package.name), extra)) not in seen:
                seen.add(key)
                needed = map(Requirement, requires(package.name) or ())
                waiting += [one for one in needed if not one.marker or one.marker.evaluate({"extra": extra})]
    assert {name for name, _ in seen} - {canonicalize_name(pin.name) for pin in PINS} == set()
