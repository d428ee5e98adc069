"""`mintood-extract`."""

from pathlib import Path
from typing import Any

import click
from click import option

from mintood.runtime.command import Command
from mintood.runtime.options import PATH, hardware_options, part_of, source_options
from mintood.runtime.terminal import echo
from mintood.store.features import PRESETS, feature_options

MAX_FAILED = "More failed clips than this is exit 1: 5% by default."


def _count_or_share(_: click.Context, __: click.Parameter, value: str) -> int | float:
    if value.endswith("%"):
        return click.FloatRange(0, 100)(value[:-1]) / 100
    if not value.isdecimal():
        raise click.BadParameter("give a share such as 5%, or a number of clips")
    return int(value)


@click.command(cls=Command, no_args_is_help=True)
@click.argument("source", required=False, type=PATH)
@click.argument("out", metavar="[OUT.h5]", required=False, type=PATH)
@option("--preset", type=click.Choice(PRESETS), help="The recipe.")
@option("--like", type=PATH, metavar="MODEL", help="A trained model's recipe.")
@option("--modalities", metavar="LIST", help="Some of text,video,audio.")
@feature_options()
@source_options
@option("--dry-run", is_flag=True, help="Show how SOURCE is read and what is left to do.")
@option("--limit", type=int, metavar="N", help="A trial on N clips, spread over the labels.")
@option("--show-crops", "crops", type=PATH, metavar="FILE.png", help="Draw a few clips' crops.")
@option("--download-only", is_flag=True, help="Fetch the models, for nodes with no internet.")
@option("--part", callback=part_of, metavar="I/N", help="Do part I (from 0) of N.")
@option("--ray", metavar="ADDRESS", help="Do the parts as Ray tasks.")
@option("--prune", is_flag=True, help="Accept that most of SOURCE, or a modality, is gone.")
@option("--max-failed", metavar="N|N%", callback=_count_or_share, default="5%", help=MAX_FAILED)
@hardware_options
@click.version_option(package_name="mintood")
def main(
    source: Path | None,
    out: Path | None,
    dry_run: bool,
    download_only: bool,
    crops: Path | None,
    **given: Any,
) -> None:
    """Run the text, video and audio networks once over SOURCE, into the store OUT.h5.

    SOURCE is a folder, a table or one media file. Run the same command again to resume or to
    update: only what has changed is redone, and the store keeps its recipe.
    """
    from mintood.extract import Options, download, extract, preview

    options = Options(**{name: value for name, value in given.items() if value is not None})
    if download_only:
        echo(f"Ready for use offline: {', '.join(download(source, out, options))}")
    elif source and crops:
        from mintood.extract import show_crops

        echo(f"{crops}: {show_crops(source, crops, out, options)} clips")
    elif source is None or out is None:
        raise click.UsageError("Give SOURCE and OUT.h5.")
    elif dry_run:
        echo("\n".join(preview(source, out, options)))
    else:
        summary = extract(source, out, options)
        name = out if summary.published else "Part {}/{}".format(*given["part"])
        echo(f"{name}: {summary}")
