"""All the files in a folder and a bucket, to save, to put back, and to compare with those of another run."""

import hashlib
import json
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from typing import NamedTuple

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

_WORK = "shards|features|datasets|trials|confirmations|models|exams|repeats|answers|generated|judgements|sources"
_FINISHED = re.compile(rf"/({_WORK}|published|studies/[^/]+/[^/]+)/")
_VARYING = re.compile(r"^(started|ended|fitted|checksum)$|fit_seconds|peak_memory|resumed")
"""The keys whose values differ between two runs that met no fault, and the mark of a fit that was resumed."""


class File(NamedTuple):
    written: object
    content: bytes


class Files:
    """The bucket is read from moto's memory, so that looking at it takes no requests."""

    def __init__(self, folder, bucket):
        self.folder, self._bucket, self._s3 = folder, bucket, s3_backends[DEFAULT_ACCOUNT_ID]["aws"]

    def read(self):
        keys = self._s3.get_bucket(self._bucket).keys
        found = {f"s3/{name}": File(key.last_modified, key.value) for name, key in list(keys.items())}
        for path in self.folder.rglob("*"):
            with suppress(FileNotFoundError):
                name = path.relative_to(self.folder).as_posix()
                if path.is_file():
                    found[name] = File(path.stat().st_mtime_ns, path.read_bytes())
                elif path.name.startswith(".") or name.startswith("tmp/"):  # A temporary folder counts even if empty.
                    found[name] = File(None, b"")
        return found

    def restore(self, files):
        shutil.rmtree(self.folder, ignore_errors=True)
        (self.folder / "tmp").mkdir(parents=True)
        for name in list(self._s3.get_bucket(self._bucket).keys):
            self._s3.delete_object(self._bucket, name)
        for name, file in files.items():
            if name.startswith("s3/"):
                self._s3.put_object(self._bucket, name.removeprefix("s3/"), file.content)
            else:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_bytes(file.content)


def finished(files):
    """The files that hold finished work. A model is finished once its fit has a record."""
    work = {name: file for name, file in files.items() if _FINISHED.search(name) and "/." not in name}
    recorded = {name: re.sub("/models/([^/]+)/.*", r"/confirmations/\1.json", name) for name in work}
    return {name: file for name, file in work.items() if recorded[name] in work}


def whole_folders(files):
    """The names in each folder that is trusted just for being there: an unpacked dataset, or an export."""
    found = {}
    for name in files:
        if folder := re.match(r"(.*/sources/[^./][^/]*|export)/", name):
            found.setdefault(folder[1], set()).add(name)
    return found


def comparable(files):
    """Count each file and each MLflow run, with all that it holds but for times and random ids."""
    # The names of manifests and of a node's copy of an encoder follow from the times of files.
    manifests = [found[1] for name in files if (found := re.search(r"/datasets/([^/]+)\.parquet$", name))]
    ids = re.compile("|".join([*manifests, r"(?<=/)[0-9a-f]{32}(?=/artifacts/)", r"(?<=/files-)[-0-9a-f]+"]))
    found = Counter()
    for name, (_, content) in files.items():
        if re.search(r"(^|/)rates/[^.]", name):  # Speeds are measured only by a stage that runs to its end.
            continue
        if name.endswith("/mlflow.db"):
            found.update(_runs(content))
        elif re.search(r"/home\.json$|/\.bytes$|/files-\w+\.tar$", name):
            found[ids.sub("ID", name), ""] += 1
        elif name.endswith(("/MLmodel", "/report.html")):
            found[ids.sub("ID", name), f"{len(content)} bytes"] += 1
        elif name.endswith(".json") and content:
            found[ids.sub("ID", name), ids.sub("ID", json.dumps(json.loads(content, object_hook=_steady)))] += 1
        else:
            found[ids.sub("ID", name), hashlib.sha256(content).hexdigest()] += 1
    return found


def _steady(values):
    return {key: value for key, value in sorted(values.items()) if not _VARYING.search(key)}


def _runs(database):
    with closing(sqlite3.connect(":memory:")) as store:
        store.deserialize(database)
        yield from store.execute("select 'experiment', name from experiments where lifecycle_stage = 'active'")
        runs = (
            "select run_uuid, experiments.name, runs.name, status, runs.lifecycle_stage "
            "from runs join experiments using (experiment_id)"
        )
        parts = (
            "key, value from latest_metrics where run_uuid = ?",
            "key, value from params where run_uuid = ?",
            "key, iif(key in ('status', 'rank', 'counted', 'chosen'), value, '') from tags where run_uuid = ?",
            "key, count() from metrics where run_uuid = ? and key like 'curve/%' group by key",
        )
        for run, *facts in store.execute(runs).fetchall():
            held = [_steady(dict(store.execute(f"select {part}", [run]))) for part in parts]
            yield " / ".join(["run", *facts]), str(held)
