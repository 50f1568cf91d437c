"""What can be read of a saved model's folder without torch."""

import numpy as np

from workloads.storage import Home


def has_model(home: Home, folder: str) -> bool:
    return home.exists(f"{folder}/model.json")


def predictions_file(folder: str) -> str:
    return f"{folder}/test.safetensors"


def right_answers(home: Home, folder: str) -> np.ndarray:
    """Whether the model got each test image right."""
    saved = home.read_arrays(predictions_file(folder), "model")
    return saved["predictions_N"] == saved["labels_N"]
