"""What the benchmarks run on: encoders with random weights, clips, and a store."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import joblib
import numpy as np
import transformers

from mintood.extract import Encoders, Options
from mintood.extract.pipeline.text_pass import TextPass
from mintood.extract.recipes import choose_recipe, pin_models
from mintood.store import Recipe
from mintood.store.publish import build_index, publish
from mintood.store.record import Record
from mintood.store.shards import Shards

WORDS = [f"w{number}" for number in range(1000)]
FACE = Path(__file__).with_name("face.png")
"""A drawing that the detector takes for a real one."""


def save_encoders(folder: Path, tiny: bool = False) -> dict[str, str]:
    """Models with random weights, of the default sizes or tiny, by feature."""
    layers: dict[str, Any] = {}
    convolutions: dict[str, Any] = {}
    swin: dict[str, Any] = {"embed_dim": 128, "depths": [2, 2, 18, 2], "num_heads": [4, 8, 16, 32]}
    whisper = {"d_model": 512, "layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    if tiny:
        whisper = {"d_model": 16, "layers": 4, "attention_heads": 2, "ffn_dim": 32}
        layers = {
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 64,
        }
        convolutions = {"conv_dim": [8] * 7}
        swin = {
            "image_size": 32,
            "window_size": 4,
            "embed_dim": 16,
            "depths": [1],
            "num_heads": [1],
        }
    transformers.logging.disable_progress_bar()
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "text")
    transformers.BertModel(transformers.BertConfig(**layers)).save_pretrained(folder / "text")
    wavlm = transformers.WavLMModel(transformers.WavLMConfig(**layers, **convolutions))
    wavlm.save_pretrained(folder / "audio")
    config = transformers.SwinConfig(**swin)
    transformers.SwinModel(config).save_pretrained(folder / "video")
    processor = transformers.ViTImageProcessor(size=config.image_size, resample=3)
    processor.save_pretrained(folder / "video")
    sizes: dict[str, Any] = {"d_model": whisper.pop("d_model")}
    sizes |= {f"{part}_{key}": whisper[key] for part in ("encoder", "decoder") for key in whisper}
    transformers.WhisperModel(transformers.WhisperConfig(**sizes)).save_pretrained(folder / "voice")
    transformers.WhisperFeatureExtractor().save_pretrained(folder / "voice")
    return {name: str(folder / name) for name in ("text", "video", "audio", "voice")}


def random_recipe(models: dict[str, str], preset: str, **given: Any) -> Recipe:
    """A preset's recipe, on models that need no download."""
    names = models.keys() & Recipe.preset(preset).features
    given = {f"{name}_model": models[name] for name in names} | {"transcribe": "never"} | given
    recipe = choose_recipe(options := Options(preset=preset, **given), None)
    return pin_models(recipe, recipe.features, options)


def make_clips(folder: Path, count: int, size: str = "1280x720", seconds: float = 3) -> list[Path]:
    """H.264 with AAC, of a swaying face on a test card. Each has its own sound and a transcript."""
    folder.mkdir()
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error"]
    picture, clips = folder / ".picture.mp4", [folder / f"{number}.mp4" for number in range(count)]
    scene = f"testsrc2=size={size}:rate=25[card];[card][0]overlay=W/3+20*sin(3*t):H/5"
    options = f"-filter_complex {scene} -t {seconds} -pix_fmt yuv420p"
    subprocess.run([*ffmpeg, "-i", FACE, *options.split(), picture], check=True)

    def add_sound(number: int, clip: Path) -> None:
        sound = f"-f lavfi -i sine={200 + number} -t {seconds} -c:v copy"
        subprocess.run([*ffmpeg, "-i", picture, *sound.split(), clip], check=True)
        clip.with_suffix(".txt").write_text(" ".join(WORDS[number % 990 :][:9]))

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        [*pool.map(add_sound, range(count), clips)]
    return clips


def make_store(
    path: Path, encoders: Encoders, count: int, held_out: int = 20, seed: int = 0
) -> None:
    """`count` training clips in 20 classes, as long as MIntRec's: 2.4 s and 9 words on average."""
    recipe, rng, records = encoders.recipe, np.random.default_rng(seed), []
    streams = {
        "video": (recipe["video"]["fps"] or 24, encoders["video"].model.num_features),
        "audio": (50 / recipe["audio"]["pool"], encoders["audio"].model.config.hidden_size),
    }
    if "voice" in recipe.stored:  # one step for each 20 s
        streams["voice"] = 1 / 20, 4 * encoders["voice"].encoder.network.config.d_model
    with Shards(path) as shards:
        for number, split in enumerate(["train"] * count + ["dev", "test"] * held_out):
            scale = rng.gamma(3, 1 / 3)
            words = " ".join(rng.choice(WORDS, max(round(9 * scale), 1)))
            label, name = str(number // (1 + (number >= count)) % 20), f"{seed}-{number}"
            records.append(Record(name, content=name, transcript=words, label=label, split=split))
            for feature, (rate, width) in streams.items():
                steps = rng.random((int(np.ceil(2.4 * scale * rate)), width), np.float32) - 0.5
                shards.add(
                    feature, recipe.key(feature, records[-1].media), steps.astype(np.float16)
                )
        for name in recipe.by_input["transcript"]:
            TextPass(name, encoders, shards).run(records)
    publish(path, build_index(shards, recipe, records), listed_ns=0, base=None)
