"""DCBM, from "DCBM: Data-Efficient Visual Concept Bottleneck Models": concepts are clusters of image regions."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from cbm.banks import Bank
from cbm.config import Config, Ridge, log_range
from cbm.errors import FitError
from cbm.fitting.concept_maps import Projecting, nearest_words
from cbm.fitting.heads import moments, on_scores, train_classifier, zeroed
from cbm.fitting.whitening import Whitening
from cbm.interface import Method, Model, Needs, Task
from cbm.rows.reading import Mapped, chunks

_AUTHORS_REGION_IMAGES = 50


class DcbmConfig(Config):
    """The numbers of images and clusters are the authors'. The head's defaults are ours."""

    region_images: int = Field(default=_AUTHORS_REGION_IMAGES, ge=1, le=1000)
    """The number of each class's training images in which regions are proposed."""
    clusters: int = Field(default=2048, ge=2)
    """k of k-means, capped at the number of distinct regions."""
    sparsity: float = Field(default=1e-5, ge=0)
    """The strength of the L1 penalty on the sum of the head's absolute weights."""
    whitening: Ridge = 0.01
    """The ridge with which the head's scores are whitened in training, by the regions' Gram matrix."""
    learning_rate: float = Field(default=1e-3, gt=0)
    batch_size: int = Field(default=256, ge=1)
    epochs: int = Field(default=200, ge=1)
    patience: int | None = Field(default=20, ge=1)


class Dcbm(Projecting):
    def scores(self, features: Tensor) -> Tensor:
        return super().scores(features).softmax(1)


def needs(config: DcbmConfig, classes: Sequence[str], bank: Bank) -> Needs:
    return Needs("embedding", texts=bank.words, region_images=config.region_images)


def prototypes(crops_XE: Tensor, clusters: int, seed: int) -> Tensor:
    """Cluster the crops' directions by k-means, and return each cluster's member nearest in L1 to its median."""
    from sklearn.cluster import KMeans

    crops_XE = crops_XE.unique(dim=0)
    k_means = KMeans(min(clusters, len(crops_XE)), n_init=1, random_state=seed)
    groups_X = torch.from_numpy(k_means.fit_predict(normalize(crops_XE, dim=1)))
    members = crops_XE[groups_X.argsort(stable=True)].split(groups_X.bincount().tolist())
    return torch.stack([own[(own - own.quantile(0.5, dim=0)).abs().sum(1).argmin()] for own in members if len(own)])


def _crops(task: Task) -> Tensor:
    assert task.regions_NRE is not None
    parts = (task.regions_NRE[index].flatten(0, 1) for index in chunks(task.regions_NRE))
    crops_XE = torch.cat([part[part.any(1)] for part in parts]).float()
    if len(crops_XE) < 2:
        raise FitError("the proposer found no regions in the training images. Raise region_images, or change proposer")
    return crops_XE


def fit(config: DcbmConfig, task: Task) -> Model:
    assert task.bank is not None
    stage = config.model_dump(include={"clusters", "region_images"})
    found = task.shared("prototypes", stage, lambda: {"vectors": prototypes(_crops(task), config.clusters, task.seed)})
    vectors_ME = found["vectors"].to(task.device)
    model = Dcbm(vectors_ME.shape[1], len(task.classes), nearest_words(task, vectors_ME, task.bank.words))
    model.to(task.device).set_vectors(vectors_ME / vectors_ME.square().sum(1, keepdim=True))
    head = zeroed(nn.Linear(len(vectors_ME), len(task.classes))).to(task.device)
    whiten = Whitening(vectors_ME, config.whitening).to(task.device) if config.whitening else nn.Identity()
    with on_scores(task, model.scores) as scored:
        mean_M, deviation_M = moments(scored.train.features)
        white = Mapped(lambda scores_BM: whiten((scores_BM - mean_M) / deviation_M), scored.train.features, task.device)
        scale = moments(white)[1].square().mean().sqrt()

        def weight_CM() -> Tensor:
            return whiten(head.weight) / scale

        def logits(scores_BM: Tensor) -> Tensor:
            return linear((scores_BM - mean_M) / deviation_M, weight_CM(), head.bias)

        model.facts["best_epoch"] = train_classifier(
            config, scored, head, logits, lambda: config.sparsity * weight_CM().abs().sum()
        )
    model.set_head(weight_CM(), head.bias, mean_M, deviation_M)
    if config.region_images < _AUTHORS_REGION_IMAGES:
        model.caveat = (
            f"its regions are from {config.region_images} of each class's images, and not {_AUTHORS_REGION_IMAGES}"
        )
    return model


_SPACE = {"sparsity": log_range(1e-6, 1e-3), "learning_rate": log_range(1e-4, 1e-2)}
METHOD = Method(
    DcbmConfig, Dcbm, needs, fit, needs_follow=("region_images",), uses_words=True, revision=2, space=_SPACE
)
