"""A CoAt-CBM training step at ViT-L/14's shapes on generated tokens, beside the paper's equations as written."""

import math
import statistics
from collections.abc import Callable

import torch
from measuring import devices, has_bfloat16, report, timed
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from cbm.methods.coat_cbm.attention import ConceptAttention
from cbm.methods.coat_cbm.losses import ConceptLoss
from workloads.trials.peak_memory import watch_memory

TOKENS, WIDTH, QUERY_DIM, TEXT_WIDTH, CLASSES = 257, 1024, 2048, 768, 100


def literal(module: ConceptAttention, tokens: Tensor) -> Tensor:
    keys, values = tokens @ module.key_DK, tokens @ module.value_DE
    attention = (keys @ module.queries_GK.T / math.sqrt(QUERY_DIM)).softmax(1)
    return (normalize(attention.mT @ values, dim=2) * module.text_ME).sum(2)


def in_bfloat16(module: ConceptAttention, tokens: Tensor) -> Tensor:
    with torch.autocast(tokens.device.type, torch.bfloat16):
        return module(tokens).float()


def stepper(score: Callable, concepts: int, batch: int, device: torch.device) -> Callable[[], float]:
    """Forward, both losses, backward and AdamW. A step returns its loss."""
    torch.manual_seed(0)
    module, head = ConceptAttention(WIDTH, QUERY_DIM, concepts, TEXT_WIDTH), torch.nn.Linear(concepts, CLASSES)
    module.text_ME.copy_(normalize(torch.randn(concepts, TEXT_WIDTH), dim=1))
    concept_loss = ConceptLoss("contrastive", 0.1, torch.arange(concepts) % CLASSES == torch.arange(CLASSES)[:, None])
    tokens, labels = torch.randn(batch, TOKENS, WIDTH).to(device), torch.randint(CLASSES, (batch,)).to(device)
    parts = torch.nn.ModuleList([module, head, concept_loss]).to(device)
    optimizer = torch.optim.AdamW(parts.parameters(), fused=True)

    def step() -> float:
        optimizer.zero_grad()
        scores = score(module, tokens)
        loss = cross_entropy(head(scores), labels) + 0.5 * concept_loss(scores, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def compare(concepts: int, target: float, device: torch.device, bfloat16: bool = False) -> None:
    scores = literal, in_bfloat16 if bfloat16 else ConceptAttention.__call__
    steps = [stepper(score, concepts, 32, device) for score in scores]
    rounds = [[timed(step, device) for step in steps] for _ in range(4)]
    theirs, ours = (statistics.median(seconds for seconds, _ in runs[1:]) for runs in zip(*rounds, strict=True))
    same = all(math.isclose(one[1], other[1], rel_tol=1e-2 if bfloat16 else 1e-4) for one, other in rounds)
    report(
        f"A step of 32 at {concepts:,} concepts on {device}" + " in bfloat16" * bfloat16,
        f"{ours:.3g} s against {theirs:.3g} s, {theirs / ours:.2f} times, {'the same' if same else 'OTHER'} losses",
        f"{target}",
        same and theirs / ours >= target,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for device in devices():
        peak = watch_memory(device)
        seconds, _ = timed(stepper(ConceptAttention.__call__, 7408, 64, device), device)
        used = (peak() or math.nan) / 1e9
        report(f"A step of 64 at 7,408 concepts on {device}", f"{seconds:.3g} s, {used:.1f} GB", "8 GB", used <= 8)
        compare(120, 3.5, device)
        compare(2000, 2, device)
        for concepts in (120, 2000) if device.type == "cpu" and has_bfloat16() else ():
            compare(concepts, 5, device, bfloat16=True)
