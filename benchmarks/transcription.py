"""Whole jobs on clips with no transcript, beside transformers' own Whisper."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import plain
from extraction import whole_job
from inputs import random_recipe
from measure import Bench, Figure
from scipy.io import wavfile

from mintood.extract import Encoders
from mintood.extract.media.decode import SAMPLE_RATE
from mintood.extract.sources.listing import list_source

EXAMPLES = Path(__file__).parents[1] / "examples/clips"
LONG_SECONDS = 590


def figures(bench: Bench) -> Iterator[Figure]:
    """The weights and the speech are real, since Whisper's work depends on what it hears."""
    paths = {row.path for row in list_source(bench.source or EXAMPLES).rows if row.path}
    sounds = [plain.sound(Path(path)) for path in sorted(paths)[:120]]
    recipe = random_recipe(bench.models, "default", transcribe=bench.whisper, modalities="text")
    encoders = Encoders(recipe, bench.device, bench.precision)
    weights, device = recipe.model("speech").folder("--whisper"), bench.hardware.device

    def rate(name: str, clips: list[np.ndarray]) -> float:
        (folder := bench.folder / name).mkdir()
        for number, samples in enumerate(clips):  # the silence makes each copy a different file
            wavfile.write(folder / f"{number}.wav", SAMPLE_RATE, np.pad(samples, (0, number)))
        return whole_job(bench, folder, encoders)

    rate("warm", sounds[:4])
    baseline = plain.transcription(weights, sounds[:8], device)
    ours = rate("short", sounds * (8 if bench.hardware.is_gpu else 1))
    yield Figure("Transcription", "generate, a clip at a time", baseline, ours)

    recording = np.resize(np.concatenate(sounds), LONG_SECONDS * SAMPLE_RATE)
    windows = np.array_split(recording, 20)
    baseline = plain.transcription(weights, windows[:3], device) / len(windows)
    yield Figure("Transcription, 10 minutes", "the same", baseline, rate("long", [recording]))
