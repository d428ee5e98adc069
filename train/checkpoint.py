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

from mintood.train.method import Method
from mintood.train.model import by_group, save_tensors

log = logging.getLogger(__name__)

WORK_FOR_EACH_SAVE = 5
"""Nothing is saved until this many times the last save's duration has passed."""
SECONDS_BETWEEN_SAVES = 120
"""Within an epoch."""


class Checkpoint:
    def __init__(
        self,
        path: Path,
        network: Method,
        optimiser: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
        device: torch.device,
    ) -> None:
        self.path, self.network, self.optimiser, self.scaler = path, network, optimiser, scaler
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, torch.Tensor] = {}
        """The weights of the best epoch so far, or the mean of several."""
        self.steps = 0
        self.seconds = 0.0
        self.loss = torch.zeros((), device=device)
        """These three are of the epoch under way, and the loss is a sum."""
        gpus = torch.cuda.default_generators if device.type == "cuda" else ()
        self._generators = [torch.default_generator, *gpus[device.index or 0 :][:1]]
        self._random: dict[str, Any] = {}
        self._due = 0.0
        self._saved = time.monotonic()

    def end_epoch(self, record: dict[str, Any]) -> None:
        self.history.append(record)
        self.steps, self.seconds = 0, 0.0
        self.loss.zero_()

    def keep_as_best(self) -> None:
        self.best.clear()  # before the copy, not after it
        self.best = {name: each.clone() for name, each in self.network.state_dict().items()}

    def add_to_average(self, count: int) -> None:
        """`best` becomes the mean of `count` epochs' weights, of which the present is the last."""
        if count <= 1:
            return self.keep_as_best()
        for name, each in self.network.state_dict().items():
            if each.is_floating_point():
                self.best[name] = self.best[name].to(each.device).lerp_(each, 1 / count)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= max(self._saved + SECONDS_BETWEEN_SAVES, self._due)

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        started, loss = time.monotonic(), self.loss.item()
        if not (self.steps or self.history) or not math.isfinite(loss):
            return
        groups = {"network": self.network.state_dict(), **self.optimiser.state_dict()["state"]}
        groups["random"] = {str(at): each.get_state() for at, each in enumerate(self._generators)}
        if self.steps or self.history[-1]["averaged"] > 1 or not self.history[-1]["improved"]:
            groups["best"] = self.best
        tensors = {
            f"{group}.{name}": each.cpu()
            for group in groups
            for name, each in groups[group].items()
        }
        state = {
            "history": self.history,
            "epoch": [self.steps, self.seconds, loss],
            "scaler": self.scaler.state_dict(),
            "rng": self.network.rng.bit_generator.state,
        }
        text = json.dumps(state)
        save_tensors(self.path, tensors, {"state": text, "crc32": _checksum(text, tensors)})
        self._saved = time.monotonic()
        self._due = self._saved + WORK_FOR_EACH_SAVE * (self._saved - started)

    def restore(self) -> None:
        if not self.path.exists():
            return
        try:
            with safe_open(self.path, "pt") as file:
                text, checksum, keys = (
                    file.metadata()["state"],
                    file.metadata()["crc32"],
                    file.keys(),
                )
                tensors = {key: file.get_tensor(key).clone() for key in keys}
            if _checksum(text, tensors) != checksum:
                raise SafetensorError("its checksum differs")
        except (SafetensorError, KeyError, TypeError) as error:
            log.warning("%s is damaged (%s): training starts again.", self.path, error)
            return
        state, groups = json.loads(text), by_group(tensors.items())
        weights = groups.pop("network")
        self.network.load_state_dict(weights)
        self.history, self.best = state["history"], groups.pop("best", weights)
        self.steps, self.seconds, loss = state["epoch"]
        self.loss.fill_(loss)
        self._random = {"torch": groups.pop("random"), "numpy": state["rng"]}
        if state["scaler"]:  # only fp16 has one
            self.scaler.load_state_dict(state["scaler"])
        moments = {int(number): each for number, each in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        further = f" and {self.steps:,} more steps" if self.steps else ""
        log.info("Resuming after epoch %d%s.", len(self.history), further)

    def restore_random_draws(self) -> None:
        """Where they stood in the middle of an epoch. Call it once the epoch is seeded."""
        self.network.rng.bit_generator.state = self._random["numpy"]
        for at, generator in enumerate(self._generators):
            if str(at) in self._random["torch"]:  # the run may have begun on a CPU
                generator.set_state(self._random["torch"][str(at)])


def _checksum(text: str, tensors: dict[str, torch.Tensor]) -> str:
    crc32 = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc32 = zlib.crc32(name.encode(), crc32)
        crc32 = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc32)
    return f"{crc32:08x}"
