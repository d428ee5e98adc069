"""The options of an extraction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from mintood.runtime.errors import UsageError
from mintood.runtime.options import DOWNMIX, SEGMENT
from mintood.store.features import FEATURES, PRESETS, flags_of, modality_of, ordered_modalities
from mintood.store.model_config import require_config
from mintood.store.recipe import Recipe


@dataclass(frozen=True, init=False)
class Options:
    """The options of `mintood-extract`, as keywords. None leaves a choice to the store, or else
    to the preset.

    Each feature's flags are keywords too, such as `text_model`, `fps` and `transcribe`.
    """

    changes: Mapping[str, Mapping[str, Any]]
    """What those flags ask for, by feature and option."""
    preset: str | Recipe | None = None
    like: str | PathLike[str] | None = None
    """A model's folder, whose recipe takes the preset's place."""
    modalities: Sequence[str] | None = None
    segment: Literal["subtitles", "pauses", "never"] | None = None
    columns: Mapping[str, str] | None = None
    """A table's heading for each role, as in `{"label": "Emotion"}`."""
    media_root: Path | None = None
    text: str | Sequence[str] | None = None
    """The transcript of a source's only clip, or with no source the clips themselves."""
    downmix: Literal["voice", "first"] | None = None
    limit: int | None = None
    """A trial on so many clips, which removes none from the store."""
    part: tuple[int, int] | None = None
    """Which part to do, from 0, and how many there are."""
    ray: str | None = None
    prune: bool = False
    max_failed: int | float = 0.05
    """A number of clips, or as a float a fraction of them."""
    max_seconds: float = 600
    max_pixels: int = 8192 * 4320
    stall_seconds: float = 60
    device: str = "auto"
    """One device, or several with commas between. `auto` takes every GPU."""
    precision: str = "auto"

    def __init__(self, **given: Any) -> None:
        earlier = given.pop("changes", {})  # as `dataclasses.replace` passes them
        changes = {name: {**earlier.get(name, {}), **_take_flags(name, given)} for name in FEATURES}
        if unknown := given.keys() - {field.name for field in fields(self)}:
            raise UsageError(f"There is no option {min(unknown)!r}.")
        if given.get("modalities") is not None:
            given["modalities"] = ordered_modalities(given["modalities"])
        vars(self).update({"changes": changes} | given)

        if isinstance(self.preset, str) and self.preset not in PRESETS:
            raise UsageError(f"Preset {self.preset!r} is none of {', '.join(PRESETS)}.")
        for name in ("max_seconds", "max_pixels", "stall_seconds"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        if self.segment not in (None, *SEGMENT.choices):
            raise UsageError(f"--segment is one of {', '.join(SEGMENT.choices)}.")
        if self.downmix not in (None, *DOWNMIX.choices):
            raise UsageError(f"--downmix is one of {', '.join(DOWNMIX.choices)}.")
        if self.limit is not None:
            if not (isinstance(self.limit, int) and self.limit > 0):
                raise UsageError(f"--limit must be a whole number above 0, not {self.limit}.")
            if self.part or self.ray:
                raise UsageError("--limit is a trial in one job: leave out --part and --ray.")
            vars(self)["prune"] = False
        if self.part and self.ray:
            raise UsageError("--ray makes its own parts: leave --part out.")
        if self.like and self.preset:
            raise UsageError("--like and --preset each give a recipe: leave one out.")

    @cached_property
    def given_recipe(self) -> Recipe | None:
        """A whole recipe with its models pinned, such as a trained model's."""
        if self.like:
            config = require_config(Path(self.like))
            modalities = ordered_modalities(map(modality_of, config["widths"]))
            return replace(Recipe.from_json(config["recipe"]), modalities=modalities, segment=None)
        return self.preset if isinstance(self.preset, Recipe) else None


def _take_flags(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Remove a feature's flags from `given`, and return their values by option."""
    values = {}
    for option, flag in flags_of(name).items():
        if (value := given.pop(flag.keyword, None)) not in (None, ""):
            try:
                values[option] = flag.parse(value)
            except (TypeError, ValueError) as error:
                raise UsageError(f"{flag.option} cannot be {value!r}: {error}.") from error
    return values
