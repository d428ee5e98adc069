"""Building a method's networks for a dataset, with the text encoder's pretrained weights."""

from dataclasses import replace

import torch

from mintood.runtime.errors import MintoodError
from mintood.train.data.dataset import Dataset
from mintood.train.method import Method, Shape
from mintood.train.settings import Settings


def build_networks(
    method: type[Method],
    settings: Settings,
    dataset: Dataset,
    shape: Shape,
    text_model: str | None,
) -> list[Method]:
    """One for each member. `text_model` says where the text encoder is, if it has moved."""
    data = dataset.data
    folder = text = None
    if "text" in shape.widths:
        from mintood.train.networks.text_checkpoint import read_shape

        weights = data.recipe.model("text").moved_to(text_model)
        folder = weights.checked_folder("--text-model")
        text = read_shape(folder, data.recipe["text"]["layer"])
    shape = replace(shape, text=text)
    networks = []
    for member in range(settings.members):
        torch.manual_seed(settings.seed + (member << 24))
        networks.append(network := method(settings, shape))
        if folder and text:
            if network.text.reads_tokens and not text.vocabulary:
                raise MintoodError(
                    f"These settings run {weights.name} from its token ids, which only BERT's "
                    "family allows. Use the default preset, or extract with another --text-model."
                )
            network.load_pretrained(folder)
    return networks
