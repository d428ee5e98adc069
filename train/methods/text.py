"""TEXT: the text encoder alone, fine-tuned with a linear classifier, as each paper has it."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from mintood.train.method import Method, Output, Shape
from mintood.train.networks.heads import LinearHead
from mintood.train.sequences import Batch
from mintood.train.settings import SECOND_PAPER, Settings, paper

ADB = {"head": "mean", "text_layer": 11, "epochs": 100, "known_by_size": False, "threshold": "adb"}


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    head: Literal["pooler", "cls", "mean"] = "pooler"


class Text(Method):
    settings_type = TextSettings
    presets = paper(rate=[2e-5, 1e-5, 2e-5], empty_text="encoded") | {
        "paper-thresholds": SECOND_PAPER | {"head": "cls", "text_layer": 0, "rate": 2e-5},
        "paper-adb": SECOND_PAPER | ADB | {"rate": 2e-5},
    }
    reads = needs = ("text",)

    def __init__(self, settings: TextSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = shape.widths["text"]
        if settings.head == "mean":
            self.dense = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.1)
        self.classifier = LinearHead(width, len(shape.labels))

    def forward(self, batch: Batch) -> Output:
        states, head = self.text(self.embed(batch)["text"]), self.settings.head
        features = self.dense(states.mean()).relu() if head == "mean" else states.values[:, 0]
        # OOD is scored on [CLS] before the pooler.
        classified = self.text.pool(states) if head == "pooler" else features
        return Output(features, self.classifier(self.dropout(classified)))
