"""TCL-MAP: MAG-BERT with a prompt made from video and audio, and a contrast with the label's words.

Zhou et al., "Token-Level Contrastive Learning with Modality-Aware Prompting for Multimodal Intent
Recognition". The encoder reads:  [CLS] text, prompt, label slots [SEP].
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.runtime.errors import UsageError
from mintood.runtime.hardware import to_device
from mintood.train.method import Method, Output, Shape
from mintood.train.networks.alignment import AdaptationGate, SimilarityAligner
from mintood.train.networks.crossmodal import Stack, resize
from mintood.train.networks.heads import LinearHead
from mintood.train.networks.losses import contrastive
from mintood.train.networks.per_feature import besides_text, per_feature
from mintood.train.networks.recurrent import at_steps
from mintood.train.networks.text import TextNetwork
from mintood.train.networks.transformer import Dropouts
from mintood.train.sequences import Batch, Inputs, Sequences
from mintood.train.settings import Settings, paper


@dataclass(frozen=True, kw_only=True)
class TCLMAPSettings(Settings):
    prompt_steps: int = 3
    label_steps: int = 2
    aligned_steps: int = 8
    width: int | None = 64
    similarity_width: int = 64
    heads: int = 2
    layers: int = 1
    beta: float = 0.5
    gate_dropout: float = 0.1
    tau: float = 0.5
    contrast_weight: float = 0.1
    second_encoder: bool = False


class Prompter(nn.Module):
    """Learned vectors that attend to a clip, with keys from its video and values from its audio."""

    def __init__(self, settings: TCLMAPSettings, shape: Shape) -> None:
        super().__init__()
        text = shape.widths["text"]
        width, sizes = settings.width or text, (settings.aligned_steps, settings.similarity_width)
        self.context = nn.Parameter(nn.init.trunc_normal_(torch.empty(settings.prompt_steps, text)))
        self.aligners = per_feature(shape.widths, lambda w: SimilarityAligner(w, text, *sizes))
        self.sources = per_feature(
            besides_text(shape.widths),
            lambda stored: nn.Sequential(*_normed_linear(stored, width), nn.LayerNorm(width)),
        )
        self.base, self.narrow = _normed_linear(text, text), resize(text, width)
        dropouts = Dropouts(attention=0.1, residual=0.1)
        self.stack = Stack(width, settings.layers, settings.heads, dropouts, 0.2, scaled=True)
        self.out, self.gain = _normed_linear(width, text), nn.Parameter(torch.full((text,), 1e-4))

    def forward(self, inputs: Inputs) -> Tensor:
        """(clips, prompt steps, the text's width)."""
        context = self.context[None]
        base = self.base(context).float().expand(len(inputs["text"].lengths), -1, -1)
        if not self.sources:
            return base
        guides = self.aligners["text"](_unpadded(context), context)
        sources = [
            _unpadded(project(self.aligners[name](inputs[name], guides)))
            for name, project in self.sources.items()
        ]
        return base + self.gain * self.out(self.stack(_unpadded(self.narrow(base)), *sources))


class TCLMAP(Method):
    settings_type = TCLMAPSettings
    # With empty_text=encoded the text network reads token ids, yet tunes from the stored layer.
    presets = {"default": {"empty_text": "encoded"}} | paper(
        rate=[2e-5, 3e-5, 3e-5],
        weight_decay=0.1,
        clip_value=[None, 0.4, 0.4],
        empty_text="encoded",
        label_steps=[4, 3, 3],
        aligned_steps=[37, 76, 50],
        width=None,
        similarity_width=256,
        heads=8,
        layers=5,
        beta=0.006,
        gate_dropout=[0.5, 0.4, 0.4],
        tau=[0.5, 0.07, 0.07],
        contrast_weight=1,
        second_encoder=True,
    )
    needs = ("text",)
    settings: TCLMAPSettings

    def __init__(self, settings: TCLMAPSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        if not self.text.reads_tokens:
            raise UsageError("TCL-MAP reads token ids: keep empty_text=encoded, or set text_layer.")
        self.second = TextNetwork(self.text.shape, settings) if settings.second_encoder else None
        self.prompter = Prompter(settings, shape)
        self.gate = AdaptationGate(
            shape.widths, settings.aligned_steps, settings.beta, settings.gate_dropout
        )
        self.dropout = nn.Dropout(0.1)
        self.classifier = LinearHead(shape.widths["text"], len(shape.labels))
        self.label_tokens: Tensor
        """(classes, label steps): each label's word pieces, cut or filled up with [MASK]."""
        slots = len(shape.labels), settings.label_steps
        self.register_buffer("label_tokens", torch.full(slots, self.text.shape.mask))

    def load_pretrained(self, text_model: Path) -> None:
        from mintood.train.networks.text_checkpoint import tokenize

        super().load_pretrained(text_model)
        if self.second:
            self.second.load_state_dict(self.text.state_dict())
        names = [label.replace("_", " ") for label in self.shape.labels]
        for slots, pieces in zip(self.label_tokens, tokenize(text_model, names), strict=True):
            slots[: len(pieces)] = torch.tensor(pieces[: len(slots)])

    def forward(self, batch: Batch) -> Output:
        states, _ = self._read(batch)
        features = self.text.pool(states).float()
        return Output(features, self.classifier(features))

    def loss(self, batch: Batch) -> Tensor:
        """CE, and a contrast between the label slots when masked and when holding the label."""
        masked, prompt = self._read(batch)
        encoder, label = self.second or self.text, self.label_tokens[batch.targets]
        with torch.set_grad_enabled(torch.is_grad_enabled() and encoder is self.second):
            labelled = encoder(self._sentence(encoder, batch.inputs["text"], prompt, label))
        slots = masked.lengths[:, None] - 2 - np.arange(self.settings.label_steps)
        first, second = (at_steps(seq.values, slots).mean(1) for seq in (masked, labelled))
        alone = torch.arange(len(batch), device=first.device)
        logits = self.classifier(self.dropout(self.text.pool(masked)))
        contrast = contrastive(first, second, alone, self.settings.tau)
        return F.cross_entropy(logits, batch.targets) + self.settings.contrast_weight * contrast

    def rate(self, parameter: str) -> float:
        return self.settings.rate if parameter.startswith("second.") else super().rate(parameter)

    def _read(self, batch: Batch) -> tuple[Sequences, Tensor]:
        """The last layer's states with the label slots masked, and the prompt."""
        tokens = batch.inputs["text"]
        inputs = {"text": tokens, **self.embed(Batch(besides_text(batch.inputs), batch.labels))}
        prompt = self.prompter(inputs)
        slots = len(batch), self.settings.label_steps
        masks = self.label_tokens.new_full(slots, self.text.shape.mask)
        sentence = self._sentence(self.text, tokens, prompt, masks)
        return self.text(self.gate(sentence, inputs)), prompt

    def _sentence(
        self, encoder: TextNetwork, tokens: Sequences, prompt: Tensor, label: Tensor
    ) -> Sequences:
        """The states that `encoder`'s tuned layers start from. `label` is (clips, label steps)."""
        shape = encoder.shape
        tail = F.pad(F.pad(label, (prompt.shape[1], 0), value=shape.mask), (0, 1), value=shape.sep)
        starts = np.clip(tokens.lengths - 1, 1, shape.positions - tail.shape[1])
        lengths = starts + tail.shape[1]
        ids = F.pad(tokens.values.long(), (0, 0, 0, tail.shape[1]))[:, : lengths.max()]
        ids[:, 0] = shape.cls
        states = encoder.embed(Sequences(_overwritten(ids, starts, tail[..., None]), lengths))
        return states.with_values(_overwritten(states.values, starts, prompt))


def _normed_linear(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(before), nn.Linear(before, after))


def _unpadded(values: Tensor) -> Sequences:
    return Sequences(values, np.full(len(values), values.shape[1]))


def _overwritten(values: Tensor, starts: np.ndarray, block: Tensor) -> Tensor:
    """`values` with each clip's `block` written from its own start."""
    steps = to_device(starts[:, None] + np.arange(block.shape[1]), values.device)
    return values.scatter(1, steps[..., None].expand_as(block), block.to(values.dtype))
