"""Modules that a network has one of for each feature."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from torch import nn

Value = TypeVar("Value")


def per_feature(widths: Mapping[str, int], build: Callable[[int], nn.Module]) -> nn.ModuleDict:
    return nn.ModuleDict({name: build(width) for name, width in widths.items()})


def besides_text(by_feature: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in by_feature.items() if name != "text"}
