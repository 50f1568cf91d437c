"""The wheel, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PACKAGES = ("cbm", "workloads", "search_spaces", "orchestration")


def files(root):
    found = (path for package in PACKAGES for path in (root / package).rglob("*") if path.is_file())
    return {path.relative_to(root) for path in found if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the wheel is installed."""
    source, site = (tmp_path_factory.mktemp("wheel") / name for name in ("source", "site"))
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "benchmarks", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source], check=True)
    return site


@pytest.fixture
def run(site, tmp_path):
    """Runs Python in an empty folder, with that wheel."""
    variables = os.environ | {"PYTHONPATH": str(site), "CBMLAB_HOME": str(tmp_path / "home")}
    return lambda *command: subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=variables, text=True)


def test_the_wheel_holds_every_file_and_plans_the_ready_studies(site, run):
    assert files(site) == files(ROOT)
    assert list(site.glob("cbmlab-*.dist-info/licenses/LICENSE"))
    code = "import sys, orchestration.cli as cli; print(cli.__file__, {'torch', 'ray', 'mlflow'} & sys.modules.keys())"
    assert run("-c", code) == f"{site}/orchestration/cli/__init__.py set()\n"
    assert version("cbmlab") in run(site / "bin/cbmlab", "--version")
    assert "cifar10: at most" in run(site / "bin/cbmlab", "plan", "cifar10-quickstart")


def test_the_worked_example_runs_and_its_row_stands_beside_ps_cbm(site, run, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    run(site / "bin/cbmlab", "run", "study.yaml")
    table = run(site / "bin/cbmlab", "leaderboard", "example", "--format", "markdown")
    assert all(re.search(rf"\| \**{row}\** \|", table) for row in ("mine", "ps-cbm"))
    assert re.search(r"mine.* ps-cbm.*95% interval", table)
    printed = run("read_results.py")
    by, low, high = map(float, re.search(r"mine - ps-cbm: (\S+)% \(95% interval (\S+)% to (\S+)%", printed).groups())
    assert low <= by <= high and low < high
    assert "top_two" in printed and (tmp_path / "by_class.png").read_bytes().startswith(b"\x89PNG")
