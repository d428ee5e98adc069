"""How well a mouth's movement follows the sound."""

from collections.abc import Sequence

import cv2
import numpy as np

from mintood.extract.media.picture import Box, Picture

PATCH = 64
"""A face is scaled to this, from its brow to below its chin. The slices are of such a patch."""
COLUMNS, NOSE, JAW, MOUTH = slice(22, 42), slice(26, 38), slice(45, 58), slice(38, 56)
VOWEL_BAND = 700, 2500
"""In Hz. An open mouth is loud here."""
STEPS_PER_SECOND = 100
DELAYS = np.arange(-0.1, 0.25, 0.02)
USUAL_DELAY, DELAY_DEVIATION = 0.04, 0.06
"""Of the sound behind the lips, in seconds. Webcams add up to 0.2."""


def mouth_movement(before: Picture, after: Picture, face: Box) -> tuple[float, float]:
    """How far the jaw drops away from the nose, and how much darker the mouth gets."""
    region = after.inside(face._replace(y=face.y + 0.1 * face.height).scaled(1.2))
    first, second = (
        cv2.resize(picture.grey(region, PATCH / region.width), (PATCH, PATCH))
        for picture in (before, after)
    )
    flow = cv2.calcOpticalFlowFarneback(first, second, None, 0.5, 1, 7, 2, 5, 1.1, 0)  # type: ignore[call-overload]
    down = flow[:, COLUMNS, 1]
    darkest = [np.sort(patch[MOUTH, COLUMNS], None)[:100].mean() for patch in (first, second)]
    return down[JAW].mean() - down[NOSE].mean(), darkest[0] - darkest[1]


def vowel_loudness(samples: np.ndarray, rate: int) -> np.ndarray:
    """`STEPS_PER_SECOND` values a second."""
    step = rate // STEPS_PER_SECOND
    if len(samples) < step:
        return np.zeros(1)
    spectra = np.fft.rfft(
        samples[: len(samples) // step * step].reshape(-1, step) * np.hanning(step)
    )
    low, high = (hertz // STEPS_PER_SECOND for hertz in VOWEL_BAND)
    power = (abs(spectra[:, low:high]) ** 2).sum(1)
    return cv2.GaussianBlur(power, (1, 0), 0, sigmaY=2.5).ravel() ** 0.25


def synchrony(
    movements: Sequence[tuple[float, float]], spans: np.ndarray, loudness: np.ndarray
) -> float:
    """The correlation of the mouth's opening with the rise in loudness, in standard errors, at
    the likelier delays. `spans` are each movement's (start, end) in seconds.
    """
    jaw, darkness = np.tanh(_standardised(np.array(movements).T) / 1.5)  # a nod must not dominate
    opening = _standardised(jaw + 0.5 * darkness)
    steps = (spans + DELAYS[:, None, None]) * STEPS_PER_SECOND - 0.5
    rises = np.diff(np.interp(steps, np.arange(len(loudness)), loudness))[..., 0]
    z = _standardised(rises) @ opening / np.sqrt(len(opening))
    prior = -0.5 * ((DELAYS - USUAL_DELAY) / DELAY_DEVIATION) ** 2
    return float(np.logaddexp.reduce(2 * z + prior) - np.logaddexp.reduce(prior)) / 2


def _standardised(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(-1, keepdims=True)) / (rows.std(-1, keepdims=True) + 1e-9)
