"""Transcripts and subtitles that lie beside their recordings."""

import html
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mintood.extract.sources.rows import Row, recording_id, span_id
from mintood.extract.sources.walk import CAPTION_SUFFIXES, MEDIA_SUFFIXES, cut_suffix, portable
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.limits import MAX_CELL_CHARACTERS, check_limit
from mintood.runtime.tables import read_text
from mintood.store.record import span_of

_SUBTITLE_SUFFIXES = (".srt", ".vtt")
_LANGUAGE_TAG = re.compile(r"\.[a-z]{2,3}(-\w+)?$")


class Captions:
    """Finds `talk.srt`, `talk.mp4.srt` or `talk.en.srt` for `talk.mp4`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._plain: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._tagged: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path in sorted(paths):
            stem, suffix = cut_suffix(portable(path))
            self._plain[stem, suffix].append(path)
            tag = _LANGUAGE_TAG.search(stem)
            if tag and tag[0] not in MEDIA_SUFFIXES:
                self._tagged[stem[: tag.start()], suffix].append(path)

    @classmethod
    def beside(cls, recordings: Iterable[str]) -> "Captions":
        folders = {recording.rpartition("/")[0] + "/" for recording in recordings}
        paths = (entry.path for folder in folders for entry in os.scandir(folder))
        return cls(path for path in paths if path.lower().endswith(CAPTION_SUFFIXES))

    def find(self, recording: str, suffixes: Sequence[str] = CAPTION_SUFFIXES) -> Path | None:
        if not self._plain:
            return None
        name = portable(recording)
        stem = cut_suffix(name)[0]
        for index, key in (self._plain, name), (self._plain, stem), (self._tagged, stem):
            for suffix in suffixes:
                if found := index.get((key, suffix)):
                    if len(found) > 1:
                        raise MintoodError(
                            f"{name} has several transcripts: {format_list(found)}. Name the one "
                            f"to use {Path(stem).name}{suffix}."
                        )
                    return Path(found[0])
        return None

    def transcript(self, recording: str) -> str | None:
        path = self.find(recording)
        if path is None:
            return None
        if path.suffix.lower() == ".txt":
            text = read_text(path)[0]
            check_limit(path, len(text), MAX_CELL_CHARACTERS, "characters", "Is it a transcript?")
            return " ".join(text.split())
        return " ".join(_read_cues(path).values())


def cut_at_subtitles(rows: Sequence[Row]) -> list[Row]:
    """A row for each cue of each recording. Rows that have no recording are kept as they are."""
    recordings = {row.path: row.file for row in rows if row.path}
    if not recordings:
        raise MintoodError(
            "--segment subtitles found no recording to cut. Give --media-root, or leave it out."
        )
    captions = Captions.beside(recordings)
    subtitles = {path: captions.find(path, _SUBTITLE_SUFFIXES) for path in recordings}
    cues = {path: _read_cues(file) for path, file in subtitles.items() if file}
    if lacking := [file for path, file in recordings.items() if not cues.get(path)]:
        raise MintoodError(
            f"No subtitles lie beside {format_list(lacking)}. Add a .srt or .vtt of the same name "
            "with at least one cue, or use --segment pauses."
        )
    cut = []
    for row in rows:
        if not row.path:
            cut.append(row)
            continue
        name = recording_id(row.id)
        first, last = span_of(row.start, row.end)
        cut += [
            replace(row, id=span_id(name, start, end), start=start, end=end, transcript=text)
            for (start, end), text in cues[row.path].items()
            if first <= (start + end) / 2 < last
        ]
    return cut


def _read_cues(path: Path) -> dict[tuple[float, float], str]:
    """Each span's words, in order of time. Cues shown together are one."""
    import pysubs2

    text = read_text(path)[0]
    # pysubs2 would take a cue's identifier or a comment for the words of the cue before it.
    if is_vtt := path.suffix.lower() == ".vtt":
        blocks = (re.search(r"^.*-->(?s:.*)", b, re.MULTILINE) for b in re.split(r"\n\s*\n", text))
        timed = "\n\n".join(re.sub("<[^>\n]*>", "", block[0]) for block in blocks if block)
    else:
        timed = text
    events = pysubs2.SSAFile.from_string(timed, format_="vtt" if is_vtt else "srt")
    if not events and text.strip() and not text.startswith("WEBVTT"):
        raise MintoodError(f"{path} has no timed cue. If it is a plain transcript, name it .txt.")
    cues: dict[tuple[float, float], str] = {}
    for event in sorted(events):
        words = " ".join(html.unescape(event.plaintext).split())
        if words and event.end > event.start:
            span = event.start / 1000, event.end / 1000
            cues[span] = f"{cues[span]} {words}" if span in cues else words
    return cues
