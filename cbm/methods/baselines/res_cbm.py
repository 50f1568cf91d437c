"""Res-CBM, from "Incremental Residual Concept Bottleneck Models".

Free vectors learn what the bank misses, and one by one each is replaced by a word. A word is found from the named
concepts' loss alone, so the free vectors only show how much accuracy could be gained.
"""

from collections.abc import Callable, Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, linear, normalize

from cbm.banks import Bank
from cbm.config import Config, log_range
from cbm.errors import InputError
from cbm.fitting.concept_maps import Projecting, unit_texts
from cbm.fitting.heads import validator
from cbm.fitting.training import Batch, Training
from cbm.interface import Method, Model, Needs, Task, seeded

_NEAREST, _NOISE = 5, 0.1


class ResCbmConfig(Config):
    residuals: int = Field(default=10, ge=0)
    """D: how many words are added to the bank."""
    sparsity: float = Field(default=1e-5, ge=0)
    similarity_weight: float = Field(default=0.1, ge=0)
    """How strongly a vector that is being discovered is pulled to its nearest words."""
    learning_rate: float = Field(default=0.01, gt=0)
    batch_size: int = Field(default=256, ge=1)
    epochs: int = Field(default=50, ge=1)
    discovery_epochs: int = Field(default=20, ge=1)


class ResCbm(Projecting):
    def scores(self, features: Tensor) -> Tensor:
        return _standardised(super().scores(features))


def _standardised(cosines_BM: Tensor) -> Tensor:
    """Standardise each image's cosines across its concepts."""
    return layer_norm(cosines_BM, cosines_BM.shape[1:], eps=1e-12)


class _Round(nn.Module):
    """One round's weights: the named concepts' head, the residual vectors and their head, and any new word's vector."""

    def __init__(self, text_ME: Tensor, new_QE: Tensor, free_DE: Tensor, heads: Sequence[Tensor]) -> None:
        super().__init__()
        self._text_ME = text_ME
        self.new_QE, self.free_DE = (nn.Parameter(part.detach().clone()) for part in (new_QE, free_DE))
        self.named_CM, self.named_C, self.free_CD, self.free_C = (nn.Parameter(h.detach().clone()) for h in heads)

    def cosines(self, images_BE: Tensor) -> tuple[Tensor, Tensor]:
        unit_BE = normalize(images_BE, dim=1)
        named_BM = torch.cat([unit_BE @ self._text_ME.T, unit_BE @ normalize(self.new_QE, dim=1).T], dim=1)
        return named_BM, unit_BE @ normalize(self.free_DE, dim=1).T

    def joined(self, named_BM: Tensor, free_BD: Tensor) -> Tensor:
        """The logits of named and residual concepts together. No gradient reaches the named concepts or their head."""
        weight_CM = torch.cat([self.named_CM.detach(), self.free_CD], dim=1)
        scores_BM = _standardised(torch.cat([named_BM.detach(), free_BD], dim=1))
        return linear(scores_BM, weight_CM, self.named_C.detach() + self.free_C)


def _candidates(bank: Bank) -> list[str]:
    known = set(bank.concepts)
    return [word for word in bank.words if word not in known]


def needs(config: ResCbmConfig, classes: Sequence[str], bank: Bank) -> Needs:
    return Needs("embedding", texts=(*bank.concepts, *bank.words, *classes))


def check(config: ResCbmConfig, bank: Bank) -> None:
    if config.residuals > (spare := len(_candidates(bank))):
        raise InputError(f"residuals is {config.residuals}, but only {spare} words are not in the bank. Give `words`.")


def fit(config: ResCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    names, words, classes = list(task.bank.concepts), _candidates(task.bank), len(task.classes)
    text_ME, classes_CE = unit_texts(task, names), unit_texts(task, task.classes)
    with seeded(task.seed):
        free_DE, noise_DE = torch.randn(2, config.residuals, text_ME.shape[1]).to(task.device)
    heads = [text_ME.new_zeros(classes, *width) for width in ((len(names),), (), (config.residuals,), ())]
    now = _Round(text_ME, text_ME[:0], free_DE, heads)
    _train(config, task, now, config.epochs, lambda done: 0.6 ** (done // 10), "residuals")
    with_residuals = validator(task, lambda images_BE: now.joined(*now.cosines(images_BE)))()
    no_residuals = [now.free_CD[:, :0], now.free_C]
    for number in range(config.residuals):
        words_WE, new_1E = unit_texts(task, words), text_ME.mean(0, keepdim=True) + _NOISE * noise_DE[number]
        named_CM = torch.cat([now.named_CM, classes_CE @ normalize(new_1E, dim=1).T], dim=1)
        now = _Round(text_ME, new_1E, text_ME[:0], [named_CM, now.named_C, *no_residuals])
        _train(config, task, now, config.discovery_epochs, _halving, f"word-{number + 1}", words_WE)
        nearest = int((words_WE @ now.new_QE[0]).argmax())
        names.append(words.pop(nearest))
        text_ME = torch.cat([text_ME, words_WE[nearest, None]])
    # The head last saw a free vector where the last word now stands.
    now = _Round(text_ME, text_ME[:0], text_ME[:0], [now.named_CM, now.named_C, *no_residuals])
    _train(config, task, now, config.discovery_epochs, _halving, None)

    model = ResCbm(text_ME.shape[1], classes, names, unit=True).to(task.device)
    model.set_vectors(text_ME)
    model.membership_CM[:, : len(task.bank.concepts)] = task.bank.membership_CM(classes)
    model.head.load_state_dict({"weight": now.named_CM, "bias": now.named_C})
    model.facts["val_accuracy_with_residuals"] = with_residuals
    return model


def _halving(epochs: float) -> float:
    return 0.5 ** (epochs // 3)


def _train(
    config: ResCbmConfig,
    task: Task,
    now: _Round,
    epochs: int,
    rate: Callable[[float], float],
    stage: str | None,
    words_WE: Tensor | None = None,
) -> None:
    """Train one round. Each batch takes a step for the named concepts alone, then one for any residuals."""
    slower = 1 if stage == "residuals" else 10
    named = torch.optim.Adam([now.named_CM, now.named_C], lr=config.learning_rate / slower, fused=True)
    named.add_param_group({"params": [now.new_QE], "lr": config.learning_rate})
    free = torch.optim.Adam([now.free_DE, now.free_CD, now.free_C], lr=config.learning_rate, fused=True)

    def alone(named_BM: Tensor) -> Tensor:
        return linear(_standardised(named_BM), now.named_CM, now.named_C)

    def descend(optimizer: torch.optim.Optimizer, loss: Tensor, *sparse: Tensor) -> None:
        optimizer.zero_grad()
        (loss + config.sparsity * sum(weight.abs().sum() for weight in sparse)).backward()
        optimizer.step()

    def step(batch: Batch) -> Tensor:
        named_BM, free_BD = now.cosines(batch.features)
        loss = cross_entropy(alone(named_BM), batch.labels_B)
        if words_WE is not None:
            cosines_W = words_WE @ normalize(now.new_QE[0], dim=0)
            loss = loss + config.similarity_weight * (1 - cosines_W.topk(min(_NEAREST, len(cosines_W))).values).sum()
        descend(named, loss, now.named_CM, now.named_C)
        if len(now.free_DE):
            descend(free, cross_entropy(now.joined(named_BM, free_BD), batch.labels_B), now.free_CD, now.free_C)
        return loss.detach()

    # A word's round keeps its last weights. Its best epoch would often come before the word's vector had moved.
    judged = None if words_WE is not None else validator(task, lambda images_BE: alone(now.cosines(images_BE)[0]))
    Training(
        task=task,
        state=now,
        optimizers=[named, free],
        step=step,
        validate=judged,
        length=epochs,
        batch_size=config.batch_size,
        rate=rate,
        stage=stage,
    ).run()


_SPACE = {"sparsity": log_range(1e-6, 1e-3), "learning_rate": log_range(1e-3, 3e-2)}
METHOD = Method(ResCbmConfig, ResCbm, needs, fit, check=check, uses_bank=True, uses_words=True, space=_SPACE)
