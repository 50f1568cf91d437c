"""HybridCBM, from "Hybrid Concept Bottleneck Models": LaBo's concepts, beside vectors that each class learns."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from cbm.banks import Bank
from cbm.config import Config, log_range
from cbm.errors import FitError
from cbm.fitting.concept_maps import Projecting, nearest_words, unit_texts
from cbm.fitting.heads import validator
from cbm.fitting.training import Batch, adam, train
from cbm.interface import Method, Model, Needs, Task, seeded, stacked
from cbm.methods.baselines.labo import LaboConfig
from cbm.solvers.submodular import choose
from cbm.solvers.transport import divergence

_SCALE, _NAME_COSINE, _BLUR = 0.1, 0.85, 0.1


class HybridCbmConfig(Config):
    """The defaults of `sample`, `learning_rate` and `patience` are ours."""

    static_per_class: int = Field(default=10, ge=1)
    dynamic_per_class: int = Field(default=10, ge=1)
    """Each class gets this many learned vectors, beside its static concepts from the bank."""
    match_query_dim: int | None = Field(default=None, ge=1)
    """If set, use as many dynamic vectors as best match the parameter count of a CoAt-CBM with this query width."""
    name_weight: float = Field(default=0.5, ge=0)
    """α, the weight of the loss terms that tie a class's vectors to its name."""
    push_weight: float = Field(default=0.5, ge=0)
    """β, the weight of the loss terms that push a class's vectors away from other classes."""
    sparsity: float = Field(default=1e-3, ge=0)
    orthogonality_weight: float = Field(default=0.1, ge=0)
    alignment_weight: float = Field(default=0.01, ge=0)
    sample: int = Field(default=256, ge=2)
    """The most static vectors, and the most dynamic ones, that a step samples to compare the two sets."""
    learning_rate: float = Field(default=1e-2, gt=0)
    batch_size: int = Field(default=256, ge=1)
    epochs: int = Field(default=1000, ge=1)
    patience: int | None = Field(default=50, ge=1)


def needs(config: HybridCbmConfig, classes: Sequence[str], bank: Bank) -> Needs:
    return Needs("embedding", texts=(*bank.concepts, *classes))


def discrimination(
    config: HybridCbmConfig, drawn_CE: Tensor, names_CE: Tensor, unit_BE: Tensor, labels_B: Tensor
) -> Tensor:
    """The loss that pulls each class's sampled vector towards its images and name, and away from other classes'."""
    others, own_B = len(drawn_CE) - 1, (unit_BE * drawn_CE[labels_B]).sum(1)
    named_C = (names_CE * drawn_CE).sum(1)
    pull = -own_B.mean() + config.name_weight * (_NAME_COSINE - named_C).abs().mean()
    foreign_images, foreign_names = unit_BE @ drawn_CE.sum(0) - own_B, names_CE @ drawn_CE.sum(0) - named_C
    return pull + config.push_weight * (foreign_images.mean() + config.name_weight * foreign_names.mean()) / others


def fit(config: HybridCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    labo, classes = LaboConfig(), len(task.classes)
    texts, _ = choose(task, config.static_per_class, labo.discriminability_weight, labo.coverage_weight)
    static_ME, names_CE = stacked(task.text_vectors, texts).to(task.device), unit_texts(task, task.classes)
    fixed_ME, width = normalize(static_ME, dim=1), static_ME.shape[1]
    each, facts = _dynamic_per_class(config, task, len(texts), width)
    with seeded(task.seed):
        dynamic = nn.ParameterList([torch.randn(classes, each, width)]).to(task.device)
        head = nn.Linear(len(texts) + classes * each, classes)
        nn.init.kaiming_normal_(head.weight)
    state, chance = nn.ModuleList([dynamic, head]).to(task.device), torch.Generator()
    optimizer = adam(state, config.learning_rate)

    def vectors_ME() -> Tensor:
        return _SCALE * torch.cat([fixed_ME, normalize(dynamic[0], dim=2).flatten(0, 1)])

    def loss(batch: Batch) -> Tensor:
        chance.manual_seed(task.seed + batch.number)
        unit_CDE = normalize(dynamic[0], dim=2)
        spread_CE = (unit_CDE.var(1, correction=0) + 1e-12).sqrt()
        drawn_CE = unit_CDE.mean(1) + spread_CE * torch.randn(classes, width, generator=chance).to(task.device)
        ours, theirs = (torch.randperm(n, generator=chance)[: config.sample] for n in (classes * each, len(texts)))
        within = ((unit_CDE @ unit_CDE.mT).abs().sum() - classes * each) / (classes * each * max(1, each - 1))
        between = (unit_CDE.flatten(0, 1)[ours] @ fixed_ME[theirs].T).abs().mean()
        return (
            cross_entropy(head(batch.features @ vectors_ME().T), batch.labels_B)
            + config.sparsity * head.weight.abs().sum(1).mean()
            + discrimination(config, drawn_CE, names_CE, normalize(batch.features, dim=1), batch.labels_B)
            + config.orthogonality_weight * (within + between)
            + config.alignment_weight * divergence(dynamic[0].flatten(0, 1)[ours], static_ME[theirs], _BLUR)
        )

    folded = nn.Linear(width, classes).to(task.device)
    measure = validator(task, folded)

    def validate() -> float:
        folded.load_state_dict({"weight": head.weight.detach() @ vectors_ME().detach(), "bias": head.bias})
        return measure()

    facts["best_epoch"] = train(config, task, state, optimizer, loss, validate=validate)
    names = [*texts, *nearest_words(task, vectors_ME()[len(texts) :], task.bank.concepts)]
    model = Projecting(width, classes, names, learned=classes * each).to(task.device)
    model.set_vectors(vectors_ME())
    own_CM = torch.eye(classes, dtype=torch.bool).repeat_interleave(each, dim=1)
    model.membership_CM.copy_(torch.cat([task.bank.membership_CM(classes, texts), own_CM], dim=1))
    model.head.load_state_dict(head.state_dict())
    model.facts = facts | {"dynamic_share": classes * each / len(names)}
    model.caveat = f"{model.facts['dynamic_share']:.0%} of its concepts are learned vectors with no text of their own"
    return model


def _dynamic_per_class(config: HybridCbmConfig, task: Task, static: int, width: int) -> tuple[int, dict[str, float]]:
    if config.match_query_dim is None:
        return config.dynamic_per_class, {}
    if task.projection_DE is None or task.bank is None:
        raise FitError("match_query_dim needs an encoder with a linear projection. Set dynamic_per_class instead")
    classes, concepts, depth = len(task.classes), len(task.bank.concepts), len(task.projection_DE)
    theirs = (concepts + depth) * config.match_query_dim + depth * width + classes * (concepts + 1)
    return max(1, round((theirs - classes * (static + 1)) / (classes * (width + classes)))), {"coat_parameters": theirs}


_SPACE = {"sparsity": log_range(1e-5, 1e-2), "learning_rate": log_range(1e-3, 1e-1)}
METHOD = Method(HybridCbmConfig, Projecting, needs, fit, uses_bank=True, uses_owners=True, revision=2, space=_SPACE)
