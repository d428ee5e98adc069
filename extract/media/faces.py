"""Finding faces in a picture, with OpenCV's Haar cascades."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import cv2
import numpy as np

from mintood.extract.media.picture import Box, Picture

FRONTAL, LEFT, RIGHT = POSES = range(3)
WINDOW = 22
"""The smallest face that is searched for in a scaled picture, in pixels. The cascades need 20."""
NEAR_SIZE = 34
"""The size that a face is scaled to when it is looked for again."""
VOTES, VOTES_IF_SMALL = 3, 6
"""The overlapping detections that make a face. Patterns on walls and clothes get a few too, and
most of those are under a fifth of the picture.
"""
BACKGROUND = 0.45
"""A face that is smaller than this share of the largest is in the background."""
SAME_FACE = 0.5
"""Two boxes that lie closer than this, in widths, are of one face."""


class Detector:
    """For one thread at a time."""

    def __init__(self) -> None:
        folder = Path(cv2.__file__).with_name("data")
        cascade: Any = cv2.CascadeClassifier
        self.frontal = cascade(str(folder / "haarcascade_frontalface_alt2.xml"))
        self.profile = cascade(str(folder / "haarcascade_profileface.xml"))

    def search(
        self,
        picture: Picture,
        known: Sequence[Box],
        octaves: int,
        poses: Sequence[int],
        skipped: int = 0,
    ) -> list[Box]:
        """The faces beside those `known`, down to the shorter side halved `octaves` times.

        Each halving costs four times the last, so it stops above the background. The first
        `skipped` are left out.
        """
        faces, side = [*known], min(picture.width, picture.height)
        for largest in (side / 2**octave for octave in range(skipped, octaves)):
            least = max(largest / 2, BACKGROUND * max((face.width for face in faces), default=0))
            if least >= largest or largest < WINDOW:
                break
            least = max(least, WINDOW)
            votes = VOTES if 5 * least > side else VOTES_IF_SMALL
            for pose in poses:
                sizes = WINDOW / least, least, 1.2 * largest
                for box, _ in self._detect(picture, picture.whole, pose, *sizes, step=1.2, votes=2):
                    if _is_new(box, faces) and (face := self.near(picture, box, [pose], votes)):
                        faces += [face] * _is_new(face, faces)
        return faces[len(known) :]

    def near(
        self, picture: Picture, box: Box, poses: Sequence[int] = POSES, votes: int = VOTES
    ) -> Box | None:
        """The face that is about as large as `box` and about there, if there is one."""
        region = picture.inside(box.scaled(1.9))
        sizes = NEAR_SIZE / box.width, 0.72 * box.width, 1.4 * box.width
        for pose in poses:
            if found := self._detect(picture, region, pose, *sizes, step=1.1, votes=votes):
                return max(found, key=lambda each: each[1])[0]
        return None

    def _detect(
        self,
        picture: Picture,
        region: Box,
        pose: int,
        scale: float,
        least: float,
        most: float,
        step: float,
        votes: int,
    ) -> list[tuple[Box, int]]:
        """Faces from `least` to `most` pixels wide, each with its votes."""
        grey, sign = picture.grey(region, scale), -1 if pose == RIGHT else 1
        # The cascades pass over windows of low contrast, as in a dim room.
        grey = cv2.normalize(grey[:, ::sign], None, 0, 255, cv2.NORM_MINMAX)  # type: ignore[call-overload]
        limits = {"minSize": [int(least * scale)] * 2, "maxSize": [round(most * scale)] * 2}
        cascade = self.frontal if pose == FRONTAL else self.profile
        rectangles, counts = cascade.detectMultiScale2(grey, step, votes - 1, **limits)
        centre, found = np.array(grey.shape[::-1]) / 2, []
        for (left, top, size, _), count in sorted(zip(map(tuple, rectangles), counts, strict=True)):
            x, y = (np.array([left, top]) + size / 2 - centre) / scale
            found.append((Box(region.x + sign * x, region.y + y, *[size / scale] * 2), count))
        return found


def _is_new(box: Box, faces: Sequence[Box]) -> bool:
    return all(box.distance(face) > SAME_FACE for face in faces)


_idle: SimpleQueue[Detector] = SimpleQueue()


@contextmanager
def borrowed_detector() -> Iterator[Detector]:
    """Loading one takes as long as searching a clip, so they are kept."""
    try:
        detector = _idle.get_nowait()
    except Empty:
        detector = Detector()
    try:
        yield detector
    finally:
        _idle.put(detector)
