"""What can be read of a saved model's folder without torch."""

from cbm.evaluation.predicted import Predicted
from workloads.storage import Home


def has_model(home: Home, folder: str) -> bool:
    return home.exists(f"{folder}/model.json")


def predictions_file(folder: str) -> str:
    return f"{folder}/test.safetensors"


def read_predicted(home: Home, folder: str) -> Predicted:
    """The true and the predicted class of each test image."""
    saved = home.read_arrays(predictions_file(folder), "model")
    return Predicted(saved["labels_N"], saved["predictions_N"])
