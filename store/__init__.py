"""The format on disk: an index, and immutable shards of features beside it."""

from typing import TYPE_CHECKING

from mintood.runtime.lazy import exports

if TYPE_CHECKING:
    from mintood.store.reader import Clip, Store
    from mintood.store.recipe import Recipe

__all__ = ["Clip", "Recipe", "Store"]
__getattr__ = exports(__name__, "recipe", "reader")
