"""From features to a model that names an intent or says "unknown"."""

from typing import TYPE_CHECKING

from mintood.runtime.lazy import exports

if TYPE_CHECKING:
    from mintood.train.comparison import Comparison, compare
    from mintood.train.method import Method
    from mintood.train.predictions import Prediction
    from mintood.train.predictor import Predictor
    from mintood.train.recalibration import calibrate
    from mintood.train.run import Result, train
    from mintood.train.settings import Settings

__all__ = [
    "Comparison",
    "Method",
    "Prediction",
    "Predictor",
    "Result",
    "Settings",
    "calibrate",
    "compare",
    "train",
]
__getattr__ = exports(
    __name__, "settings", "predictions", "method", "predictor", "run", "comparison", "recalibration"
)
