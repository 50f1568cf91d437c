"""Running a command in a fork of this process, and striking it with a fault at one of its points.

A point is the moment before a change to a file, to S3 or to MLflow's database, or before a step of a fit or a shard.
The fork stops itself there, so that the test can see what had finished, and then deal the fault.
"""

import errno
import gc
import json
import os
import signal
import sqlite3
import sys
import threading
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import sqlalchemy
from botocore.client import BaseClient
from botocore.exceptions import EndpointConnectionError
from servers import end, wait_until

from orchestration.runtime.encoded_counts import EncodedCounts
from orchestration.search.schedule import Schedule
from orchestration.stages import checks, download, encode, generate, pack, repeats, search
from orchestration.tracking import store
from orchestration.tracking.tracker import Tracker
from workloads.features.shard_checkpoints import ShardCheckpoints
from workloads.trials.checkpoints import StoredCheckpoints

_MODULES = (download, pack, generate, checks, encode, repeats, search)
STAGES = {module.__name__.rpartition(".")[2]: (module, "run") for module in _MODULES} | {
    "new-store": (store, "_create_store"),
    "judge": (search, "judge_models"),
    "mirror": (Tracker, "mirror"),
}
"""The function that is each stage of a run. A point outside all of them is in `start` or `end`."""
PROGRESS = {
    "step": (StoredCheckpoints, "due"),
    "batch": (ShardCheckpoints, "add"),
    "fit's report": (Schedule, "report"),
    "shard's report": (EncodedCounts, "report"),
}
"""The points at which nothing is written, so that only a kill can strike them."""
_EVENTS = {"open": "create", "os.mkdir": "mkdir", "os.rename": "rename", "os.remove": "remove", "os.rmdir": "rmdir"}
_SQL_ERRORS = {"ENOSPC": "database or disk is full", "EIO": "disk I/O error"}
_MOST_SECONDS = 900


class Point(NamedTuple):
    stage: str
    action: str
    number: int
    """How many points of this stage and action come before it."""


class Fork:
    """A command that runs in a fork. `fault` is "kill", "worker", "pause", or the name of a write's errno."""

    def __init__(self, command, stage, watched, log, point=None, fault=None):
        self._log, self._fault, self._status = log, fault, None
        sys.stdout.flush()
        self._id = os.fork()
        if self._id:
            return
        status = 1
        try:
            os.setsid()
            signal.alarm(_MOST_SECONDS)
            gc.disable()
            sys.stdout = sys.stderr = log.open("w", buffering=1)
            points = _Points(stage, watched, point, fault)
            command()
            log.with_suffix(".json").write_text(json.dumps(points.passed))
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def reaches_its_point(self):
        """Wait until the command stops at its point or ends, and return whether it stopped."""
        status = os.waitpid(self._id, os.WUNTRACED)[1]
        self._status = None if os.WIFSTOPPED(status) else status
        return self._status is None

    def succeeds(self):
        """Deal the fault to a command that has stopped at its point, and wait until all of its processes have ended."""
        if self._status is None:
            if self._fault == "worker":
                titles = ("ray::ImplicitFunc", "ray::MapWorker")
                workers = [one for one in self._processes() if "".join(one.info["cmdline"] or ()).startswith(titles)]
                assert workers, "Ray has no worker to kill"
                end(workers)
            if self._fault:
                os.kill(self._id, signal.SIGKILL if self._fault == "kill" else signal.SIGCONT)
            self._status = os.waitpid(self._id, 0)[1]
        wait_until(lambda: not self._processes(), 60, lambda: f"processes are left: {self._processes()}")
        return self._status == 0

    def points(self):
        """Each point that the command passed, with the file or statement that it was about."""
        return {Point(*point): about for point, about in json.loads(self._log.with_suffix(".json").read_text())}

    def output(self):
        return self._log.read_text()[-4000:]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        end(self._processes())

    def _processes(self):
        """The live processes of the session that the fork began."""
        found = []
        for number in psutil.pids():
            with suppress(ProcessLookupError, psutil.Error):
                if os.getsid(number) == self._id and (one := psutil.Process(number)).status() != psutil.STATUS_ZOMBIE:
                    one.info = one.as_dict(["cmdline"])
                    found.append(one)
        return found


class _Points:
    """Counts the points of this process, and stops it at the chosen one. It patches for good, so it is for a fork."""

    def __init__(self, stage, watched, chosen, fault):
        self._stage, self._watched, self._chosen, self._fault = stage, f"{watched}/", chosen, fault
        self._counts, self._counting, self.passed = Counter(), threading.Lock(), []
        for name, (owner, function) in STAGES.items():
            setattr(owner, function, self._as_stage(name, getattr(owner, function)))
        for name, (owner, function) in PROGRESS.items():
            _call_before(owner, function, lambda *given, name=name: self._fails(name, ""))
        _call_before(BaseClient, "_make_api_call", self._on_request)
        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", self._on_statement)
        sys.addaudithook(self._on_event)

    def _as_stage(self, name, function):
        def staged(*given):
            outer, self._stage = self._stage, name
            if self._chosen == (name, "enter", 0):
                signal.raise_signal(signal.SIGSTOP)
            try:
                return function(*given)
            finally:
                self._stage = "end" if outer in ("start", "end") and name == "search" else outer

        return staged

    def _fails(self, action, about, begin=lambda: None):
        """Count a point. At the chosen one, `begin` the change and stop. Returns whether the change is to fail."""
        with self._counting:
            point = Point(self._stage, action, self._counts[self._stage, action])
            self._counts[point[:2]] += 1
            self.passed.append((point, about))
        if point != self._chosen:
            return False
        begin()
        print(f"The fault strikes at {about!r}.")
        signal.raise_signal(signal.SIGSTOP)
        return self._fault in _SQL_ERRORS

    def _on_event(self, event, given):
        if event not in _EVENTS or isinstance(given[0], int):
            return
        path, action = os.fsdecode(given[0]), _EVENTS[event]
        if action in ("remove", "rmdir") and given[1] not in (None, -1):  # rmtree names files by their folder's handle.
            changes = True
        elif not path.startswith(self._watched):
            changes = False
        elif action == "create":
            changes = given[2] & os.O_CREAT and (given[2] & os.O_TRUNC or not Path(path).exists())
        else:
            changes = Path(path).exists() != (action == "mkdir")

        def begin():
            """A write that is cut off leaves its file there and empty."""
            if action == "create":
                os.close(os.open(path, given[2], 0o666))

        if changes and self._fails(action, path, begin):
            raise OSError(number := getattr(errno, self._fault), os.strerror(number), path)

    def _on_request(self, client, operation, arguments):
        # A lease's heartbeats are left out, since their number depends on the clock.
        changes = operation in ("PutObject", "DeleteObject") and "IfMatch" not in arguments
        if changes and self._fails(operation, arguments["Key"]):
            raise EndpointConnectionError(endpoint_url=client.meta.endpoint_url)

    def _on_statement(self, connection, cursor, statement, *more):
        changes = statement.split()[0] in ("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP")
        if changes and self._fails("SQL", " ".join(statement.split()[:3])):
            raise sqlite3.OperationalError(_SQL_ERRORS[self._fault])


def _call_before(owner, name, first):
    function = getattr(owner, name)

    def both(*given):
        first(*given)
        return function(*given)

    setattr(owner, name, both)
