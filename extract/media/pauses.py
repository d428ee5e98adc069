"""Finding the utterances of a long recording, by where the speaker pauses."""

from dataclasses import replace
from threading import Event

import numpy as np

from mintood.extract.media.decode import SAMPLE_RATE, DecodeRequest, Samples, decode
from mintood.extract.media.downmix import (
    MID,
    SAMPLES_PER_STEP,
    SILENCE_DB,
    choose_signals,
    decibels,
    step_powers,
)
from mintood.extract.options import Options

STEP = SAMPLES_PER_STEP / SAMPLE_RATE
PAUSE, SHORTEST, LONGEST, MARGIN = 0.5, 0.15, 30.0, 0.2
"""In seconds."""
ANY_LENGTH = 1e7


def find_utterances(power: np.ndarray) -> np.ndarray:
    """From each step's mean square to (utterances, 2): start and end in seconds."""
    if not len(power):
        return np.empty((0, 2))
    levels = decibels(power)
    floor, peak = np.percentile(levels, [5, 99.9])
    # Above the room's noise, within a voice's range, and below the peak of unbroken sound.
    threshold = max(min(max(floor + 10, peak - 40), peak - 6), SILENCE_DB)
    loud = np.flatnonzero(levels > threshold)
    runs = np.split(loud, np.flatnonzero(np.diff(loud) * STEP > PAUSE) + 1)
    spans = []
    for run in runs:
        if len(run) * STEP >= SHORTEST:
            start, end = max(run[0] * STEP - MARGIN, 0), (run[-1] + 1) * STEP + MARGIN
            while end - start > LONGEST:
                first, last = (round((start + x * LONGEST) / STEP) for x in (0.4, 0.9))
                cut = (first + levels[first:last].argmin()) * STEP
                spans.append((start, cut))
                start = cut
            spans.append((start, min(end, len(power) * STEP)))
    return np.array(spans).reshape(-1, 2).round(3)


def decode_utterances(request: DecodeRequest, options: Options, cancelled: Event) -> np.ndarray:
    """`find_utterances` for a recording of any length."""
    chunks = decode(request, replace(options, max_seconds=ANY_LENGTH), cancelled)
    powers = step_powers(chunk for chunk in chunks if isinstance(chunk, Samples))
    signals = choose_signals(powers) if request.all_tracks else [(0, MID)]
    total = np.zeros(max(len(powers[track]) for track, _ in signals))
    for track, kind in signals:
        total[: len(powers[track])] += powers[track][:, kind]
    return find_utterances(total)
