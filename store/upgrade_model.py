"""All that is known of older models. They are upgraded in memory, as they are opened."""

from pathlib import Path
from typing import Any

import numpy as np

FORMATS_WITHOUT_CHECKSUMS = (1, 2)
_RENAMED = {
    "whitening": "Gaussians.whitening",
    "centres": "Gaussians.centres",
    "origin": "Subspace.origin",
    "principal": "Subspace.directions",
    "vim_scale": "Subspace.vim_scale",
    "means": "class_means",
    "guessed": "predicted",
    "chance": "probability",
}
_GROUPS = {"dev": "dev", "blend": "stacking", "fitted": "thresholds"}
_GROUPS |= {"ontrain": "outcomes_train", "ondev": "outcomes_dev"}


def upgrade_config(config: dict[str, Any], folder: Path) -> None:
    """Bring the `config.json` of the model in `folder` to the present format, but for `version`."""
    if config["version"] < 2:
        config["settings"] |= {"probes": False, "screen": False, "sentence": False}
    if config["version"] < 3:  # None stands for a checksum that was not kept
        names = "model.safetensors", "metrics.json"
        config["files"] = {name: None for name in names if (folder / name).exists()}
    if config["version"] < 4:
        config.setdefault("uninformative", config.pop("silent", []))


def upgrade_calibration(arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """One modality set's saved arrays, in the present format."""
    if version < 2:
        arrays = arrays | {"blend_weights": 1 / arrays["temperature"], "blend_shares": np.ones(1)}
    if version < 3:  # its threshold stops at the lowest dev score
        arrays = arrays | {"extrapolates": np.array(False)}
    if version < 4:
        arrays = {_renamed(name): array for name, array in arrays.items()}
        arrays["Gaussians.normalize"], arrays["Subspace.normalize"] = arrays["unit"]
    return arrays


def _renamed(name: str) -> str:
    group, _, rest = name.partition("_")
    if group in _GROUPS:
        return f"{_GROUPS[group]}.{_RENAMED.get(rest, rest)}"
    return _RENAMED.get(name, name)
