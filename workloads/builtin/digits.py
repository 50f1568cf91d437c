"""Real data: the 1,797 handwritten digits that scikit-learn ships (E. Alpaydin, UCI repository)."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def images() -> Iterator[tuple[str, Image.Image]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    for ink, label in zip(digits.images, digits.target, strict=True):
        yield _NAMES[label], Image.fromarray(np.round(255 - ink * 255 / 16).astype(np.uint8))
