"""The language that a store's clips are usually in.

A short phrase tells Whisper too little, so it is found once from a sample, and the recipe records
it as the transcriber's `usual_language`. A recipe without that option detects each clip's alone.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from threading import Event

import numpy as np

from mintood.extract.encoders import Encoders
from mintood.extract.media.decode import Samples, decode
from mintood.extract.media.ffmpeg_process import ClipError
from mintood.extract.options import Options
from mintood.extract.pipeline.media_pass import at_16_khz, sound_request
from mintood.extract.pipeline.task import to_record
from mintood.extract.plan import Plan
from mintood.extract.sources.trial import spread
from mintood.runtime.signals import check_stop
from mintood.store.features import FEATURES
from mintood.store.recipe import Recipe

log = logging.getLogger(__name__)

USUAL = "usual_language"
MAX_CLIPS, CLIPS_PER_BATCH, MAX_SECONDS = 24, 4, 60
DECISIVE_LEAD = 3
"""In clips' worth of probability, over the next language."""


def with_usual_language(plan: Plan, options: Options, encoders: Encoders | None) -> Recipe:
    """The plan's recipe. Every part of a job takes the same sample, and so finds the same."""
    recipe = recorded_language(plan.recipe, plan.existing)
    name = _undecided(recipe)
    if not name or name not in plan.features or (plan.old and any(plan.old.table["transcribed"])):
        return recipe
    device = "cpu" if options.ray else options.device.split(",")[0]
    encoders = encoders or Encoders(recipe, device, options.precision)
    encoders.use(recipe)
    sounds, votes = _sample(plan, options), Counter[str]()
    while _lead(votes) < DECISIVE_LEAD and (batch := [*islice(sounds, CLIPS_PER_BATCH)]):
        check_stop()
        if pieces := [piece for sound in batch for piece in encoders[name].windows(sound)[:1]]:
            votes += encoders[name].language_votes(pieces)
    if not votes:
        return recipe
    log.info("The usual language is %s.", usual := votes.most_common(1)[0][0])
    return recipe.changed(name, **{USUAL: usual})


def recorded_language(recipe: Recipe, existing: Recipe | None) -> Recipe:
    """A store keeps its own under the recipe of a model that has none."""
    name = _undecided(recipe)
    usual = name and existing and existing.features.get(name, {}).get(USUAL)
    return recipe.changed(name, **{USUAL: usual}) if name and usual else recipe


def with_encoders_language(recipe: Recipe) -> Recipe:
    """For prediction, where other clips must not sway a clip's words. If training transcribed
    nothing, the language is English under a preset's text encoder, which reads no other.
    """
    name = _undecided(recipe)
    english = {config.get("model") for config in FEATURES["text"].presets.values() if config}
    if name and recipe.model("text").name in english:
        return recipe.changed(name, **{USUAL: "en"})
    return recipe


def _undecided(recipe: Recipe) -> str | None:
    """The transcriber's name, if it has yet to be given a language."""
    name = recipe.transcriber
    config = recipe[name] if name else {}
    return name if USUAL in config and not (config[USUAL] or config["language"]) else None


def _lead(votes: Counter[str]) -> float:
    first, second, *_ = [*sorted(votes.values(), reverse=True), 0, 0]
    return first - second


def _sample(plan: Plan, options: Options) -> Iterator[np.ndarray]:
    """The first minute of some clips that need a transcript. Failures are reported later."""
    is_cut = plan.recipe.segment == "pauses"
    rows = [row for row in plan.listing.rows if row.path and (is_cut or row.transcript is None)]
    for row in (rows[at] for at in spread(rows, MAX_CLIPS, in_order=False)):
        last = (row.start or 0) + min(MAX_SECONDS, options.max_seconds)
        record = to_record(row, None)._replace(end=min(row.end or last, last))
        request = sound_request(row.path or "", record, plan.recipe)
        with suppress(ClipError, OSError):
            chunks = [c for c in decode(request, options, Event()) if isinstance(c, Samples)]
            yield at_16_khz(chunks, request.all_tracks)
