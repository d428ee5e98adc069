"""What an extraction ends with, and all that it found lacking or left unused."""

import logging
from dataclasses import dataclass, field

from mintood.extract.pipeline.media_pass import SILENT
from mintood.extract.pipeline.task import TaskResult
from mintood.extract.plan import Plan
from mintood.runtime.errors import format_list
from mintood.store.shards import Shards
from mintood.store.sources import Failure

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    clips: int
    """In the store, or in this part while it is not `published`."""
    failed: list[Failure]
    published: bool = True
    no_sound: list[str] = field(default_factory=list)
    """The ids of this source's clips that are silent, or have no sound track."""
    no_words: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    """Media files that no row reaches."""
    unused_times: list[str] = field(default_factory=list)
    """Columns that look like times, and cut no clip."""
    no_face: list[str] = field(default_factory=list)
    """Under `--crop face`, the clips whose centre was encoded."""

    def __str__(self) -> str:
        counts = [
            (self.no_sound, "with no sound"),
            (self.no_words, "with no words"),
            (self.no_face, "with no face"),
            (self.unlisted, f"media file{'s' * (len(self.unlisted) > 1)} with no row"),
            (self.unused_times, f"unused time column{'s' * (len(self.unused_times) > 1)}"),
        ]
        found = [f"{len(names):,} {kind}" for names, kind in counts if names]
        return ", ".join([f"{self.clips:,} clips", f"{len(self.failed):,} failed", *found])


def summarize(plan: Plan, result: TaskResult, shards: Shards, stored: int | None) -> Summary:
    """`stored` is the number of clips in the store, or None if this part did not publish it."""
    recipe, records = plan.recipe, [record for _, record in result.records]
    silent = shards.places(SILENT)
    no_sound = [r.id for r in records if silent and r.content and r.sound_key(recipe) in silent]
    no_words = [r.id for r in records if not r.transcript and "text" in recipe.modalities]
    no_face = []
    if "video" in recipe.stored and (arrays := recipe.face_arrays("video")):
        keys = ((r.id, r.feature_key(recipe, "video")) for r in records if r.content)
        no_face = [id for id, key in keys if shards.steps(arrays.no_face, key)]
    for ids, lack in (no_sound, "sound"), (no_words, "words"), (no_face, "face"):
        if ids:
            log.warning("Clips with no %s (%s): %s", lack, f"{len(ids):,}", format_list(ids))
    return Summary(
        len(records) if stored is None else stored,
        result.failures,
        stored is not None,
        no_sound,
        no_words,
        plan.listing.unlisted,
        plan.listing.unused_times,
        no_face,
    )
