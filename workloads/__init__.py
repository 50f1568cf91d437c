"""What one worker does, as plain calls: datasets, shards, encoders, the feature store, trials and saved models."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workloads.inference.classifier import Classifier

__all__ = ["load_model"]


def load_model(
    model: str | os.PathLike[str],
    *,
    home: str | os.PathLike[str] | None = None,
    encoder: str | None = None,
    device: str | None = None,
    plugin: str | None = None,
) -> "Classifier":
    """Load a saved model, given as a leaderboard row's `model`, to `predict` and `explain` from images.

    `home` is where `lite` is stored, if the model was moved out of its home. `encoder` names the same weights in
    another place. The device is a GPU if there is one. `plugin` names the file or module of a method that is not built
    in or installed. A mistake raises ValueError.
    """
    from workloads.inference.classifier import Classifier  # Imported here, so that the package does not wait for torch.

    return Classifier(model, home, encoder, device, plugin)
