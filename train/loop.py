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
from mintood.runtime.signals import Stopped, check_stop, deferred_stop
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
    settings = network.settings
    batches = math.ceil(len(task.train) / settings.batch_size)
    epochs = settings.epochs or min(
        max(USUAL_EPOCHS, math.ceil(LEAST_STEPS / batches)), MOST_EPOCHS
    )
    scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
    state = Checkpoint(path, network, _optimiser(network), scaler, hardware.device)
    state.restore()
    try:
        with deferred_stop():
            while len(state.history) < epochs and not _out_of_patience(state.history, settings):
                _train_epoch(state, reader, task, hardware, epochs, member)
                _end_epoch(state, _on_dev(network, reader, task, hardware), task, epochs, member)
    except Stopped:
        state.save()
        raise
    network.load_state_dict(state.best)
    if (count := state.history[-1]["averaged"]) > 1:
        accuracy = _on_dev(network, reader, task, hardware)["accuracy"]
        log.info("The mean of the last %d epochs' weights: dev accuracy %.1f", count, accuracy)
    return state.history


def _train_epoch(
    state: Checkpoint, reader: Reader, task: Task, hardware: Hardware, epochs: int, member: int
) -> None:
    """Take the steps that `state` has not yet taken of the epoch."""
    network, epoch = state.network, len(state.history)
    settings, passes = network.settings, network.passes()
    batches = math.ceil(len(task.train) / settings.batch_size)
    steps_an_epoch = batches * len(passes)
    horizon = (settings.schedule_epochs or epochs) * steps_an_epoch
    # Seeded by the epoch, so that a resumed run is the run that was never stopped.
    order, network.rng, seeds = np.random.default_rng([settings.seed, epoch, member]).spawn(3)
    torch.manual_seed(int(seeds.integers(2**63)))
    if state.steps:
        state.restore_random_draws()
    network.train()
    left = len(task.train) * len(passes) * (steps_an_epoch - state.steps) // steps_an_epoch
    started = time.perf_counter() - state.seconds
    with progress(f"Epoch {epoch + 1}", left, summary=False) as advance:
        for number, objective in enumerate(passes):
            for batch in reader.shuffled(task.train, order, skip=state.steps - number * batches):
                factor = rate_factor(epoch * steps_an_epoch + state.steps, horizon, settings)
                for group in state.optimiser.param_groups:
                    group["lr"] = group["peak"] * factor
                with hardware.autocast():
                    loss = objective(batch)
                if loss is not None:
                    _descend(loss, network, state.optimiser, state.scaler)
                    state.loss += loss.detach()
                state.steps += 1
                state.seconds = time.perf_counter() - started
                advance(len(batch))
                check_stop()
                if state.is_overdue:
                    _check_loss(state)
                    state.save()
    _check_loss(state)  # waits for the device, and so comes before the clock
    state.seconds = time.perf_counter() - started


def _check_loss(state: Checkpoint) -> None:
    if not math.isfinite(state.loss.item()):
        raise MintoodError(
            f"The loss is not finite in epoch {len(state.history) + 1}. Lower the settings rate "
            "and head_rate, or use --precision fp32."
        )


def _end_epoch(
    state: Checkpoint, dev: dict[str, float], task: Task, epochs: int, member: int
) -> None:
    settings, epoch, clips = state.network.settings, len(state.history) + 1, len(task.train)
    best = max((each[f"dev_{settings.monitor}"] for each in state.history), default=-1)
    # A tie goes to the later epoch, unless it would put off early stopping.
    improved = dev[settings.monitor] > best or (
        dev[settings.monitor] == best and not settings.patience
    )
    # The first quarter is still finding its way. Early stopping asks for the best epoch.
    averaged = max(epoch - epochs // 4, 1) * (settings.average and not settings.patience)
    mean_loss, seconds = state.loss.item() / math.ceil(clips / settings.batch_size), state.seconds
    state.end_epoch(
        {
            "member": member,
            "epoch": epoch,
            "seconds": seconds,
            "clips": clips,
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
        *(epoch, epochs, mean_loss, dev["accuracy"], clips / seconds),
    )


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
