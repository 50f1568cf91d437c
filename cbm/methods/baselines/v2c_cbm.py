"""V2C-CBM, from "V2C-CBM: Building Concept Bottlenecks with Vision-to-Concept Tokenizer".

The pool's images that look most like a class vote for words, and LaBo's head reads the winners.
"""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cbm.banks import Bank
from cbm.config import log_range
from cbm.fitting.concept_maps import Projecting, unit_texts
from cbm.interface import Method, Model, Needs, Task, stacked
from cbm.methods.baselines.labo import MixtureConfig, fit_mixtures
from cbm.rows.reading import Feed, chunks
from cbm.solvers.submodular import class_means


class V2cCbmConfig(MixtureConfig):
    guide: Literal["images", "names"] = "images"
    """What the pool is ranked by: a class's training images, or its name."""
    voters: int = Field(default=500, ge=1)
    """How many of the pool's images vote for a class, capped at the pool's size divided by the classes."""
    votes: int = Field(default=5, ge=1)
    """How many of its nearest words each image votes for."""


def needs(config: V2cCbmConfig, classes: Sequence[str], bank: Bank) -> Needs:
    return Needs("embedding", texts=(*bank.words, *classes), pool=True)


def tally(config: V2cCbmConfig, pool: Feed, guides_CE: Tensor, words_WE: Tensor) -> list[Tensor]:
    """The indices of the words that each class's nearest pool images vote for, the most voted first."""
    voters = min(config.voters, math.ceil(pool.shape[0] / len(guides_CE)))
    best_KC, rows_KC = guides_CE.new_zeros(0, len(guides_CE)), torch.zeros(0, len(guides_CE), dtype=torch.long)
    for index in chunks(pool):
        best_KC = torch.cat([best_KC, normalize(pool[index], dim=1) @ guides_CE.T])
        best_KC, places_KC = best_KC.topk(min(voters, len(best_KC)), dim=0)
        rows_KC = torch.cat([rows_KC, index[:, None].expand(-1, len(guides_CE))]).gather(0, places_KC.cpu())
    winners = []
    for rows_K in rows_KC.T:
        products_KW = pool[rows_K.sort().values] @ words_WE.T
        votes_W = products_KW.topk(min(config.votes, len(words_WE))).indices.ravel().bincount()
        order = votes_W.argsort(descending=True, stable=True)[: config.per_class]
        winners.append(order[votes_W[order] > 0].cpu())
    return winners


def fit(config: V2cCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    words_WE, pool = unit_texts(task, task.bank.words), task.train.features if task.pool_NE is None else task.pool_NE
    guides_CE = (
        unit_texts(task, task.classes)
        if config.guide == "names"
        else class_means(task.train.features, task.train.labels_N, len(task.classes), unit=True).float().to(task.device)
    )
    winners = tally(config, Feed(pool, task.device), guides_CE, words_WE)
    kept, owners_M = torch.cat(winners), torch.repeat_interleave(torch.tensor(list(map(len, winners))))
    texts = tuple(task.bank.words[index] for index in kept.tolist())
    model = fit_mixtures(config, task, texts, stacked(task.text_vectors, texts), owners_M)
    # A word that several classes won has equal scores in each of its places, so all of them own every place.
    model.membership_CM.copy_(Bank(texts, tuple(owners_M.tolist())).membership_CM(len(task.classes), texts))
    if task.pool_NE is None:
        model.caveat = "a variant, whose pool is the training images"
    return model


_SPACE = {"learning_rate": log_range(1e-3, 1e-1)}
METHOD = Method(V2cCbmConfig, Projecting, needs, fit, uses_words=True, uses_phrases=True, revision=2, space=_SPACE)
