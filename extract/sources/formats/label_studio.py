"""Label Studio's exports. Its full JSON is brought to the flat form of its CSV and JSON-MIN."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mintood.extract.sources.formats.records import Record
from mintood.extract.sources.headings import REMARKS, is_media_name, is_sentence, role_of, roles_of
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.tables import Table, spell
from mintood.store.columns import SYNONYMS, headings_for

_BOOKKEEPING = {"agreement", "annotation_id", "annotator", "created_at", "history", "updated_at"}
_TIME_SPENT = "lead_time"


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def flatten_task(task: Record, where: str) -> list[Record]:
    """A row for each annotation that was not skipped, with any ground truth last."""
    try:
        done = [one for one in task["annotations"] if not one.get("was_cancelled")]
        done.sort(key=lambda one: bool(one.get("ground_truth")))
        return [
            {"id": task.get("id"), **task["data"], **_controls(one.get("result") or [], where)}
            | {"annotator": spell(one.get("completed_by")), "annotation_id": one.get("id")}
            for one in done or [{}]
        ]
    except (AttributeError, LookupError, TypeError) as error:
        raise MintoodError(f"{where} is not as Label Studio writes it. Export it again.") from error


def _controls(results: list[Any], where: str) -> dict[str, Any]:
    """Each control's value. Those that are set for each region get a list, beside `regions`."""
    whole: dict[str, Any] = {}
    regions: dict[Any, dict[str, Any]] = {}
    for number, result in enumerate(r for r in results if "value" in r):
        value, kind = result["value"], result["type"]
        if "ranges" in value or "sequence" in value:
            raise MintoodError(
                f"{where} marks frames, and gives no frame rate. Label spans on the sound, or "
                "write a table with start and end in seconds."
            )
        into = whole
        if "start" in value and "text" in value and kind != "textarea":
            continue  # a span of characters
        if "start" in value:
            span = {"start": value["start"], "end": value["end"]}
            into = regions.setdefault(result.get("id", number), span)
        name = str(result["from_name"])
        if kind == "textarea":
            into[name] = " ".join(value["text"])
        else:
            into[name] = value.get(kind)
    return whole | ({"regions": [*regions.values()]} if regions else {})


def one_row_a_task(table: Table) -> Table:
    """The last annotation of each task. Any other table is returned as it is."""
    if not {"id", "annotator", "annotation_id"} <= {*table.header}:
        return table
    kept = [i for i, heading in enumerate(table.header) if heading != _TIME_SPENT]
    answers = [i for i in kept if table.header[i] not in _BOOKKEEPING]
    id_at, last, disputed = table.header.index("id"), dict[object, Any](), dict[str, None]()
    for line, cells in table.rows:
        earlier = last.get(task := cells[id_at] or (line,))
        if earlier and any(earlier[1][i] != cells[i] for i in answers):
            disputed[cells[id_at]] = None
        last[task] = line, cells
    rows = [(line, [_choice(cells[i]) for i in kept]) for line, cells in last.values()]
    notes = [*table.notes]
    if disputed:
        notes.append(
            f"{table.path.name}: annotations differ for the tasks {format_list([*disputed])}; the "
            "ground truth is taken, or else the last"
        )
    return replace(table, header=[table.header[i] for i in kept], rows=rows, notes=notes)


def with_label(table: Table) -> Table:
    """A project names its own controls. If only one column can be the label, it is."""
    if "annotation_id" not in table.header or "label" in roles_of(table.header):
        return table
    known = _BOOKKEEPING | {x for role in SYNONYMS for x in headings_for(role, table.header)}
    rest = [
        index
        for index, heading in enumerate(table.header)
        if not (heading in known or heading == "task" or role_of(heading))
        and not REMARKS.search(heading)
        and not table.mostly(index, lambda cell: is_media_name(cell) or is_sentence(cell, 5))
    ]
    if len(rest) != 1:
        return table
    table = table.with_columns({"label": [cells[rest[0]] for _, cells in table.rows]})
    return replace(table, notes=[*table.notes, f"{table.header[rest[0]]} is taken as the label"])


def _choice(cell: str) -> str:
    """Several choices are `{"choices": [...]}`, where one is just its name."""
    if cell.startswith('{"choices"'):
        with suppress(ValueError, RecursionError):
            return spell(json.loads(cell)["choices"])
    return cell
