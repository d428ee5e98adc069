"""Which recording a transcript, subtitle or label file belongs to, going by its name."""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import filterfalse, takewhile

from mintood.extract.sources.walk import (
    MEDIA_SUFFIXES,
    SUBTITLE_SUFFIXES,
    Tree,
    cut_suffix,
    portable,
)

_TAG = re.compile(r"(?:\.|[-_ ](?=(?i:labels?|transcript|captions)$))([^\W\d][\w-]*)$")
_TRANSCRIPT_TAG = re.compile(r"[a-z]{2,3}(-\w+)*|(?i:transcript(ion)?|captions?|labels?)")
_RENDITION = re.compile(r"(_[a-z]{1,12}){0,2}_\d{3,4}x\d{3,4}$")
"""What Zoom adds to the name of each of a meeting's videos."""
_LOCAL_RENDITION = re.compile(r"/(?:(?:audio|video)(\d+)|audio_only|zoom_0)$")
_TRANSCRIPT_FOLDER = re.compile(r"transcri|caption|subtitle|\bsubs\b|\btexts?\b|\btxt\b", re.I)
_GENERIC_NAME = re.compile(r"transcript|caption|subtitle|label", re.IGNORECASE)
MAX_FORMS = 20
"""Of recordings whose names begin alike, as `talk.mp4` and `talk.old.wav`."""


class Sidecars:
    """The captions and tables of a tree, by the recordings that they are named after."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self._prefix = tree, portable(f"{tree.root}/")
        tables = (f"{tree.root}/{name}" for name in tree.tables)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self.paths = sorted([*tree.captions, *tables])
        for path in self.paths:
            self._by_stem[_stem(path)].append(path)

    def of(self, recording: str) -> Iterator[list[str]]:
        """Groups of files, from the surest to the least sure: `talk.srt` or `talk.mp4.srt`; then
        `talk.en.srt`; then one in a folder of transcripts.
        """
        name = portable(recording)
        stem = cut_suffix(name)[0]
        for index, key in (self._by_stem, name), (self._by_stem, stem):
            yield index.get(key, [])
        yield self._by_tag.get(name) or self._by_tag.get(stem, [])
        if (meeting := _RENDITION.sub("", stem)) != stem:
            yield self._by_tag.get(meeting, []) + self._by_stem.get(meeting, [])
        if elsewhere := self._in_transcript_folders.get(posixpath.basename(stem)):
            yield elsewhere if len(self._folders_with[posixpath.basename(stem)]) == 1 else []

    def loosely_of(self, recording: str) -> list[str]:
        """The files whose name only begins the recording's, or that are alone with it."""
        return self._loose.get(_meeting(recording), [])

    def is_owned(self, path: str) -> bool:
        """Whether a file is named after some recording, as `talk.info.json` is too."""
        return self._is_recording(stem := _stem(path)) or self._is_recording(_TAG.sub("", stem))

    def _is_recording(self, stem: str) -> bool:
        """Whether it is a recording's name, with or without the suffix."""
        name, names = stem.removeprefix(self._prefix), self._names
        at = bisect_left(names, f"{name}.")
        return name in self.tree.media or any(
            cut_suffix(other)[0] == name
            for other in takewhile(lambda x: x.startswith(f"{name}."), names[at : at + MAX_FORMS])
        )

    @cached_property
    def _names(self) -> list[str]:
        return sorted(self.tree.media)

    @cached_property
    def _by_tag(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for stem, paths in self._by_stem.items():
            tag = _TAG.search(stem)
            if tag and tag[0].lower() not in MEDIA_SUFFIXES and not self._is_recording(stem):
                is_transcript = _TRANSCRIPT_TAG.fullmatch(tag[1])
                index[stem[: tag.start()]] += [
                    path
                    for path in paths
                    if is_transcript or cut_suffix(path)[1] in SUBTITLE_SUFFIXES
                ]
        return index

    @cached_property
    def _in_transcript_folders(self) -> dict[str, list[str]]:
        index, start = defaultdict(list), len(str(self.tree.root))
        for path in self.tree.captions:
            folder, name = posixpath.split(stem := _stem(path))
            if _TRANSCRIPT_FOLDER.search(folder[start:]) and not self._is_recording(stem):
                index[name].append(path)
        return index

    @cached_property
    def _folders_with(self) -> dict[str, set[str]]:
        """The folders that have a name. Those of `audio/a.wav` and `video/a.mp4` count once."""
        by_kind: dict[tuple[str, str], set[str]] = defaultdict(set)
        for name in self.tree.media:
            stem, suffix = cut_suffix(name)
            by_kind[posixpath.basename(stem), suffix].add(posixpath.dirname(stem))
        most: dict[str, set[str]] = defaultdict(set)
        for (name, _), folders in by_kind.items():
            most[name] = max(most[name], folders, key=len)
        return most

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        meetings = defaultdict(set)
        for path in self.tree.media.values():
            stem = _meeting(path)
            meetings[posixpath.dirname(stem)].add(stem)
        index = defaultdict(list)
        for path in sorted(filterfalse(self.is_owned, self.tree.captions)):
            stem = _TAG.sub("", _stem(path))
            folder, name = posixpath.split(_stem(path))
            own = [x for x in meetings[folder] if _begins(x, stem) or _begins(stem, x)]
            own = own or [*meetings[folder]] * bool(_GENERIC_NAME.search(name))
            if len(own) == 1:
                index[own[0]].append(path)
        return index


def tag_of(path: str) -> str:
    """`en` for `talk.en.srt`."""
    tag = _TAG.search(_stem(path))
    return tag[1].lower() if tag else ""


def _stem(path: str) -> str:
    return cut_suffix(portable(path))[0]


def _meeting(recording: str) -> str:
    """What the names of its sound file and its videos share."""
    return _LOCAL_RENDITION.sub(r"/\1", _RENDITION.sub("", _stem(recording)))


def untagged(stem: str) -> str:
    return _TAG.sub("", stem)


def _begins(longer: str, shorter: str) -> bool:
    rest = longer.removeprefix(shorter)
    return rest != longer and rest[:1] in "-_ "
