"""The one training loop."""

import logging
import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import Hardware
from mintood.runtime.progress import progress
from mintood.train.batches import Reader
from mintood.train.checkpoint import Checkpoint
from mintood.train.inference import infer
from mintood.train.method import Method
from mintood.train.metrics import classification
from mintood.train.settings import Settings
from mintood.train.task import Task

log = logging.getLogger(__name__)

USUAL_EPOCHS, LEAST_STEPS, MOST_EPOCHS = 4, 330, 60
"""Unless `epochs` is set, a small set gets more epochs, until it has had enough steps."""


def fit(
    network: Method, reader: Reader, task: Task, hardware: Hardware, path: Path, member: int = 0
) -> list[dict[str, Any]]:
    """Train, resuming from the checkpoint at `path`, and leave the weights to keep in place.

    Returns a record of each epoch. Each `member` of an ensemble has its own random draws.
    """
    settings, passes = network.settings, network.passes()
    batches = math.ceil(len(task.train) / settings.batch_size)
    epochs = settings.epochs or min(
        max(USUAL_EPOCHS, math.ceil(LEAST_STEPS / batches)), MOST_EPOCHS
    )
    steps_an_epoch = batches * len(passes)
    horizon = (settings.schedule_epochs or epochs) * steps_an_epoch
    optimiser = _optimiser(network)
    scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
    state = Checkpoint(path, network, optimiser)
    state.restore()

    while len(state.history) < epochs and not _out_of_patience(state.history, settings):
        epoch, started = len(state.history), time.perf_counter()
        # Seeded by the epoch, so that a resumed run is the run that was never stopped.
        order, network.rng, seeds = np.random.default_rng([settings.seed, epoch, member]).spawn(3)
        torch.manual_seed(int(seeds.integers(2**63)))
        network.train()
        step, total = epoch * steps_an_epoch, torch.zeros((), device=hardware.device)
        with progress(
            f"Epoch {epoch + 1}", len(task.train) * len(passes), summary=False
        ) as advance:
            for objective in passes:
                for batch in reader.shuffled(task.train, order):
                    for group in optimiser.param_groups:
                        group["lr"] = group["peak"] * rate_factor(step, horizon, settings)
                    with hardware.autocast():
                        loss = objective(batch)
                    if loss is not None:
                        _descend(loss, network, optimiser, scaler)
                        total += loss.detach()
                    step += 1
                    advance(len(batch))
        mean_loss, seconds = total.item() / batches, time.perf_counter() - started
        if not math.isfinite(mean_loss):
            raise MintoodError(
                f"The loss is not finite in epoch {epoch + 1}. Lower the settings rate and "
                "head_rate, or use --precision fp32."
            )

        dev = _on_dev(network, reader, task, hardware)
        best = max((each[f"dev_{settings.monitor}"] for each in state.history), default=-1)
        # A tie goes to the later epoch, unless it would put off early stopping.
        improved = dev[settings.monitor] > best or (
            dev[settings.monitor] == best and not settings.patience
        )
        # The first quarter is still finding its way. Early stopping asks for the best epoch.
        averages = settings.average and not settings.patience
        averaged = max(epoch + 1 - epochs // 4, 1) * averages
        state.history.append(
            {
                "member": member,
                "epoch": epoch + 1,
                "seconds": seconds,
                "clips": len(task.train),
                "loss": mean_loss,
                "dev_accuracy": dev["accuracy"],
                "dev_f1": dev["f1"],
                "improved": improved,
                "averaged": averaged,
            }
        )
        if averaged:
            state.add_to_average(averaged)
        elif improved:
            state.keep_as_best()
        state.save_if_due()
        log.info(
            "Epoch %d/%d: loss %.3f, dev accuracy %.1f, %.0f clips a second",
            *(epoch + 1, epochs, mean_loss, dev["accuracy"], len(task.train) / seconds),
        )
    network.load_state_dict(state.best)
    if (count := state.history[-1]["averaged"]) > 1:
        accuracy = _on_dev(network, reader, task, hardware)["accuracy"]
        log.info("The mean of the last %d epochs' weights: dev accuracy %.1f", count, accuracy)
    return state.history


def _on_dev(network: Method, reader: Reader, task: Task, hardware: Hardware) -> dict[str, float]:
    (outputs,) = infer([network], reader, task.dev, hardware)
    return classification(task.targets[task.dev], outputs.logits.argmax(1))


def rate_factor(step: int, horizon: int, settings: Settings) -> float:
    """Rises linearly through the warm-up; then stays, or falls linearly to 0 at the horizon."""
    warm = int(settings.warmup * horizon)
    if step < warm:
        return (step + 1) / warm
    return (
        1.0 if settings.schedule == "constant" else max(horizon - step, 0) / max(horizon - warm, 1)
    )


def _optimiser(network: Method) -> torch.optim.AdamW:
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            # Biases and LayerNorm's scales are the parameters of one dimension.
            decay = network.settings.weight_decay if parameter.dim() > 1 else 0.0
            groups[network.rate(name), decay].append(parameter)
    return torch.optim.AdamW(
        [
            {"params": each, "peak": peak, "weight_decay": decay}
            for (peak, decay), each in groups.items()
        ],
        fused=True,
    )


def _descend(
    loss: torch.Tensor,
    network: Method,
    optimiser: torch.optim.Optimizer,
    scaler: torch.amp.GradScaler,
) -> None:
    scaler.scale(loss).backward()
    scaler.unscale_(optimiser)
    if network.settings.clip_norm:
        nn.utils.clip_grad_norm_(network.parameters(), network.settings.clip_norm)
    if network.settings.clip_value:
        nn.utils.clip_grad_value_(network.parameters(), network.settings.clip_value)
    scaler.step(optimiser)
    scaler.update()
    optimiser.zero_grad()


def _out_of_patience(history: list[dict[str, Any]], settings: Settings) -> bool:
    if not settings.patience or len(history) < settings.patience:
        return False
    return not any(epoch["improved"] for epoch in history[-settings.patience :])
