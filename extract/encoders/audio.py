"""Sound to the mean of some layers of WavLM, wav2vec 2.0 or HuBERT."""

import math
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoFeatureExtractor

from mintood.extract.encoders.batching import Pending, in_order, similar_lengths
from mintood.extract.media.decode import SAMPLE_RATE
from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import BatchLimit, Hardware, to_device, to_host_async
from mintood.runtime.pretrained import load_pretrained, loading
from mintood.store.recipe import Config

WINDOW_SECONDS = 20
"""Attention's memory grows with the square of the length, so longer clips go in equal windows."""
ARCHITECTURES = ("wavlm", "wav2vec2", "hubert", "unispeech", "unispeech-sat")

# WavLM gives torch a boolean mask beside its position bias. The result is right.
warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask and attn_mask")


class AudioEncoder:
    def __init__(self, folder: Path, recipe: Config, hardware: Hardware) -> None:
        with loading(folder):
            config = AutoConfig.from_pretrained(folder, local_files_only=True)
        if config.model_type not in ARCHITECTURES:
            raise MintoodError(
                f"{recipe['model'].name} is a {config.model_type} model. Give --audio-model one of "
                f"these kinds: {', '.join(ARCHITECTURES)}."
            )
        self.normalise = False
        if any(folder.glob("*processor_config.json")):
            with loading(folder):
                self.normalise = AutoFeatureExtractor.from_pretrained(folder).do_normalize
        first, last = recipe["layers"]
        self.keeps_last_layer = last == config.num_hidden_layers
        config.num_hidden_layers = last
        self.model = load_pretrained(folder, config=config, dtype=torch.float32)
        positions = self.model.encoder.pos_conv_embed.conv
        if parametrize.is_parametrized(positions):  # else its weight is recomputed in every pass
            parametrize.remove_parametrizations(positions, "weight")
        hardware.move(self.model, hardware.dtype)
        self._local = threading.local()
        for layer in self.model.encoder.layers[first - 1 :]:
            layer.register_forward_hook(self._collect_states)

        strides, kernels = config.conv_stride, config.conv_kernel
        self.hop = math.prod(strides)
        reaches = [(size - 1) * math.prod(strides[:i]) for i, size in enumerate(kernels)]
        self.receptive_field = 1 + sum(reaches)
        self.pool = recipe["pool"]
        self.hardware = hardware
        self.limit = BatchLimit(hardware.batch_size(64, 4))
        self.batch_steps = 16384 if hardware.is_gpu else 1024

    def _collect_states(self, _layer: Any, _inputs: Any, output: Any) -> None:
        self._local.states.append(output[0] if isinstance(output, tuple) else output)

    def windows(self, samples: np.ndarray) -> list[np.ndarray]:
        """Cut a clip so that its windows' steps, joined, are as many as the whole clip's."""
        if self.normalise:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        samples = np.pad(samples, (0, max(self.receptive_field - len(samples), 0)))
        steps = (len(samples) - self.receptive_field) // self.hop + 1
        count = math.ceil(steps * self.hop / (WINDOW_SECONDS * SAMPLE_RATE))
        window_steps = math.ceil(steps / count / self.pool) * self.pool
        starts = range(0, steps * self.hop, window_steps * self.hop)
        length = window_steps * self.hop + self.receptive_field - 1
        return [samples[start : start + length] for start in starts]

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        steps = [(len(piece) - self.receptive_field) // self.hop + 1 for piece in pieces]
        groups = [
            (group, to_host_async(self._encode([pieces[i] for i in group]).half()))
            for group in similar_lengths(steps, self.batch_steps)
        ]
        return in_order(groups, [math.ceil(length / self.pool) for length in steps])

    def _encode(self, windows: list[np.ndarray]) -> torch.Tensor:
        device, dtype = self.hardware.device, self.hardware.dtype
        # The first convolution is normalised over time, padding included: it takes a clip alone.
        sounds = (to_device(window, device).to(dtype)[None] for window in windows)
        frames = [self.model.feature_extractor(sound)[0].T for sound in sounds]
        lengths = np.array([[len(steps)] for steps in frames])
        mask = to_device(np.arange(lengths.max()) < lengths, device)
        projected = self.model.feature_projection(pad_sequence(frames, batch_first=True))
        states = self._local.states = []
        output = self.model.encoder(
            projected[0] if isinstance(projected, tuple) else projected,
            attention_mask=mask if lengths.min() < lengths.max() else None,
        )
        if self.keeps_last_layer:  # large models close with a LayerNorm
            states[-1] = output.last_hidden_state
        mean = torch.stack(states).mean(0, dtype=torch.float32)
        return self._pooled(mean.masked_fill(~mask[..., None], 0)) / self._pooled(mask[..., None])

    def _pooled(self, values: torch.Tensor) -> torch.Tensor:
        padded = F.pad(values, (0, 0, 0, -values.shape[1] % self.pool))
        return padded.unflatten(1, (-1, self.pool)).sum(2)
