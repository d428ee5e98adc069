"""The pretrained networks. Each is imported and loaded only when there is work for it."""

import logging
from functools import cached_property
from importlib.metadata import version
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mintood.runtime.errors import MintoodError
from mintood.store.features import FEATURES, model_option
from mintood.store.recipe import IMPORTED, NO_MODEL, Recipe

if TYPE_CHECKING:
    from mintood.runtime.hardware import Hardware

log = logging.getLogger(__name__)


class Encoders:
    """A recipe's networks on one device, indexed by feature."""

    def __init__(self, recipe: Recipe, device: str = "auto", precision: str = "auto") -> None:
        self.recipe = recipe
        self.loaded: dict[str, Any] = {}
        self._device, self._precision = device, precision

    def __getitem__(self, name: str) -> Any:
        if name not in self.loaded:
            model = self.recipe.model(name)
            if model == IMPORTED:
                raise MintoodError(
                    f"The {name} features were imported, so no model is known that makes more of "
                    "them. Import the new clips' features too, or extract everything from media."
                )
            folder = None
            if model != NO_MODEL:
                log.info("Loading %s on %s", model.name, self.hardware)
                folder = model.checked_folder(model_option(name))
            encoder_type = resolve_name(FEATURES[name].encoder)
            self.loaded[name] = encoder_type(folder, self.recipe[name], self.hardware)
        return self.loaded[name]

    def use(self, recipe: Recipe) -> None:
        """Change to another recipe, keeping the networks that it has in common with this one."""
        same = [name for name in self.loaded if recipe.features.get(name) == self.recipe[name]]
        self.loaded = {name: self.loaded[name] for name in same}
        self.recipe = recipe

    @cached_property
    def hardware(self) -> "Hardware":
        from mintood.runtime.hardware import Hardware

        return Hardware.choose(self._device, self._precision)

    @cached_property
    def provenance(self) -> str:
        from imageio_ffmpeg import get_ffmpeg_version

        libraries = [f"{n} {version(n)}" for n in ("mintood", "torch", "transformers", "timm")]
        return ", ".join([str(self.hardware), *libraries, f"ffmpeg {get_ffmpeg_version()}"])
