"""What an extraction may be told, and the recipe that follows."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from mintood.runtime.errors import UsageError
from mintood.runtime.weights import Weights, depth_of
from mintood.store.model_config import require_config
from mintood.store.recipe import (
    IMPORTED,
    LAST,
    MODEL_OPTIONS,
    PRESETS,
    TIMM_SWIN_B,
    Recipe,
    SentenceRecipe,
    SpeechRecipe,
    ordered_modalities,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `mintood-extract`. None leaves a choice to the store, or else the preset."""

    preset: str | Recipe | None = None
    like: str | PathLike[str] | None = None
    """A model's folder, whose recipe takes the preset's place."""
    modalities: Sequence[str] | None = None
    text_model: str | None = None
    video_model: str | None = None
    audio_model: str | None = None
    sentence_model: str | None = None
    """A sentence encoder, or `never`."""
    text_layer: int | None = None
    audio_layers: tuple[int, int] | None = None
    audio_pool: int | None = None
    fps: float | Literal["all"] | None = None
    transcribe: str | None = None
    """A Whisper model, or `never`."""
    language: str | None = None
    segment: Literal["subtitles", "pauses", "never"] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    media_root: Path | None = None
    text: str | Sequence[str] | None = None
    """The transcript of a source's only clip, or with no source the clips themselves."""
    part: tuple[int, int] | None = None
    ray: str | None = None
    prune: bool = False
    max_failed: int | float = 0.05
    """A number of clips, or as a float a share of them."""
    max_seconds: float = 600
    max_pixels: int = 8192 * 4320
    stall_seconds: float = 60
    device: str = "auto"
    """One device, or several with commas between. `auto` takes every GPU."""
    precision: str = "auto"

    def __post_init__(self) -> None:
        if isinstance(self.preset, str) and self.preset not in PRESETS:
            raise UsageError(f"Preset {self.preset!r} is none of {', '.join(PRESETS)}.")
        if self.modalities is not None:
            object.__setattr__(self, "modalities", ordered_modalities(self.modalities))
        for name in ("audio_pool", "fps", "max_seconds", "max_pixels", "stall_seconds"):
            value = getattr(self, name)
            if value not in (None, "all") and not 0 < value < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        if self.text_layer is not None and self.text_layer < 0:
            raise UsageError("--text-layer counts from 0, the embeddings.")
        if self.audio_layers and not 1 <= self.audio_layers[0] <= self.audio_layers[1]:
            raise UsageError("--audio-layers is FIRST-LAST or one layer, counting from 1.")
        if self.part and self.ray:
            raise UsageError("--ray makes its own parts: leave --part out.")
        if self.like and self.preset:
            raise UsageError("--like and --preset each give a recipe: leave one out.")

    @cached_property
    def given_recipe(self) -> Recipe | None:
        """A whole recipe with its models pinned, such as a trained model's."""
        if self.like:
            config = require_config(Path(self.like))
            modalities = ordered_modalities(config["widths"])
            return replace(Recipe.from_json(config["recipe"]), modalities=modalities, segment=None)
        return self.preset if isinstance(self.preset, Recipe) else None


def choose_recipe(options: Options, existing: Recipe | None) -> Recipe:
    """The store's own recipe, or else the default one, changed by the options that were given."""
    # Each source remembers its own `segment`.
    recipe = replace(existing, segment=None) if existing else PRESETS["default"]
    if options.given_recipe:
        recipe = replace(
            options.given_recipe, sentence=options.given_recipe.sentence or recipe.sentence
        )
    elif options.preset == "best":  # a store's other features may have taken days
        recipe = replace(recipe, sentence=PRESETS["best"].sentence)
    elif isinstance(options.preset, str):
        preset = PRESETS[options.preset]
        if recipe.video.model.name == TIMM_SWIN_B and options.preset in ("default", "paper"):
            preset = preset.with_part("video", model=recipe.video.model)
        recipe = replace(recipe, text=preset.text, video=preset.video, audio=preset.audio)
        if recipe.speech and preset.speech:
            recipe = recipe.with_part("speech", model=preset.speech.model)

    if options.transcribe == "never":
        recipe = replace(recipe, speech=None)
    elif options.transcribe and not recipe.speech:
        recipe = replace(recipe, speech=SpeechRecipe(Weights(options.transcribe)))
    if options.sentence_model:
        sentence = SentenceRecipe(Weights(str(options.sentence_model)))
        recipe = replace(recipe, sentence=None if options.sentence_model == "never" else sentence)
    changes: dict[str, dict[str, Any]] = {
        "text": {"model": options.text_model, "layer": options.text_layer},
        "video": {"model": options.video_model, "fps": options.fps},
        "audio": {
            "model": options.audio_model,
            "layers": options.audio_layers,
            "pool": options.audio_pool,
        },
        "speech": {"model": options.transcribe, "language": options.language},
        "sentence": {},
    }
    for part, fields in changes.items():
        if not getattr(recipe, part):
            continue
        given = {name: value for name, value in fields.items() if value is not None}
        name = given.get("model")
        model = Weights(str(name)) if name else getattr(recipe, part).model
        had = getattr(options.given_recipe or existing, part, None)
        given["model"] = had.model if had and had.model.name == model.name else model
        recipe = recipe.with_part(part, **given)
    if recipe.video.fps == "all":
        recipe = recipe.with_part("video", fps=None)

    modalities = options.modalities or recipe.modalities
    if existing and not options.prune:
        modalities = (*modalities, *existing.modalities)
    segment = None if options.segment == "never" else options.segment or recipe.segment
    return replace(recipe, modalities=ordered_modalities(modalities), segment=segment)


def pin_models(
    recipe: Recipe, parts: Collection[str], options: Options, existing: Recipe | None = None
) -> Recipe:
    """Fetch the models of these parts where need be, and record their digests and layers.

    A part that is as the store has it needs no model until there is work for it.
    """
    existing = options.given_recipe or existing
    for part in parts:
        model = getattr(recipe, part).model
        # A folder's files can change under its name. A hub model stays at its revision.
        changeable = Path(model.name).is_dir() and not options.given_recipe
        if model != IMPORTED and (changeable or not model.digest):
            recipe = recipe.with_part(part, model=model.pinned(MODEL_OPTIONS[part]))
    if "text" in parts and not (existing and existing.text == recipe.text):
        layer = _within_depth(recipe, "text", recipe.text.layer, options.text_layer is not None)
        recipe = recipe.with_part("text", layer=layer)
    if "audio" in parts and not (existing and existing.audio == recipe.audio):
        first, last = recipe.audio.layers
        last = _within_depth(recipe, "audio", last, options.audio_layers is not None)
        first = last if first == LAST else min(first, last)
        recipe = recipe.with_part("audio", layers=(first, last))
    if options.like and existing:
        _check_like(recipe, existing, parts, options.like)
    return recipe


def _check_like(recipe: Recipe, wanted: Recipe, parts: Collection[str], model: object) -> None:
    """Another option may say where a model has moved to, but must not change the features."""
    for part in (*wanted.modalities, *wanted.text_parts):
        is_needed = ("text" if part == "sentence" else part) in parts
        if is_needed and recipe.identities.get(part) != wanted.identities[part]:
            raise UsageError(
                f"With these options {part} is {recipe.describe(part)}, and {model} needs "
                f"{wanted.describe(part)}. Leave them out, or leave out --like."
            )


def _within_depth(recipe: Recipe, part: str, layer: int, chosen_by_user: bool) -> int:
    model = getattr(recipe, part).model
    depth = depth_of(model.folder(MODEL_OPTIONS[part]))
    if layer > depth and chosen_by_user:
        raise UsageError(f"{model.name} has {depth} layers, so there is no layer {layer} to keep.")
    if layer > depth:
        log.info("%s has only %d layers: stopping at its last.", model.name, depth)
    return depth if layer == LAST else min(layer, depth)
