"""From a file's tracks and channels to one signal, with the voice still in it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mintood.extract.media.decode import Samples

SAMPLES_PER_STEP = 256  # divides the decoder's chunks
SILENCE_DB = -65
MID, SIDE = 0, 1
"""The half sum and the half difference of the left and right channels."""
CANCELLED = 4
"""Past this ratio of the side's power to the mid's, the channels are in opposite phase."""
MIN_SPEECH_RANGE_DB = 15
"""Speech rises and falls by more than this. Hum, hiss and most music do not."""


def downmix(chunks: Sequence[Samples], find_voice: bool) -> np.ndarray:
    """A clip's samples. Without `find_voice`, the mean of its first track's channels."""
    signals = choose_signals(step_powers(chunks)) if find_voice else [(0, MID)]
    parts = [
        np.concatenate([np.empty(0, np.float32), *(c.signal(kind) for c in chunks if c.track == n)])
        for n, kind in signals
    ]
    mixed = np.zeros(max(map(len, parts)), np.float32)
    for part in parts:
        mixed[: len(part)] += part / len(parts)
    return mixed


def step_powers(chunks: Iterable[Samples]) -> dict[int, np.ndarray]:
    """For each track, (steps, 2): the variance of its mid and its side in each step."""
    powers = defaultdict(list, {0: [np.empty((0, 2))]})
    for chunk in chunks:
        powers[chunk.track].append(np.stack([power(chunk.signal(k)) for k in (MID, SIDE)], 1))
    return {track: np.concatenate(parts) for track, parts in powers.items()}


def choose_signals(powers: Mapping[int, np.ndarray]) -> list[tuple[int, int]]:
    """Each track to mix, with MID or SIDE: those like speech, or else the first with sound."""
    signals = [
        (track, SIDE if own[:, SIDE].sum() > CANCELLED * own[:, MID].sum() else MID)
        for track, own in powers.items()
    ]
    audible = [(n, kind) for n, kind in signals if not is_silent(powers[n][:, kind])]
    if len(audible) < 2:
        return audible or signals[:1]
    return [(n, kind) for n, kind in audible if _is_like_speech(powers[n][:, kind])] or audible[:1]


def power(samples: np.ndarray) -> np.ndarray:
    whole = samples[: len(samples) // SAMPLES_PER_STEP * SAMPLES_PER_STEP]
    return whole.reshape(-1, SAMPLES_PER_STEP).var(1)


def decibels(powers: np.ndarray) -> np.ndarray:
    return 10 * np.log10(powers + 1e-12)


def is_silent(powers: np.ndarray) -> bool:
    return bool(decibels(powers.max(initial=0)) <= SILENCE_DB)


def _is_like_speech(powers: np.ndarray) -> bool:
    low, high = np.percentile(decibels(powers), [10, 99])
    return high - low > MIN_SPEECH_RANGE_DB
