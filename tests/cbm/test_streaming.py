"""The paths for data that does not fit in memory, on data that does."""

import pytest
import torch
from planted_tasks import fitted, objective, planted
from torch._subclasses import FakeTensorMode

from cbm.evaluation.outcomes import evaluate
from cbm.methods.coat_cbm import method as coat_cbm
from cbm.methods.coat_cbm.attention import ConceptAttention
from cbm.methods.coat_cbm.losses import ConceptLoss
from cbm.methods.ps_cbm import method as ps_cbm
from cbm.rows import batches
from cbm.rows import reading as rows
from cbm.rows.batches import shuffled_windows
from cbm.rows.reading import Feed
from cbm.solvers import class_loss, elastic_net
from cbm.solvers.elastic_net import ElasticNet


class Watched:
    """Rows that remember the most that was read of them at once."""

    def __init__(self, tensor):
        self.tensor, self.shape, self.most, self.reads = tensor, tensor.shape, 0, 0

    def __getitem__(self, index):
        self.most, self.reads = max(self.most, len(index)), self.reads + 1
        return self.tensor[index]


@pytest.fixture
def streamed(monkeypatch):
    def stream():
        monkeypatch.setattr(rows, "_RESIDENT_BYTES_ON_CPU", 0)
        monkeypatch.setattr(ps_cbm, "_KEPT_LABELS", 0)
        monkeypatch.setattr(class_loss, "_BLOCK_VALUES_ON_CPU", 2**14)
        monkeypatch.setattr(elastic_net, "_FEWEST_TO_SAMPLE", 500)

    return stream


@pytest.fixture
def wide():
    """Sorted by class, as stored rows are, and with far more concepts than a class needs."""
    chance = torch.Generator().manual_seed(0)
    labels = torch.arange(2000) // 100
    scores = 1.5 * torch.eye(20, 120)[labels] + torch.randn(2000, 120, generator=chance)
    return scores * torch.linspace(0.5, 2, 120) - 1, labels


def test_the_streamed_solver_reaches_the_optimum_of_the_dense_one_in_memory(wide, streamed, monkeypatch):
    scores, labels = wide
    with monkeypatch.context() as dense:
        dense.setattr(class_loss, "_MOST_SPARSE_SHARE", -1)
        resident = ElasticNet(scores, labels, standardise=False).solve(0.01)
    streamed()
    watched = Watched(scores)
    layer = ElasticNet(watched, labels, standardise=False).solve(0.01)
    assert layer.converged and resident.converged
    assert watched.most < 150 < watched.reads
    assert 0 < layer.weight.count_nonzero() < 0.1 * layer.weight.numel()
    assert objective(layer.weight, layer.bias, *wide, 0.01) == pytest.approx(
        objective(resident.weight, resident.bias, *wide, 0.01), rel=1e-5
    )


def test_whether_blocks_are_kept_changes_no_bit_of_the_result(wide, monkeypatch):
    kept = ElasticNet(*wide, standardise=True).solve(0.01)
    monkeypatch.setattr(rows, "_RESIDENT_BYTES_ON_CPU", 0)
    assert torch.equal(ElasticNet(*wide, standardise=True).solve(0.01).weight, kept.weight)


def test_a_sample_gives_a_large_problem_its_start(wide, streamed):
    cold = ElasticNet(*wide, standardise=False).solve(0.005, max_passes=3)
    streamed()
    started = ElasticNet(*wide, standardise=False).solve(0.005, max_passes=3)
    assert not started.converged
    assert objective(started.weight, started.bias, *wide, 0.005) < objective(cold.weight, cold.bias, *wide, 0.005)


def test_standardising_within_the_solver_equals_standardising_before_it(wide, device):
    scores, labels = wide[0].to(device), wide[1]
    standard = (scores - scores.mean(0)) / scores.std(0)
    within, before = ElasticNet(scores, labels, True).solve(0.01), ElasticNet(standard, labels, False).solve(0.01)
    torch.testing.assert_close(
        scores @ within.weight.T + within.bias, standard @ before.weight.T + before.bias, atol=0.02, rtol=0
    )


def test_a_streamed_ps_cbm_learns_what_a_resident_one_does(streamed, monkeypatch):
    config, task, held_out = planted("ps-cbm")
    resident = fitted("ps-cbm", config, task)
    streamed()
    monkeypatch.setattr(class_loss, "_BLOCK_VALUES_ON_CPU", 200)
    model = fitted("ps-cbm", config, task)
    assert model.facts["converged"]
    assert evaluate(model, held_out, "t").accuracy >= 0.95
    torch.testing.assert_close(*(m.logits(held_out.features).softmax(1) for m in (model, resident)), atol=0.02, rtol=0)


def test_ps_cbm_draws_the_same_batches_at_any_size_of_data(monkeypatch):
    config, task, _ = planted("ps-cbm", steps=10, batch_size=16, sparsity=0.03)
    small = fitted("ps-cbm", config, task)
    monkeypatch.setattr(batches, "_MOST_VALUES_BY_ROW", 0)
    assert torch.equal(fitted("ps-cbm", config, task).layer[0].weight, small.layer[0].weight)


def test_large_data_comes_in_shuffled_blocks_and_each_row_once(streamed, monkeypatch):
    streamed()
    monkeypatch.setattr(batches, "_MOST_VALUES_BY_ROW", 0)
    data, chance = Watched(torch.arange(5003.0)[:, None]), torch.Generator().manual_seed(0)
    windows = shuffled_windows(data.shape, 64, chance)
    served = list(Feed(data, torch.device("cpu")).stream(windows))
    assert all(torch.equal(index.float(), batch[:, 0]) and len(index) in (63, 64) for index, batch in served)
    assert sorted(torch.cat([index for index, _ in served]).tolist()) == list(range(5003))
    assert data.most <= 1024
    assert len((torch.cat(list(windows[0])) // 8).unique()) < 140
    assert min(len((index // 8).unique()) for index, _ in served) > 40
    assert not torch.equal(shuffled_windows(data.shape, 64, chance)[0][0], windows[0][0])


@pytest.mark.parametrize("ratio", [1.0, 0.5])
def test_running_out_of_memory_shrinks_the_chunk_and_changes_no_result(device, monkeypatch, ratio):
    config, task, held_out = planted("coat-cbm", device, epochs=3, query_ratio=ratio)
    roomy = fitted("coat-cbm", config, task)
    loss, calls = ConceptLoss.forward, []

    def failing_in_the_backward_pass(self, scores, labels):
        def fail(gradient):
            raise torch.OutOfMemoryError

        calls.append(1)
        if 5 < len(calls) <= 5 + 17:
            scores.register_hook(fail)
        return loss(self, scores, labels)

    monkeypatch.setattr(coat_cbm, "_LEAST_CHUNK_VALUES", 1)
    monkeypatch.setattr(ConceptLoss, "forward", failing_in_the_backward_pass)
    cramped = fitted("coat-cbm", config, task)
    assert cramped.module.chunk_values == 256
    torch.testing.assert_close(cramped.logits(held_out.features), roomy.logits(held_out.features), atol=1e-3, rtol=0)


@pytest.mark.parametrize("concepts", [5, 7408])
def test_attention_makes_every_tensor_on_the_device_of_its_weights(concepts):
    """Fake tensors refuse to mix devices, and the meta device stands in for a GPU."""
    with FakeTensorMode(), torch.device("meta"):
        module, tokens = ConceptAttention(1024, 2048, concepts, 768), torch.empty(64, 257, 1024)
        loss, labels = ConceptLoss("bce", 0.1, torch.ones(3, concepts).bool()), torch.zeros(64).long()
    with tokens.fake_mode:
        loss(module(tokens), labels).backward()
    assert {weight.grad.device.type for weight in (*module.parameters(), loss.bias)} == {"meta"}


@pytest.mark.parametrize("room", [0, 2**20])
def test_a_feed_keeps_rows_on_its_device_only_when_they_fit(monkeypatch, room):
    monkeypatch.setattr(rows, "room", lambda device: room)
    data = Watched(torch.zeros(40, 3).half())
    feed = Feed(data, torch.device("meta"))
    reads, batch = data.reads, feed[torch.arange(4)]
    assert (batch.device.type, batch.dtype, data.reads == reads) == ("meta", torch.float32, bool(room))
