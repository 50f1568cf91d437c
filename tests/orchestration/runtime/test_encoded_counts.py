"""Encoding's progress: by the batch, never twice, and with a time left that the start-up does not stretch."""

import time
from types import SimpleNamespace

import pytest
from generated import write_images

from orchestration import progress
from orchestration.runtime import runner
from orchestration.runtime.encoded_counts import EncodedCounts
from orchestration.runtime.ray_runner import RayRunner
from search_spaces.study_file.sections import Resources
from workloads.datasets.manifests import pack
from workloads.encoders.encoder import register
from workloads.encoders.info import EncoderRef
from workloads.features.encoding import EncodeJob
from workloads.sources.image_folders import list_images


def test_late_and_repeated_reports_count_once():
    steps = {True: 0, False: 0}
    counts = EncodedCounts([20, 10], lambda count, timed=True: steps.update({timed: steps[timed] + count}))
    for report in [(0, 8, 8), (0, 16, 8), (0, 8, 8), (0, 12, 8), (1, 0, 0), (1, 4, 0)]:
        counts.report(*report)
    assert (steps, counts.resumed) == ({True: 12, False: 8}, 8)
    counts.finish(1)
    counts.report(1, 8, 0)
    counts.finish(0)
    assert steps == {True: 22, False: 8}


def test_the_time_left_leaves_out_the_start_up_and_resumed_work(monkeypatch):
    now, lines = 0, []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    with progress.watched(lines.append), progress.progress("Encoding", 1000, "images") as advance:
        now = 40
        advance(380, timed=False)
        now = 50
        advance(20)
    assert "400/1,000 images" in lines[-1]
    assert "05:00 left, 2.00 images/s" in lines[-1]


@pytest.mark.parametrize("kind", [runner.Runner, pytest.param(RayRunner, marks=pytest.mark.slow)])
def test_a_shards_batches_are_counted_before_it_is_finished(tmp_path, home, tiny_encoder, monkeypatch, kind):
    def slowly(*given, load=runner._load_worker):
        worker = load(*given)
        images = worker._encoder.images
        worker._encoder.images = lambda *batch: time.sleep(1.1 * (kind is RayRunner)) or images(*batch)
        return worker

    reports, report = [], EncodedCounts.report
    monkeypatch.setattr(EncodedCounts, "report", lambda *given: reports.append(given[1:]) or report(*given))
    monkeypatch.setattr(runner, "_load_worker", slowly)
    (shard,) = pack(home, list_images(write_images(tmp_path / "images", {"train": 4}))).shards
    with kind(home, Resources(encode_batch_size=4, device="cpu")) as running:
        encoder = EncoderRef(name=tiny_encoder, info=register(home, tiny_encoder))
        running.encode(encoder, [EncodeJob(shard=shard, images=16, inputs=("pooled",))])
    assert reports[:3] == [(0, 0, 0), (0, 4, 0), (0, 8, 0)]
