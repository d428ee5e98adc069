"""Whose run a folder holds, and whether its files are as that run wrote them."""

import logging
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import PARTIAL, file_digest, is_occupied
from mintood.runtime.limits import read_json
from mintood.runtime.outputs import set_aside
from mintood.store.model_config import (
    CONFIG,
    METRICS,
    WEIGHTS,
    DamagedModel,
    read_config,
    write_config,
)

log = logging.getLogger(__name__)

RESULTS = ("splits.csv", "predictions.csv", "report.html", METRICS)


def check_run(folder: Path, run: str) -> None:
    """Refuse a folder that holds anything but the run with this digest, whole or not."""
    config = _sound_config(folder)
    if config and config["run"] == run:
        return
    witnesses = [_run_of_weights(folder), _metrics(folder).get("run")].count(run)
    if witnesses > bool(config):
        return  # its config is damaged, or is another run's
    if config or is_occupied(folder):
        held = "a run with other settings or data" if config else "other files"
        raise MintoodError(
            f"{folder} holds {held}, and is left as it is. Choose another --out, or delete it."
        )


def check_file(folder: Path, config: dict[str, Any], name: str) -> None:
    if name not in config.get("files", ()):
        raise MintoodError(f"{folder} has no {name} yet. Run mintood-train again to finish it.")
    if not (folder / name).is_file():
        raise DamagedModel(folder / name, "is missing")
    if config["files"][name] and not _is_as_written(folder, config, name):
        raise DamagedModel(
            folder / name, f"is damaged or is another run's (not {CONFIG}'s checksum)"
        )


def finished_metrics(folder: Path, run: str) -> dict[str, Any] | None:
    """None if the run is unfinished. Raises `DamagedModel` if it needs mending."""
    config = read_config(folder)
    if (
        not config
        or config["run"] != run
        or not config.get("files", {}).keys() >= {METRICS, WEIGHTS}
    ):
        return None
    for name in (WEIGHTS, METRICS):
        check_file(folder, config, name)
    for name in config["files"]:  # the other results may hold the user's notes
        if not (folder / name).exists():
            raise DamagedModel(folder / name, "is missing")
    if not (metrics := _metrics(folder)):
        raise DamagedModel(folder / METRICS, "is damaged")
    return metrics


def trained_config(folder: Path, run: str) -> dict[str, Any] | None:
    """The run's config, if its weights are whole, so that only its results need writing."""
    config = _sound_config(folder)
    is_trained = config and config["run"] == run and _is_as_written(folder, config, WEIGHTS)
    return config if is_trained else None


def make_room(folder: Path, run: str) -> None:
    """Before mending a finished run, keep every file that is not as it wrote it."""
    config = _sound_config(folder) or {}
    is_ours = config.get("run") == run
    if is_ours and METRICS not in config.get("files", ()):
        return  # unfinished, with nothing yet to edit
    for name in (WEIGHTS, *RESULTS, *([] if is_ours else [CONFIG])):
        if (folder / name).exists() and not (is_ours and _is_as_written(folder, config, name)):
            set_aside(folder / name)


def seal(folder: Path, config: dict[str, Any]) -> None:
    """Mark the run as finished, with its files' checksums, and delete what it needed to resume."""
    files = {name: file_digest(folder / name).hex() for name in (WEIGHTS, *RESULTS)}
    write_config(folder, config | {"files": files})
    for leftover in (*checkpoints(folder), *folder.glob(f".*{PARTIAL}")):
        leftover.unlink(missing_ok=True)


def checkpoint_path(folder: Path, member: int) -> Path:
    return folder / f"checkpoint{member or ''}.safetensors"


def checkpoints(folder: Path) -> list[Path]:
    return [x for x in folder.iterdir() if re.fullmatch(r"checkpoint\d*\.safetensors", x.name)]


def _sound_config(folder: Path) -> dict[str, Any] | None:
    try:
        return read_config(folder)
    except DamagedModel:
        return None


def _is_as_written(folder: Path, config: dict[str, Any], name: str) -> bool:
    checksum = config.get("files", {}).get(name)
    return (
        bool(checksum)
        and (folder / name).is_file()
        and file_digest(folder / name).hex() == checksum
    )


def _run_of_weights(folder: Path) -> str | None:
    try:
        with safe_open(folder / WEIGHTS, "numpy") as file:
            return (file.metadata() or {}).get("run")
    except (OSError, SafetensorError):
        return None


def _metrics(folder: Path) -> dict[str, Any]:
    """Empty if they cannot be read."""
    try:
        metrics = read_json(folder / METRICS)
    except (OSError, ValueError, MintoodError):
        return {}
    return metrics if isinstance(metrics, dict) else {}
