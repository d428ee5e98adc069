"""Pooled features, for tools that know nothing of stores."""

from pathlib import Path

import numpy as np

from mintood.runtime.errors import UsageError
from mintood.runtime.outputs import check_output, open_output
from mintood.runtime.progress import progress
from mintood.store.reader import Store


def export(store: Store, out: Path) -> None:
    """Write an `.npz` with each clip's id, label, split and mean over time.

    Where a clip lacks a modality, its row is NaN and `has_MODALITY` is false.
    """
    if out.suffix != ".npz":
        raise UsageError(f"{out} must end in .npz: features are exported as NumPy arrays.")
    check_output(out, "exports")
    arrays = {
        name: np.array([cell or "" for cell in store.column(name)])
        for name in ("id", "label", "split")
    }
    for modality in store.modalities:
        arrays[f"has_{modality}"] = store.steps(modality) > 0
        arrays[modality] = np.full((len(store), store.width(modality)), np.nan, np.float32)
        with progress(f"Pooling {modality}", len(store), summary=False) as advance:
            for row, mean in enumerate(store.means(modality, range(len(store)))):
                if mean is not None:
                    arrays[modality][row] = mean
                advance(1)
    with open_output(out, "exports") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
