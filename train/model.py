"""A trained model, and its folder: `config.json` and `model.safetensors`."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import atomic_path
from mintood.runtime.hardware import Hardware, Unfilled
from mintood.runtime.labels import normalize_label
from mintood.store import Recipe, Store
from mintood.store.model_config import WEIGHTS, require_config
from mintood.store.recipe import ordered_modalities
from mintood.train.batches import Reader
from mintood.train.calibrate import all_cases
from mintood.train.calibration import Calibration
from mintood.train.decisions import Prediction, Verdicts, judge
from mintood.train.inference import Case, Outputs, infer
from mintood.train.method import Method, Shape
from mintood.train.methods import find_method
from mintood.train.model_folder import check_file
from mintood.train.networks.text import TextShape
from mintood.train.probes import Opinions, Probe, consult
from mintood.train.settings import Settings
from mintood.train.task import OOD, UNKNOWN, presence

log = logging.getLogger(__name__)

CLIPS_AT_ONCE = 8192
LOGITS_AT_ONCE = 2_000_000
"""With many classes, fewer clips are scored at a time."""


def describe(method: str, settings: Settings, shape: Shape, recipe: Recipe) -> dict[str, Any]:
    """What `config.json` says of a model."""
    return {
        "mintood": version("mintood"),
        "method": method,
        **asdict(shape),
        "settings": asdict(settings),
        "recipe": recipe.to_json(),
    }


def reader_for(
    network: Method, store: Store, hardware: Hardware, targets: np.ndarray | None = None
) -> Reader:
    tokens = network.shape.text is not None and network.text.reads_tokens
    return Reader(store, network.shape.widths, network.settings, tokens, hardware.device, targets)


def check_recipe(ours: Recipe, store: Store, modalities: Case, whose: str) -> None:
    parts = [name for name in modalities if name in store.modalities]
    parts += ["sentence"] if ours.sentence and "text" in parts else []
    differences = [
        f"its {name} is {store.recipe.describe(name)}, and {whose} {ours.describe(name)}"
        for name in parts
        if store.recipe.identities.get(name) != ours.identities[name]
    ]
    if differences:
        raise MintoodError(
            f"{store.path} was made with another recipe: {'; '.join(differences)}. Extract its "
            "clips with the same options."
        )


def save_tensors(
    path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None
) -> None:
    with atomic_path(path) as partial:
        try:
            save_file(
                {name: each.contiguous() for name, each in tensors.items()}, partial, metadata
            )
        except SafetensorError as error:
            raise OSError(str(error)) from error


def by_group(tensors: Iterable[tuple[str, torch.Tensor]]) -> dict[str, dict[str, torch.Tensor]]:
    """Sort tensors that were saved as `GROUP.NAME`."""
    groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, tensor in tensors:
        group, _, name = key.partition(".")
        groups[group][name] = tensor
    return groups


class Examined(NamedTuple):
    """All that a decision needs to know of some clips."""

    outputs: Outputs
    opinions: Opinions
    present: np.ndarray
    has_many_cases: bool
    """Whether the clips that are to be ranked together differ in their modalities."""


@dataclass(frozen=True)
class Model:
    networks: Sequence[Method]
    """One, or the members of an ensemble."""
    calibrations: dict[Case, Calibration]
    probes: dict[str, Probe]
    recipe: Recipe
    hardware: Hardware

    @property
    def network(self) -> Method:
        return self.networks[0]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.network.shape.labels

    @property
    def modalities(self) -> Case:
        return tuple(self.network.shape.widths)

    @property
    def offered(self) -> Case:
        """The modalities that predictions give a weight for."""
        return ordered_modalities([*self.modalities, *self.network.shape.silent])

    def save(self, folder: Path, run: str) -> None:
        """`run` is the digest of the run, by which it knows the file for its own."""
        tensors = {
            f"network{member or ''}.{name}": each
            for member, network in enumerate(self.networks)
            for name, each in network.state_dict().items()
        }
        groups = {"+".join(case): each.to_arrays() for case, each in self.calibrations.items()}
        groups |= {f"probe_{kind}": asdict(probe) for kind, probe in self.probes.items()}
        for group, arrays in groups.items():
            tensors |= {f"{group}.{name}": torch.tensor(array) for name, array in arrays.items()}
        save_tensors(folder / WEIGHTS, tensors, {"run": run})

    @classmethod
    def load(cls, folder: Path, hardware: Hardware, method_file: str | None = None) -> "Model":
        config = require_config(folder)
        check_file(folder, config, WEIGHTS)
        # Loading a model never runs code that the model's own files point to.
        if config["method"].endswith(".py") and not method_file:
            raise MintoodError(
                f"{folder} needs its method's code. Pass --method {config['method']}."
            )
        kind = find_method(method_file or config["method"])
        text = config["text"] and TextShape(**config["text"])
        widths = {name: config["widths"][name] for name in ordered_modalities(config["widths"])}
        shape = Shape(tuple(config["labels"]), widths, text, tuple(config.get("silent", ())))
        lacked_by_format_1 = {"probes": False, "screen": False}
        settings = kind.settings_type.parse(lacked_by_format_1 | config["settings"])
        # A method of the user's own may draw numbers that it does not save.
        with nullcontext() if method_file else Unfilled():
            networks = [kind(settings, shape) for _ in range(settings.members)]
        try:
            groups = by_group(load_file(folder / WEIGHTS).items())
            for member, network in enumerate(networks):
                network.load_state_dict(groups.pop(f"network{member or ''}"))
            arrays = {
                group: {name: each.numpy() for name, each in tensors.items()}
                for group, tensors in groups.items()
            }
            calibrations = {
                case: Calibration.from_arrays(arrays.pop("+".join(case)))
                for case in all_cases(tuple(shape.widths))
            }
            probes = {group.removeprefix("probe_"): Probe(**each) for group, each in arrays.items()}
        except (SafetensorError, RuntimeError, KeyError, TypeError) as error:
            raise MintoodError(
                f"{folder / WEIGHTS} is damaged or is another model's "
                f"({str(error).splitlines()[0]}). Copy the folder again."
            ) from error
        for network in networks:
            hardware.place(network)
        return cls(networks, calibrations, probes, Recipe.from_json(config["recipe"]), hardware)

    def examine(self, store: Store, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Examined]]:
        """The rows in chunks, so that memory grows with neither the clips nor the classes."""
        present = presence(store, self.modalities, self.network.settings)[rows]
        has_many_cases = len(np.unique(present[present.any(1)], axis=0)) > 1
        reader = reader_for(self.network, store, self.hardware)
        size = min(CLIPS_AT_ONCE, LOGITS_AT_ONCE // len(self.labels))
        for start in range(0, len(rows), size):
            chunk, had = rows[start : start + size], present[start : start + size]
            with self.hardware.memory_guard("pass --device cpu"):
                (outputs,) = infer(self.networks, reader, chunk, self.hardware)
            if not np.isfinite(outputs.logits).all():
                raise MintoodError("The model's output is not finite. Try --precision fp32.")
            outputs.weights[~had.any(1)] *= 0
            yield chunk, Examined(outputs, consult(self.probes, store, chunk), had, has_many_cases)

    def judge(self, examined: Examined, rule: Settings) -> Verdicts:
        """`rule` is the model's settings, or a copy with another scorer or threshold."""
        return judge(*examined, self.calibrations, rule)

    def warn_if_dev_is_small(self, present: np.ndarray, rule: Settings) -> None:
        for had in np.unique(present, axis=0) if rule.threshold == "quantile" else ():
            case = tuple(compress(self.modalities, had))
            if not case or self.calibrations[case].is_extrapolated(rule.accept):
                continue
            clips = self.calibrations[case].dev_clips
            if clips / (clips + 1) < rule.accept < 1:
                log.warning(
                    "The threshold for %s rests on %d dev clips: it accepts about %.1f%% of known "
                    "clips, not %g%%.",
                    *("+".join(case), clips, 100 * clips / (clips + 1), 100 * rule.accept),
                )

    def _truth(self, label: str) -> str:
        return self._taught.get(label) or self._taught.get(normalize_label(label), UNKNOWN)

    @cached_property
    def _taught(self) -> dict[str, str]:
        """By each label and its normal form. Formats 1 and 2 may have several of one form."""
        return {normalize_label(name): name for name in self.labels} | {x: x for x in self.labels}

    def predictions(
        self, store: Store, rows: np.ndarray, outputs: Outputs, verdicts: Verdicts
    ) -> list[Prediction]:
        table = store.index.table
        predictions, modalities, unweighed = [], self.modalities, dict.fromkeys(self.offered, 0.0)
        for at, (row, decision) in enumerate(zip(rows.tolist(), verdicts.decisions, strict=True)):
            label, weights = table["label"][row], outputs.weights[at].tolist()
            predictions.append(
                Prediction(
                    id=table["id"][row],
                    label=label and self._truth(label),
                    intent=self.labels[verdicts.intents[at]],
                    confidence=float(verdicts.confidences[at]),
                    score=float(verdicts.score[at]),
                    threshold=float(verdicts.thresholds[at]),
                    decision=UNKNOWN if decision == OOD else self.labels[decision],
                    weights={}
                    if np.isnan(weights[0])
                    else unweighed | dict(zip(modalities, weights, strict=True)),
                    transcript=table["transcript"][row],
                    start=table["start"][row],
                    end=table["end"][row],
                )
            )
        return predictions
