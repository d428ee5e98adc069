"""Links from a report to the media of a store's clips, where the files are at hand."""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from mintood.store import Store
from mintood.store.feature_set import FeatureSet
from mintood.store.sources import Source


class Player(NamedTuple):
    url: str
    """Relative to the report, with the clip's span."""
    has_picture: bool


class Players:
    """For a report in `folder`."""

    def __init__(self, data: FeatureSet, folder: Path) -> None:
        self.data, self.folder = data, folder.resolve()

    def of(self, row: int) -> Player | None:
        id, file, start, end = (self.data.column(x)[row] for x in ("id", "file", "start", "end"))
        if not (file and isinstance(self.data, Store) and (source := self._sources.get(id))):
            return None
        paths = (root / file for root in source.media_folders(self.data.path.resolve()))
        if not (path := next(filter(os.path.isfile, paths), None)):
            return None
        span = f"#t={start or 0:.3f}" + (f",{end:.3f}" if end else "") if start or end else ""
        url = quote(os.fsencode(os.path.relpath(path, self.folder)))
        return Player(f"./{url}{span}", bool(self.data.steps("video")[row]))

    @cached_property
    def _sources(self) -> dict[str, Source]:
        assert isinstance(self.data, Store)
        return {id: source for source in self.data.index.sources for id in source.ids}
