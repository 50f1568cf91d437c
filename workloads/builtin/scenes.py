"""Generated data: a patterned shape in a cluttered field. Its class is its colour, shape and pattern.

Every attribute is shared by several classes, so no single concept settles one.
"""

import math
import random
from collections.abc import Iterator

from PIL import Image, ImageDraw

CLASSES = (
    "red striped circle",
    "red dotted square",
    "red plain triangle",
    "red striped square",
    "green dotted circle",
    "green plain square",
    "green striped triangle",
    "green dotted triangle",
    "blue plain circle",
    "blue striped square",
    "blue dotted triangle",
    "blue dotted circle",
)
_PER_CLASS, _SIDE = 80, 96
_COLOURS = {"red": (200, 55, 50), "green": (55, 160, 70), "blue": (55, 85, 200)}
_CORNERS = {"circle": 40, "square": 4, "triangle": 3}


def images() -> Iterator[tuple[str, Image.Image]]:
    for name in CLASSES:
        for number in range(_PER_CLASS):
            yield name, _scene(random.Random(f"{name} {number}"), *name.split())


def _scene(chance: random.Random, colour: str, pattern: str, shape: str) -> Image.Image:
    def near(rgb: tuple[int, int, int], spread: float) -> tuple[int, ...]:
        return tuple(min(255, max(0, round(value + chance.uniform(-spread, spread)))) for value in rgb)

    def place(margin: float) -> tuple[float, float]:
        return chance.uniform(margin, _SIDE - margin), chance.uniform(margin, _SIDE - margin)

    def clutter(count: int) -> None:
        for _ in range(count):
            corners = chance.choice(list(_CORNERS.values()))
            fill = near(chance.choice(list(_COLOURS.values())), 60)
            canvas.regular_polygon((place(0), chance.uniform(4, 10)), corners, chance.uniform(0, 360), fill)

    scene = Image.new("RGB", (_SIDE, _SIDE), near((150, 150, 150), 50))
    canvas = ImageDraw.Draw(scene)
    clutter(6)

    surface = Image.new("RGB", scene.size, near(_COLOURS[colour], 45))
    marks, ink, gap = ImageDraw.Draw(surface), near((225, 225, 225), 30), chance.randint(7, 10)
    lines = range(0, _SIDE, gap)
    if pattern == "striped":
        for y in lines:
            marks.line([(0, y), (_SIDE, y)], ink, width=2)
    elif pattern == "dotted":
        for x in lines:
            for y in lines:
                marks.circle((x, y), 1.6, ink)
    # Shapes of one area, so that size gives nothing away.
    corners = _CORNERS[shape]
    radius = chance.uniform(26, 44) / math.sqrt(corners * math.sin(2 * math.pi / corners) / 2)
    outline = Image.new("L", scene.size)
    ImageDraw.Draw(outline).regular_polygon((place(30), radius), corners, chance.uniform(0, 360), 255)
    scene.paste(surface.rotate(chance.uniform(0, 180), Image.Resampling.BILINEAR), mask=outline)
    clutter(2)
    return scene
