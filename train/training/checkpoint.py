"""The state of training after some step, from which it resumes exactly."""

import json
import logging
import math
import time
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch.optim import Optimizer

from mintood.runtime.files import atomic_path
from mintood.runtime.hardware import Hardware
from mintood.train.method import Method
from mintood.train.openset.calibration import by_prefix

log = logging.getLogger(__name__)

WORK_PER_SAVE = 5
"""Nothing is saved until this many times the last save's duration has passed."""
SECONDS_BETWEEN_SAVES = 120
"""Within an epoch."""

History = list[dict[str, Any]]
"""A record of each epoch."""


class Checkpoint:
    def __init__(
        self, path: Path, network: Method, optimiser: Optimizer, hardware: Hardware
    ) -> None:
        self.path, self.network, self.optimiser = path, network, optimiser
        device = hardware.device
        self.scaler = torch.amp.GradScaler(device.type, enabled=hardware.dtype == torch.float16)
        self.history: History = []
        self.best: dict[str, torch.Tensor] = {}
        """The weights of the best epoch so far, or the mean of several."""
        self.steps = 0
        self.seconds = 0.0
        self.loss = torch.zeros((), device=device)
        """`steps`, `seconds` and the summed `loss` are those of the epoch under way."""
        gpus = torch.cuda.default_generators if device.type == "cuda" else ()
        self._generators = [torch.default_generator, *gpus[device.index or 0 :][:1]]
        self._random: dict[str, Any] = {}
        self._due = 0.0
        self._saved = time.monotonic()

    def end_epoch(self, record: dict[str, Any]) -> None:
        self.history.append(record)
        self.steps, self.seconds = 0, 0.0
        self.loss.zero_()
        if record["averaged"] > 1:  # the running mean of so many epochs
            for name, tensor in self.network.state_dict().items():
                if tensor.is_floating_point():
                    mean = self.best[name].to(tensor.device)
                    self.best[name] = mean.lerp_(tensor, 1 / record["averaged"])
        elif record["averaged"] or record["improved"]:
            self.best.clear()  # before the copy, not after it
            self.best = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= max(self._saved + SECONDS_BETWEEN_SAVES, self._due)

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        started = time.monotonic()
        loss = self.loss.item()
        if not (self.steps or self.history) or not math.isfinite(loss):
            return
        groups = {"network": self.network.state_dict(), **self.optimiser.state_dict()["state"]}
        groups["random"] = {str(i): rng.get_state() for i, rng in enumerate(self._generators)}
        if self.steps or self.history[-1]["averaged"] > 1 or not self.history[-1]["improved"]:
            groups["best"] = self.best
        tensors = {
            f"{group}.{name}": tensor.cpu()
            for group in groups
            for name, tensor in groups[group].items()
        }
        state = {
            "history": self.history,
            "epoch": [self.steps, self.seconds, loss],
            "scaler": self.scaler.state_dict(),
            "rng": self.network.rng.bit_generator.state,
        }
        text = json.dumps(state)
        save_tensors(self.path, tensors, {"state": text, "crc32": checksum(text, tensors)})
        self._saved = time.monotonic()
        self._due = self._saved + WORK_PER_SAVE * (self._saved - started)

    def restore(self) -> None:
        if not self.path.exists():
            return
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata()
                tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
            if checksum(metadata["state"], tensors) != metadata["crc32"]:
                raise SafetensorError("its checksum differs")
        except (SafetensorError, KeyError, TypeError) as error:
            log.warning("%s is damaged (%s): training starts again.", self.path, error)
            return
        state = json.loads(metadata["state"])
        groups = by_prefix(tensors)
        weights = groups.pop("network")
        self.network.load_state_dict(weights)
        self.history = state["history"]
        self.best = groups.pop("best", weights)
        self.steps, self.seconds, loss = state["epoch"]
        self.loss.fill_(loss)
        self._random = {"torch": groups.pop("random"), "numpy": state["rng"]}
        if state["scaler"]:  # only fp16 has one
            self.scaler.load_state_dict(state["scaler"])
        moments = {int(number): saved for number, saved in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        further = f" and {self.steps:,} more steps" if self.steps else ""
        log.info("Resuming after epoch %d%s.", len(self.history), further)

    def restore_random_draws(self) -> None:
        """Where they stood in the middle of an epoch. Call it once the epoch is seeded."""
        self.network.rng.bit_generator.state = self._random["numpy"]
        for i, generator in enumerate(self._generators):
            if str(i) in self._random["torch"]:  # the run may have begun on a CPU
                generator.set_state(self._random["torch"][str(i)])


def save_tensors(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> None:
    with atomic_path(path) as partial:
        try:
            save_file({name: tensors[name].contiguous() for name in tensors}, partial, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def checksum(text: str, tensors: dict[str, torch.Tensor]) -> str:
    crc32 = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc32 = zlib.crc32(name.encode(), crc32)
        crc32 = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc32)
    return f"{crc32:08x}"
