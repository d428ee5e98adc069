"""ELAN's tiers, from its `.eaf` files or from its tab-delimited export that has no header."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from mintood.extract.sources.clock import to_seconds
from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.text import read_bytes, read_text

_TIME = r"\d{1,9}(?::\d\d:\d\d)?(?:[.,]\d{1,3})?"
_EXPORTED = re.compile(
    rf"([^\t\d][^\t]*)\t(?:([^\t\d][^\t]*|)\t)?((?:{_TIME}\t){{2,9}})([^\t]*)(.*)"
)
"""Tier, participant, begin, end and duration in up to three forms each, and the value."""
_MEDIA_LINE = '"#file:'


class Annotation(NamedTuple):
    tier: str
    """Without its participant's name."""
    participant: str
    start: float
    end: float
    value: str


class Document(NamedTuple):
    path: Path
    media: str
    annotations: list[Annotation]
    notes: list[str]


def is_tier_export(text: str) -> bool:
    lines = [
        x for x in text[:10_000].split("\n")[:9] if x.strip() and not x.startswith(_MEDIA_LINE)
    ]
    found = _EXPORTED.fullmatch(lines[0]) if lines else None
    # A list of sentences may have two whole numbers beside each.
    return bool(
        found
        and (len(found[3].split()) > 2 or re.search("[.,:]", found[3]) or found[2] is not None)
    )


def read_documents(path: Path) -> list[Document]:
    """An export may cover several `.eaf` files."""
    return [_read_eaf(path)] if path.suffix.lower() == ".eaf" else _read_export(path)


def _annotation(tier: str, participant: str, start: float, end: float, value: str) -> Annotation:
    name, at, after = tier.partition("@")
    participant = participant.strip() or (after if at else "")
    if participant:
        own = re.escape(participant)
        name = re.sub(rf"^{own}[\W_]+|[\W_]+{own}\W?$", "", name, flags=re.IGNORECASE)
    return Annotation(name or tier, participant, start, end, " ".join(value.split()))


def _read_export(path: Path) -> list[Document]:
    text, notes = read_text(path)
    annotations = defaultdict(list)
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip() or content.startswith(_MEDIA_LINE):
            continue
        if not (found := _EXPORTED.fullmatch(content)):
            raise MintoodError(
                f"{path}, line {line} is not a tier with its begin and end times. Export it from "
                "ELAN again, or use the .eaf."
            )
        times, participant = found[3].split(), found[2] or ""
        forms = [(":" in time, time.isdecimal()) for time in times]
        if len(times) > 2 and forms[0] not in forms[1:]:  # a participant's number
            participant, forms = times.pop(0), forms[1:]
        end_at = forms.index(forms[0], 1) if forms[0] in forms[1:] else 1
        start, end = (to_seconds(x, x.isdecimal()) or 0 for x in (times[0], times[end_at]))
        named = re.search(r"([^\t\\/]+)\.eaf(?:\t|$)", found[5])
        annotation = _annotation(found[1], participant, start, end, found[4])
        annotations[named[1] if named else path.stem].append(annotation)
    notes = [f"{path.name}: {note}" for note in notes]
    return [Document(path, media, own, notes) for media, own in annotations.items()]


def _read_eaf(path: Path) -> Document:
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
    return Document(path, media, annotations, notes if skipped else [])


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
