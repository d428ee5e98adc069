"""Tables in JSON: an object a line, or one document in any of the usual shapes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mintood.extract.sources.formats.label_studio import flatten_task, is_task
from mintood.extract.sources.formats.records import Record, from_records
from mintood.extract.sources.headings import (
    NotAClipTable,
    are_words,
    is_media_name,
    is_sentence,
    role_of,
    roles_of,
)
from mintood.extract.sources.splits import split_mentioned, split_named
from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.tables import Table
from mintood.runtime.text import read_text

_WRAPPERS = ("segments", "utterances", "data", "rows", "records", "items", "common_examples")
"""Of several lists in a document, the one that has the clips."""
_EXAMPLES = ("examples", "patterns", "phrases", "sentences", "utterances")
"""An intent's sentences, as chatbot tools list them."""
_OF_SEVERAL_CLIPS = frozenset({"annotations", *_EXAMPLES})


def read_json(path: Path) -> Table:
    is_document = path.suffix.lower() == ".json"
    text, notes = read_text(path, limits.MAX_FILE_BYTES, has_lines=not is_document)
    if text.lstrip()[:1] == "[" or (is_document and text.strip()):
        try:
            document = limits.parse_json(text, path)
        except ValueError as error:
            if not (isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"):
                raise MintoodError(f"{path} is not valid JSON ({error}).") from error
        else:
            if not (records := [*_records(document, notes)]):
                raise NotAClipTable(f"{path} holds no table. Write a list with an object a clip.")
            return from_records(path, _rows(path, enumerate(records, 1)), notes)
    return from_records(path, _rows(path, _lines(path, text)), notes)


def _lines(path: Path, text: str) -> Iterator[tuple[int, Record]]:
    name = str(path)
    for line, source in enumerate(text.split("\n"), 1):
        if source.strip():
            try:
                record, cause = limits.parse_json(source, f"{name}, line {line}"), ""
            except ValueError as error:
                record, cause = None, f" ({error})"
            if not isinstance(record, dict):
                raise MintoodError(
                    f"{path}, line {line} is not a valid JSON object{cause}. Write one object a "
                    "line."
                )
            yield line, record


def _rows(path: Path, records: Iterator[tuple[int, Record]]) -> Iterator[tuple[int, Record]]:
    """A record for each clip."""
    for line, record in records:
        if record.keys().isdisjoint(_OF_SEVERAL_CLIPS):
            yield line, record
        elif is_task(record):
            yield from ((line, row) for row in flatten_task(record, f"{path}, task {line}"))
        elif name := next((x for x in _EXAMPLES if x in record and _are(str, record[x])), None):
            shared = {key: value for key, value in record.items() if not _is_nested(value)}
            yield from ((line, shared | {"text": text}) for text in record[name])
        else:
            yield line, record


def _records(document: Any, notes: list[str]) -> Iterator[Record]:
    """None for a document of no known shape. What is left out gets a note."""
    match document:
        case [list(header), *rows] if (
            _are(str, header) and _names_clips(header) and _are(list, rows)
        ):
            yield from (dict(zip(header, row, strict=False)) for row in rows)
        case list():
            for row in document:
                cells = row if isinstance(row, list) else [row]
                yield row if isinstance(row, dict) else dict(enumerate(cells))
        case {"columns": list(header), "data": list(rows)} if _are(str, header):
            yield from (dict(zip(header, r, strict=False)) for r in rows if isinstance(r, list))
        case dict():
            yield from _from_object(document, notes)


def _from_object(document: dict[str, Any], notes: list[str]) -> Iterator[Record]:
    nested = {key: value for key, value in document.items() if _is_nested(value)}
    plain = [key for key in document if key not in nested]
    splits = {key: split_mentioned(key) for key in nested if not _is_record(nested[key])}
    listed = [key for key in _WRAPPERS if _are(dict, nested.get(key))]

    # An intent may be named `book_train`.
    named = {
        split for key, split in splits.items() if split_named(key) or not _are(str, nested[key])
    }

    if len(named - {None}) > 1 or (named - {None} and all(map(splits.get, nested))):
        read = [key for key in nested if splits.get(key) or _are(dict | list, nested[key])]
        for key in read:
            yield from ({**row, "split": splits.get(key)} for row in _records(nested[key], notes))
        _note_unread(nested, read, notes)
    elif "file" in roles_of(plain) or is_task(document):
        yield document
    elif listed:
        yield from _records(nested[listed[0]], notes)
        _note_unread({key: nested[key] for key in splits if splits[key]}, listed[:1], notes)
    elif _names_clips(plain):
        yield document
    elif _are_columns(nested):
        columns = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in nested.items()}
        for index in {index: None for cells in columns.values() for index in cells}:
            yield {name: cells.get(index) for name, cells in columns.items()}
    elif not nested:
        names = sum(is_media_name(key) or is_sentence(key, 2) for key in plain)
        yield from ({0: key, 1: document[key]} for key in plain if 2 * names > len(plain))
    elif not plain and all(map(_is_record, nested.values())):
        yield from ({"key" if "id" in row else "id": key} | row for key, row in nested.items())
    elif len(nested) == 1 and not is_media_name(only := next(iter(nested))):
        yield from _records(nested[only], notes)
    elif not plain and all(isinstance(value, list) for value in nested.values()):
        for key, rows in nested.items():
            role = "file" if is_media_name(key) else "label"
            yield from ({role: key, **row} for row in _records(rows, notes))
    elif len(read := [k for k, v in nested.items() if _are(dict, v) and _is_record(v[0])]) == 1:
        yield from nested[read[0]]
        _note_unread(nested, read, notes)


def _note_unread(nested: dict[str, Any], read: list[str], notes: list[str]) -> None:
    if unread := [key for key in nested if key not in read and nested[key]]:
        notes.append(f"keys not read: {format_list(unread)}")


def _are(kind: Any, values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(x, kind) for x in values)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _are_columns(nested: dict[str, Any]) -> bool:
    """Not intents with their sentences, of which one is named `query`."""
    if not (_names_clips(nested) and all(map(_is_column, nested.values()))):
        return False
    others = [cells for key, cells in nested.items() if not role_of(key)]
    are_sentences = others and all(_are(str, cells) and are_words(cells) for cells in others)
    return len({*map(len, nested.values())}) == 1 and not are_sentences


def _is_column(cells: Any) -> bool:
    return not any(
        isinstance(x, dict) for x in (cells.values() if isinstance(cells, dict) else cells)
    )


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and any(role_of(k) and not _is_nested(value[k]) for k in value)


def _names_clips(headings: Any) -> bool:
    return bool(roles_of(headings) & {"file", "text"})
