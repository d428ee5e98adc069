"""The one training loop."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import nn

from mintood.runtime.errors import MintoodError
from mintood.runtime.progress import progress
from mintood.runtime.signals import Stopped, check_stop, deferred_stop
from mintood.train.data.batches import BatchLoader
from mintood.train.data.dataset import Dataset
from mintood.train.method import Method
from mintood.train.settings import Settings
from mintood.train.training.checkpoint import Checkpoint, History
from mintood.train.training.half_weights import HalfWeights
from mintood.train.training.inference import infer

log = logging.getLogger(__name__)

DEFAULT_EPOCHS, MIN_STEPS, MAX_EPOCHS = 4, 330, 60
"""Unless `epochs` is set, a small set gets more epochs, until it has had enough steps."""
STANDARDISER_CLIPS = 1024


def fit(network: Method, loader: BatchLoader, dataset: Dataset, path: Path, member: int) -> History:
    """Train, resuming from the checkpoint at `path`, and leave the weights to keep in place.

    Each `member` of an ensemble has its own random draws.
    """
    settings = network.settings
    batches = math.ceil(len(dataset.train) / settings.batch_size)
    enough = max(DEFAULT_EPOCHS, math.ceil(MIN_STEPS / batches))
    epochs = settings.epochs or min(enough, MAX_EPOCHS)
    state = Checkpoint(path, network, _optimiser(network), loader.hardware)
    state.restore()
    try:
        with deferred_stop():
            while len(state.history) < epochs and not _out_of_patience(state.history, settings):
                _train_epoch(state, loader, dataset.train, epochs, member)
                _end_epoch(state, loader, dataset, epochs, member)
    except Stopped:
        state.save()
        raise
    network.load_state_dict(state.best)
    return state.history


def fit_standardisers(networks: Sequence[Method], loader: BatchLoader, train: np.ndarray) -> None:
    for name, standardiser in networks[0].standardisers.items():
        rows = train[loader.data.steps(name)[train] > 0]
        alone = replace(loader, widths={name: loader.widths[name]})
        batches = alone.by_length(rows[:: len(rows) // STANDARDISER_CLIPS + 1])
        standardiser.fit(batch.inputs[name] for _, batch in batches)  # type: ignore[operator]
    for network in networks[1:]:
        network.standardisers.load_state_dict(networks[0].standardisers.state_dict())


def _train_epoch(
    state: Checkpoint, loader: BatchLoader, rows: np.ndarray, epochs: int, member: int
) -> None:
    """Take the steps that `state` has not yet taken of the epoch."""
    network, epoch = state.network, len(state.history)
    settings, passes = network.settings, network.passes()
    batches = math.ceil(len(rows) / settings.batch_size)
    steps_per_epoch = batches * len(passes)
    horizon = (settings.schedule_epochs or epochs) * steps_per_epoch
    # Seeded by the epoch, so that a resumed run is the run that was never stopped.
    order, network.rng, seeds = np.random.default_rng([settings.seed, epoch, member]).spawn(3)
    torch.manual_seed(int(seeds.integers(2**63)))
    if state.steps:
        state.restore_random_draws()
    network.train()
    half_weights = HalfWeights(network, loader.hardware.dtype)
    left = len(rows) * len(passes) * (steps_per_epoch - state.steps) // steps_per_epoch
    started = time.perf_counter() - state.seconds
    with progress(f"Epoch {epoch + 1}", left, summary=False) as advance:
        for number, objective in enumerate(passes):
            for batch in loader.shuffled(rows, order, skip=state.steps - number * batches):
                factor = rate_factor(epoch * steps_per_epoch + state.steps, horizon, settings)
                for group in state.optimiser.param_groups:
                    group["lr"] = group["peak"] * factor
                with loader.hardware.autocast(), half_weights.in_place():
                    loss = objective(batch)
                if loss is not None:
                    _optimiser_step(state, loss)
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
    state: Checkpoint, loader: BatchLoader, dataset: Dataset, epochs: int, member: int
) -> None:
    """Test on dev, record the epoch, and keep or average its weights."""
    settings = state.network.settings
    truth = dataset.targets[dataset.dev]
    predicted = infer([state.network], loader, dataset.dev)[0].logits.argmax(1)
    epoch, clips = len(state.history) + 1, len(dataset.train)
    record: dict[str, Any] = {"member": member, "epoch": epoch, "seconds": state.seconds}
    record["clips"] = clips
    record["loss"] = state.loss.item() / math.ceil(clips / settings.batch_size)
    record["dev_accuracy"] = 100 * float((truth == predicted).mean())
    record["dev_f1"] = 100 * float(f1_score(truth, predicted, average="macro", zero_division=0))
    key = f"dev_{settings.monitor}"
    best = max((earlier[key] for earlier in state.history), default=-1)
    # A tie goes to the later epoch, unless it would put off early stopping.
    record["improved"] = record[key] > best or (record[key] == best and not settings.patience)
    # Weights are averaged after the first quarter, unless early stopping wants the best epoch.
    record["averaged"] = max(epoch - epochs // 4, 1) * (settings.average and not settings.patience)
    state.end_epoch(record)
    state.save_if_due()
    log.info(
        "Epoch %d/%d: loss %.3f, dev accuracy %.1f, %.0f clips a second",
        *(epoch, epochs, record["loss"], record["dev_accuracy"], clips / record["seconds"]),
    )


def rate_factor(step: int, horizon: int, settings: Settings) -> float:
    """Rises linearly through the warm-up; then stays, or falls linearly to 0 at the horizon."""
    warm = int(settings.warmup * horizon)
    if step < warm:
        return (step + 1) / warm
    decayed = max(horizon - step, 0) / max(horizon - warm, 1)
    return 1.0 if settings.schedule == "constant" else decayed


def _optimiser(network: Method) -> torch.optim.AdamW:
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            # Biases and LayerNorm's scales are the parameters of one dimension.
            decay = network.settings.weight_decay if parameter.dim() > 1 else 0.0
            groups[network.rate(name), decay].append(parameter)
    options = [{"params": groups[key], "peak": key[0], "weight_decay": key[1]} for key in groups]
    return torch.optim.AdamW(options, fused=True)


def _optimiser_step(state: Checkpoint, loss: torch.Tensor) -> None:
    network, optimiser, scaler = state.network, state.optimiser, state.scaler
    scaler.scale(loss).backward()
    scaler.unscale_(optimiser)
    if network.settings.clip_norm:
        nn.utils.clip_grad_norm_(network.parameters(), network.settings.clip_norm)
    if network.settings.clip_value:
        nn.utils.clip_grad_value_(network.parameters(), network.settings.clip_value)
    scaler.step(optimiser)
    scaler.update()
    optimiser.zero_grad()
    state.loss += loss.detach()


def _out_of_patience(history: History, settings: Settings) -> bool:
    if not settings.patience or len(history) < settings.patience:
        return False
    return not any(epoch["improved"] for epoch in history[-settings.patience :])
