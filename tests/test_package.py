"""The wheel, away from the checkout."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("cbm", "workloads", "search_spaces", "orchestration")


def files(root):
    found = (path for package in PACKAGES for path in (root / package).rglob("*") if path.is_file())
    return {path.relative_to(root) for path in found if "__pycache__" not in path.parts}


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_plans_the_ready_studies(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "benchmarks", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source], check=True)
    assert files(site) == files(ROOT)
    assert list(site.glob("cbmlab-*.dist-info/licenses/LICENSE"))

    def run(*command):
        variables = os.environ | {"PYTHONPATH": str(site), "CBMLAB_HOME": str(tmp_path / "home")}
        return subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=variables, text=True)

    code = "import sys, orchestration.cli as cli; print(cli.__file__, {'torch', 'ray', 'mlflow'} & sys.modules.keys())"
    assert run("-c", code) == f"{site}/orchestration/cli/__init__.py set()\n"
    assert version("cbmlab") in run(site / "bin/cbmlab", "--version")
    assert "cifar10: at most" in run(site / "bin/cbmlab", "plan", "cifar10-quickstart")
