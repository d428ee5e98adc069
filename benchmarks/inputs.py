"""What the benchmarks run on: default-sized encoders with random weights, clips, and a store."""

import subprocess
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import timm
import transformers

from mintood.extract import Encoders, Options
from mintood.extract.options import choose_recipe, pin_models
from mintood.extract.passes import encode_text
from mintood.store import Recipe
from mintood.store.index import Record
from mintood.store.publish import build_index, publish
from mintood.store.recipe import MODALITIES
from mintood.store.shards import Shards

SWIN = "swin_base_patch4_window7_224"
WORDS = [f"w{number}" for number in range(1000)]


def random_recipe(folder: Path) -> Recipe:
    """The default recipe, on models of the default sizes that need no download."""
    transformers.logging.disable_progress_bar()
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "text")
    transformers.BertModel(transformers.BertConfig()).save_pretrained(folder / "text")
    transformers.WavLMModel(transformers.WavLMConfig()).save_pretrained(folder / "audio")
    timm.models._hub.save_for_hf(
        timm.create_model(SWIN), str(folder / "video"), safe_serialization=True
    )
    text, video, audio = (str(folder / name) for name in MODALITIES)
    options = Options(text_model=text, video_model=video, audio_model=audio, transcribe="never")
    return pin_models(choose_recipe(options, None), MODALITIES, options)


def make_clips(folder: Path, count: int) -> list[Path]:
    """3 s of 720p H.264 with AAC, each with its own sound and a transcript."""
    folder.mkdir()
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error"]
    picture, clips = folder / ".picture.mp4", [folder / f"{number}.mp4" for number in range(count)]
    source = "-f lavfi -i testsrc2=size=1280x720:rate=25 -t 3 -pix_fmt yuv420p"
    subprocess.run([*ffmpeg, *source.split(), picture], check=True)
    for number, clip in enumerate(clips):
        sound = f"-f lavfi -i sine={200 + number} -t 3 -c:v copy"
        subprocess.run([*ffmpeg, "-i", picture, *sound.split(), clip], check=True)
        clip.with_suffix(".txt").write_text(" ".join(WORDS[number % 990 :][:9]))
    return clips


def make_store(path: Path, encoders: Encoders, count: int) -> None:
    """`count` training clips in 20 classes, as long as MIntRec's: 2.4 s and 9 words on average."""
    recipe, rng, records = encoders.recipe, np.random.default_rng(0), []
    with Shards(path) as shards:
        for number, split in enumerate(["train"] * count + ["dev", "test"] * 20):
            scale = rng.gamma(3, 1 / 3)
            words = " ".join(rng.choice(WORDS, max(round(9 * scale), 1)))
            label, name = str(number % 20), str(number)
            records.append(Record(name, content=name, transcript=words, label=label, split=split))
            for part, rate, width in (("video", 4, 1024), ("audio", 12.5, 768)):
                steps = rng.normal(size=(int(np.ceil(2.4 * scale * rate)), width))
                shards.add(part, recipe.key(part, records[-1].media), steps.astype(np.float16))
        encode_text(records, encoders, shards)
    publish(path, build_index(shards, recipe, records), listed_ns=0, seen=None)
