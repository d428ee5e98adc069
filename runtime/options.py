"""The options that commands share, and the forms that options are typed in."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Several options as one decorator."""

    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def comma_list(_: click.Context, __: click.Parameter, value: str | None) -> tuple[str, ...] | None:
    return None if value is None else tuple(word.strip() for word in value.split(","))


def assignments(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in value for value in values):
        raise click.BadParameter("write it as NAME=VALUE")
    pairs = (value.split("=", 1) for value in values)
    return {name.strip(): value.strip() for name, value in pairs}


def part_of(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    index, _slash, count = value.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter("write it as I/N, with I from 0 to N-1")
    return int(index), int(count)


hardware_options = together(
    click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N."),
    click.option(
        "--precision",
        type=click.Choice(["auto", "fp32", "bf16", "fp16"]),
        default="auto",
        help="By default, half precision where the hardware has it.",
    ),
)
source_options = together(
    click.option(
        "--column",
        "columns",
        multiple=True,
        callback=assignments,
        metavar="ROLE=NAME",
        help="Name a table's column, as in label=Emotion.",
    ),
    click.option(
        "--media-root",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where the table's files are.",
    ),
    click.option(
        "--transcribe", metavar="MODEL|never", help="Whisper, for clips with no transcript."
    ),
    click.option("--language", metavar="CODE", help="What is spoken. Detected by default."),
    click.option(
        "--segment",
        type=click.Choice(["subtitles", "pauses", "never"]),
        help="Cut long recordings into utterances.",
    ),
    click.option("--max-seconds", type=float, help="The longest clip: 600 by default."),
    click.option("--max-pixels", type=int, help="The largest picture: 8K by default."),
    click.option("--stall-seconds", type=float, help="Give up on a stuck decoder: 60 by default."),
)
