"""A model's `config.json`. Training writes it, and extraction reads its recipe."""

import hashlib
import json
from pathlib import Path
from typing import Any

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import real_path, write_atomically
from mintood.runtime.limits import read_json
from mintood.store.upgrade_model import FORMATS_WITHOUT_CHECKSUMS, upgrade_config

FORMAT = "mintood-model"
VERSION = 4
CONFIG = "config.json"


class DamagedModel(MintoodError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(
            f"{path} {fault}. Copy the folder again, or run the same mintood-train to repair it."
        )
        self.summary = f"{path} {fault}"


def write_config(folder: Path, config: dict[str, Any]) -> None:
    config = {"format": FORMAT, "version": VERSION, **config}
    config["checksum"] = _checksum(config)
    write_atomically(folder / CONFIG, json.dumps(config, indent=2))


def read_config(folder: Path) -> dict[str, Any] | None:
    """None unless the folder is a run of ours. `files` has each finished file's checksum."""
    path = folder / CONFIG
    if not real_path(path).is_file():
        return None
    try:
        config = read_json(path)
    except (ValueError, MintoodError) as error:
        raise DamagedModel(path, f"is damaged ({str(error).rstrip('.')})") from error
    if not isinstance(config, dict) or not (config.get("format") == FORMAT or "checksum" in config):
        return None
    checksum = config.pop("checksum", None)
    version = config.get("version")
    is_intact = checksum == _checksum(config)
    if isinstance(version, int) and version > VERSION and (is_intact or checksum is None):
        raise MintoodError(
            f"{folder} has format {version}, and this mintood reads up to {VERSION}. "
            "Upgrade mintood."
        )
    if not (is_intact or (checksum is None and version in FORMATS_WITHOUT_CHECKSUMS)):
        raise DamagedModel(path, "is damaged or was edited (its checksum differs)")
    upgrade_config(config, folder)
    return config


def require_config(folder: Path) -> dict[str, Any]:
    if (config := read_config(folder)) is None:
        raise MintoodError(
            f"{folder} is not a model: it has no {CONFIG} of mintood's. Name a folder that "
            "mintood-train wrote."
        )
    return config


def _checksum(config: dict[str, Any]) -> str:
    """A digest of the content, so that other line endings or indentation change nothing."""
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[:32]
