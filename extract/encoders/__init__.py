"""The pretrained networks. Each is imported and loaded only when there is work for it."""

import logging
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from mintood.runtime.errors import MintoodError
from mintood.store.recipe import IMPORTED, MODEL_OPTIONS, Recipe

if TYPE_CHECKING:
    from mintood.extract.encoders.audio import AudioEncoder
    from mintood.extract.encoders.speech import Transcriber
    from mintood.extract.encoders.text import SentenceEncoder, TextEncoder
    from mintood.extract.encoders.video import VideoEncoder
    from mintood.runtime.hardware import Hardware

log = logging.getLogger(__name__)


class Encoders:
    """A recipe's networks on one device. Pass one to several extractions to load them once."""

    def __init__(self, recipe: Recipe, device: str = "auto", precision: str = "auto") -> None:
        self.recipe, self._choice = recipe, (device, precision)

    def adopt(self, recipe: Recipe) -> None:
        """Follow another recipe, keeping the networks that it shares with the present one."""
        for part in MODEL_OPTIONS:
            if getattr(recipe, part) != getattr(self.recipe, part):
                vars(self).pop(part, None)
        self.recipe = recipe

    def has_loaded(self, part: str) -> bool:
        return part in vars(self)

    @cached_property
    def hardware(self) -> "Hardware":
        from mintood.runtime.hardware import Hardware

        return Hardware.choose(*self._choice)

    @cached_property
    def provenance(self) -> str:
        from imageio_ffmpeg import get_ffmpeg_version

        libraries = (
            f"{name} {version(name)}" for name in ("mintood", "torch", "transformers", "timm")
        )
        return ", ".join([str(self.hardware), *libraries, f"ffmpeg {get_ffmpeg_version()}"])

    @cached_property
    def text(self) -> "TextEncoder":
        from mintood.extract.encoders.text import TextEncoder

        return TextEncoder(self._folder("text"), self.recipe.text.layer, self.hardware)

    @cached_property
    def sentence(self) -> "SentenceEncoder":
        from mintood.extract.encoders.text import SentenceEncoder

        return SentenceEncoder(self._folder("sentence"), None, self.hardware)

    @cached_property
    def video(self) -> "VideoEncoder":
        from mintood.extract.encoders.video import VideoEncoder

        return VideoEncoder(self._folder("video"), self.recipe.video, self.hardware)

    @cached_property
    def audio(self) -> "AudioEncoder":
        from mintood.extract.encoders.audio import AudioEncoder

        return AudioEncoder(self._folder("audio"), self.recipe.audio, self.hardware)

    @cached_property
    def speech(self) -> "Transcriber":
        from mintood.extract.encoders.speech import Transcriber

        assert self.recipe.speech
        return Transcriber(self._folder("speech"), self.recipe.speech, self.hardware)

    def _folder(self, part: str) -> Path:
        model = getattr(self.recipe, part).model
        if model == IMPORTED:
            raise MintoodError(
                f"The {part} features were imported, so no model is known that makes more of "
                "them. Import the new clips' features too, or extract everything from media."
            )
        log.info("Loading %s on %s", model.name, self.hardware)
        return model.checked_folder(MODEL_OPTIONS[part])
