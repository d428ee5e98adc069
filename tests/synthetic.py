"""Inputs that the tests make for themselves: tiny encoders, clips, tables and stores."""

import csv
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from mintood.extract.sources.listing import list_source
from mintood.runtime.weights import Weights
from mintood.store import Recipe, Store
from mintood.store.features import stored_arrays
from mintood.store.memory import ArrayCache, InMemoryFeatures
from mintood.store.publish import build_index, locked, publish
from mintood.store.record import Record
from mintood.store.shards import Shards

WIDTH = 32
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = ["red", "green", "blue", "white", "please", "now", "the", "a", "go", "stop", "one", "two"]


def save_text_model(folder, seed=0, config=None):
    import torch
    import transformers

    torch.manual_seed(seed)
    vocabulary = {word: number for number, word in enumerate(SPECIALS + WORDS)}
    config = config or transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=WIDTH,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=96,
        initializer_range=0.1,
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return str(folder)


def save_video_model(folder, seed=0):
    import timm
    import torch

    torch.manual_seed(seed)
    shape = {
        "img_size": 32,
        "window_size": 4,
        "embed_dim": 12,
        "depths": [2, 1],
        "num_heads": [1, 2],
    }
    model = timm.create_model("swin_tiny_patch4_window7_224", **shape)
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models._hub.save_for_hf(model, folder, model_args=shape, safe_serialization=True)
    return str(folder)


def save_audio_model(folder, seed=0):
    import torch
    import transformers

    torch.manual_seed(seed)
    config = transformers.WavLMConfig(
        hidden_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=32,
        conv_dim=[8] * 7,
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
    )
    transformers.WavLMModel(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return str(folder)


def save_voice_model(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{part}_{name}": sizes[name] for part in ("encoder", "decoder") for name in sizes}
    config = transformers.WhisperConfig(d_model=16, init_std=0.2, **sizes)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return str(folder)


def save_transcriber(folder, text_model):
    """A Whisper of one language that babbles in `text_model`'s words."""
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_model)
    tokenizer.save_pretrained(folder)
    end = len(tokenizer)
    ids = {"eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": end + 1}
    config = transformers.AutoConfig.from_pretrained(save_voice_model(folder))
    config.update(ids | {"vocab_size": end + 4, "begin_suppress_tokens": None})
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    transformers.GenerationConfig(**ids, no_timestamps_token_id=end + 3).save_pretrained(folder)
    return str(folder)


def ffmpeg(*arguments):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(command, check=True)


def clip(path, seconds=1.0, pitch=440, video="testsrc2=size=64x48:rate=10", audio=True, options=()):
    """A moving test picture with a tone. The pitch tells one clip from another."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sources = [video] if video else []
    sources += [f"sine={pitch}:sample_rate=16000"] if audio else []
    inputs = [word for source in sources for word in ("-f", "lavfi", "-i", source)]
    ffmpeg(*inputs, "-t", seconds, "-pix_fmt", "yuv420p", *options, f"file:{path}")
    return path


def table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def program(name):
    return str(Path(sys.executable).with_name(f"mintood-{name}"))


def command(name, *arguments, status=0, **options):
    """Run an installed command as a user would."""
    done = subprocess.run(
        [program(name), *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def feature_store(path, clips, text_model=None):
    """Write a store straight from features, as unthinned ones.

    Each clip is a dict of `Record`'s fields, with arrays of (steps, width) as `video` and `audio`.
    A `transcript` of WORDS is encoded to layer 1 of `text_model`.
    """
    recipe = Recipe.preset("paper").changed("audio", layers=(3, 3))
    for name in ("video", "audio"):
        recipe = recipe.changed(name, model=Weights(f"made-up {name}", digest=name))
    recipe = recipe.without("speech")
    records = []
    with Shards(path) as shards:
        for number, given in enumerate(clips):
            fields = {"id": f"clip{number}"} | given
            arrays = {name: fields.pop(name, None) for name in ("video", "audio")}
            arrays = {name: array for name, array in arrays.items() if array is not None}
            records.append(Record(**{"content": fields["id"] if arrays else None} | fields))
            for name, array in arrays.items():
                shards.add(name, recipe.key(name, records[-1].media), array.astype(np.float16))
        if text_model:
            from mintood.extract import Encoders
            from mintood.extract.pipeline.text_pass import TextPass

            recipe = recipe.changed("text", model=Weights(text_model).pinned(""), layer=1)
            spoken = [record for record in records if record.transcript]
            TextPass("text", Encoders(recipe, "cpu", "fp32"), shards).run(spoken)
    with locked(path):
        publish(path, build_index(shards, recipe, records), 0, None)
    return Store(path)


def colour_clips(each=(24, 8, 8), unknown=8, seed=0):
    """Three classes that every modality tells apart, and test clips of a fourth, `UNK`."""
    rng = np.random.default_rng(seed)
    centres = {name: 2 * rng.normal(size=(4, 12)) for name in ("video", "audio")}
    counts = dict.fromkeys(WORDS[:3], each) | {"UNK": (0, 0, unknown)}
    return [
        {
            "label": label,
            "split": split,
            "transcript": " ".join([WORDS[number], *rng.choice(WORDS[4:], rng.integers(1, 4))]),
            **{
                name: at[number] + rng.normal(size=(rng.integers(2, 9), 12))
                for name, at in centres.items()
            },
        }
        for number, label in enumerate(counts)
        for split, count in zip(("train", "dev", "test"), counts[label], strict=True)
        for _ in range(count)
    ]


def snapshot(path):
    """All that a reader can see of a store."""
    store = Store(path)
    records = [record._asdict() for record in store.index.records()]
    features = [
        getattr(clip, kind) for clip in store for kind in ("tokens", "text", "video", "audio")
    ]
    return records, store.failed, features


def assert_same_store(first, second):
    (*facts, features), (*other_facts, other_features) = snapshot(first), snapshot(second)
    assert facts == other_facts
    for ours, theirs in zip(features, other_features, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            np.testing.assert_allclose(ours, theirs, atol=5e-3)


def cosine(first, second):
    """Of two clips' features, averaged over time."""
    first, second = first.astype(float).mean(0), second.astype(float).mean(0)
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def vector_set(clips):
    """A feature set in memory, for runs under `quick`, which need no encoder.

    Each clip is a dict of `Record`'s fields, with a vector as `text`, and (steps, width) as
    `audio`, `video` and `no_face`. Unless it has a `transcript`, it gets one that says nothing.
    """
    recipe = Recipe.preset("paper").without("speech").changed("audio", pool=4)
    recipe, media = recipe.changed("video", crop="face"), {"audio", "video", "no_face"}
    rng, cache, records = np.random.default_rng(len(clips)), ArrayCache(), []
    for number, given in enumerate(clips):
        fields = {"id": f"clip{number}"} | given
        arrays = {name: fields.pop(name) for name in ("text", *media) if name in fields}
        if "text" in arrays:
            fields.setdefault("transcript", "".join(rng.choice([*"abcdefghijklmnopqrstuvwxyz"], 9)))
        records.append(Record(content=fields["id"] if media & {*arrays} else None, **fields))
        for name, array in arrays.items():
            key = records[-1].feature_key(recipe, stored_arrays()[name])
            cache.add(name, key, np.atleast_2d(array).astype(np.float16))
    return InMemoryFeatures(recipe, records, cache)


def fields(source, *names, **options):
    rows = list_source(source, **options).rows
    return [tuple(getattr(row, name) for name in names) for row in rows]


def blob_clips(sizes, unknown=0, noise=0.7, seed=0, width=16):
    """For `vector_set`: classes `c0`, `c1` and so on, about centres that no seed moves, and `UNK`
    clips about one more. Their transcripts say nothing.
    """
    centres, rng = (
        2 * np.random.default_rng(99).normal(size=(20, width)),
        np.random.default_rng(seed),
    )
    labels = [f"c{number}" for number in range(len(sizes))] + ["UNK"]
    return [
        {"label": label, "text": centre + noise * rng.normal(size=width)}
        | {"transcript": "".join(rng.choice([*"abcdefghijklmnopqrstuvwxyz"], 9))}
        for label, centre, size in zip(labels, centres, [*sizes, unknown], strict=False)
        for _ in range(size)
    ]
