"""The sparse final layer beside the papers' GLM-SAGA and glmnet, on one thread and on a GPU if there is one."""

import itertools
import warnings
from functools import partial

import numpy as np
import torch
from glm_saga.elasticnet import IndexedTensorDataset, train_saga
from glmnet import MultiClassNet
from measuring import devices, reference, report, timed
from threadpoolctl import threadpool_limits
from torch import Tensor

import cbm

SPARSITY, L1_RATIO, OPTIMUM = 7e-4, 0.99, 0.39429
PATH_STEPS = 20


def objective(weight: Tensor, bias: Tensor, scores: Tensor, labels: Tensor) -> float:
    weight, bias = weight.detach().cpu().double(), bias.detach().cpu().double()
    penalty = L1_RATIO * weight.abs().sum() + (1 - L1_RATIO) / 2 * weight.square().sum()
    return float(torch.nn.functional.cross_entropy(scores.double() @ weight.T + bias, labels) + SPARSITY * penalty)


def saga(scores: Tensor, labels: Tensor, device: torch.device) -> torch.nn.Linear:
    """As PS-CBM's authors call it, without the evaluations that its wrapper adds."""
    layer = torch.nn.Linear(scores.shape[1], int(labels.max()) + 1, device=device)
    for weight in layer.parameters():
        torch.nn.init.zeros_(weight)
    loader = torch.utils.data.DataLoader(IndexedTensorDataset(scores, labels), batch_size=256, shuffle=True)
    with warnings.catch_warnings(action="ignore"):
        options = {"group": False, "n_ex": len(labels), "n_classes": layer.out_features, "logger": lambda line: None}
        train_saga(layer, loader, 0.1, 150, SPARSITY, L1_RATIO, **options)
    return layer


def glmnet(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """At its default tolerance, along a path from the λ that keeps no weight. Without a path it diverges."""
    slopes = (scores - scores.mean(0)).T @ torch.nn.functional.one_hot(labels).float() / len(labels)
    path = np.geomspace(float(slopes.abs().max()) / L1_RATIO, SPARSITY, PATH_STEPS)
    model = MultiClassNet(lambda_values=path, alpha=L1_RATIO, standardize=False)
    model.fit(np.asfortranarray(scores.numpy(), float), labels.numpy())
    return torch.from_numpy(model.coefs_[-1].T), torch.from_numpy(model.intercepts_[-1])


def measure_glmnet(scores: Tensor, labels: Tensor) -> None:
    cpu = torch.device("cpu")
    with threadpool_limits(1):
        baseline, layer = timed(partial(glmnet, scores, labels), cpu)
    theirs = objective(*layer, scores, labels)
    seconds, found = timed(partial(cbm.fit_elastic_net, scores, labels, sparsity=SPARSITY), cpu)
    ours = objective(found.weight, found.bias, scores, labels)
    report(
        f"glmnet on a path of {PATH_STEPS}",
        f"{theirs / OPTIMUM - 1:.3%} above the optimum in {baseline:.1f} s; the solver stops {ours / OPTIMUM - 1:.3%} "
        f"above it in {seconds:.1f} s, {baseline / seconds:.0f} times sooner",
        "15, and no higher an objective",
        baseline >= 15 * seconds and ours <= theirs,
    )


def measure(scores: Tensor, labels: Tensor, device: torch.device) -> None:
    ours = partial(cbm.fit_elastic_net, scores.to(device), labels, sparsity=SPARSITY)
    ours(max_passes=3)
    baseline, layer = timed(partial(saga, scores, labels, device), device)
    theirs = objective(layer.weight, layer.bias, scores, labels)
    report(f"GLM-SAGA on {device}", f"objective {theirs:.4f} after 150 passes, in {baseline:.1f} s")
    for passes in itertools.count(5, 5):
        seconds, found = timed(partial(ours, max_passes=passes), device)
        if objective(found.weight, found.bias, scores, labels) <= theirs:
            break
    ratio = baseline / seconds
    report("Reaching that objective", f"{seconds:.2f} s, {ratio:.0f} times sooner", "100", ratio >= 100)
    seconds, found = timed(ours, device)
    gap, ratio = objective(found.weight, found.bias, scores, labels) / OPTIMUM - 1, baseline / seconds
    report(
        "Stopping on the optimality test",
        f"{gap:.3%} above the optimum after {found.passes} passes, {seconds:.1f} s, {ratio:.0f} times sooner",
        "0.1% and 10",
        found.converged and gap <= 1e-3 and ratio >= 10,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = np.load(reference() / "oracles/elastic_net.npz")
    scores, labels = torch.from_numpy(data["scores"]).float(), torch.from_numpy(data["labels"]).long()
    for device in devices():
        measure(scores, labels, device)
    measure_glmnet(scores, labels)
