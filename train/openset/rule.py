"""How scores become decisions. A trained model can change any of this."""

from dataclasses import dataclass
from typing import Literal

UNKNOWN = "unknown"
OOD = -1
"""The class number of a clip that belongs to no known class."""
BY_CLASS = ("nt", "nsga2", "pareto", "adb")
THRESHOLDS = ("quantile", "cost", *BY_CLASS)


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """`docs/settings.md` explains each."""

    scorer: str = "blend"
    threshold: str = "quantile"
    """One of `THRESHOLDS`, or a number."""
    accept: float = 0.95
    costs: str = "wrong=5,rejected=1"
    unknown_share: float | None = None
    threshold_split: Literal["train", "dev"] = "train"
    threshold_cap: float = 0.9
    ties: Literal["smallest", "largest"] = "smallest"
    seed: int = 0

    @property
    def is_by_class(self) -> bool:
        return self.threshold in BY_CLASS
