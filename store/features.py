"""Every feature that a recipe can have. Nothing else in the store or in extraction names one.

`docs/architecture.md` shows how to add one.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

import click

from mintood.runtime.errors import UsageError
from mintood.runtime.options import option_group
from mintood.runtime.text import read_text

Input = Literal["transcript", "frames", "sound"]
MODALITIES = ("text", "video", "audio")
"""What is made from the transcript, from the frames, and from the sound."""
PRESETS = ("default", "best", "paper", "small")
LAST = -1
"""Stands for a model's last layer until its depth is known."""


class Flag(NamedTuple):
    """The keyword of `Options`, and so the command-line option, that sets a feature's option."""

    keyword: str
    metavar: str
    help: str
    parse: Callable[[Any], Any] = str
    """Takes a value as typed or as Python gives it, and raises ValueError for a bad one."""
    none_label: str = "none"
    """What the value None is called."""

    @property
    def option(self) -> str:
        return "--" + self.keyword.replace("_", "-")


class Extras(NamedTuple):
    """The names of two more arrays, which a feature has under its option `extras`. They change no
    key, so a model that lacks them still reads a store that has them.
    """

    last: str
    """Its encoder gives two vectors for a transcript. This is the second, from the last layer."""
    label: str
    """Both vectors, for the words of the clip's label."""


class FaceArrays(NamedTuple):
    """The names of two more arrays, which a feature has under `crop` face."""

    no_face: str
    """One step if the clip has no face, and else none."""
    halves: str
    """One step, of the eyes' and the mouth's features, if the encoder has such."""


@dataclass(frozen=True, kw_only=True)
class Feature:
    input: Input
    encoder: str
    """The import path of a class that meets `mintood.extract.encoders.batching.Encoder`."""
    role: Literal["network", "probe", "transcriber"]
    """The network and a frozen classifier read it; only the latter does; or it transcribes."""
    presets: Mapping[str, Mapping[str, Any] | None]
    """Its `model` and options in each preset, over those of `default`; None leaves it out. With no
    `default`, only the presets named here have the feature.
    """
    flags: Mapping[str, Flag] = field(default_factory=dict)
    """By option. The model's is `NAME_model`, unless one is given here."""
    tokens: str | None = None
    """A name under which to store the transcript's token ids too."""
    face_arrays: FaceArrays | None = None
    implied: Mapping[str, Any] = field(default_factory=dict)
    """Options that a recipe may lack, with what that means. Such a value is in no key, and naming
    a preset never takes a store away from it.
    """
    extras: Extras | None = None
    follows: str | None = None
    """A feature whose model, if the user names one, serves for this one too."""
    beside: str | None = None
    """A feature that it adds to. A preset leaves it out if the user names that one's model."""
    setting: str = "probes"
    """The training setting that turns its frozen classifier on."""

    @property
    def modality(self) -> str:
        by_input = {"transcript": "text", "frames": "video", "sound": "audio"}
        return "text" if self.role == "transcriber" else by_input[self.input]


def _at_least(minimum: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not str(value).isdecimal() or int(value) < minimum:
            raise ValueError(f"must be a whole number from {minimum} up")
        return int(value)

    return parse


def _frame_rate(value: Any) -> float | None:
    if value != "all" and not 0 < float(value) < math.inf:
        raise ValueError("must be above 0")
    return None if value == "all" else float(value)


def _either(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if (choice := str(value).lower().replace("centre", "center")) not in choices:
            raise ValueError(f"must be {' or '.join(choices)}")
        return choice

    return parse


def _layer_range(value: Any) -> tuple[int, int]:
    layers = [*map(_at_least(1), value.split("-") if isinstance(value, str) else value)]
    if len(layers) > 2 or layers[0] > layers[-1]:
        raise ValueError("must be FIRST-LAST or one layer")
    return layers[0], layers[-1]


def _vocabulary(value: Any) -> tuple[str, ...]:
    """The terms of a file, which has one a line or commas between them; or of a list."""
    if isinstance(value, str | PathLike):
        value = re.split("[\n,;\t]", read_text(Path(value))[0])
    return tuple(dict.fromkeys(filter(None, (" ".join(str.split(term)) for term in value))))


FEATURES = {
    "text": Feature(
        input="transcript",
        encoder="mintood.extract.encoders.text.TextEncoder",
        role="network",
        presets={
            "default": {"model": "google-bert/bert-base-uncased", "layer": 4},
            "paper": {"layer": 0},
            "small": {"model": "sentence-transformers/all-MiniLM-L6-v2", "layer": 2},
        },
        flags={"layer": Flag("text_layer", "N", "Store this layer; tune the rest.", _at_least(0))},
        tokens="tokens",
    ),
    "video": Feature(
        input="frames",
        encoder="mintood.extract.encoders.video.VideoEncoder",
        role="network",
        presets={
            "default": {"model": "microsoft/swin-base-patch4-window7-224"}
            | {"fps": 4.0, "crop": "face", "decode": "reference"},
            "paper": {"fps": None, "crop": "center", "decode": "all"},
            "small": {"model": "timm/swin_tiny_patch4_window7_224.ms_in1k", "fps": 2.0},
        },
        flags={
            "fps": Flag("fps", "N|all", "Frames a second.", _frame_rate, "all"),
            "crop": Flag(
                "crop",
                "face|center",
                "The speaker's face, or the centre.",
                _either("face", "center"),
            ),
            "decode": Flag(
                "decode",
                "reference|all",
                "Only the pictures that others refer to, or all.",
                _either("reference", "all"),
            ),
        },
        face_arrays=FaceArrays(no_face="no_face", halves="face_halves"),
        implied={"crop": "center", "decode": "all"},
    ),
    "audio": Feature(
        input="sound",
        encoder="mintood.extract.encoders.audio.AudioEncoder",
        role="network",
        presets={
            "default": {"model": "microsoft/wavlm-base-plus"}
            | {"layers": (1, 6), "pool": 4, "resampler": "ffmpeg"},
            "paper": {"layers": (LAST, LAST), "pool": 1, "resampler": "librosa"},
            "small": {"model": "facebook/wav2vec2-base-960h"},
        },
        flags={
            "layers": Flag("audio_layers", "A-B", "Average these layers.", _layer_range),
            "pool": Flag("audio_pool", "N", "Average every N steps of 20 ms.", _at_least(1)),
        },
    ),
    "voice": Feature(
        input="sound",
        encoder="mintood.extract.encoders.voice.VoiceEncoder",
        role="probe",
        presets={
            "default": {"model": "openai/whisper-base", "layers": (1, 4)},
            "paper": None,
            "small": {"model": "openai/whisper-tiny"},
        },
        beside="audio",
    ),
    "sentence": Feature(
        input="transcript",
        encoder="mintood.extract.encoders.text.SentenceEncoder",
        role="probe",
        presets={
            "default": {"model": "sentence-transformers/all-mpnet-base-v2", "extras": True},
            "paper": None,
            "small": {"model": "sentence-transformers/all-MiniLM-L6-v2"},
        },
        extras=Extras(last="sentence_last", label="sentence_label"),
        follows="text",
        setting="sentence",
    ),
    "large_sentence": Feature(
        input="transcript",
        encoder="mintood.extract.encoders.text.SentenceEncoder",
        role="probe",
        presets={"best": {"model": "sentence-transformers/all-roberta-large-v1", "extras": True}},
        extras=Extras(last="large_sentence_last", label="large_sentence_label"),
        beside="sentence",
        setting="large_sentence",
    ),
    "speech": Feature(
        input="sound",
        encoder="mintood.extract.encoders.speech.Transcriber",
        role="transcriber",
        presets={
            "default": {"model": "openai/whisper-base", "language": None, "usual_language": None}
            | {"short_windows": (6, 10, 15), "sure_log_prob": -0.5, "max_repeats": 4},
            "small": {"model": "openai/whisper-tiny"},
        },
        flags={
            "model": Flag("transcribe", "MODEL|never", "Whisper, for clips with no transcript."),
            "language": Flag(
                "language", "CODE", "The language spoken; else detected.", str, "detected"
            ),
            "vocabulary": Flag(
                "vocabulary", "FILE", "Words that Whisper should expect.", _vocabulary
            ),
        },
    ),
}


def flags_of(name: str) -> dict[str, Flag]:
    """A feature's flags by option, its model's among them."""
    metavar = "MODEL" if name in MODALITIES else "MODEL|never"
    model = Flag(
        f"{name}_model", metavar, f"The {name.replace('_', ' ')} encoder: a hub name or a folder."
    )
    return {"model": model, **FEATURES[name].flags}


def feature_options(all_flags: bool = True) -> Callable[[Any], Any]:
    """The flags, as options of a command. Without `all_flags`, only those that change no stored
    feature: where the models are, and how to transcribe.
    """
    return option_group(
        *(
            click.option(flag.option, metavar=flag.metavar, help=flag.help)
            for name, feature in FEATURES.items()
            for option, flag in flags_of(name).items()
            if all_flags or option == "model" or feature.role == "transcriber"
        )
    )


def model_option(name: str) -> str:
    """The command-line option that names a feature's model, such as `--text-model`."""
    return flags_of(name)["model"].option


def modality_of(name: str) -> str:
    return FEATURES[name].modality


def array_names(name: str) -> tuple[str, ...]:
    """The arrays that can be stored for a feature, its own first."""
    feature = FEATURES[name]
    return (
        name,
        *filter(None, [feature.tokens, *(feature.face_arrays or ()), *(feature.extras or ())]),
    )


def stored_arrays() -> dict[str, str]:
    """The name of each array that an index can point to, and the feature that it belongs to."""
    stored = [name for name, feature in FEATURES.items() if feature.role != "transcriber"]
    return {array: name for name in stored for array in array_names(name)}


def ordered_modalities(names: Iterable[str] | str) -> tuple[str, ...]:
    """Check names that a user gave, maybe with commas between, and put them in the usual order."""
    given = {
        name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names)
    }
    if not given or not given <= set(MODALITIES):
        raise UsageError(
            f"Modalities are some of {', '.join(MODALITIES)}; got {', '.join(sorted(given))!r}."
        )
    return tuple(name for name in MODALITIES if name in given)
