"""The words of recordings, from the transcripts and subtitles that lie beside them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mintood.extract.sources.formats.cues import (
    Cue,
    in_order,
    is_label_track,
    read_cues,
    read_untimed,
)
from mintood.extract.sources.formats.elan import is_tier_export
from mintood.extract.sources.formats.headerless import has_header
from mintood.extract.sources.formats.reader import TableReader
from mintood.extract.sources.headings import NotAClipTable, heading_key
from mintood.extract.sources.rows import AUDIO_SUFFIXES, Row, recording_id, span_id
from mintood.extract.sources.sidecars import Sidecars, tag_of
from mintood.extract.sources.times import find_loose_times, read_spans
from mintood.extract.sources.walk import CAPTION_SUFFIXES, SUBTITLE_SUFFIXES, Tree, cut_suffix, walk
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.limits import MAX_CELL_CHARACTERS, check_limit
from mintood.runtime.tables import Table
from mintood.runtime.text import read_text
from mintood.store.columns import headings_for
from mintood.store.record import span_of

_TABLES = (".tsv", ".csv", ".json")
"""A transcriber's other outputs."""
_WORDS_HEADINGS = ("text", "transcript", "transcription")


class Captions:
    """Those of one tree. Of several languages' subtitles, it takes those in `language`."""

    def __init__(self, tree: Tree, language: str | None = None) -> None:
        self.sidecars, self.language = Sidecars(tree), language and language.lower()
        self.used: set[str] = set()
        self._several_cues: list[str] = []
        self._encodings: list[str] = []
        self._loose: list[str] = []
        self._label_tracks = False
        self._reader, self._are_transcripts = TableReader(), dict[str, bool]()

    def transcript(self, recording: str) -> tuple[str | None, dict[str, str]]:
        """A whole recording's words, and its `speaker` column if it has just one."""
        if not self.sidecars.paths:
            return None, {}
        for path in self._files(recording, (*CAPTION_SUFFIXES, *_TABLES)):
            found = self._read(path)
            if isinstance(found, str):
                return found, {}
            if found is not None and (not found or any(cue.words for cue in found)):
                self._several_cues += [path] * (len(found) > 1)
                speakers = {cue.speaker for cue in found}
                words = " ".join(cue.words for cue in found if cue.words)
                return words, _speaker(speakers.pop() if len(speakers) == 1 else None)
        return None, {}

    def cues(self, recording: str) -> tuple[str, list[Cue]]:
        """Its timed text's path, and the cues. The path is empty if it has no such file."""
        empty = ""
        for suffixes in (SUBTITLE_SUFFIXES, (".txt", *_TABLES)):
            for path in self._files(recording, suffixes, loosely=True):
                if isinstance(found := self._read(path), list):
                    if cues := [cue for cue in found if cue.end != cue.start]:
                        return path, cues
                    empty = path
        return empty, []

    def notes(self, is_cut: bool) -> list[str]:
        notes = [*self._loose]
        if self._encodings:
            more = len(set(self._encodings)) - 1
            notes.append(self._encodings[0] + f" (and {more:,} more such files)" * bool(more))
        if self._several_cues and not is_cut:
            names = format_list([Path(path).name for path in self._several_cues], 3)
            notes.append(
                f"the cues of {names} are joined; --segment subtitles makes a clip of each"
            )
        if self._label_tracks:
            notes.append("a label track is read as words; --column label=text takes it as labels")
        return notes

    def _files(
        self, recording: str, suffixes: Sequence[str], loosely: bool = False
    ) -> Iterator[str]:
        surely = [*filter(None, self.sidecars.of(recording))]
        # Zoom names its chat after the recording, and tags the transcript.
        tagged = [x for x in surely if len(surely) > 1 and "transcript" in map(tag_of, x)]
        groups = tagged + [group for group in surely if group not in tagged]
        groups += [self.sidecars.loosely_of(recording)] if loosely else []
        for group in groups:
            for suffix in suffixes:
                if found := [path for path in group if path.lower().endswith(suffix)]:
                    path = self._choose(recording, found)
                    if group not in surely:
                        self._loose.append(f"{Path(path).name} is taken for {Path(recording).name}")
                    yield path

    def _choose(self, recording: str, paths: list[str]) -> str:
        """Zoom's transcript before its live captions; yt-dlp's original before translations."""
        for is_preferred in (
            lambda tag: tag.partition("-")[0] == self.language,
            lambda tag: tag == "transcript" or tag.endswith("-orig"),
            lambda tag: tag == self.language,
        ):
            if len(paths) > 1:
                paths = [path for path in paths if is_preferred(tag_of(path))] or paths
        if len(paths) > 1:
            name = Path(recording).stem + cut_suffix(paths[0])[1]
            raise MintoodError(
                f"{recording} has several transcripts: {format_list(paths)}. Choose with "
                f"--language CODE, or name the one to use {name}."
            )
        return paths[0]

    def _read(self, name: str) -> list[Cue] | str | None:
        """Its cues; or its words, if it has no times; or None if it is no transcript."""
        path = Path(name)
        if (suffix := path.suffix.lower()) in _TABLES:
            if not path.stat().st_size:
                return None
            if suffix not in self._are_transcripts:  # the first speaks for all: others may be large
                self._are_transcripts[suffix] = False
                with suppress(NotAClipTable):
                    self._are_transcripts[suffix] = _cues_in(self._reader.read(path)) is not None
            found = _cues_in(self._reader.read(path)) if self._are_transcripts[suffix] else None
        else:
            text, notes = read_text(path)
            self._encodings += [f"{path.name}: {note}" for note in notes]
            if (
                "\t" in text
                and not is_label_track(text)
                and has_header(text, self._reader.is_heading)
            ):
                found = _cues_in(self._reader.read(path))
            elif "\t" in text and is_tier_export(text):
                found = None
            elif (found := read_cues(path, text)) is None:
                check_limit(
                    path, len(text), MAX_CELL_CHARACTERS, "characters", "Is it a transcript?"
                )
                words, speaker = read_untimed(text)
                found = [Cue(0, None, words, speaker)] if speaker else words
            else:
                self._label_tracks |= is_label_track(text)
        self.used.update([name] * (found is not None))
        return found


def _cues_in(table: Table) -> list[Cue] | str | None:
    """As `Captions._read`, for a table."""
    words = [i for i, name in enumerate(table.header) if heading_key(name) in _WORDS_HEADINGS]
    if not words:
        return None
    roles = {"text": words[0]}
    roles |= find_loose_times(table, range(len(table.header)), roles, {})
    texts = [" ".join(cells[words[0]].split()) for _, cells in table.rows]
    if "start" not in roles:
        return " ".join(texts) if len(texts) < 2 else None
    speakers = [table.header.index(name) for name in headings_for("speaker", table.header)]
    spans = read_spans(table, roles, allow_empty=True)
    return in_order(
        [
            Cue(start or 0, end, text, (cells[speakers[0]] or None) if speakers else None)
            for (_, cells), (start, end), text in zip(table.rows, spans, texts, strict=True)
            if text
        ]
    )


def _speaker(name: str | None) -> dict[str, str]:
    return {"speaker": name} if name else {}


def with_speaker(columns: Mapping[str, str], found: Mapping[str, str]) -> dict[str, str]:
    """A table's own speaker comes first."""
    given = any(columns[name] for name in headings_for("speaker", columns)) if found else True
    return {**columns} if given else {**columns, **found}


def cut_at_subtitles(rows: Sequence[Row], captions: Captions) -> tuple[list[Row], list[str]]:
    """A row for each cue of each recording, and notes. Rows with no recording stay as they are."""
    recordings = {row.path: row.file for row in rows if row.path}
    if not recordings:
        raise MintoodError(
            "--segment subtitles found no recording to cut. Give --media-root, or leave it out."
        )
    walked, outside = {*captions.sidecars.tree.media.values()}, dict[Path, Captions]()

    def cues_of(path: str) -> tuple[str, list[Cue]]:
        folder = Path(path).parent
        if path not in walked and folder not in outside:
            outside[folder] = Captions(walk(folder, depth=0), captions.language)
        return (captions if path in walked else outside[folder]).cues(path)

    found = {path: cues_of(path) for path in recordings}
    if lacking := [file for path, file in recordings.items() if not found[path][0]]:
        raise MintoodError(
            f"No subtitles lie beside {format_list(lacking)}. Add a .srt or .vtt of the same name, "
            "or use --segment pauses."
        )
    rows, copies = _one_rendition(rows, {path: found[path][0] for path in found})
    cut = []
    for row in rows:
        if not row.path:
            cut.append(row)
            continue
        first, last = span_of(row.start, row.end)
        cut += [
            replace(
                row,
                id=span_id(recording_id(row.id), cue.start, cue.end, row.channel),
                start=cue.start,
                end=cue.end,
                transcript=cue.words or None,
                columns=with_speaker(row.columns, _speaker(cue.speaker)),
            )
            for cue in found[row.path][1]
            if first <= (cue.start + (cue.end or cue.start)) / 2 < last
        ]
    note = f"left out, as other forms of a recording with the same subtitles: {format_list(copies)}"
    silent = [file for path, file in recordings.items() if not found[path][1]]
    if not cut:
        raise MintoodError(f"No cue was found for {format_list([*recordings.values()])}.")
    return cut, [note] * bool(copies) + [f"no cue, and so no clip: {format_list(silent)}"] * bool(
        silent
    )


def _one_rendition(
    rows: Sequence[Row], subtitles: Mapping[str, str]
) -> tuple[list[Row], list[str]]:
    """Of a meeting's sound file and videos, the first video; and the names of the others."""
    alike = defaultdict(list)
    for row in rows:
        if row.path and row.id == row.file:
            alike[subtitles[row.path], row.label, row.split].append(row.id)
    copies = [
        name
        for names in alike.values()
        for name in sorted(names, key=lambda name: cut_suffix(name)[1] in AUDIO_SUFFIXES)[1:]
    ]
    left_out = set(copies)
    return [row for row in rows if row.id not in left_out], copies
