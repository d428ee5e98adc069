"""Cutting a long recording into utterances where the speaker pauses."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from threading import Event

import numpy as np

from mintood.extract.decode import SAMPLE_RATE, Request, Sound, decode, share_cores
from mintood.extract.ffmpeg_process import ClipError
from mintood.extract.options import Options
from mintood.extract.pool import stream
from mintood.extract.sources import span_id
from mintood.runtime.progress import progress
from mintood.store.index import Record
from mintood.store.shards import Shards
from mintood.store.sources import Failure

SAMPLES_A_STEP = 256  # divides the decoder's chunks
STEP = SAMPLES_A_STEP / SAMPLE_RATE
PAUSE, SHORTEST, LONGEST, MARGIN = 0.5, 0.15, 30.0, 0.2
"""In seconds."""
SILENCE_DB = -65
ANY_LENGTH = 1e7


def find_utterances(power: np.ndarray) -> np.ndarray:
    """From each step's mean square to (utterances, 2): start and end in seconds."""
    if not len(power):
        return np.empty((0, 2))
    decibels = 10 * np.log10(power + 1e-12)
    floor, peak = np.percentile(decibels, 5), np.percentile(decibels, 99.9)
    # Above the room's noise, within a voice's range, and below the peak of unbroken sound.
    threshold = max(min(max(floor + 10, peak - 40), peak - 6), SILENCE_DB)
    loud = np.flatnonzero(decibels > threshold)
    runs = np.split(loud, np.flatnonzero(np.diff(loud) * STEP > PAUSE) + 1)
    spans = []
    for run in runs:
        if len(run) * STEP >= SHORTEST:
            start, end = max(run[0] * STEP - MARGIN, 0), (run[-1] + 1) * STEP + MARGIN
            while end - start > LONGEST:
                first, last = (round((start + share * LONGEST) / STEP) for share in (0.4, 0.9))
                cut = (first + decibels[first:last].argmin()) * STEP
                spans.append((start, cut))
                start = cut
            spans.append((start, min(end, len(power) * STEP)))
    return np.array(spans).reshape(-1, 2).round(3)


def cut_at_pauses(
    records: Sequence[Record], paths: dict[str, str], shards: Shards, options: Options
) -> tuple[list[tuple[str, Record]], list[Failure]]:
    """Each recording's utterances, beside the recording's id. `paths` is by content."""
    keys = {record.id: record.pauses_key for record in records if record.content}
    todo = [record for record in records if record.content and record.content in paths]
    todo = [record for record in todo if not shards.has("pauses", keys[record.id])]
    limits, reasons = replace(options, max_seconds=ANY_LENGTH), {}

    def listen(record: Record, cancelled: Event) -> Iterator[tuple[str, np.ndarray | ClipError]]:
        request = Request(paths[record.content or ""], record.start, record.end, sound=True)
        try:
            chunks = decode(request, limits, cancelled)
            powers = [_power(chunk.samples) for chunk in chunks if isinstance(chunk, Sound)]
            yield record.id, find_utterances(np.concatenate([np.empty(0), *powers]))
        except ClipError as error:
            yield record.id, error

    with (
        progress("Finding pauses", len(todo), "recordings") as advance,
        closing(stream(listen, todo, share_cores(len(todo))[0], 64)) as results,
    ):
        for id, found in filter(None, results):
            if isinstance(found, ClipError):
                reasons[id] = str(found)
            else:
                shards.add("pauses", keys[id], found)
            advance(1)

    utterances, failures = [], []
    for record in records:
        spans = shards.get("pauses", keys[record.id]) if record.content else None
        if not record.content:
            utterances.append((record.id, record))
        elif spans is None or not len(spans):
            failures.append(Failure(record.id, reasons.get(record.id, "it has no speech to cut")))
        else:
            name = record.id.partition("#t=")[0]
            transcript = record.transcript if len(spans) == 1 else None
            for start, end in (spans + (record.start or 0)).round(3).tolist():
                id = span_id(name, start, end)
                cut = record._replace(id=id, start=start, end=end, transcript=transcript)
                utterances.append((record.id, cut))
    return utterances, failures


def _power(samples: np.ndarray) -> np.ndarray:
    whole = samples[: len(samples) // SAMPLES_A_STEP * SAMPLES_A_STEP]
    return whole.reshape(-1, SAMPLES_A_STEP).var(1)
