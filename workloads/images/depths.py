"""The scale on which 16-bit images are read. Such a file does not say how many of its bits the camera used."""

from typing import Literal

import numpy as np

LEAST_BITS, MOST_BITS = 8, 16
Depth = int | Literal["none", "each"]
"""The number of bits that a dataset's 16-bit images use, or one of two other ways to read such an image.

"none" is for a model whose dataset had no such image, and "each" for what was stored before datasets had a depth.
"""
_DARK = 2**12
"""Below this value, an image that is read on the full scale is nearly black."""


def depth_for(highest: int) -> int:
    """The fewest bits that hold a value, and at least 8."""
    return max(LEAST_BITS, highest.bit_length())


def in_eight_bits(values: np.ndarray, depth: Depth) -> np.ndarray:
    """The top 8 bits of each value at this depth. Raises ValueError for values that the depth does not suit."""
    highest = int(values.max())
    if depth == "each":
        depth = LEAST_BITS if highest < 2**LEAST_BITS else 12 if highest < _DARK else MOST_BITS
    elif depth == "none":
        if 0 < highest < _DARK:
            raise ValueError(
                f"its 16-bit values reach only {highest:,}, and the model was fitted on 8-bit images, so their scale "
                "is unknown. Convert it to 8 bits as those were"
            )
        depth = MOST_BITS
    check_depth(highest, depth)
    return (values >> (depth - LEAST_BITS)).astype(np.uint8)


def check_depth(highest: int, depth: int) -> None:
    """Raise ValueError if an image's highest value is beyond a dataset's scale."""
    if highest >= 2**depth:
        raise ValueError(
            f"its values reach {highest:,}, and the scale of the dataset's 16-bit images ends at {2**depth - 1:,}. "
            "Bring it to that scale"
        )
