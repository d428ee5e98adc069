"""A model's folder. No other module of training knows its files."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from mintood.runtime.errors import MintoodError, first_line
from mintood.runtime.files import PARTIAL, file_digest, is_occupied, write_atomically
from mintood.runtime.hardware import Hardware, skip_init
from mintood.runtime.limits import read_json
from mintood.runtime.outputs import set_aside
from mintood.store import Recipe, model_config
from mintood.store.features import FEATURES
from mintood.store.model_config import CONFIG, DamagedModel
from mintood.store.upgrade_model import upgrade_calibration
from mintood.train.frozen import FrozenClassifiers
from mintood.train.method import Shape
from mintood.train.methods import find_method
from mintood.train.model import Model
from mintood.train.networks.text import TextShape
from mintood.train.openset.calibration import Calibration, by_prefix
from mintood.train.openset.probes import Probe
from mintood.train.settings import Settings
from mintood.train.training.calibrate import modality_sets
from mintood.train.training.checkpoint import checksum, save_tensors

WEIGHTS, METRICS = "model.safetensors", "metrics.json"
RESULTS = ("splits.csv", "predictions.csv", "review.csv", "report.html", METRICS)
_FOR_RESUMING = re.compile(r"(fold\d+|(fold\d+-)?checkpoint\d*)\.safetensors")


def make_config(method: str, settings: Settings, shape: Shape, recipe: Recipe) -> dict[str, Any]:
    """What `config.json` says of a model."""
    facts = {"settings": asdict(settings), "recipe": recipe.to_json()}
    return {"mintood": version("mintood"), "method": method, **asdict(shape), **facts}


def load_model(path: Path, hardware: Hardware, method_file: str | None = None) -> Model:
    """`method_file` has the code of a user's method: loading never runs what the folder names."""
    config = model_config.require_config(path)
    _check_file(path, config, WEIGHTS)
    if config["method"].endswith(".py") and not method_file:
        raise MintoodError(f"{path} needs its method's code. Pass --method {config['method']}.")
    recipe = Recipe.from_json(config["recipe"])
    method = find_method(method_file or config["method"])
    widths = {name: config["widths"][name] for name in FEATURES if name in config["widths"]}
    text = config["text"] and TextShape(**config["text"])
    shape = Shape(tuple(config["labels"]), widths, text, tuple(config["uninformative"]))
    settings = method.settings_type.parse(config["settings"])
    with nullcontext() if method_file else skip_init():  # a user's may draw what it does not save
        networks = [
            method(settings, shape) for _ in range(settings.members * settings.trains_network)
        ]
    try:
        groups = by_prefix(load_file(path / WEIGHTS))
        for member, network in enumerate(networks):
            network.load_state_dict(groups.pop(f"network{member or ''}"))
        arrays = {group: {k: v.numpy() for k, v in groups[group].items()} for group in groups}
        calibrations = {}
        for subset in modality_sets(shape.modalities):
            if networks or "+".join(subset) in arrays:
                saved = upgrade_calibration(arrays.pop("+".join(subset)), config["version"])
                calibrations[subset] = Calibration.from_arrays(saved)
        frozen = FrozenClassifiers.from_arrays(arrays.pop("frozen")) if "frozen" in arrays else None
        probes = {group.removeprefix("probe_"): Probe(**saved) for group, saved in arrays.items()}
    except (SafetensorError, RuntimeError, KeyError, TypeError) as error:
        raise MintoodError(
            f"{path / WEIGHTS} is damaged or is another model's ({first_line(error)}). Copy the "
            "folder again."
        ) from error
    for network in networks:
        hardware.move(network)
    return Model(settings, shape, networks, frozen, calibrations, recipe, hardware, probes)


def trained_ids(path: Path) -> set[str]:
    """Those of a model's train and dev clips, if its folder still lists them."""
    with (
        suppress(OSError, ValueError, KeyError),
        (path / RESULTS[0]).open(encoding="utf-8", newline="") as file,
    ):
        return {row["id"] for row in csv.DictReader(file) if row["split"] in ("train", "dev")}
    return set()


def run_digest_of(path: Path) -> str | None:
    """The digest of the run whose config a folder holds."""
    return _intact_config(path).get("run")


@dataclass(frozen=True)
class ModelFolder:
    """The folder of the run whose digest is `run`."""

    path: Path
    run: str

    def check_is_ours(self) -> None:
        """Refuse a folder that holds anything but this run, whole or not."""
        named = run_digest_of(self.path)
        if named == self.run:
            return
        # Its config may be damaged or be another run's, while the other files name this one.
        others = [_run_of_weights(self.path), _read_metrics(self.path).get("run")]
        if others.count(self.run) > bool(named):
            return
        if named or is_occupied(self.path):
            held = "a run with other settings or data" if named else "other files"
            raise MintoodError(
                f"{self.path} holds {held}, and is left as it is. Delete it, or change --out."
            )

    def finished_metrics(self) -> dict[str, Any] | None:
        """None if the run is unfinished. Raises `DamagedModel` if it needs repair."""
        config = model_config.read_config(self.path) or {}
        if config.get("run") != self.run or {METRICS, WEIGHTS} - {*config.get("files", ())}:
            return None
        for name in (WEIGHTS, METRICS):
            _check_file(self.path, config, name)
        for name in config["files"]:  # the other results may hold the user's notes
            if not (self.path / name).exists():
                raise DamagedModel(self.path / name, "is missing")
        if not (metrics := _read_metrics(self.path)):
            raise DamagedModel(self.path / METRICS, "is damaged")
        return metrics

    def trained_config(self) -> dict[str, Any] | None:
        """The run's config if its weights are whole, so that only its results need writing."""
        config = _intact_config(self.path)
        is_ours = config.get("run") == self.run
        return config if is_ours and _is_unchanged(self.path, config, WEIGHTS) else None

    def back_up_edited_files(self) -> None:
        """Before repairing a finished run, keep every file that is not as it wrote it."""
        config = _intact_config(self.path)
        is_ours = config.get("run") == self.run
        if is_ours and METRICS not in config.get("files", ()):
            return  # unfinished, with nothing yet to edit
        for name in (WEIGHTS, *RESULTS, *([] if is_ours else [CONFIG])):
            is_as_written = is_ours and _is_unchanged(self.path, config, name)
            if (self.path / name).exists() and not is_as_written:
                set_aside(self.path / name)

    def begin(self, config: dict[str, Any]) -> None:
        model_config.write_config(self.path, config)

    @contextmanager
    def removes_config_on_failure(self) -> Iterator[None]:
        """If training fails with nothing saved, a run with other settings may follow here."""
        try:
            yield
        except MintoodError:
            if [path.name for path in self.path.glob("[!.]*")] == [CONFIG]:
                (self.path / CONFIG).unlink()
            raise

    def checkpoint(self, member: int, fold: int | None = None) -> Path:
        prefix = "" if fold is None else f"fold{fold + 1}-"
        return self.path / f"{prefix}checkpoint{member or ''}.safetensors"

    def save_fold(self, fold: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Keep a fold's results in place of its checkpoints."""
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        order = json.dumps([*arrays])
        save_tensors(self._fold(fold), tensors, {"order": order, "crc32": checksum(order, tensors)})
        for path in self.path.glob(f"fold{fold + 1}-checkpoint*.safetensors"):
            path.unlink()

    def load_fold(self, fold: int) -> dict[str, np.ndarray] | None:
        """None unless they are there, and whole."""
        with (
            suppress(OSError, SafetensorError, KeyError, TypeError, ValueError),
            safe_open(self._fold(fold), "pt") as file,
        ):
            order = file.metadata()["order"]
            tensors = {name: file.get_tensor(name).clone() for name in json.loads(order)}
            if checksum(order, tensors) == file.metadata()["crc32"]:
                return {name: tensor.numpy() for name, tensor in tensors.items()}
        return None

    def _fold(self, fold: int) -> Path:
        return self.path / f"fold{fold + 1}.safetensors"

    def save_model(self, model: Model) -> None:
        groups: dict[str, Mapping[str, Any]] = {
            f"network{member or ''}": network.state_dict()
            for member, network in enumerate(model.networks)
        }
        groups |= {"+".join(subset): c.to_arrays() for subset, c in model.calibrations.items()}
        groups |= {"frozen": model.frozen.to_arrays()} if model.frozen else {}
        groups |= {f"probe_{name}": asdict(probe) for name, probe in model.probes.items()}
        tensors = {
            f"{group}.{name}": value if torch.is_tensor(value) else torch.tensor(np.asarray(value))
            for group in groups
            for name, value in groups[group].items()
        }
        save_tensors(self.path / WEIGHTS, tensors, {"run": self.run})

    def finish(
        self,
        config: dict[str, Any],
        metrics: dict[str, Any],
        splits: str | None = None,
        predictions: str | None = None,
        review: str | None = None,
        report: str | None = None,
    ) -> None:
        """Write `RESULTS` and every file's checksum, and delete what was needed to resume."""
        contents = splits, predictions, review, report, json.dumps(metrics, indent=2)
        given = {name: text for name, text in zip(RESULTS, contents, strict=True) if text}
        for name, content in given.items():
            write_atomically(self.path / name, content)
        files = {name: file_digest(self.path / name).hex() for name in (WEIGHTS, *given)}
        model_config.write_config(self.path, config | {"files": files})
        for path in self.path.iterdir():
            if _FOR_RESUMING.fullmatch(path.name) or path.match(f".*{PARTIAL}"):
                path.unlink(missing_ok=True)


def _check_file(path: Path, config: dict[str, Any], name: str) -> None:
    if name not in config.get("files", ()):
        raise MintoodError(f"{path} has no {name} yet. Run mintood-train again to finish it.")
    if not (path / name).is_file():
        raise DamagedModel(path / name, "is missing")
    if config["files"][name] and not _is_unchanged(path, config, name):
        raise DamagedModel(path / name, f"is damaged or is another run's (not {CONFIG}'s checksum)")


def _is_unchanged(path: Path, config: dict[str, Any], name: str) -> bool:
    digest = config.get("files", {}).get(name)
    return bool(digest) and (path / name).is_file() and file_digest(path / name).hex() == digest


def _intact_config(path: Path) -> dict[str, Any]:
    """Empty if there is none, or if it is damaged."""
    with suppress(DamagedModel):
        return model_config.read_config(path) or {}
    return {}


def _run_of_weights(path: Path) -> str | None:
    with suppress(OSError, SafetensorError), safe_open(path / WEIGHTS, "numpy") as file:
        return (file.metadata() or {}).get("run")
    return None


def _read_metrics(path: Path) -> dict[str, Any]:
    """Empty if they cannot be read."""
    with suppress(OSError, ValueError, MintoodError):
        if isinstance(metrics := read_json(path / METRICS), dict):
            return metrics
    return {}
