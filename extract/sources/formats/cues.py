"""Timed text: subtitles, label tracks, and transcripts with times in them.

One rule reads all. A line that begins with a time starts a cue, whose words are the rest of that
line and the lines up to the next such.
"""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from mintood.extract.sources.clock import to_seconds
from mintood.extract.sources.formats.speakers import is_name, take_speakers
from mintood.runtime.errors import MintoodError

_TIME = r"(?:\d{1,3}(?::\d\d?){1,2}(?:[.,]\d{1,9}|:\d{3})?|\d{1,7}(?:[.,]\d{1,20})?)s?"
_ARROW = r"[-\u2013\u2014]{1,3} ?(?:>|&gt;)|\u2192"
_TIMING = re.compile(
    r"(?:\[?(?P<name>[^\W\d][\w .,'()-]{0,59}?)"
    r"(?:\]:? |:? ?(?=[\[(])|:?(?:  |\t) {0,9}| (?=[\d:]+$)))?"
    rf"(?P<open>[\[(] ?)?(?P<start>{_TIME})"
    rf"(?:(?P<gap>\s{{0,9}}(?:{_ARROW}|[-\u2013,])\s{{0,9}}|\s{{1,9}})(?P<end>{_TIME})(?![\w:]))?"
    r"(?(open) ?[\])]|(?![^\s:]))(?::| [-\u2013](?= ))?(?P<rest>\s.*|(?<=[\])]).*|)"
)
_LABEL_TRACK = re.compile(
    r'\s*(?:"?\d[\d.,:E+-]{0,20}"?([\t;])"?\d[\d.,:E+-]{0,20}"? *(?:\1|\n|$)'
    r'|"?\d+\.\d+"?(,)"?\d+\.\d+"?,)'
)
_SHORT_CLOCK = re.compile(r"^\d:\d:\d\d?\.\d+ -->", re.MULTILINE)
_QUOTED = re.compile(r'^"(.*)"$')
_BROKEN_TIMING = re.compile(r"\S{0,30}\d:\w\S{0,30} ?-->|\d\S{0,30} ?--> ?\S*$|--> ?\d+:\d")
_SETTINGS = re.compile(r"(?:\s+(?:align|line|position|region|size|vertical|[XY][12]):\S+)*\s*")
_COMMENT = re.compile(r"\n\n(?:NOTE|STYLE|REGION)(?:[ \t].*)?(?:\n(?!.*-->).+)*(?=\n|\Z)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]{1,200})>")
_MARKUP = re.compile(
    r"</?(?:[bciusv]|font|lang|ruby|rt|span)(?:\.[^\s<>]{0,200})?>|<(?:v|font|lang|span)\b[^<>]{0,200}>"
    r"|<\d[\d:.]{3,20}>|\{\\[^{}]{0,200}\}",
    re.IGNORECASE,
)
_SPACING = re.compile(
    r"<br ?/?>|\\h(?=[_\]])|\[\d{1,3}(?::\d\d){1,2}(?:[.,]\d{1,3})?\]|^(?:>>|&gt;&gt;)"
)
_ENTITY = re.compile(r"&#?\w{1,9};")
_NO_SPEECH = re.compile(r"\[[^\[\]]*\]|[\u266a\u266b ]+")
"""A whole line such as `[Music]`."""
MAX_HOLD_SECONDS = 0.05


@dataclass(frozen=True)
class Cue:
    start: float
    end: float | None
    """None is the end of the recording."""
    words: str
    speaker: str | None = None


@dataclass
class _Block:
    start: float
    end: float | None
    speakers: list[str]
    lines: list[str] = field(default_factory=list)
    is_highlighted: bool = False


def read_cues(path: Path, text: str) -> list[Cue] | None:
    """In order of time, or None for a `.txt` with no times. Cues have no words only if none has."""
    is_subtitles = path.suffix.lower() != ".txt" or text.startswith("WEBVTT")
    if not is_subtitles and not re.search(r"\d(?:[:.,\t;]\d| ?-+>)", text):
        return None
    if not is_subtitles and (track := _LABEL_TRACK.match(text)):
        return _read_label_track(path, text, track[1] or track[2])
    if text.startswith("WEBVTT") or path.suffix.lower() == ".vtt":
        text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    if _SHORT_CLOCK.search(text[:2000]) and _has_whole_milliseconds(text):
        text = re.sub(r"(:\d\d?\.)(\d\d?)\b", lambda time: time[1] + time[2].zfill(3), text)
    lines = [line.strip(" \ufeff") for line in text.split("\n")]
    timings = _subtitle_timings(path, lines) if is_subtitles else _text_timings(lines)
    blocks = [*_blocks(path, lines, timings)]
    has_words = any(line for block in blocks for line in block.lines)
    if not has_words and not any(block.end for block in blocks):
        if is_subtitles and text.strip() and not text.startswith("WEBVTT"):
            raise MintoodError(
                f"{path} has no timed cue. If it is a plain transcript, name it .txt."
            )
        return [] if is_subtitles else None
    blocks = _unrolled([replace(block, lines=_plain(block.lines)) for block in blocks])
    blocks = blocks if is_subtitles else _with_names_taken(blocks)
    words = [_spoken(block.lines) for block in blocks]
    named = take_speakers(words, is_transcript="transcript" in path.name.lower())
    cues = [
        Cue(block.start, block.end, text, _only(block.speakers) or speaker)
        for block, (speaker, text) in zip(blocks, named, strict=True)
    ]
    return in_order([cue for cue in cues if cue.words or not (has_words or is_subtitles)])


def read_untimed(text: str) -> tuple[str, str | None]:
    """A plain transcript's words, and its speaker if it names just one."""
    if ":" not in text and "[" not in text:
        return " ".join(text.split()), None
    named = take_speakers([_spoken([" ".join(x.split())]) for x in text.split("\n")], False)
    speakers = [speaker for speaker, words in named if words]
    return " ".join(words for _, words in named if words), _only(speakers)


def _spoken(lines: list[str]) -> str:
    return " ".join(line for line in lines if not _NO_SPEECH.fullmatch(line))


def _has_whole_milliseconds(text: str) -> bool:
    """Teams pads nothing: beside `0:0:4.480`, `0:0:2.90` is 2.09 s."""
    fractions = set(re.findall(r"\d:\d\d?\.(\d+)", text))
    is_padded = any(len(digits) > 1 and digits[0] == "0" for digits in fractions)
    return not is_padded and any(len(digits) == 3 and digits[2] == "0" for digits in fractions)


def _with_names_taken(blocks: list[_Block]) -> list[_Block]:
    """Where every cue has its speaker on a line above the words."""
    if not all(
        len(x.lines) > 1 and is_name(x.lines[0]) and x.lines[0][-1] not in ".?!," for x in blocks
    ):
        return blocks
    if len(blocks) < 2 or any(block.speakers for block in blocks):
        return blocks
    return [replace(block, speakers=block.lines[:1], lines=block.lines[1:]) for block in blocks]


def is_label_track(text: str) -> bool:
    return _LABEL_TRACK.match(text) is not None


def _read_label_track(path: Path, text: str, delimiter: str) -> list[Cue]:
    """Audacity's start, end and label. A line that begins with a backslash gives frequencies."""
    cues = []
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in line.split(delimiter, 2)]
        if not any(cells) or cells[0] == "\\":
            continue
        first, second, words = (_QUOTED.sub(r"\1", cell) for cell in (*cells, "", "")[:3])
        start, end = to_seconds(first), to_seconds(second)
        if start is None or end is None or end < start:
            raise MintoodError(
                f"{path}, line {number}: {line[:60]!r} is not a start, a later end and a label. "
                "Correct it, or export the labels again."
            )
        cues.append(Cue(start, end if end > start else None, " ".join(words.split())))
    return in_order(cues)


def in_order(cues: Sequence[Cue]) -> list[Cue]:
    """Cues with the same times become one. A cue with no end runs on to the next."""
    starts = sorted({cue.start for cue in cues})
    following = dict(pairwise(starts))
    together: dict[tuple[float, float | None], list[Cue]] = {}
    for cue in sorted(cues, key=lambda cue: cue.start):
        end = following.get(cue.start) if cue.end is None else cue.end
        together.setdefault((cue.start, end), []).append(cue)
    return [
        Cue(*span, " ".join(x.words for x in own if x.words), _only([x.speaker for x in own]))
        for span, own in together.items()
    ]


def _only(speakers: Sequence[str | None]) -> str | None:
    return speakers[0] if len(set(speakers)) == 1 else None


def _subtitle_timings(path: Path, lines: list[str]) -> dict[int, re.Match[str]]:
    """By line, from 0."""
    timings = {}
    for number, line in enumerate(lines):
        found = _TIMING.fullmatch(line)
        if found and found["end"] and not found["name"]:
            is_alone, has_arrow = (
                _SETTINGS.fullmatch(found["rest"]),
                re.search(_ARROW, found["gap"]),
            )
            is_clock = ":" in found["start"]
            if (has_arrow and (is_alone or is_clock)) or (is_alone and _is_exact(found["start"])):
                timings[number] = found
                continue
        if _BROKEN_TIMING.match(line):
            raise MintoodError(
                f"{path}, line {number + 1}: {line[:60]!r} cannot be read as a cue's times. Write "
                "them as 00:01:02.500 --> 00:01:04.000."
            )
    return timings


def _text_timings(lines: list[str]) -> dict[int, re.Match[str]]:
    """None unless they are more than a sentence that begins "10:30"."""
    sure, likely = {}, {}
    for number, line in enumerate(lines):
        if not (found := _TIMING.fullmatch(line)) or (found["name"] and not is_name(found["name"])):
            continue
        start, end, gap = found["start"], found["end"], found["gap"] or ""
        is_clock, is_alone = ":" in start, not found["rest"].strip()
        has_decimals = all("." in time or "," in time for time in (start, end or start))
        is_bracketed = found["open"] and (is_clock or (has_decimals and "[" in found["open"]))
        is_set_apart = (
            found["name"] and is_alone and not line.startswith(f"{found['name']} {start}")
        )
        if (
            _is_exact(start)
            or ((is_clock or has_decimals) and re.search(_ARROW, gap))
            or (is_bracketed and (end or is_alone or not found["name"]))
            or (is_clock and is_set_apart)
        ):
            sure[number] = found
        elif is_clock or (end and has_decimals):
            likely[number] = found
    filled = [number for number, line in enumerate(lines) if line and not line.isdecimal()]
    if sure and (len(sure) > 1 or filled[0] in sure or sure[min(sure)]["end"]):
        return sure
    # Nobody says a time of day that begins 0:.
    first = likely.get(filled[0]) if len(likely) > 1 else None
    return likely if first and re.match(r"00?[:.,]", first["start"]) else {}


def _is_exact(time: str) -> bool:
    """More than a time of day as people say it."""
    return time.count(":") > 1 or (":" in time and ("." in time or "," in time))


def _blocks(path: Path, lines: list[str], timings: dict[int, re.Match[str]]) -> Iterator[_Block]:
    if not timings:
        return
    before = [line for line in lines[: min(timings)] if line]
    is_numbered = bool(before) and before[-1].isdecimal()
    has_names = path.suffix.lower() == ".vtt" or lines[0].startswith("WEBVTT")
    for number, following in pairwise([*timings, len(lines) + 1]):
        found, body = timings[number], lines[number + 1 : following]
        if following in timings:
            body = _without_identifier(body, is_numbered, has_names)
        start, end = to_seconds(found["start"]) or 0.0, to_seconds(found["end"] or "")
        if end is not None and end < start:
            raise MintoodError(
                f"{path}, line {number + 1}: the cue ends before it starts. Correct its times."
            )
        rest = [] if _SETTINGS.fullmatch(found["rest"]) else [found["rest"].strip()]
        own = rest + body
        voices = [_unescape(voice).strip() for line in own for voice in _VOICE.findall(line)]
        speakers = [found["name"].strip()] if found["name"] else voices
        yield _Block(start, end, speakers, own, any("<u>" in line for line in own))


def _without_identifier(body: list[str], is_numbered: bool, has_names: bool) -> list[str]:
    """The next cue's number or name ends this one's lines. So may a number that was spoken."""
    filled = [at for at, line in enumerate(body) if line]
    if not filled:
        return body
    last = filled[-1]
    is_apart, is_adjacent = last > 0 and not body[last - 1], last == len(body) - 1
    if body[last].isdecimal():
        is_identifier = (is_apart and (is_adjacent or (is_numbered and len(filled) > 1))) or (
            is_numbered and is_adjacent
        )
    else:
        is_identifier = has_names and is_apart and is_adjacent
    return body[:last] if is_identifier else body


def _plain(lines: list[str]) -> list[str]:
    bare = (_unescape(_SPACING.sub(" ", _MARKUP.sub("", line))).split() for line in lines)
    return [" ".join(words) for words in bare if words]


def _unescape(text: str) -> str:
    """`html.unescape` alone would change `&notes`."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _unrolled(blocks: list[_Block]) -> list[_Block]:
    """Automatic captions show a line again above the next, and karaoke ones for each word."""
    repeats = [0, *(_repeated_lines(a, b) for a, b in pairwise(blocks))]
    evidence = [
        (block.end or 0) - block.start <= MAX_HOLD_SECONDS or count < len(block.lines)
        for block, count in zip(blocks, repeats[: len(blocks)], strict=True)
        if count
    ]
    is_rolling = 4 * sum(evidence) >= len(blocks)
    is_karaoke = 3 * sum(block.is_highlighted for block in blocks) >= len(blocks)
    kept: list[_Block] = []
    for block, count in zip(blocks, repeats, strict=False):
        if is_karaoke and count and block.lines == kept[-1].lines:
            kept[-1] = replace(kept[-1], end=block.end)
        else:
            kept.append(replace(block, lines=block.lines[count if is_rolling else 0 :]))
    return kept


def _repeated_lines(before: _Block, block: _Block) -> int:
    if before.end is None or block.start - before.end > MAX_HOLD_SECONDS:
        return 0
    most = min(len(before.lines), len(block.lines), 3)
    return next((n for n in range(most, 0, -1) if before.lines[-n:] == block.lines[:n]), 0)
