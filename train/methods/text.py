"""TEXT: the text encoder alone, fine-tuned with a linear classifier on its pooler."""

from torch import nn

from mintood.train.batches import Batch
from mintood.train.method import Method, Output, Shape
from mintood.train.networks.heads import LinearHead
from mintood.train.settings import Settings, paper


class Text(Method):
    presets = paper(rate=[2e-5, 1e-5, 2e-5], empty_text="encoded")
    reads = needs = ("text",)

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.dropout = nn.Dropout(0.1)
        self.classifier = LinearHead(shape.widths["text"], len(shape.labels))

    def forward(self, batch: Batch) -> Output:
        states = self.text(self.embed(batch)["text"])
        # OOD is scored on [CLS] before the pooler.
        return Output(states.values[:, 0], self.classifier(self.dropout(self.text.pool(states))))
