"""A whole picture as it was decoded, and crops of it."""

from functools import cache, cached_property
from typing import NamedTuple

import cv2
import numpy as np

_LUMA_WEIGHTS = {"bt709": (0.2126, 0.0722), "bt2020nc": (0.2627, 0.0593)}
_BT601 = 0.299, 0.114
"""Each is red's weight and blue's, by ffmpeg's name for the colour matrix."""

cv2.setNumThreads(1)  # clips are already cropped side by side


class Box(NamedTuple):
    """A rectangle's centre and size, in pixels."""

    x: float
    y: float
    width: float
    height: float

    def scaled(self, factor: float) -> "Box":
        return Box(self.x, self.y, factor * self.width, factor * self.height)

    def distance(self, other: "Box") -> float:
        """Between the centres, in widths of the larger."""
        return float(np.hypot(self.x - other.x, self.y - other.y)) / max(self.width, other.width)


class Picture:
    def __init__(self, yuv: np.ndarray, matrix: str) -> None:
        """`yuv` is yuv420p in limited range, as (1.5 x height, width)."""
        self.height, self.width = len(yuv) * 2 // 3, yuv.shape[1]
        self.luma, self.matrix = yuv[: self.height], matrix
        self.chroma = yuv[self.height :].reshape(2, self.height // 2, self.width // 2)
        self.whole = Box(self.width / 2, self.height / 2, self.width, self.height)

    @cached_property
    def thumbnail(self) -> np.ndarray:
        step = max(self.height // 64, 1)
        return _resized(self.luma[::step, ::step], (16, 16)).astype(np.int16)

    def inside(self, box: Box) -> Box:
        """Moved, and shrunk if need be, to lie in the picture. Its edges are at even pixels."""
        box = box.scaled(min(1, self.width / box.width, self.height / box.height))

        def fitted(centre: float, length: float, limit: int) -> tuple[float, int]:
            length = max(2 * round(length / 2), 2)
            start = min(max(2 * round((centre - length / 2) / 2), 0), limit - length)
            return start + length / 2, length

        x, width = fitted(box.x, box.width, self.width)
        y, height = fitted(box.y, box.height, self.height)
        return Box(x, y, width, height)

    def grey(self, box: Box, scale: float) -> np.ndarray:
        """A quick copy of a box that is `inside`, at `scale` times its size."""
        step = max(int(0.5 / scale), 1)
        size = max(round(box.width * scale), 1), max(round(box.height * scale), 1)
        return _resized(_cut(self.luma, box)[::step, ::step], size)

    def rgb(self, box: Box, size: int) -> np.ndarray:
        """uint8 (size, size, 3)."""
        box = self.inside(box)
        halved = Box(*(value / 2 for value in box))
        planes = [_cut(self.luma, box), *(_cut(plane, halved) for plane in self.chroma)]
        yuv = cv2.merge([_resized(plane, (size, size)) for plane in planes])
        return cv2.transform(yuv, _to_rgb(*_LUMA_WEIGHTS.get(self.matrix, _BT601)))


def _cut(plane: np.ndarray, box: Box) -> np.ndarray:
    left, top = int(box.x - box.width / 2), int(box.y - box.height / 2)
    return plane[top : top + int(box.height), left : left + int(box.width)]


def _resized(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    shrinks = size[0] < plane.shape[1]
    return cv2.resize(plane, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


@cache
def _to_rgb(red: float, blue: float) -> np.ndarray:
    """(3, 4): from limited-range Y, U, V and 1 to R, G and B."""
    green, u, v = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, 0, v], [1, -u * blue / green, -v * red / green], [1, u, 0]])
    matrix *= 255 / np.array([219, 224, 224])
    return np.column_stack([matrix, -matrix @ [16, 128, 128]])
