"""Decorators that say how much of its mirror a study writes: nothing, MLflow, or MLflow and the report.

Both take longer than a tiny study's fits. So the studies of a quick test write neither, unless the test is decorated.
A slow test, a fixture of wider scope that has no decorator, and a study in another process all write both.
"""

import sqlite3
from contextlib import contextmanager
from unittest.mock import Mock

import pytest

from orchestration.tracking.store import open_experiment
from orchestration.tracking.tracker import Tracker

_CALLS = {
    "orchestration.stages.checks.open_experiment": open_experiment,
    "orchestration.stages.search.Tracker": Tracker,
    "orchestration.housekeeping.studies.Tracker": Tracker,
}
_EMPTY_STORE = sqlite3.connect(":memory:")


@contextmanager
def no_mirror():
    with pytest.MonkeyPatch.context() as patch:
        for name, real in _CALLS.items():
            patch.setattr(name, lambda *given, real=real: Mock(spec=real))
        yield


@contextmanager
def _mirror(report):
    from mlflow.store.db import utils

    def copy_tables(engine, migrate=utils._initialize_tables):
        """MLflow's migrations take seconds, so they run for the first store, and the others copy its empty tables."""
        with engine.connect() as connection:
            store = connection.connection.driver_connection
            if _EMPTY_STORE.execute("select 1 from sqlite_master").fetchone():
                _EMPTY_STORE.backup(store)
            else:
                migrate(engine)
                store.backup(_EMPTY_STORE)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(utils, "_initialize_tables", copy_tables)
        for name, real in _CALLS.items():
            patch.setattr(name, real)
        # Fitting a figure's margins is half of drawing it. The tests of the figures themselves keep that step.
        patch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda engine, figure: None)
        if not report:
            patch.setattr("orchestration.report.page.render", lambda *given: "")
        yield


without_mlflow, with_mlflow, with_report = no_mirror(), _mirror(report=False), _mirror(report=True)
