"""Which column of a table plays which role."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mintood.extract.sources.walk import MEDIA_SUFFIXES, cut_suffix
from mintood.runtime.errors import MintoodError, UsageError, format_list
from mintood.runtime.tables import Table
from mintood.store.columns import SYNONYMS, headings_for

# As `heading_key` spells them. Of two in one table, the earlier here is taken.
_SYNONYMS = {
    "id": "id uid clipid sampleid segmentid uttid utteranceid",
    "file": "filename file filepath path videofile videofilename videopath audiofile audiofilename"
    " audiofilepath audiopath mediafile mediapath wavfile wavfilename wavpath clippath clipname"
    " videoname video audio media wav clip recording",
    "text": "text transcript transcription sentence utterance query caption subtitle",
    "label": "label intent intentlabel intentname labelname class classname category dialogueact"
    " dialogact act da emotion sentiment",
    "split": "split subset partition set",
    "start": "start starttime begin begintime starts startsec startseconds starttimes startms"
    " starttimems starttimesec starttimeseconds beginms",
    "end": "end endtime stop stoptime ends endsec endseconds endtimes endms"
    " endtimems endtimesec endtimeseconds stopms",
}
_HEADINGS = {role: names.split() for role, names in _SYNONYMS.items()}
_CORPUS_KEYS = (("season", "episode", "clip"), ("dialogueid", "utteranceid"))
_KNOWN = {name for names in (*_HEADINGS.values(), *_CORPUS_KEYS) for name in names}
_SAMPLE_ROWS = 200


class NotAClipTable(MintoodError):
    """The table may be about something else, such as the speakers."""


@dataclass(frozen=True)
class Columns:
    roles: dict[str, int]
    key: tuple[int, ...]
    """The columns that together name a clip of MIntRec (three) or MELD (two), if it is theirs."""
    others: dict[str, int]
    notes: list[str]


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def is_heading(cell: str, chosen: Mapping[str, str]) -> bool:
    key = heading_key(cell)
    return key in _KNOWN or (key != "" and key in map(heading_key, chosen.values()))


def check_roles(columns: Mapping[str, str]) -> dict[str, str]:
    """`--column`, with each role under its one name."""
    chosen = {}
    for given, heading in columns.items():
        role = "file" if heading_key(given) == "filename" else heading_key(given)
        if role not in (roles := [*_HEADINGS, *SYNONYMS]):
            raise UsageError(
                f"--column {given}={heading}: {given} is not a role. Use {', '.join(roles)}."
            )
        chosen[role] = heading.strip()
    return chosen


def assign_columns(table: Table, chosen: Mapping[str, str]) -> Columns:
    if any(map(_is_media_name, table.header)):
        raise MintoodError(
            f"{table.path} begins with a clip ({format_list(table.header)}). Add a header such as"
            " file_name,text,label."
        )
    keys = [heading_key(heading) for heading in table.header]
    roles = {role: _find(table, role, heading) for role, heading in chosen.items() if heading}
    corpus = next((names for names in _CORPUS_KEYS if set(names) <= set(keys)), ())
    key = tuple(map(keys.index, corpus))
    if key and _mostly(table, key[-1], _is_media_name):
        key = ()
    notes = []
    for role, names in _HEADINGS.items():
        if role in chosen:
            continue
        free = [i for i in range(len(keys)) if i not in key and i not in roles.values()]
        found = [i for name in names for i in free if keys[i] == name]
        if not found or (role == "id" and _counts_turns(table, found[0])):
            continue
        if role in ("start", "end") and key:
            name = table.header[found[0]]
            notes.append(f"{name} is the episode's time, and unused without --column {role}={name}")
            continue
        roles[role] = _only(table, [i for i in found if keys[i] == keys[found[0]]])
        if found[1:]:
            other = table.header[found[1]]
            notes.append(f"{other} could be the {role} too: --column {role}={other} chooses it")

    free = [i for i in range(len(keys)) if i not in key and i not in roles.values()]
    if "file" not in roles and "file" not in chosen:
        naming = [i for i in free if _mostly(table, i, _is_media_name)]
        if len(naming) == 1:
            roles["file"] = naming[0]
            free.remove(naming[0])
    if "text" not in roles and "text" not in chosen:
        _refuse_unassigned_text(table, free)
    if not key and not roles.keys() & {"id", "file", "text"}:
        raise NotAClipTable(
            f"{table.path} has no column of files or text among {format_list(table.header, 12)}. "
            "Add a header such as file_name,text,label, or name one with --column file=NAME."
        )
    if "file" in roles:
        key = ()
    if "start" in roles and "end" not in roles and "end" not in chosen and "duration" in keys:
        roles["duration"] = keys.index("duration")

    used = ", ".join(f"{role}={table.header[roles[role]]}" for role in _HEADINGS if role in roles)
    if "label" not in roles and "label" not in chosen:
        notes.append("no label column; name one with --column label=NAME")
    others = _name_others(table, roles, chosen)
    return Columns(roles, key, others, [f"columns {used or 'none'}", *notes])


def _counts_turns(table: Table, index: int) -> bool:
    """Whether a column such as `utterance_id` starts anew in each dialogue."""
    is_turn = headings_for("dialogue", table.header) and headings_for("turn", [table.header[index]])
    return bool(is_turn) and len({cells[index] for _, cells in table.rows}) < len(table.rows)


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
        if _mostly(table, index, _is_sentence):
            name = table.header[index]
            raise MintoodError(
                f"{table.path} has no text column, but {name!r} holds sentences. Give"
                f" --column text={shlex.quote(name)} if they are the transcripts, or --column text="
                " if not. If that is a sentence itself, add a header."
            )


def _mostly(table: Table, index: int, test: Callable[[str], bool]) -> bool:
    step = len(table.rows) // _SAMPLE_ROWS + 1
    sample = [cells[index] for _, cells in table.rows[::step] if cells[index]]
    return 2 * sum(map(test, sample)) > len(sample)


def _is_media_name(cell: str) -> bool:
    return cut_suffix(cell)[1] in MEDIA_SUFFIXES


def _is_sentence(cell: str) -> bool:
    # Chinese and Japanese have no spaces between words.
    words = re.findall(r"[\u3040-\u9fff]{2}|(?<!\S)[^\W\d_]\S*", cell)
    return len(words) >= 3 and not _is_media_name(cell)


def _name_others(
    table: Table, roles: Mapping[str, int], chosen: Mapping[str, str]
) -> dict[str, int]:
    """A column that is `chosen` as the dialogue, turn or speaker is kept under that name too."""
    others = {role: roles[role] for role in SYNONYMS if role in roles}
    used = {
        roles[role] for role in roles if role not in SYNONYMS or table.header[roles[role]] == role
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
