"""The settings that every method has. A method adds its own in a subclass."""

import difflib
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import click

from mintood.runtime.errors import UsageError
from mintood.store.features import ordered_modalities
from mintood.train.openset.rule import THRESHOLDS, DecisionRule
from mintood.train.openset.scorers import SCORERS
from mintood.train.openset.thresholds.cost import Costs

log = logging.getLogger(__name__)

PaperPreset = Literal["paper-mintrec", "paper-meld", "paper-iemocap"]
"""The presets of the MIntOOD paper."""
Preset = Literal["default", "best", "quick", PaperPreset, "paper-thresholds", "paper-adb"]
PAPER_PRESETS = get_args(PaperPreset)
MAX_CONTEXT = 16
MAX_FOLDS = 100


@dataclass(frozen=True, kw_only=True)
class Settings(DecisionRule):
    """The values here are the `default` preset. `docs/settings.md` explains each."""

    preset: Preset = "default"

    # Data
    modalities: tuple[str, ...] | None = None
    ood_label: tuple[str, ...] = ("UNK",)
    learn_unknown: bool = True
    hold_out: tuple[str, ...] = ()
    known_ratio: float | None = None
    known_by_size: bool = False
    group_by: str | None = None
    folds: int | None = None
    real_ood: str | None = None

    # Inputs
    context: int = 2
    speaker_mean: bool = True
    text_layer: int | None = None
    empty_text: Literal["missing", "encoded"] = "missing"
    text_steps: int = 128
    video_steps: int = 32
    audio_steps: int = 64
    long_clips: Literal["pool", "cut"] = "pool"
    mask_padding: bool = True
    standardise: bool = True
    screen: bool = False

    # Optimisation
    members: int = 1
    epochs: int | None = None
    patience: int | None = None
    monitor: Literal["accuracy", "f1"] = "accuracy"
    average: bool = True
    batch_size: int = 32
    rate: float = 1e-4
    head_rate: float | None = 1e-3
    weight_decay: float = 0.01
    warmup: float = 0.1
    schedule: Literal["linear", "constant"] = "linear"
    schedule_epochs: int | None = None
    clip_norm: float | None = None
    clip_value: float | None = None

    # Deciding on "unknown"
    probes: bool = False
    sentence: bool = False
    large_sentence: bool = False
    scores_by_case: bool = True
    unit_features: bool = True
    shrinkage: float | None = None

    def __post_init__(self) -> None:
        if self.modalities is not None:
            object.__setattr__(self, "modalities", ordered_modalities(self.modalities))
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float):
                continue
            if not 0 <= value < math.inf:
                raise UsageError(f"{name} must be a number from 0 up, not {value}.")
            if value == 0 and name.endswith(_POSITIVE):
                raise UsageError(f"{name} must be above 0.")
            if value > 1 and name.endswith(_SHARES):
                raise UsageError(f"{name} is a share from 0 to 1, not {value}.")
        object.__setattr__(self, "scorer", self.scorer.lower())
        if self.scorer not in (scorers := ("blend", *SCORERS)):
            raise UsageError(f"scorer cannot be {self.scorer!r}: choose from {', '.join(scorers)}.")
        if self.context > MAX_CONTEXT:
            raise UsageError(f"context is at most {MAX_CONTEXT} utterances, not {self.context}.")
        object.__setattr__(self, "threshold", _checked_threshold(self.threshold))
        Costs.parse(self.costs)
        if self.folds is not None and not 2 <= self.folds <= MAX_FOLDS:
            raise UsageError(f"folds is a number from 2 to {MAX_FOLDS}, not {self.folds}.")
        if not self.trains_network and (self.scorer != "blend" or self.is_by_class):
            wanted = self.threshold if self.scorer == "blend" else self.scorer
            raise UsageError(f"{wanted} needs a network, and the preset quick trains none.")
        if not (self.trains_network or self.has_frozen):
            raise UsageError("The preset quick trains no network, and so needs probes=true.")
        if not 0.1 < self.threshold_cap < 1:
            raise UsageError(f"threshold_cap lies between 0.1 and 1, unlike {self.threshold_cap}.")

    @property
    def is_published(self) -> bool:
        return self.preset.startswith("paper")

    @property
    def trains_network(self) -> bool:
        return self.preset != "quick"

    @property
    def has_frozen(self) -> bool:
        """Whether there are frozen classifiers."""
        return self.probes or self.sentence or self.large_sentence

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """From values as a command line, a config file or a program gives them."""
        types, parsed = get_type_hints(cls), {}
        for given, value in values.items():
            name = given.replace("-", "_")
            if name not in types:
                close = difflib.get_close_matches(name.lower(), types, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"They are: {', '.join(types)}."
                raise UsageError(f"This method has no setting {given!r}. {hint}")
            try:
                parsed[name] = _converted(value, types[name])
            except (click.BadParameter, TypeError) as error:
                raise UsageError(f"{name}: {error}") from error
        return cls(**parsed)


def warn_if_unused(rule: DecisionRule, given: Mapping[str, Any]) -> None:
    """`given` are the settings that the user named."""
    unused = {"accept"} if rule.threshold != "quantile" else set()
    unused |= {"scorer"} if rule.is_by_class else set()
    unused |= {"costs", "unknown_share"} if rule.threshold != "cost" else set()
    for name in sorted(unused & given.keys(), reverse=True)[:1]:
        log.warning(
            "%s has no effect on the threshold %s. It is for --threshold %s.",
            name if "_" in name else f"--{name}",
            *(rule.threshold, "quantile" if name in ("accept", "scorer") else "cost"),
        )


def with_implied(given: Mapping[str, Any]) -> dict[str, Any]:
    """Whoever gives costs wants the threshold that uses them."""
    return {"threshold": "cost", **given} if "costs" in given else {**given}


def _checked_threshold(given: object) -> str:
    name = str(given).strip().lower()
    with suppress(ValueError):
        if name in THRESHOLDS or math.isfinite(float(name)):
            return name
    raise UsageError(f"threshold cannot be {given!r}: give a number, or {', '.join(THRESHOLDS)}.")


# Numbers are checked by the ends of their names, so a method's own settings are checked too.
_POSITIVE = (
    *("epochs", "patience", "_size", "_steps", "heads", "width", "members"),
    *("rate", "_ratio", "accept", "alpha", "tau", "gamma"),
)
_SHARES = ("dropout", "_ratio", "accept", "warmup", "shrinkage", "unknown_share")
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "1", "0")


def _converted(value: Any, kind: Any) -> Any:
    """click parses the value, once `none` and lists with commas are dealt with."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union):
        other = next(argument for argument in arguments if argument is not NoneType)
        return None if str(value).lower() in ("none", "auto") else _converted(value, other)
    if origin is tuple:
        items = [word.strip() for word in value.split(",")] if isinstance(value, str) else value
        return tuple(_converted(item, arguments[0]) for item in items if item != "")
    if origin is Literal:
        return click.Choice(arguments, case_sensitive=False)(str(value))
    if kind is bool:
        return click.Choice(_BOOLEANS, case_sensitive=False)(str(value)) in _BOOLEANS[::2]
    if isinstance(value, Mapping):  # as `costs` may be
        value = ",".join(f"{name}={number}" for name, number in value.items())
    return click.types.convert_type(kind)(str(value))


QUICK = {"probes": True, "sentence": True}
BEST = QUICK | {"members": 3, "large_sentence": True}
_PUBLISHED = {
    "learn_unknown": False,
    "context": 0,
    "sentence": False,
    "long_clips": "cut",
    "standardise": False,
    "head_rate": None,
    "average": False,
    "screen": False,
    "probes": False,
    "scorer": "mahalanobis",
    "scores_by_case": False,
    "unit_features": False,
    "shrinkage": 0.0,
}
SECOND_PAPER = _PUBLISHED | {
    "known_by_size": True,
    "epochs": 50,
    "patience": 10,
    "batch_size": 128,
    "threshold": "nsga2",
}


def paper(**values: Any) -> dict[str, dict[str, Any]]:
    """The three paper presets. A list gives MIntRec's, MELD-DA's and IEMOCAP-DA's values."""
    shared = _PUBLISHED | {
        "text_layer": 0,
        "text_steps": [30, 70, 44],
        "video_steps": [230, 250, 230],
        "audio_steps": [480, 530, 380],
        "epochs": 100,
        "patience": 8,
        "monitor": "f1",
        "batch_size": 16,
        "schedule_epochs": 100,
    }
    return {
        preset: {
            name: value[i] if isinstance(value, list) else value
            for name, value in (shared | values).items()
        }
        for i, preset in enumerate(PAPER_PRESETS)
    }
