"""`--show-crops`: one picture of what the video encoder would see of a few clips."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Event

import numpy as np
from PIL import Image, ImageDraw

from mintood.extract.encoders import Encoders
from mintood.extract.media.decode import DecodeRequest, FrameFormat, Frames, divide_cores
from mintood.extract.media.ffmpeg_process import ClipError
from mintood.extract.media.speaker import decode_frames
from mintood.extract.options import Options
from mintood.extract.pipeline.pool import stream
from mintood.extract.pipeline.task import media_features
from mintood.extract.plan import make_plan
from mintood.extract.recipes import pin_models
from mintood.extract.sources.rows import Row
from mintood.extract.sources.trial import spread
from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.files import real_path
from mintood.runtime.outputs import check_output, open_output

log = logging.getLogger(__name__)

CLIPS, MAX_CLIPS, FRAMES, SECONDS = 12, 100, 8, 20
SIZE, CAPTION = 128, 20
"""In pixels."""
KIND = "crops"
FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg"}


def show_crops(
    source: str | PathLike[str],
    picture: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    options: Options | None = None,
) -> int:
    """Write `picture`, with a line for each of a few clips, and return their number.

    The recipe is that of the store `out`, if it exists. Nothing is extracted.
    """
    path, options = Path(picture), options or Options()
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"{path} must end in .png or .jpg: the crops are shown in one picture.")
    check_output(path, KIND)
    plan = make_plan(Path(source), real_path(out) if out else None, replace(options, limit=None))
    rows = [
        x for x in plan.rows if x.path and "video" in media_features(plan.recipe, x.file, False)
    ]
    rows = [rows[at] for at in spread(rows, min(options.limit or CLIPS, MAX_CLIPS))]
    lines = {}
    if rows:
        recipe = pin_models(plan.recipe, ["video"], options, plan.existing)
        wanted = Encoders(recipe, "cpu", "fp32")["video"].frame_format._replace(size=SIZE)

        def draw(number: int, cancelled: Event) -> Iterator[tuple[int, Image.Image]]:
            try:
                if chunks := _frames(rows[number], wanted, options, cancelled):
                    yield number, _line(rows[number], chunks, wanted)
            except ClipError as error:
                log.warning("%s failed: %s", rows[number].id, error)

        with closing(stream(draw, range(len(rows)), divide_cores(len(rows))[0], 8)) as results:
            lines = dict(filter(None, results))
    if not lines:
        raise MintoodError(f"No clip of {source} has a picture to crop.")
    with open_output(path, KIND) as file:
        sheet = np.vstack([np.asarray(lines[number]) for number in sorted(lines)])
        Image.fromarray(sheet).save(file, FORMATS[path.suffix.lower()])
    return len(lines)


def _frames(row: Row, wanted: FrameFormat, options: Options, cancelled: Event) -> list[Frames]:
    last = (row.start or 0) + min(SECONDS, options.max_seconds)
    span = row.start, min(row.end or last, last)
    request = DecodeRequest(row.path or "", *span, wanted, channel=row.channel)
    return [x for x in decode_frames(request, options, cancelled) if isinstance(x, Frames)]


def _line(row: Row, chunks: list[Frames], wanted: FrameFormat) -> Image.Image:
    frames = np.concatenate([chunk.pixels for chunk in chunks])
    shown = frames[np.linspace(0, len(frames) - 1, min(FRAMES, len(frames))).round().astype(int)]
    line = Image.new("RGB", (FRAMES * SIZE, CAPTION + SIZE), "white")
    line.paste(Image.fromarray(np.hstack([*shown])), (0, CAPTION))
    lacks_face = wanted.face and not any(chunk.has_face for chunk in chunks)
    caption = " - ".join(filter(None, ["no face" * lacks_face, row.id, row.label]))
    ImageDraw.Draw(line).text((4, 3), " ".join(caption.split())[:200], "black", font_size=13)
    return line
