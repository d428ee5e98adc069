"""Extraction for prediction: features are returned as arrays, and nothing is written."""

import io
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from mintood.extract.encoders import Encoders
from mintood.extract.language import with_encoders_language
from mintood.extract.media.decode import Media, Tracks
from mintood.extract.options import Options
from mintood.extract.pipeline.task import (
    ExtractionTask,
    TaskResult,
    describe_failures,
    needed_features,
    too_many_failed,
)
from mintood.extract.plan import make_plan
from mintood.extract.recipes import choose_recipe, pin_models
from mintood.extract.sources.captions import Captions
from mintood.extract.sources.folders import list_file
from mintood.extract.sources.rows import Row
from mintood.extract.sources.walk import MEDIA_SUFFIXES, walk
from mintood.runtime.components import components
from mintood.runtime.errors import MintoodError, UsageError
from mintood.store.columns import cells_for
from mintood.store.memory import ArrayCache, InMemoryFeatures

log = logging.getLogger(__name__)

CLIPS_PER_CHUNK, MAX_RELATED = 1024, 4096


def extract_in_memory(
    clips: Any,
    audio: Any,
    frames: Any,
    options: Options,
    encoders: Encoders,
    in_chunks: bool = True,
) -> Iterator[InMemoryFeatures]:
    """Read `Predictor.predict`'s input. It is encoded as the result is iterated, in chunks."""
    if audio is not None or frames is not None:
        if clips is not None:
            raise UsageError("Give either clips or arrays (audio=, frames=), not both.")
        clips = _tracks(audio, frames)
    in_memory: dict[str, Media] = {}
    if clips is None or isinstance(clips, str | PathLike):
        plan = make_plan(None if clips is None else Path(clips), None, options)
        rows = plan.rows
        for note in plan.notes:
            log.info("%s", note)
    else:
        is_list = isinstance(clips, list | tuple | Iterator) and not hasattr(clips, "read")
        rows, in_memory = _list_clips([*clips] if is_list else [clips], options)
        options = replace(options, max_failed=0)  # else answers would not line up with the clips
    recipe = with_encoders_language(choose_recipe(options, None))
    recipe = pin_models(recipe, needed_features(recipe, rows), options)
    return _encoded(
        ExtractionTask(rows, recipe, options, in_memory, encodes_labels=False), encoders, in_chunks
    )


def _encoded(
    task: ExtractionTask, encoders: Encoders, in_chunks: bool
) -> Iterator[InMemoryFeatures]:
    rows = task.rows
    failures, total, done = [], 0, 0
    is_large = in_chunks and len(rows) > CLIPS_PER_CHUNK
    for numbers in _chunks(rows) if is_large else [[*range(len(rows))]]:
        chunk = [rows[number] for number in numbers]
        if len(chunk) < len(rows):
            log.info("Clips %d to %d of %d", done + 1, done := done + len(chunk), len(rows))
        arrays = ArrayCache()
        result = replace(task, rows=chunk).run(arrays, encoders)
        result.log_failures()
        failures += result.failures
        total += result.total
        if result.records:
            positions = [numbers[at] for at in _origins(chunk, result)]
            records = [record for _, record in result.records]
            yield InMemoryFeatures(task.recipe, records, arrays, positions, len(rows))
    if failures and too_many_failed(failures, total, task.options):
        raise MintoodError(describe_failures(failures, total))


def _chunks(rows: Sequence[Row]) -> Iterator[list[int]]:
    """The rows' numbers. A dialogue is in one chunk, and so are a speaker's clips if they fit."""
    chunk: list[int] = []
    for related in _related(rows):
        chunk += related
        if len(chunk) >= CLIPS_PER_CHUNK:
            yield sorted(chunk)
            chunk = []
    if chunk:
        yield sorted(chunk)


def _related(rows: Sequence[Row]) -> Iterator[list[int]]:
    """The numbers of rows that dialogues and speakers join, in runs of about `MAX_RELATED`."""
    columns = [row.columns for row in rows]
    dialogues, speakers = (cells_for(role, columns) for role in ("dialogue", "speaker"))
    for members in components([dialogues, speakers]):
        by_dialogue = defaultdict(list)
        for number in members:
            by_dialogue[dialogues[number] or number].append(number)
        run: list[int] = []
        for turns in by_dialogue.values():
            for start in range(0, len(turns), MAX_RELATED):
                if len(run) >= MAX_RELATED:
                    yield run
                    run = []
                run += turns[start : start + MAX_RELATED]
        yield run


def _origins(rows: Sequence[Row], result: TaskResult) -> Iterator[int]:
    """For each record, the position of its row. Clips in a list may share an id."""
    at, seen = 0, set[str]()
    for origin, record in result.records:
        if record.id in seen or rows[at].id != origin:
            at, seen = next(i for i in range(at + 1, len(rows)) if rows[i].id == origin), set()
        seen.add(record.id)
        yield at


def _tracks(audio: Any, frames: Any) -> list[Tracks]:
    """One clip's arrays, or a list of `(array, rate)` tuples for several clips."""
    from mintood.extract.media.arrays import to_raw_frames, to_wav

    def converted(given: Any, convert: Any) -> list[Any]:
        are_several = isinstance(given, list | tuple) and all(type(x) is tuple for x in given)
        return [] if given is None else [*map(convert, given if are_several else [given])]

    pictures, sounds = converted(frames, to_raw_frames), converted(audio, to_wav)
    if pictures and sounds and len(pictures) != len(sounds):
        raise UsageError(f"frames has {len(pictures)} clips, and audio has {len(sounds)}.")
    return [Tracks(*pair) for pair in zip_longest(pictures, sounds)]


def _list_clips(clips: Sequence[Any], options: Options) -> tuple[list[Row], dict[str, Media]]:
    """Their rows, and the media of those that are no files. These are numbered from 1."""
    texts = [options.text] if isinstance(options.text, str) else options.text
    if texts is not None and len(texts) != len(clips):
        raise UsageError(f"There are {len(clips)} clips, and text has {len(texts)} transcripts.")
    captions_in = cache(lambda folder: Captions(walk(folder, depth=0)))
    rows = []
    in_memory: dict[str, Media] = {}
    for number, clip in enumerate(clips, 1):
        text = None if texts is None else texts[number - 1]
        if isinstance(clip, str | PathLike):
            path = Path(clip).absolute()
            if path.suffix.lower() in MEDIA_SUFFIXES and path.is_file() and not options.segment:
                (row,) = list_file(path, captions_in(path.parent)).rows
                rows.append(row if text is None else replace(row, transcript=text))
            else:
                rows += make_plan(path, None, replace(options, text=text)).rows
            continue
        if options.segment == "subtitles":
            raise UsageError("A clip in memory has no subtitles beside it: use segment='pauses'.")
        file = key = f"clip {number}"
        in_memory[key] = clip if isinstance(clip, Tracks) else _read(clip)
        if isinstance(clip, Tracks):  # so that no network is loaded for a track that it lacks
            file += "" if clip.frames else ".wav"
            text = text if clip.wav else text or ""
        rows.append(Row(str(number), file, key, transcript=text))
    return rows, in_memory


def _read(clip: Any) -> bytes:
    content = clip.read() if hasattr(clip, "read") and not isinstance(clip, io.TextIOBase) else clip
    if not isinstance(content, bytes | bytearray | memoryview):
        raise UsageError(
            f"A clip is a path, bytes or a file opened in binary mode, not {type(clip).__name__}. "
            "Give arrays as audio=(samples, rate) or frames=."
        )
    if not len(content):
        raise UsageError("A clip has no bytes. If it is a file object, rewind it with seek(0).")
    return bytes(content)
