"""`--segment pauses`: a clip for each utterance of each recording."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from threading import Event

import numpy as np

from mintood.extract.media.decode import Media, divide_cores
from mintood.extract.media.ffmpeg_process import ClipError
from mintood.extract.media.pauses import decode_utterances
from mintood.extract.options import Options
from mintood.extract.pipeline.media_pass import sound_request
from mintood.extract.pipeline.pool import stream
from mintood.extract.sources.rows import recording_id, span_id
from mintood.runtime.progress import progress
from mintood.store.memory import ArrayCache
from mintood.store.recipe import Recipe
from mintood.store.record import Record
from mintood.store.sources import Failure


def cut_at_pauses(
    records: Sequence[Record],
    media: Mapping[str, Media],
    cache: ArrayCache,
    recipe: Recipe,
    options: Options,
) -> tuple[list[tuple[str, Record]], list[Failure]]:
    """Each recording's utterances, beside the recording's id. `media` is by content."""
    pending = [r for r in records if r.content and not cache.has("pauses", r.sound_key(recipe))]
    reasons = {}

    def find(record: Record, cancelled: Event) -> Iterator[tuple[Record, np.ndarray | ClipError]]:
        request = sound_request(media[record.content or ""], record, recipe)
        try:
            yield record, decode_utterances(request, options, cancelled)
        except ClipError as error:
            yield record, error

    with (
        progress("Finding pauses", len(pending), "recordings") as advance,
        closing(stream(find, pending, divide_cores(len(pending))[0], 64)) as results,
    ):
        for record, found in filter(None, results):
            if isinstance(found, ClipError):
                reasons[record.id] = str(found)
            else:
                cache.add("pauses", record.sound_key(recipe), found)
            advance(1)

    utterances, failures = [], []
    for record in records:
        if not record.content:
            utterances.append((record.id, record))
        elif (spans := cache.get("pauses", record.sound_key(recipe))) is None or not len(spans):
            failures.append(Failure(record.id, reasons.get(record.id, "it has no speech to cut")))
        else:
            transcript = record.transcript if len(spans) == 1 else None
            for start, end in (spans + (record.start or 0)).round(3).tolist():
                id = span_id(recording_id(record.id), start, end, record.channel)
                utterance = record._replace(id=id, start=start, end=end, transcript=transcript)
                utterances.append((record.id, utterance))
    return utterances, failures
