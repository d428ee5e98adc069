"""How scores become decisions. A trained model can change any of this."""

from dataclasses import dataclass
from typing import Literal

UNKNOWN = "unknown"
OOD = -1
"""The class number of a clip that belongs to no known class."""


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """`docs/settings.md` explains each."""

    scorer: str = "blend"
    threshold: Literal["quantile", "nt", "nsga2", "pareto", "adb"] = "quantile"
    accept: float = 0.95
    threshold_split: Literal["train", "dev"] = "train"
    threshold_cap: float = 0.9
    ties: Literal["smallest", "largest"] = "smallest"
    seed: int = 0
