"""Which column of a table plays which role."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from mintood.extract.sources.channels import is_channel
from mintood.extract.sources.headings import (
    CORPUS_KEYS,
    HEADINGS,
    MEASURE,
    NotAClipTable,
    heading_key,
    is_media_name,
    is_predictions,
    is_sentence,
)
from mintood.extract.sources.templates import fill_template, template_fields
from mintood.extract.sources.times import find_loose_times, holds_dates, unused_times
from mintood.runtime.errors import MintoodError, UsageError, format_list
from mintood.runtime.tables import Table
from mintood.store.columns import SYNONYMS, headings_for


@dataclass(frozen=True)
class Columns:
    roles: dict[str, int]
    key: tuple[int, ...]
    """The columns that together name a clip of MIntRec (three) or MELD (two), if it is theirs."""
    others: dict[str, int]
    notes: list[str]
    unused_times: list[str]


def check_roles(columns: Mapping[str, str]) -> dict[str, str]:
    """`--column`, with each role under its one name."""
    chosen = {}
    for given, heading in columns.items():
        role = "file" if heading_key(given) == "filename" else heading_key(given)
        if role not in (roles := [*HEADINGS, *SYNONYMS]):
            raise UsageError(
                f"--column {given}={heading}: {given} is not a role. Use {', '.join(roles)}."
            )
        chosen[role] = heading.strip()
    return chosen


def with_file_names(table: Table, template: str) -> Table:
    """With a column of the names that `--column file=` makes, if that is a template."""
    if template in table.header or not (fields := template_fields(template)):
        return table
    indexes = [_find(table, "file", field) for field in fields]
    names = [fill_template(template, (cells[i] for i in indexes)) for _, cells in table.rows]
    return table.with_columns({template: names})


def assign_columns(table: Table, chosen: Mapping[str, str]) -> Columns:
    fields = template_fields(template := chosen.get("file", ""))
    if any(is_media_name(heading) for heading in table.header if heading != template):
        raise MintoodError(
            f"{table.path} begins with a clip ({format_list(table.header)}). Add a header such as"
            " file_name,text,label."
        )
    keys = [heading_key(heading) for heading in table.header]
    roles = {role: _find(table, role, heading) for role, heading in chosen.items() if heading}
    corpus = next((names for names in CORPUS_KEYS if set(names) <= set(keys)), ())
    key = tuple(map(keys.index, corpus))
    if key and table.mostly(key[-1], is_media_name):
        key = ()

    def free() -> list[int]:
        return [i for i in range(len(keys)) if i not in key and i not in roles.values()]

    notes = []
    for role, names in HEADINGS.items():
        found = [i for name in names for i in free() if keys[i] == name]
        if role == "label":  # not a list of entities, nor the intent that we predicted
            found = [i for i in found if not table.mostly(i, lambda cell: cell.startswith("[{"))]
            found = [i for i in found if keys[i] != "intent" or not is_predictions(keys)]
        if role in chosen or role == "duration" or not found:
            continue
        name = table.header[found[0]]
        if role == "id" and _repeats_by_design(table, found[0], fields):
            continue
        if role in ("start", "end") and key:
            notes.append(f"{name} is the episode's time, and unused without --column {role}={name}")
        elif role in ("start", "end") and holds_dates(table, found[0]):
            notes.append(f"{name} holds dates, which cut no clip")
        elif role == "channel" and not table.mostly(found[0], is_channel):
            notes.append(f"{name} names no channel of the sound, such as 0 or left")
        else:
            roles[role] = _only(table, [i for i in found if keys[i] == keys[found[0]]])
            if found[1:]:
                other = table.header[found[1]]
                notes.append(f"{other} could be the {role} too: --column {role}={other} chooses it")

    if "file" not in roles and "file" not in chosen:
        naming = [i for i in free() if table.mostly(i, is_media_name)]
        roles |= {"file": naming[0]} if len(naming) == 1 else {}
    roles |= {} if key else find_loose_times(table, free(), roles, chosen)
    if "text" not in roles and "text" not in chosen:
        _refuse_unassigned_text(table, free())
    if not key and not roles.keys() & {"id", "file", "text"} and not _labels_spans(roles):
        raise NotAClipTable(
            f"{table.path} has no column of files or text among {format_list(table.header, 12)}. "
            "Add a header such as file_name,text,label, or name one with --column file=NAME."
        )
    if "file" in roles:
        key = ()

    used = ", ".join(f"{role}={table.header[roles[role]]}" for role in HEADINGS if role in roles)
    if "label" not in roles and "label" not in chosen:
        notes.append("no label column; name one with --column label=NAME")
    elif "label" not in chosen and table.mostly(roles["label"], MEASURE.fullmatch):
        notes.append("the labels are decimals, each a class; --column label=NAME takes other ones")
    unused = [] if chosen.get("start") == "" else unused_times(table, roles)
    others = _name_others(table, roles, chosen)
    return Columns(roles, key, others, [f"columns {used or 'none'}", *notes], unused)


def _labels_spans(roles: Mapping[str, int]) -> bool:
    return "start" in roles and bool(roles.keys() & {"end", "duration"})


def _repeats_by_design(table: Table, index: int, fields: list[str]) -> bool:
    """Whether a column such as `utterance_id` starts anew in each dialogue, or is only a part of
    the file's name.
    """
    heading = table.header[index]
    is_turn = headings_for("dialogue", table.header) and headings_for("turn", [heading])
    is_part = heading_key(heading) in map(heading_key, fields)
    repeats = (is_turn or is_part) and len({cells[index] for _, cells in table.rows}) < len(
        table.rows
    )
    return bool(repeats) or (is_part and len(fields) > 1)


def _find(table: Table, role: str, heading: str) -> int:
    found = [i for i, name in enumerate(table.header) if name == heading] or [
        i for i, name in enumerate(table.header) if heading_key(name) == heading_key(heading)
    ]
    if not found:
        raise MintoodError(
            f"{table.path} has no column {heading} for --column {role}={heading}. Choose among"
            f" {format_list(table.header, 20)}."
        )
    return _only(table, found)


def _only(table: Table, same_name: list[int]) -> int:
    if len(same_name) > 1:
        raise MintoodError(
            f"{table.path} has {len(same_name)} columns named {table.header[same_name[0]]}."
            " Rename all but one."
        )
    return same_name[0]


def _refuse_unassigned_text(table: Table, free: list[int]) -> None:
    """Transcribing clips whose words are in the table would waste hours and lose accuracy."""
    for index in free:
        if table.mostly(index, is_sentence):
            name = table.header[index]
            raise MintoodError(
                f"{table.path} has no text column, but {name!r} holds sentences. Give"
                f" --column text={shlex.quote(name)} if they are the transcripts, or --column text="
                " if not. If that is a sentence itself, add a header."
            )


def _name_others(
    table: Table, roles: Mapping[str, int], chosen: Mapping[str, str]
) -> dict[str, int]:
    """A column that is `chosen` as the dialogue, turn or speaker is kept under that name too.

    The channel's is kept as well, to group by.
    """
    others = {role: roles[role] for role in SYNONYMS if role in roles}
    used = {
        index
        for role, index in roles.items()
        if role != "channel" and (role not in SYNONYMS or table.header[index] == role)
    }
    unwanted = [role for role in SYNONYMS if chosen.get(role) == ""]
    ignored = {heading for role in unwanted for heading in headings_for(role, table.header)}
    for index, name in enumerate(table.header):
        if index in used or name in ignored:
            continue
        if name or any(cells[index] for _, cells in table.rows):
            is_usable = name and name not in others
            others[name if is_usable else f"{name or 'column'} {index + 1}"] = index
    return others
