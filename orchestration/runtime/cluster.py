"""Reaching Ray: the cluster that is already there, or an embedded one that stays on loopback."""

import logging
import os
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from cbm.errors import InputError
from orchestration.planning.resources import NodeType, this_machine
from orchestration.progress import say
from workloads.storage.disk import private_folder

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The newer reporter prints a banner even when told to be silent.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # The records hold all that Tune's loggers and snapshots would, and Ctrl-C should stop at once.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
_UNBOUNDED_NODES, _LONGEST_SESSION_FOLDER = 1000, 36


class Cluster(ExitStack):
    """Starts or joins Ray only when there is work for it, and leaves things as it found them."""

    def __init__(self) -> None:
        super().__init__()
        self.external = _connected() or os.environ.get("RAY_ADDRESS", "local") not in ("local", "")
        self._joined = False

    def nodes(self) -> list[NodeType]:
        if not self.external:
            return [this_machine()]
        self.connect()
        return _cluster_nodes()

    def connect(self) -> None:
        if self._joined:
            return
        self._joined = True
        self.enter_context(environment(_QUIET))
        if not self.external:
            say("Starting Ray on this machine")
            self.enter_context(_embedded())
        elif not _connected():
            import ray

            self.callback(ray.shutdown)
            _init()
        _silence_logs(self)


@contextmanager
def _embedded() -> Iterator[None]:
    """Run a private Ray on this machine, which stays on loopback and asks no cloud's metadata service where it is.

    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 keeps it on loopback. Ray asks the metadata services unless HOME holds a
    bootstrap file, so its processes get a HOME of their own, which points back to the user's packages, caches and
    AWS profiles. Its authentication token is made there, and lasts as long as the cluster.
    """
    with (
        private_folder() as private,
        environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": _session_folder()}),
    ):
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        (private / "ray_bootstrap_config.yaml").write_text("{}\n")
        (private / ".aws").symlink_to(Path.home() / ".aws")
        inherited = {
            "HOME": str(private),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        machine = this_machine()
        # Ray reads the variable on import, which the caller's program may have done already.
        before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            with environment(inherited):
                _init(
                    address="local",
                    num_cpus=int(machine.cpus),
                    num_gpus=int(machine.gpus),
                    include_dashboard=False,
                    object_store_memory=2**28,  # Only the names of jobs pass through it.
                )
            yield
        finally:
            ray.shutdown()
            AuthenticationTokenLoader.instance().reset_cache()
            ray_constants.ENABLE_RAY_CLUSTER = before


def _session_folder() -> str:
    """Where Ray may keep its session. Its sockets' paths must be short, which a long TMPDIR would not allow."""
    given = os.environ.get("RAY_TMPDIR")
    if given and len(os.fsencode(given)) > _LONGEST_SESSION_FOLDER:
        raise InputError(
            f"RAY_TMPDIR is too long for Ray's sockets. Give {_LONGEST_SESSION_FOLDER} characters or fewer."
        )
    temporary = tempfile.gettempdir()
    return given or (temporary if len(os.fsencode(temporary)) <= _LONGEST_SESSION_FOLDER else "/tmp")


def _init(**options: Any) -> None:
    """Call `ray.init`, silencing Ray's compiled core unless the user has set RAY_BACKEND_LOG_LEVEL.

    The core writes straight to the terminal, and Ray Data always makes it print a harmless error. A higher log level
    stops that, but the core then announces the level, so standard error is closed off while Ray starts.
    """
    import ray

    with ExitStack() as undo:
        if "RAY_BACKEND_LOG_LEVEL" not in os.environ:
            undo.enter_context(environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}))
            terminal = os.dup(2)
            undo.callback(os.close, terminal)
            undo.callback(os.dup2, terminal, 2)
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        # Ray would take over the signal, and end the process without a word.
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)


def _connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _cluster_nodes() -> list[NodeType]:
    """The node types that the autoscaler can start, and the live nodes of other types. No worker need be up yet."""
    import ray

    def node(resources: Mapping[str, Any], count: int) -> NodeType:
        memory = resources.get("memory") or float("inf")
        return NodeType(resources.get("CPU", 0), resources.get("GPU", 0), memory, count)

    live = [node(found["Resources"], 1) for found in ray.nodes() if found["Alive"]]
    # `ray up` leaves this on the head, where jobs run. Ray's own autoscalers tell the cluster nothing of their types.
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    config = yaml.safe_load(file.read_text(encoding="utf-8")) if file.is_file() else {}
    most = config.get("max_workers", _UNBOUNDED_NODES)
    startable = [
        node(kind["resources"], min(most, kind.get("max_workers", most)))
        for name, kind in config.get("available_node_types", {}).items()
        if name != config.get("head_node_type") and kind.get("resources") and kind.get("max_workers", most)
    ]
    declared = {(kind.cpus, kind.gpus) for kind in startable}
    return startable + [kind for kind in live if (kind.cpus, kind.gpus) not in declared]


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _silence_logs(undo: ExitStack) -> None:
    """Keep Ray's logs off the terminal. They stay in its session folder, and errors arrive as exceptions."""
    import ray.data
    import ray.tune  # noqa: F401  Each sets up its logger on import.

    loggers = [logging.getLogger(name) for name in ("ray", "ray.data", "ray.tune")]
    consoles = [h for logger in loggers for h in logger.handlers if not hasattr(h, "_filename")]

    def drop(record: logging.LogRecord) -> bool:
        return not record.name.startswith("ray")

    for handler in consoles:
        handler.addFilter(drop)
        undo.callback(handler.removeFilter, drop)
