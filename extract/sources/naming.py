"""Which media a table means, when it has no column of files."""

from itertools import permutations

from mintood.extract.sources.headings import roles_of
from mintood.extract.sources.matching import MediaIndex
from mintood.extract.sources.rows import AUDIO_SUFFIXES
from mintood.extract.sources.sidecars import untagged
from mintood.extract.sources.templates import fill_template
from mintood.extract.sources.walk import cut_suffix, portable
from mintood.runtime.tables import SAMPLE_ROWS, Table

MAX_COLUMNS, MAX_CHARACTERS = 12, 100
_JOINS = ("_", "-", "/")


def find_template(table: Table, index: MediaIndex) -> str | None:
    """The one column, or pair of columns, whose cells name most of the rows' files."""
    rows = [cells for _, cells in table.rows[:: len(table.rows) // SAMPLE_ROWS + 1]]
    columns = [
        i
        for i, heading in enumerate(table.header)
        if heading
        and not set(heading) & set("{}:")
        and all(len(x[i]) < MAX_CHARACTERS for x in rows)
    ][:MAX_COLUMNS]
    # Without times, rows that name one file are more likely to hold its label.
    may_share = "start" in roles_of(table.header)
    hits = {}
    for parts in [*((i,) for i in columns), *permutations(columns, 2)]:
        for join in _JOINS[: 1 if len(parts) == 1 else None]:
            template = join.join(f"{{{table.header[i]}}}" for i in parts)
            names = [fill_template(template, (cells[i] for i in parts)) for cells in rows]
            found = [name for name in names if name and index.ending_in(name)]
            hits[template] = len(found if may_share else set(found))
    most = max(hits.values(), default=0)
    best = [template for template in hits if hits[template] == most]
    possible = len(rows) * min(len(index.tree.media) / max(len(table.rows), 1), 1)
    is_enough = 2 * most > possible and (most > 1 or len(rows) == 1)
    return best[0] if is_enough and len(best) == 1 else None


def own_recording(table: Table, index: MediaIndex) -> str | None:
    """For a table of spans: the recording that it is named after, or else the only one."""
    root, path = index.tree.root, table.path
    name = portable(str(path.relative_to(root)) if path.is_relative_to(root) else path.name)
    stem = cut_suffix(name)[0]
    files = index.named(stem) or index.named(untagged(stem)) or index.ending_in(stem)
    if not files and len(index.tree.media) == 1:
        files = [*index.tree.media]
    if len({cut_suffix(file)[0] for file in files}) != 1:
        return None
    return min(files, key=lambda file: cut_suffix(file)[1] in AUDIO_SUFFIXES)
