"""The state of training at the end of an epoch, from which it resumes exactly."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from mintood.train.model import by_group, save_tensors

log = logging.getLogger(__name__)

WORK_FOR_EACH_SAVE = 5
"""An epoch is not saved until this many times the last save's duration has passed."""


class Checkpoint:
    def __init__(self, path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self.path, self.network, self.optimiser = path, network, optimiser
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, torch.Tensor] = {}
        """The weights of the best epoch so far, or the mean of several."""
        self._due = 0.0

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

    def save_if_due(self) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        groups = {"network": self.network.state_dict(), **self.optimiser.state_dict()["state"]}
        if self.history[-1]["averaged"] > 1 or not self.history[-1]["improved"]:
            groups["best"] = self.best
        tensors = {
            f"{group}.{name}": each for group in groups for name, each in groups[group].items()
        }
        save_tensors(self.path, tensors, {"history": json.dumps(self.history)})
        self._due = time.monotonic() + WORK_FOR_EACH_SAVE * (time.monotonic() - started)

    def restore(self) -> None:
        if not self.path.exists():
            return
        try:
            with safe_open(self.path, "pt") as file:
                history = json.loads(file.metadata()["history"])
                keys = file.keys()
                groups = by_group((key, file.get_tensor(key).clone()) for key in keys)
        except SafetensorError as error:
            log.warning("%s is damaged (%s): training starts again.", self.path, error)
            return
        weights = groups.pop("network")
        self.network.load_state_dict(weights)
        self.history, self.best = history, groups.pop("best", weights)
        state = {int(number): moments for number, moments in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        log.info("Resuming after epoch %d.", len(history))
