"""The second paper's Bi-LSTM, on word embeddings that it learns from nothing."""

from dataclasses import dataclass

from torch import Tensor, nn

from mintood.train.method import Method, Shape
from mintood.train.networks.heads import LinearHead
from mintood.train.networks.recurrent import BiLSTM
from mintood.train.networks.text import TextShape
from mintood.train.sequences import Inputs, Sequences
from mintood.train.settings import SECOND_PAPER, Settings


@dataclass(frozen=True, kw_only=True)
class WordSettings(Settings):
    embedding_width: int = 300
    width: int = 128
    dropout: float = 0.3


class Words(nn.Embedding):
    """Stands in for the text encoder. The words are its tokenizer's pieces."""

    reads_tokens = True

    def __init__(self, shape: TextShape, settings: WordSettings) -> None:
        super().__init__(shape.vocabulary, settings.embedding_width)
        # A word that training never saw keeps this value, so it should be small.
        nn.init.normal_(self.weight, std=0.1)

    def embed(self, tokens: Sequences) -> Sequences:
        return tokens.with_values(self(tokens.values[..., 0].long()))


class WordLSTM(Method):
    settings_type, text_type = WordSettings, Words
    presets = {  # noqa: RUF012
        "default": {"rate": 3e-3, "head_rate": None},
        "paper-thresholds": SECOND_PAPER | {"rate": 1e-3, "dropout": 0},
    }
    reads = needs = ("text",)

    def __init__(self, settings: WordSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.dropout = nn.Dropout(settings.dropout)
        self.lstm = BiLSTM(settings.embedding_width, settings.width, 1, settings.dropout, False)
        self.classifier = LinearHead(2 * settings.width, len(shape.labels))

    def load_pretrained(self, text_model: object) -> None:
        """It has no pretrained weights."""

    def features(self, inputs: Inputs) -> Tensor:
        words = inputs["text"]
        return self.lstm(words.with_values(self.dropout(words.values)))
