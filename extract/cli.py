"""`mintood-extract`."""

from pathlib import Path
from typing import Any

import click

from mintood.runtime.command import Job
from mintood.runtime.options import comma_list, hardware_options, part_of, source_options
from mintood.runtime.terminal import echo


def _layers(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    first, _dash, last = value.partition("-")
    return click.INT(first), click.INT(last or first)


def _fps(_: click.Context, __: click.Parameter, value: str | None) -> float | str | None:
    return value if value in (None, "all") else click.FLOAT(value)


def _count_or_share(_: click.Context, __: click.Parameter, value: str) -> int | float:
    if value.endswith("%"):
        return click.FloatRange(0, 100)(value[:-1]) / 100
    if not value.isdecimal():
        raise click.BadParameter("give a share such as 5%, or a number of clips")
    return int(value)


@click.command(cls=Job, no_args_is_help=True)
@click.argument("source", required=False, type=click.Path(path_type=Path))
@click.argument("out", metavar="[OUT.h5]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--preset", type=click.Choice(["default", "best", "paper", "small"]), help="The recipe."
)
@click.option(
    "--like", type=click.Path(path_type=Path), metavar="MODEL", help="A trained model's recipe."
)
@click.option("--modalities", callback=comma_list, metavar="LIST", help="Of text,video,audio.")
@click.option("--text-model", metavar="MODEL", help="A hub name or a folder.")
@click.option("--video-model", metavar="MODEL", help="The same, timm's or transformers'.")
@click.option("--audio-model", metavar="MODEL", help="The same, of WavLM's family.")
@click.option(
    "--sentence-model", metavar="MODEL|never", help="A frozen encoder's view, as `best` has."
)
@click.option(
    "--text-layer", type=int, metavar="N", help="Keep this layer; training tunes the rest."
)
@click.option("--audio-layers", callback=_layers, metavar="A-B", help="Average these layers.")
@click.option("--audio-pool", type=int, metavar="N", help="Average every N steps of 20 ms.")
@click.option("--fps", callback=_fps, metavar="N|all", help="Frames a second.")
@source_options
@click.option("--dry-run", is_flag=True, help="Show how SOURCE is read and what is left to do.")
@click.option("--download-only", is_flag=True, help="Fetch the models, for nodes with no internet.")
@click.option("--part", callback=part_of, metavar="I/N", help="Do part I (from 0) of N.")
@click.option("--ray", metavar="ADDRESS", help="Do the parts as Ray tasks.")
@click.option("--prune", is_flag=True, help="Accept that most of SOURCE, or a modality, is gone.")
@click.option(
    "--max-failed",
    default="5%",
    callback=_count_or_share,
    show_default=True,
    metavar="N|N%",
    help="More failed clips than this is exit 1.",
)
@hardware_options
@click.version_option(package_name="mintood")
def main(
    source: Path | None, out: Path | None, dry_run: bool, download_only: bool, **given: Any
) -> None:
    """Run the text, video and audio networks once over SOURCE, into the store OUT.h5.

    SOURCE is a folder, a table or one media file. Run the same command again to resume or to
    update: only what has changed is redone, and the store keeps its recipe.
    """
    from mintood.extract import Options, download, extract, preview

    options = Options(**{name: value for name, value in given.items() if value is not None})
    if download_only:
        echo(f"Ready for use offline: {', '.join(download(source, out, options))}")
    elif source is None or out is None:
        raise click.UsageError("Give SOURCE and OUT.h5.")
    elif dry_run:
        echo("\n".join(preview(source, out, options)))
    else:
        summary = extract(source, out, options)
        name = out if summary.published else "Part {}/{}".format(*given["part"])
        echo(f"{name}: {summary.clips:,} clips, {len(summary.failed):,} failed")
