"""Pooled features, for tools that know nothing of stores."""

from pathlib import Path

import numpy as np

from mintood.runtime.errors import UsageError
from mintood.runtime.outputs import check_output, open_output
from mintood.store.feature_set import FeatureSet


def export(data: FeatureSet, out: Path) -> list[str]:
    """Write an `.npz` with each clip's id, label, split and features, and return the features.

    Each is averaged over time. Where a clip lacks one, its row is NaN and `has_NAME` is false.
    """
    if out.suffix != ".npz":
        raise UsageError(f"{out} must end in .npz: features are exported as NumPy arrays.")
    check_output(out, "exports")
    arrays = {
        name: np.array([cell or "" for cell in data.column(name)])
        for name in ("id", "label", "split")
    }
    features = [name for name in data.recipe.stored if data.steps(name).any()]
    for name in features:
        arrays[f"has_{name}"] = data.steps(name) > 0
        arrays[name] = data.pooled(name, np.arange(len(data)))
    with open_output(out, "exports") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    return features
