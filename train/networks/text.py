"""The text encoder's layers above the stored one, run on packed tokens."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mintood.train.networks.transformer import Dropouts, Layer
from mintood.train.sequences import Packing, Sequences
from mintood.train.settings import Settings

EMPTY = 2
"""The tokens of an empty text: [CLS] and [SEP]."""


@dataclass(frozen=True)
class TextShape:
    """All that is needed to rebuild the encoder without its checkpoint."""

    width: int
    stored_layer: int
    depth: int
    """Equal to `stored_layer` where the architecture is not one that can be fine-tuned."""
    heads: int = 1
    inner: int = 0
    eps: float = 1e-12
    vocabulary: int = 0
    positions: int = 0
    relative_bias: bool = False
    cls: int = 0
    sep: int = 0
    mask: int = 0


class Embeddings(nn.Module):
    def __init__(self, shape: TextShape) -> None:
        super().__init__()
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Parameter(torch.zeros(shape.positions, shape.width))
        self.segment = nn.Parameter(torch.zeros(shape.width))
        self.norm, self.dropout = nn.LayerNorm(shape.width, shape.eps), nn.Dropout(0.1)

    def forward(self, ids: Tensor) -> Tensor:
        summed = self.words(ids) + self.segment + self.positions[: ids.shape[1]]
        return self.dropout(self.norm(summed))


class TextNetwork(nn.Module):
    """`embed` gives the states at which clips are mixed, and calling it runs the layers above.

    With the setting `text_layer` it starts from token ids. The layers below that one are then
    frozen, and at 0 the embeddings are tuned too.
    """

    def __init__(self, shape: TextShape, settings: Settings) -> None:
        super().__init__()
        self.shape, self.encodes_empty = shape, settings.empty_text == "encoded"
        self.reads_tokens = settings.text_layer is not None or self.encodes_empty
        start = shape.stored_layer if settings.text_layer is None else settings.text_layer
        self.start = min(start, shape.depth)
        self.embeddings = Embeddings(shape) if self.reads_tokens else None
        dropouts = Dropouts(attention=0.1, residual=0.1)
        layer = partial(Layer, shape.width, shape.heads, shape.inner, dropouts, False, shape.eps)
        numbers = range(0 if self.reads_tokens else self.start, shape.depth)
        self.layers = nn.ModuleDict({str(number): layer() for number in numbers})
        self.pooler = nn.Linear(shape.width, shape.width)
        distances = 2 * shape.positions - 1 if shape.relative_bias else 0
        self.relative_bias: Tensor
        self.register_buffer("relative_bias", torch.zeros(shape.heads, distances))
        for frozen in self._frozen():
            frozen.requires_grad_(False)

    def train(self, mode: bool = True) -> "TextNetwork":
        super().train(mode)
        for frozen in self._frozen():
            frozen.eval()
        return self

    def embed(self, text: Sequences) -> Sequences:
        if self.embeddings is None:
            return text.with_values(text.values.float())
        ids, lengths = text.values[..., 0].long(), text.lengths
        if self.encodes_empty:
            ids = nn.functional.pad(ids, (0, max(EMPTY - ids.shape[1], 0)))
            for i, token in enumerate((self.shape.cls, self.shape.sep)):
                ids[:, i] = torch.where(text.present, ids[:, i], token)
            lengths = np.where(lengths > 0, lengths, EMPTY)
        states = Sequences(self.embeddings(ids), lengths)
        return self._run(states, range(self.start)) if self.start else states

    def forward(self, text: Sequences) -> Sequences:
        """The last layer's states, zero at padding."""
        return self._run(text, range(self.start, self.shape.depth))

    def pool(self, states: Sequences) -> Tensor:
        """BERT's pooler: tanh of a linear map of [CLS]."""
        return self.pooler(states.values[:, 0]).tanh()

    def _run(self, text: Sequences, numbers: range) -> Sequences:
        packing = Packing(text)
        states, device = packing.pack(text.values), text.values.device
        bias: Tensor | float = 0.0
        if self.shape.relative_bias:
            steps, reach = torch.arange(packing.row, device=device), self.shape.positions - 1
            bias = self.relative_bias[:, (steps - steps[:, None]).clamp(-reach, reach) + reach]
        mask = torch.where(packing.mask, bias, -torch.inf)  # else every layer would convert it
        for number in numbers:
            states = self.layers[str(number)](states, mask)
        return packing.unpack(states)

    def _frozen(self) -> list[nn.Module]:
        if self.embeddings is None or not self.start:
            return []
        return [self.embeddings, *(self.layers[str(number)] for number in range(self.start))]
