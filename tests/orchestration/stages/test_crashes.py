"""A fault at a drawn point, and then the same command again, leave just what a command that met no fault leaves."""

import io
import json
import os
import random
import re
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

import pytest
from chat import chat_server
from faults import PROGRESS, STAGES, Fork, Point
from generated import BANK, TINTS, write_images
from mirrors import with_mlflow
from mlflow.store.db import utils as mlflow_tables
from PIL import Image
from publishers import archive_of, serving
from servers import new_bucket, s3_variables
from stored_files import Files, comparable, finished, whole_folders

from orchestration.housekeeping.studies import collect_garbage, delete_study
from orchestration.planning.study_files import load_study
from orchestration.report.export import export_study
from orchestration.stages.flow import run_study
from workloads.storage import Home
from workloads.storage.disk import DiskPath

pytestmark = pytest.mark.slow

FAULTS = int(os.environ.get("CBMLAB_TEST_FAULTS", 3))
WORKER_FAULTS = int(os.environ.get("CBMLAB_TEST_WORKER_FAULTS", 0))
SEED = int(os.environ.get("CBMLAB_TEST_SEED", 0))
HOMES = ("local", "s3", "shared")
AFTER = {"run": None, "export": "run", "delete": "run", "gc": "delete"}
"""Each command, and the one whose files it starts from."""
_MIGRATE = mlflow_tables._initialize_tables


def drawn_stages():
    """Each case: its home, stage and fault. The homes take turns, and each has the stages in a drawn order."""
    chance, stages = random.Random(SEED), ["start", *STAGES, "search", "end", "export", "delete", "gc"]
    # A new MLflow store takes seconds, and is made in the same way for every home.
    orders = {home: [one for one in stages if home == "local" or one != "new-store"] for home in HOMES}
    for order in orders.values():
        chance.shuffle(order)
    for number in range(FAULTS - WORKER_FAULTS):
        order = orders[home := HOMES[number % 3]]
        yield number, home, order[number // 3 % len(order)], chance.choice(["kill", "kill", "kill", "ENOSPC", "EIO"])
    for number in range(FAULTS - WORKER_FAULTS, FAULTS):
        yield number, "local", ("search", "encode")[number % 2], "worker"


class Undisturbed(NamedTuple):
    files: dict
    points: dict


class Lab:
    """Runs commands on the study `a`, always at the same paths. In a shared home, the study `b` runs meanwhile."""

    def __init__(self, folder, bucket, study):
        self._folder, self._bucket, self._study = folder, bucket, study
        self._files = Files(folder / "watched", bucket.removeprefix("s3://"))
        self.undisturbed = cache(self._undisturbed)

    @with_mlflow
    def perform(self, home, command, folder, name="a", migrates=False, on_ray=False):
        located = Home.locate(f"{self._bucket}/{folder.name}" if home == "s3" else folder / "home")
        with pytest.MonkeyPatch.context() as patch:
            # Figures take longer than all the rest, and drawing them writes nothing.
            patch.setattr("orchestration.report.page.render", lambda *given: f"{given[-1]}</html>")
            patch.setattr("orchestration.report.export.sections", lambda *given: [])
            patch.setattr(tempfile, "tempdir", str(folder / "tmp"))
            patch.setenv("TMPDIR", str(folder / "tmp"))
            patch.setenv("RAY_TMPDIR", "/tmp")  # Ray's logs are meant to stay.
            patch.setenv("CBMLAB_CACHE", str(folder / "node") if home == "s3" else "")
            patch.setenv("CBMLAB_RUNNER", "ray" if on_ray else "in-process")
            if migrates:
                patch.setattr(mlflow_tables, "_initialize_tables", _MIGRATE)
            if command == "run":
                rows = run_study(load_study(self._study | {"name": name, "trials": 3 if name == "a" else 1}), located)
                (self._folder / f"{name}-rows").write_text(json.dumps([row.as_dict() for row in rows]))
            elif command == "export":
                export_study(located, name, folder / "export")
            elif command == "delete":
                delete_study(located, name)
            else:
                collect_garbage(located, remove=True)

    def points(self, home, stage):
        """The points of a stage or a command, each with what it is about."""
        passed = self.undisturbed(home, stage if stage in AFTER else "run").points
        return {point: about for point, about in passed.items() if point.stage == stage}

    def last_point(self, home, stage, action, pattern):
        points = self.points(home, stage)
        return max(point for point in points if point.action == action and re.search(pattern, points[point]))

    def survives(self, home, point, fault, neighbour_first=False):
        """Strike a command at a point, run it again, and assert that nothing shows the fault."""
        command = point.stage if point.stage in AFTER else "run"
        expected, start = self.undisturbed(home, command).files, self._start(home, command)
        fork = partial(self._fork, home, command, migrates=point.stage == "new-store", on_ray=fault == "worker")
        with ExitStack() as forks:
            neighbour = self._neighbour(forks, home, command)
            struck = forks.enter_context(fork(point, fault))
            assert struck.reaches_its_point(), struck.output()
            at_the_fault = self._files.read()
            assert struck.succeeds() or fault != "worker", struck.output()
            print(point, struck.output())
            if neighbour and neighbour_first:
                assert neighbour.succeeds(), neighbour.output()
            again = forks.enter_context(fork())
            # A command that had already done its work says so.
            done = {"export": "is not empty. Give a new folder", "delete": "holds no study named 'a'"}.get(command)
            assert again.succeeds() or (done and done in again.output().splitlines()[-1]), again.output()
            assert not neighbour or neighbour.succeeds(), neighbour.output()
        after = self._read()

        for folder, names in whole_folders(at_the_fault).items():
            assert names == whole_folders(start | expected)[folder], f"{folder} was there in part"
        kept = {name: file for name, file in finished(at_the_fault).items() if command == "run" or name in expected}
        changed = [name for name, file in kept.items() if after.get(name) != file]
        assert not changed, f"finished work was lost or done again: {changed}"
        found, wanted = comparable(after), comparable(expected)
        assert not found - wanted and not wanted - found, f"it left {[*found - wanted]}\nand lacks {[*wanted - found]}"

    def _undisturbed(self, home, command):
        self._start(home, command)
        with ExitStack() as forks:
            neighbour = self._neighbour(forks, home, command)
            alone = forks.enter_context(self._fork(home, command, migrates=home == "local"))
            assert alone.succeeds(), alone.output()
            assert not neighbour or neighbour.succeeds(), neighbour.output()
        return Undisturbed(self._read(), alone.points())

    def _start(self, home, command):
        start = self.undisturbed(home, AFTER[command]).files if AFTER[command] else {}
        self._files.restore({name: file for name, file in start.items() if not name.startswith("rows/")})
        for rows in self._folder.glob("*-rows"):
            rows.unlink()
        return start

    def _read(self):
        rows = {f"rows/{file.name}.json": (None, file.read_bytes()) for file in self._folder.glob("*-rows")}
        return self._files.read() | rows

    def _neighbour(self, forks, home, command):
        """Start `b`, and keep it waiting once it has made its plan and taken its locks."""
        if (home, command) != ("shared", "run"):
            return None
        neighbour = forks.enter_context(self._fork(home, command, Point("download", "enter", 0), "pause", name="b"))
        assert neighbour.reaches_its_point(), neighbour.output()
        return neighbour

    def _fork(self, home, command, point=None, fault=None, name="a", **options):
        work = partial(self.perform, home, command, self._files.folder, name, **options)
        stage = "start" if command == "run" else command
        return Fork(work, stage, self._files.folder, self._folder / f"{name}.log", point, fault)


def publish_tints(mirror, folder):
    """Serve tinted images as the catalog's `dtd`."""
    lists, members = {"train": {}, "val": {}, "test": {}}, {}
    for number, file in enumerate(sorted(write_images(folder, {"train": 4, "val": 4, "test": 2}).rglob("*.png"))):
        listed = f"{file.parent.name}/{file.parent.name}_{number:04d}.jpg"
        lists[file.parent.parent.name].setdefault(file.parent.name, []).append(listed)
        Image.open(file).save(image := io.BytesIO(), "JPEG")
        members[f"dtd/images/{listed}"] = image.getvalue()
    mirror.publish("dtd", sorted(TINTS), {}, lists)
    mirror.offer("dtd", archive_of("dtd.tar.gz", members))


def answer(asked):
    return "Yes." if "|" in asked.text else "\n".join(BANK[asked.text])


@pytest.fixture(scope="module")
def lab(tmp_path_factory, tiny_encoder, moto):
    folder = tmp_path_factory.mktemp("crashes")
    with (
        pytest.MonkeyPatch.context() as patch,
        serving(folder / "mirror", patch) as mirror,
        chat_server(answer) as chat,
    ):
        for name, value in s3_variables(moto).items():
            patch.setenv(name, value)
        patch.setattr("workloads.storage.s3_lease._LEASE_SECONDS", 0)
        patch.setattr(mlflow_tables, "_get_latest_schema_revision", cache(mlflow_tables._get_latest_schema_revision))
        publish_tints(mirror, folder / "tints")
        dataset = {"concepts": {"generate": "names", "prompt": "{class}"}}
        dataset["extra_tests"] = {"x": str(write_images(folder / "x", {"": 1}, seed=1))}
        method = {"epochs": 4, "batch_size": 8, "whitening": None, "distance_power": 3}
        method["learning_rate"] = [0.2, 0.3, 1e-300]
        asking = {"endpoint": chat.url, "model": "m", "concurrency": 1}
        resources = dict.fromkeys(("concurrent_trials", "trial_cpus", "encode_actors", "encode_cpus"), 1)
        study = {"encoder": tiny_encoder, "datasets": {"dtd": dataset}, "methods": {"lm4cv": method}, "seeds": 1}
        study |= {"language_model": asking, "judge": asking | {"images": 2, "cc_prompt": "{concept}|{class}"}}
        study |= {"metrics": ["cc"], "resources": resources | {"checkpoint_seconds": 0}}
        made = Lab(folder, new_bucket(), study)
        (folder / "warm/tmp").mkdir(parents=True)
        for command in AFTER:  # Once in this process, so that no fork has anything left to import.
            made.perform("local", command, folder / "warm")
        yield made


@pytest.mark.parametrize(("number", "home", "stage", "fault"), list(drawn_stages()))
def test_a_fault_at_a_drawn_point_leaves_no_trace(lab, number, home, stage, fault):
    chance = random.Random(f"{SEED} {number}")
    points = lab.points(home, stage)
    if fault == "worker":  # On Ray the driver hears of every fit's progress, but only of each shard's start.
        points = [one for one in points if one.action == "fit's report" or one[1:] == ("shard's report", 0)]
    elif fault != "kill":
        points = [one for one in points if one.action not in PROGRESS]
    # The action is drawn first, so that the many SQL statements do not crowd out the few renames.
    action = chance.choice(sorted({one.action for one in points}))
    point = chance.choice(sorted(one for one in points if one.action == action))
    lab.survives(home, point, fault, neighbour_first=chance.random() < 0.5)


@pytest.mark.skipif("CBMLAB_TEST_FAULTS" not in os.environ, reason="`make test-crashes` runs these")
@pytest.mark.parametrize(
    ("home", "stage", "action", "pattern", "fault"),
    [
        ("local", "download", "remove", r"\.tar\.gz$", "kill"),
        ("local", "new-store", "SQL", "ALTER TABLE", "kill"),
        ("local", "encode", "remove", "/checkpoints/encoding-", "kill"),
        ("local", "search", "rename", r"/checkpoints/.*\.partial", "EIO"),
        ("local", "search", "rename", "/checkpoints/[^/]+$", "kill"),
        ("local", "export", "create", "splits.csv", "kill"),
        ("local", "delete", "SQL", "UPDATE experiments", "kill"),
        ("local", "delete", "remove", "report.html", "kill"),
        ("s3", "delete", "rename", "/studies/", "kill"),
        ("s3", "repeats", "create", r"/cbmlab-features/.*\.partial", "kill"),
        ("s3", "search", "DeleteObject", r"\.identity\.lock", "kill"),
    ],
)
def test_a_fault_at_a_delicate_point_leaves_no_trace(lab, home, stage, action, pattern, fault):
    lab.survives(home, lab.last_point(home, stage, action, pattern), fault)


def test_the_undisturbed_study_has_every_kind_of_work_and_ends_tidily(lab):
    files = lab.undisturbed("local", "run").files
    folders = {"sources", "shards", "generated", "features", "repeats", "models", "exams", "judgements"}
    assert folders <= {name.split("/")[1] for name in finished(files)}
    statuses = [name.split(" / ")[3] for name, _ in comparable(files).elements() if name.startswith("run ")]
    assert sorted(statuses) == ["FINISHED"] * 5 + ["KILLED"]  # One of the three trials is pruned.
    assert not [name for name in files if name.startswith(("tmp/", "home/cache/", "home/downloads/"))]


def test_a_write_that_is_not_atomic_is_caught(lab, monkeypatch):
    def in_place(home, name, data):
        home.path(name).parent.mkdir(parents=True, exist_ok=True)
        home.path(name).write_bytes(data)

    point = lab.last_point("local", "repeats", "create", "/repeats/")
    monkeypatch.setattr(Home, "write_bytes", in_place)
    with pytest.raises(AssertionError, match=r"lost or done again: \['home/repeats/"):
        lab.survives("local", point, "kill")


def test_a_temporary_file_that_stays_is_caught(lab, monkeypatch):
    point = lab.last_point("local", "pack", "rename", "/shards/")
    monkeypatch.setattr("orchestration.stages.flow.tidy", lambda home: None)
    with pytest.raises(AssertionError, match=r"it left .*home/shards/\.\w+\.partial"):
        lab.survives("local", point, "kill")


def test_a_dataset_that_gc_leaves_in_part_is_caught(lab, monkeypatch):
    point = lab.last_point("local", "gc", "remove", r"\.jpg$")
    lab.survives("local", point, "kill")
    remove = DiskPath.remove
    monkeypatch.setattr(DiskPath, "remove", lambda at: shutil.rmtree(at.path) if at.path.is_dir() else remove(at))
    with pytest.raises(AssertionError, match=r"sources/dtd-\w+ was there in part"):
        lab.survives("local", point, "kill")
