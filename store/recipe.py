"""How a store's features were made, and the keys that follow from it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, get_args

from mintood.runtime.errors import MintoodError
from mintood.runtime.weights import Weights
from mintood.store.features import FEATURES, MODALITIES, Extras, FaceArrays, Input

IMPORTED = Weights("imported", digest="imported")
"""The model behind features that were made elsewhere."""
NO_MODEL = Weights("no model", digest="no model")
"""A placeholder, for a feature with no pretrained model."""

Config = Mapping[str, Any]
"""One feature's `model`, as `Weights`, and its options. A model has no digest until it is used."""


@dataclass(frozen=True)
class Recipe:
    """A table of features, each of which `mintood.store.features` declares."""

    features: Mapping[str, Config]
    modalities: tuple[str, ...] = MODALITIES
    """Only the features of these are extracted."""
    segment: str | None = None
    downmix: str = "first"
    """`first` is the mean of the first track's channels. `voice` looks for the speech in other
    tracks and in opposite phases too. The two agree on ordinary files, so a model reads either.
    """

    @classmethod
    def preset(cls, preset: str) -> "Recipe":
        features = {}
        for name, feature in FEATURES.items():
            default = feature.presets.get("default")
            if (own := feature.presets.get(preset, default)) is not None:
                config = {**(default or {}), **own}
                model = config.get("model")
                features[name] = config | {"model": Weights(model) if model else NO_MODEL}
        return cls(features, downmix="first" if preset == "paper" else "voice")

    def to_json(self) -> dict[str, Any]:
        configs = {name: {**c, "model": asdict(c["model"])} for name, c in self.features.items()}
        saved = {name: configs.get(name) for name in FEATURES}
        return saved | {name: getattr(self, name) for name in ("modalities", "segment", "downmix")}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Recipe":
        def config(options: dict[str, Any]) -> Config:
            ranges = {key: tuple(value) for key, value in options.items() if type(value) is list}
            return options | ranges | {"model": Weights(**options["model"])}

        if unknown := [key for key in saved.keys() - FEATURES.keys() if type(saved[key]) is dict]:
            raise MintoodError(f"This mintood has no feature {min(unknown)!r}. Upgrade mintood.")
        features = {name: config(saved[name]) for name in FEATURES if saved.get(name)}
        return cls(
            features, tuple(saved["modalities"]), saved["segment"], saved.get("downmix", "first")
        )

    def __getitem__(self, name: str) -> Config:
        return self.features[name]

    def model(self, name: str) -> Weights:
        return self[name]["model"]

    def extras(self, name: str) -> Extras | None:
        return FEATURES[name].extras if self[name].get("extras") else None

    def face_arrays(self, name: str) -> FaceArrays | None:
        return FEATURES[name].face_arrays if self[name].get("crop") == "face" else None

    def arrays(self, name: str) -> tuple[str, ...]:
        """The arrays that are stored for a feature."""
        more = *(self.face_arrays(name) or ()), *(self.extras(name) or ())
        return (name, *filter(None, [FEATURES[name].tokens, *more]))

    @cached_property
    def clip_arrays(self) -> dict[str, tuple[str, ...]]:
        """Each feature's `arrays`, less the one that is made from the label."""
        labels = {extras.label for extras in map(self.extras, self.features) if extras}
        return {
            name: tuple(array for array in self.arrays(name) if array not in labels)
            for name in self.features
        }

    def is_following(self, name: str) -> bool:
        """Whether a feature has the model of the one that it `follows`."""
        leader = FEATURES[name].follows or ""
        return {name, leader} <= {*self.features} and self.model(name) == self.model(leader)

    def changed(self, name: str, **changes: Any) -> "Recipe":
        """A copy with another model or other options for one feature, which it may gain."""
        config = {**self.features.get(name, {}), **changes}
        return replace(self, features={**self.features, name: config})

    def without(self, *names: str) -> "Recipe":
        return replace(self, features={k: v for k, v in self.features.items() if k not in names})

    @cached_property
    def stored(self) -> tuple[str, ...]:
        """The features that are extracted and stored, in the table's order."""
        return tuple(name for name in self._extracted if FEATURES[name].role != "transcriber")

    @property
    def probe_only(self) -> tuple[str, ...]:
        """The stored features that a probe reads and the network does not."""
        return tuple(name for name in self.stored if FEATURES[name].role == "probe")

    @cached_property
    def by_input(self) -> dict[Input, tuple[str, ...]]:
        """The stored features, by what they are made from."""
        return {
            input: tuple(name for name in self.stored if FEATURES[name].input == input)
            for input in get_args(Input)
        }

    @cached_property
    def transcriber(self) -> str | None:
        """The entry that gives clips with no transcript one, if there is such an entry."""
        return next((name for name in self._extracted if name not in self.stored), None)

    @property
    def _extracted(self) -> list[str]:
        return [name for name in self.identities if FEATURES[name].modality in self.modalities]

    @cached_property
    def identities(self) -> dict[str, str]:
        """For each feature, all that changes its values and nothing else."""
        identities = {}
        for name in filter(self.features.__contains__, FEATURES):
            implied = FEATURES[name].implied.items()
            options = {k: v for k, v in self._options(name).items() if (k, v) not in implied}
            options["model"] = self.model(name).digest
            identities[name] = json.dumps(options, sort_keys=True)
        return identities

    def key(self, name: str, content: str) -> bytes:
        """The key of a feature of some `content`: a transcript, or a `Record.media`."""
        tag = self.downmix_tag if FEATURES[name].input == "sound" else ""
        return key_of(f"{name}\n{self.identities[name]}\n{content}{tag}")

    @property
    def downmix_tag(self) -> str:
        """What `downmix` adds to the key of anything that is made from sound."""
        return "" if self.downmix == "first" else f" {self.downmix}"

    def describe(self, name: str) -> str:
        """A feature in words, such as `microsoft/wavlm-base-plus, layers 1-6, pool 4`."""
        if name not in self.features:
            return "never"
        model = self.model(name)
        title = f"{model.name} ({model.digest[:8]})" if len(model.digest) == 32 else model.name
        options = (_in_words(name, *pair) for pair in self._options(name).items())
        return ", ".join([title, *filter(None, options)])

    def _options(self, name: str) -> dict[str, Any]:
        return {key: value for key, value in self[name].items() if key not in ("model", "extras")}


def _in_words(name: str, option: str, value: Any) -> str:
    flag, option = FEATURES[name].flags.get(option), option.replace("_", " ")
    if value is None:
        return f"{option} {flag.none_label}" if flag else ""
    if option == "vocabulary":
        return f"a vocabulary of {len(value)} terms"
    if isinstance(value, tuple):
        return f"{option} {'-'.join(map(str, value))}"
    return f"{option} {value:g}" if isinstance(value, float) else f"{option} {value}"


def key_of(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]
