"""DN-CBM, from "Discover-then-Name": the units of a sparse autoencoder, each named by its nearest word."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from cbm.banks import Bank
from cbm.config import Config, log_range
from cbm.fitting.concept_maps import nearest_words
from cbm.fitting.heads import moments, on_scores, train_classifier, zeroed
from cbm.fitting.training import Batch, adam, train
from cbm.interface import Method, Model, Needs, Split, Task, seeded
from cbm.rows.batches import batch_count
from cbm.rows.reading import Feed, Rows, chunks, map_rows

_EPOCHS_BETWEEN_REVIVALS, _REVIVED_LENGTH = 10, 0.2


class DnCbmConfig(Config):
    """The expansion and the autoencoder's sparsity are the authors'. Their other settings suit millions of images."""

    expansion: int = Field(default=8, ge=1)
    """The number of autoencoder units for each dimension of the embedding."""
    autoencoder_sparsity: float = Field(default=3e-5, ge=0)
    autoencoder_learning_rate: float = Field(default=1e-3, gt=0)
    autoencoder_batch_size: int = Field(default=512, ge=1)
    autoencoder_epochs: int = Field(default=20, ge=1)
    sparsity: float = Field(default=0.01, ge=0)
    """The strength of the L1 penalty on the mean of the head's absolute weights."""
    learning_rate: float = Field(default=0.1, gt=0)
    batch_size: int = Field(default=512, ge=1)
    epochs: int = Field(default=200, ge=1)
    patience: int | None = Field(default=20, ge=1)


class DnCbm(Model):
    bottleneck = True

    def __init__(self, width: int, classes: int, concepts: Sequence[str]) -> None:
        super().__init__(len(concepts), classes, concepts)
        self.arguments["width"] = width
        self.encoder = nn.Linear(width, len(concepts))

    def scores(self, features: Tensor) -> Tensor:
        return self.encoder(features).relu()


class Autoencoder(nn.Module):
    fired_M: Tensor

    def __init__(self, centre_E: Tensor, units: int) -> None:
        super().__init__()
        self.centre_E = nn.Parameter(centre_E.cpu())
        self.encoder = nn.Linear(len(centre_E), units)
        self.directions_ME = nn.Parameter(normalize(self.encoder.weight.detach(), dim=1))
        self.register_buffer("fired_M", torch.zeros(units, dtype=torch.bool))

    def forward(self, images_BE: Tensor) -> tuple[Tensor, Tensor]:
        """The units' activations, and the reconstruction error."""
        units_BM = self.encoder(images_BE - self.centre_E).relu()
        return units_BM, images_BE - self.centre_E - units_BM @ normalize(self.directions_ME, dim=1)

    @torch.no_grad()
    def revive(self, images_BE: Tensor, seed: int) -> None:
        """Reinitialise each unit that has not fired since the last call towards a badly reconstructed image."""
        dead_M, errors_B = ~self.fired_M, self(images_BE)[1].square().sum(1).cpu()
        if dead_M.any():
            chance = torch.Generator().manual_seed(seed)
            drawn = (errors_B**2 + 1e-30).multinomial(int(dead_M.sum()), True, generator=chance)
            self.directions_ME[dead_M] = normalize(images_BE[drawn] - self.centre_E, dim=1)
            length = _REVIVED_LENGTH * self.encoder.weight.norm(dim=1).mean()
            self.encoder.weight[dead_M], self.encoder.bias[dead_M] = length * self.directions_ME[dead_M], 0
        self.fired_M.zero_()


def needs(config: DnCbmConfig, classes: Sequence[str], bank: Bank) -> Needs:
    return Needs("embedding", texts=bank.words, pool=True)


def fit(config: DnCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    coder = _autoencoder(config, task, task.train.features if task.pool_NE is None else task.pool_NE)
    names = nearest_words(task, coder.directions_ME, task.bank.words)
    model = DnCbm(len(coder.centre_E), len(task.classes), names).to(task.device)
    bias_M = coder.encoder.bias - coder.encoder.weight @ coder.centre_E
    model.encoder.load_state_dict({"weight": coder.encoder.weight, "bias": bias_M})
    head = zeroed(nn.Linear(len(names), len(task.classes), bias=False)).to(task.device)
    with on_scores(task, model.scores) as scored:
        units_NM = scored.train.features
        model.facts["units_that_fire"] = int(torch.stack([units_NM[i].any(0) for i in chunks(units_NM)]).any(0).sum())
        # Activations grow with the encoder's embeddings. At one length, one learning rate suits every encoder.
        length = float(map_rows(lambda units_BM: units_BM.norm(dim=1), units_NM, task.device).mean()) or 1.0

        def penalty() -> Tensor:
            return config.sparsity * head.weight.abs().mean() / length

        model.facts["best_epoch"] = train_classifier(config, scored, head, lambda units: head(units) / length, penalty)
    model.head.load_state_dict({"weight": head.weight / length, "bias": torch.zeros(len(task.classes))})
    if task.pool_NE is None:
        model.caveat = "a variant, whose autoencoder was fitted on the training images"
    return model


def _autoencoder(config: DnCbmConfig, task: Task, pool_NE: Rows) -> Autoencoder:
    centre_E = moments(Feed(pool_NE, task.device))[0]
    with seeded(task.seed):
        coder = Autoencoder(centre_E, config.expansion * len(centre_E)).to(task.device)
    stage = {name: value for name, value in config if name.startswith(("autoencoder", "expansion"))}
    between = _EPOCHS_BETWEEN_REVIVALS * batch_count(pool_NE.shape[0], config.autoencoder_batch_size)

    def loss(batch: Batch) -> Tensor:
        if batch.number > 1 and batch.number % between == 1:
            coder.revive(batch.features, task.seed + batch.number)
        units_BM, errors_BE = coder(batch.features)
        coder.fired_M |= units_BM.detach().amax(0) > 0
        return errors_BE.square().mean() + config.autoencoder_sparsity * units_BM.sum(1).mean()

    def trained() -> dict[str, Tensor]:
        pooled = replace(task, train=Split(torch.zeros(pool_NE.shape[0], dtype=torch.long), pool_NE))
        optimizer = adam(coder, config.autoencoder_learning_rate)
        schedule = {"length": config.autoencoder_epochs, "batch_size": config.autoencoder_batch_size}
        remedy = "Lower autoencoder_learning_rate"
        train(config, pooled, coder, optimizer, loss, validate=None, stage="autoencoder", remedy=remedy, **schedule)
        return coder.state_dict()

    coder.load_state_dict(task.shared("autoencoder", stage, trained))
    return coder


_SPACE = {"sparsity": log_range(1e-3, 1), "learning_rate": log_range(1e-2, 1)}
METHOD = Method(DnCbmConfig, DnCbm, needs, fit, uses_words=True, revision=2, space=_SPACE)
