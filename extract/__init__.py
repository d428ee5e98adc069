"""From clips and labels to features: find, decode, encode, write."""

from typing import TYPE_CHECKING

from mintood.runtime.lazy import exports

if TYPE_CHECKING:
    from mintood.extract.crops import show_crops
    from mintood.extract.encoders import Encoders
    from mintood.extract.job import Summary, download, extract, preview
    from mintood.extract.options import Options

__all__ = ["Encoders", "Options", "Summary", "download", "extract", "preview", "show_crops"]
__getattr__ = exports(__name__, "options", "encoders", "job", "crops")
