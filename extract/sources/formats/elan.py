"""ELAN's tiers, from its `.eaf` files or from its tab-delimited export that has no header."""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from mintood.extract.sources.clock import to_seconds
from mintood.extract.sources.headings import are_words, heading_key, role_of
from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.tables import Table, spell
from mintood.runtime.text import read_bytes, read_text

_TIME = r"\d{1,9}(?::\d\d:\d\d)?(?:[.,]\d{1,3})?"
_EXPORTED = re.compile(rf"([^\t\d][^\t]*)\t(?:([^\t\d][^\t]*|)\t)?((?:{_TIME}\t){{2,9}})([^\t]*).*")
"""Tier, participant, begin, end and duration in up to three forms each, and the value."""
_MEDIA_LINE = '"#file:'
OVERLAPPING = 8
"""How many earlier spans are tried for one that holds an annotation."""


class Annotation(NamedTuple):
    tier: str
    """Without its participant's name."""
    participant: str
    start: float
    end: float
    value: str


class _Document(NamedTuple):
    path: Path
    media: str
    annotations: list[Annotation]
    notes: list[str]


def is_tier_export(text: str) -> bool:
    lines = [
        x for x in text[:10_000].split("\n")[:9] if x.strip() and not x.startswith(_MEDIA_LINE)
    ]
    return bool(lines) and _EXPORTED.fullmatch(lines[0]) is not None


def read_tiers(paths: Sequence[Path], chosen: Mapping[str, str]) -> list[Table]:
    """A table for each file, with a row for each span. Which tiers hold words and which labels is
    settled over all of them, unless `--column` has `chosen`.
    """
    documents = [_read_eaf(p) if p.suffix.lower() == ".eaf" else _read_export(p) for p in paths]
    roles, notes = _choose_tiers(documents, chosen)
    headings = {
        role: chosen.get(role) or role for role in ("label", "text") if role in roles.values()
    }
    return [
        Table(
            document.path,
            ["file", "start", "end", "speaker", *headings.values()],
            [*enumerate(_rows(document, roles, [*headings]), 1)],
            notes + document.notes,
        )
        for document in documents
    ]


def _choose_tiers(
    documents: Sequence[_Document], chosen: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The role of each tier that has one: by `chosen`, by its name, or by what it holds."""
    values = defaultdict(list)
    for annotation in (one for document in documents for one in document.annotations):
        values[annotation.tier].append(annotation.value)
    roles: dict[str, str] = {}
    for role in ("label", "text"):
        if name := chosen.get(role):
            if not (found := [t for t in values if heading_key(t) == heading_key(name)]):
                raise MintoodError(
                    f"{documents[0].path} has no tier {name} for --column {role}={name}. Choose "
                    f"among {format_list([*values], 20)}."
                )
            roles |= dict.fromkeys(found, role)
    for role in {"label", "text"} - chosen.keys():
        free = [t for t in values if t not in roles and any(values[t])]
        found = [tier for tier in free if role_of(tier) == role] or [
            tier
            for tier in free
            if role_of(tier) not in ("label", "text")
            and are_words(values[tier]) == (role == "text")
        ]
        if len(found) > 1 and any(_share_spans(document, found) for document in documents):
            raise MintoodError(
                f"{documents[0].path}: the tiers {format_list(found)} could each hold the {role}. "
                f"Choose one with --column {role}=TIER."
            )
        roles |= dict.fromkeys(found, role)
    used = ", ".join(f"{tier} as the {role}" for tier, role in sorted(roles.items())[:9])
    unused = [tier for tier in values if tier not in roles]
    notes = [
        f"ELAN's tiers: {used or 'spans alone'}; --column label=TIER or text=TIER chooses others"
    ]
    if roles and unused:
        notes.append(f"tiers not read: {format_list(unused)}")
    return roles or dict.fromkeys(values, "span"), notes


def _share_spans(document: _Document, tiers: list[str]) -> bool:
    """As a translation does with its original. Speakers' own tiers do not."""
    own = [one for one in document.annotations if one.tier in tiers]
    spans = {(one.participant, one.start, one.end) for one in own}
    return len(spans) < 0.8 * len(own)


def _rows(document: _Document, roles: Mapping[str, str], filled: list[str]) -> Iterator[list[str]]:
    """A label's span takes the words whose middle lies in it. Other words are rows of their own."""
    annotations = sorted(document.annotations, key=lambda one: (one.start, one.end))
    labelled, spoken, bare = (
        [one for one in annotations if roles.get(one.tier) == role]
        for role in ("label", "text", "span")
    )
    starts, parts = [one.start for one in labelled], defaultdict(list)
    spans: list[tuple[Annotation, str, list[Annotation]]] = []
    for one in spoken:
        middle = (one.start + one.end) / 2
        last = bisect_right(starts, middle)
        holders = [
            at
            for at in range(max(last - OVERLAPPING, 0), last)
            if middle < labelled[at].end and labelled[at].participant in ("", one.participant)
        ] or [
            at
            for at in range(max(last - 1, 0), last)
            if middle < labelled[at].end and not one.participant
        ]
        if holders:
            parts[holders[-1]].append(one)
        else:
            spans.append((one, "", [one]))
    spans += [(one, one.value, parts[at]) for at, one in enumerate(labelled)]
    spans += [(one, "", []) for one in bare]
    names_speakers = len({one.tier for one in spoken}) > 1
    for span, label, words in sorted(spans, key=lambda x: (x[0].start, x[0].end)):
        speakers = {one.participant or (one.tier if names_speakers else "") for one in words}
        speaker = span.participant or (speakers.pop() if len(speakers) == 1 else "")
        cells = {"label": label, "text": " ".join(one.value for one in words if one.value)}
        yield [
            document.media,
            spell(span.start),
            spell(span.end),
            speaker,
            *map(cells.__getitem__, filled),
        ]


def _annotation(tier: str, participant: str, start: float, end: float, value: str) -> Annotation:
    name, at, after = tier.partition("@")
    participant = participant.strip() or (after if at else "")
    if participant:
        own = re.escape(participant)
        name = re.sub(rf"^{own}[\W_]+|[\W_]+{own}\W?$", "", name, flags=re.IGNORECASE)
    return Annotation(name or tier, participant, start, end, " ".join(value.split()))


def _read_export(path: Path) -> _Document:
    text, notes = read_text(path)
    annotations = []
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip() or content.startswith(_MEDIA_LINE):
            continue
        if not (found := _EXPORTED.fullmatch(content)):
            raise MintoodError(
                f"{path}, line {line} is not a tier with its begin and end times. Export it from "
                "ELAN again, or use the .eaf."
            )
        times = found[3].split()
        forms = [(":" in time, time.isdecimal()) for time in times]
        end_at = forms.index(forms[0], 1) if forms[0] in forms[1:] else 1
        start, end = (to_seconds(x, x.isdecimal()) or 0 for x in (times[0], times[end_at]))
        annotations.append(_annotation(found[1], found[2] or "", start, end, found[4]))
    return _Document(path, path.stem, annotations, [f"{path.name}: {note}" for note in notes])


def _read_eaf(path: Path) -> _Document:
    try:
        root = ElementTree.fromstring(read_bytes(path, limits.MAX_DOCUMENT_BYTES))
        media, origin = _choose_media(path, root)
        slots = {
            slot.get("TIME_SLOT_ID"): (int(slot.attrib["TIME_VALUE"]) + origin) / 1000
            for slot in root.iter("TIME_SLOT")
            if slot.get("TIME_VALUE")
        }
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise MintoodError(f"{path} is not an ELAN file, or is damaged ({error}).") from error
    by_id = {one.get("ANNOTATION_ID"): one for one in root.iterfind("TIER/ANNOTATION/*")}
    types = {
        x.get("LINGUISTIC_TYPE_ID"): x.get("CONSTRAINTS", "") for x in root.iter("LINGUISTIC_TYPE")
    }
    participants = {tier.get("TIER_ID"): tier.get("PARTICIPANT") for tier in root.iter("TIER")}
    annotations, skipped = [], dict[str, None]()
    for tier in root.iter("TIER"):
        name = tier.get("TIER_ID", "")
        participant = participants.get(name) or participants.get(tier.get("PARENT_REF")) or ""
        for element in tier.iterfind("ANNOTATION/*"):
            aligned: Any = element
            for _ in range(limits.MAX_NESTING):  # references could go in a circle
                if (parent := aligned.get("ANNOTATION_REF")) is None or parent not in by_id:
                    break
                aligned = by_id[parent]
            start, end = (slots.get(aligned.get(f"TIME_SLOT_REF{n}")) for n in (1, 2))
            if (
                start is None
                or end is None
                or "Subdivision" in types.get(tier.get("LINGUISTIC_TYPE_REF"), "")
            ):
                skipped[name] = None
            else:
                value = element.findtext("ANNOTATION_VALUE") or ""
                annotations.append(_annotation(name, participant, start, end, value))
    notes = [
        f"subdivisions, and annotations with no times, are not read: {format_list([*skipped])}"
    ]
    return _Document(path, media, annotations, notes if skipped else [])


def _choose_media(path: Path, root: ElementTree.Element) -> tuple[str, int]:
    """The name of the first linked recording that is at hand, and its offset in milliseconds."""
    linked = [
        (unquote(name).removeprefix("file:"), int(media.get("TIME_ORIGIN") or 0))
        for media in root.iter("MEDIA_DESCRIPTOR")
        for url in (media.get("RELATIVE_MEDIA_URL"), media.get("MEDIA_URL"))
        for name in (url, url and url.replace("\\", "/").rpartition("/")[2])
        if name and "://" not in name
    ]
    at_hand = (x for x in linked if os.path.isfile(path.parent / x[0]))  # noqa: PTH113 (long names)
    return next(at_hand, linked[-1] if linked else (path.stem, 0))
