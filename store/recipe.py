"""What was run to make a store's features, and the keys that follow from it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from mintood.runtime.errors import UsageError
from mintood.runtime.weights import Weights

MODALITIES = ("text", "video", "audio")
MODEL_OPTIONS = {name: f"--{name}-model" for name in (*MODALITIES, "sentence")} | {
    "speech": "--transcribe"
}
"""How users name the model of each part of a recipe."""
LAST = -1
"""Stands for a model's last layer until its depth is known."""
IMPORTED = Weights("imported", digest="imported")
"""The model behind features that were made elsewhere."""


@dataclass(frozen=True)
class TextRecipe:
    model: Weights
    layer: int
    """0 is the embeddings."""


@dataclass(frozen=True)
class VideoRecipe:
    model: Weights
    fps: float | None
    """None keeps every frame."""


@dataclass(frozen=True)
class AudioRecipe:
    model: Weights
    layers: tuple[int, int]
    """The first and the last of the layers that are averaged."""
    pool: int
    resampler: str = "ffmpeg"


@dataclass(frozen=True)
class SentenceRecipe:
    """One more vector for each transcript, from an encoder that is never tuned."""

    model: Weights


@dataclass(frozen=True)
class SpeechRecipe:
    model: Weights
    language: str | None = None
    """None detects it in each clip."""


@dataclass(frozen=True)
class Recipe:
    """A model has no digest until some clip needs it."""

    text: TextRecipe
    video: VideoRecipe
    audio: AudioRecipe
    speech: SpeechRecipe | None
    """None never transcribes."""
    modalities: tuple[str, ...] = MODALITIES
    segment: str | None = None
    sentence: SentenceRecipe | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Recipe":
        def fields(name: str, **typed: Any) -> dict[str, Any]:
            return saved[name] | typed | {"model": Weights(**saved[name]["model"])}

        return cls(
            TextRecipe(**fields("text")),
            VideoRecipe(**fields("video")),
            AudioRecipe(**fields("audio", layers=tuple(saved["audio"]["layers"]))),
            SpeechRecipe(**fields("speech")) if saved["speech"] else None,
            tuple(saved["modalities"]),
            saved["segment"],
            SentenceRecipe(**fields("sentence")) if saved.get("sentence") else None,
        )

    @property
    def text_parts(self) -> tuple[str, ...]:
        """The parts that every transcript goes through."""
        parts = ("text", "sentence") if self.sentence else ("text",)
        return parts if "text" in self.modalities else ()

    def with_part(self, name: str, **changes: Any) -> "Recipe":
        """A copy with changes to one of the parts that `MODEL_OPTIONS` names."""
        return replace(self, **{name: replace(getattr(self, name), **changes)})

    @cached_property
    def identities(self) -> dict[str, str]:
        """For each part, all that changes its output and nothing else."""
        parts = self.to_json()
        if self.video.fps is not None:
            parts["video"]["fps"] = float(self.video.fps)
        return {
            name: json.dumps(part | {"model": part["model"]["digest"]}, sort_keys=True)
            for name in MODEL_OPTIONS
            if (part := parts[name])
        }

    def key(self, part: str, source: str) -> bytes:
        """Names the output of one part for a transcript, or for `Record.media`."""
        return key_of(f"{part}\n{self.identities[part]}\n{source}")

    def describe(self, part: str) -> str:
        """One part in words, such as `microsoft/wavlm-base-plus, layers 1-6, pool 4, ...`."""
        fields = self.to_json()[part]
        if fields is None:
            return "never"
        model = fields.pop("model")
        name = f"{model['name']} ({model['digest'][:8]})" if model["digest"] else model["name"]
        return ", ".join([name, *(_in_words(field, value) for field, value in fields.items())])


def _in_words(field: str, value: Any) -> str:
    if field == "layers":
        value = f"{value[0]}-{value[1]}"
    elif value is None:
        value = "all" if field == "fps" else "detected"
    elif field == "fps":
        value = f"{value:g}"
    return f"{field} {value}"


def key_of(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]


def ordered_modalities(names: Iterable[str]) -> tuple[str, ...]:
    """Check names that a user gave, and put them in the usual order."""
    given = {name.lower() for name in names}
    if not given or not given <= set(MODALITIES):
        raise UsageError(
            f"Modalities are some of {', '.join(MODALITIES)}; got {', '.join(sorted(given))!r}."
        )
    return tuple(name for name in MODALITIES if name in given)


TIMM_SWIN_B = "timm/swin_base_patch4_window7_224.ms_in22k_ft_in1k"
"""The default in stores of formats 1 and 2. Naming their preset again does not change it."""
PRESETS = {
    "default": Recipe(
        TextRecipe(Weights("google-bert/bert-base-uncased"), layer=4),
        VideoRecipe(Weights("microsoft/swin-base-patch4-window7-224"), fps=4.0),
        AudioRecipe(Weights("microsoft/wavlm-base-plus"), layers=(1, 6), pool=4),
        SpeechRecipe(Weights("openai/whisper-base")),
    ),
    "small": Recipe(
        TextRecipe(Weights("sentence-transformers/all-MiniLM-L6-v2"), layer=2),
        VideoRecipe(Weights("timm/swin_tiny_patch4_window7_224.ms_in1k"), fps=2.0),
        AudioRecipe(Weights("facebook/wav2vec2-base-960h"), layers=(1, 6), pool=4),
        SpeechRecipe(Weights("openai/whisper-tiny")),
    ),
}
PRESETS["best"] = replace(
    PRESETS["default"],
    sentence=SentenceRecipe(Weights("sentence-transformers/all-roberta-large-v1")),
)
PRESETS["paper"] = (
    PRESETS["default"]
    .with_part("text", layer=0)
    .with_part("video", fps=None)
    .with_part("audio", layers=(LAST, LAST), pool=1, resampler="librosa")
)
