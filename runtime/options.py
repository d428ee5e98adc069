"""The options that commands share, and the forms that options are typed in."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import click
from click import option

PATH = click.Path(path_type=Path)
existing = partial(click.Path, exists=True, path_type=Path)


def option_group(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda done, add: add(done), reversed(options), command)


def _assignments(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in value for value in values):
        raise click.BadParameter("write it as NAME=VALUE")
    pairs = (value.split("=", 1) for value in values)
    return {name.strip(): value.strip() for name, value in pairs}


assignment_option = partial(option, multiple=True, callback=_assignments, metavar="NAME=VALUE")


def part_of(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    index, _slash, count = value.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter("write it as I/N, with I from 0 to N-1")
    return int(index), int(count)


PRECISION = click.Choice(["auto", "fp32", "bf16", "fp16"])
SEGMENT = click.Choice(["subtitles", "pauses", "never"])
DOWNMIX = click.Choice(["voice", "first"])
hardware_options = option_group(
    option("--device", default="auto", help="auto, cpu, cuda or cuda:N."),
    option("--precision", type=PRECISION, default="auto", help="auto prefers bf16 or fp16."),
)
source_options = option_group(
    assignment_option(
        "--column",
        "columns",
        metavar="ROLE=NAME",
        help="Name a table's column, as in label=Emotion or file={video}_{clip}.mp4.",
    ),
    option("--media-root", type=existing(file_okay=False), help="Where the table's files are."),
    option("--segment", type=SEGMENT, help="Cut long recordings into utterances."),
    option("--downmix", type=DOWNMIX, help="Find the voice, or take the first track as it is."),
    option("--max-seconds", type=float, help="The longest clip: 600 by default."),
    option("--max-pixels", type=int, help="The largest picture: 8K by default."),
    option("--stall-seconds", type=float, help="Give up on a stuck decoder: 60 by default."),
)
