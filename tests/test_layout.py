"""The four packages have small folders and no import cycle. Their source is read, and nothing is imported."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("cbm", "workloads", "search_spaces", "orchestration")
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in PACKAGES
    for file in (ROOT / package).rglob("*.py")
}


def imports(file):
    """The modules that a file names in an import, also within a function or under TYPE_CHECKING."""
    package = ".".join(file.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{base}.{alias.name}") in FILES else base for alias in node.names)


def test_no_folder_has_more_than_twelve_modules():
    counts = Counter(str(file.parent.relative_to(ROOT)) for file in FILES.values())
    assert {*PACKAGES} <= counts.keys()
    assert {folder: count for folder, count in counts.items() if count > 12} == {}


def test_there_is_no_import_cycle():
    graph = {module: {*imports(file)} & FILES.keys() for module, file in FILES.items()}
    order = list(TopologicalSorter(graph).static_order())  # Raises CycleError, which lists a cycle's modules.
    assert order.index("cbm.errors") < order.index("orchestration.cli")
