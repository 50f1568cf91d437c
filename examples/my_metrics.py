import cbm


def top_two(outcome: cbm.Outputs) -> float:
    """The share of images whose class is among the two highest logits."""
    return (outcome.logits.topk(2).indices == outcome.labels[:, None]).any(1).float().mean().item()
