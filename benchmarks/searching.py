"""What the benchmarks of whole searches share: a home that holds only stored features, and a timed `cbmlab run`."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from measuring import scratch_home, timed

from orchestration.search.cells import stored_study
from orchestration.search.history import History, read_histories
from workloads.storage.home import Home


def cbmlab(command: str, study: dict[str, Any], home: Home) -> float:
    """Run a command on a study, as a user would, and return its wall time. Its progress goes to standard error."""
    home.write_bytes("benchmark.yaml", json.dumps(study).encode())
    arguments = [sys.executable, "-m", "orchestration", command, home.path("benchmark.yaml"), "--home", home.root]
    return timed(partial(subprocess.run, arguments, check=True, stdout=sys.stderr))[0]


@contextmanager
def only_features(study: dict[str, Any], kept: Home) -> Iterator[Home]:
    """A scratch home with the study's shards and features and no trial. `kept` encodes and keeps those."""
    cbmlab("encode", study, kept)
    with scratch_home() as home:
        for folder in ("shards", "datasets", "encoders", "features", "downloads", "published", "sources", "checked"):
            if kept.exists(folder):
                home.path(folder).symlink_to(kept.path(folder))
        yield home


def only_cell(study: dict[str, Any], home: Home) -> History:
    (history,) = read_histories(home, stored_study(home, study["name"]))
    return history
