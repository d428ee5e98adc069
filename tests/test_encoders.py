"""Our batched, truncated networks against the libraries' own forward passes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from synthetic import WORDS, clip, cosine, ffmpeg, table
from tokenizers import Tokenizer

from mintood.extract import Encoders, Options, extract
from mintood.extract.encoders import cores, swin
from mintood.extract.media.decode import DecodeRequest, decode
from mintood.extract.recipes import choose_recipe, pin_models
from mintood.runtime.errors import MintoodError, UsageError
from mintood.store import Store
from mintood.train import Predictor, train


def encoders(tiny, **changes):
    options = Options(**tiny | changes)
    recipe = pin_models(choose_recipe(options, None), ("text", "video", "audio"), options)
    return Encoders(recipe, "cpu", "fp32")


def noise(samples):
    return np.random.default_rng(samples).normal(size=samples).astype(np.float32)


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_text_states_are_that_layers(tiny, layer):
    encoder = encoders(tiny, text_layer=layer)["text"]
    ids = encoder.tokenize(["go", "red please now the a", "stop the red one"])
    whole = transformers.AutoModel.from_pretrained(tiny["text_model"])
    assert len(encoder.model.encoder.layer) == layer
    for tokens, states in zip(ids, encoder(ids)(), strict=True):
        expected = whole(torch.tensor(tokens)[None], output_hidden_states=True).hidden_states[layer]
        np.testing.assert_allclose(states, expected[0].detach(), atol=2e-3)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("kind", ["WavLM", "Wav2Vec2", "Hubert"])
@pytest.mark.parametrize("layers", [(1, 2), (3, 3)])
def test_audio_in_a_batch_equals_the_library_on_each_clip_alone(
    tiny, tmp_path, kind, large, layers
):
    sizes = transformers.AutoConfig.from_pretrained(tiny["audio_model"]).to_diff_dict()
    del sizes["model_type"], sizes["architectures"]
    sizes |= {
        "do_stable_layer_norm": large,
        "feat_extract_norm": "layer" if large else "group",
        "conv_bias": large,
    }
    torch.manual_seed(0)
    whole = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes))
    with torch.no_grad():
        for parameter in whole.parameters():
            parameter += 0.1 * torch.randn_like(parameter)  # else every norm's bias is 0
    whole.eval().save_pretrained(tmp_path)
    encoder = encoders(tiny, audio_model=str(tmp_path), audio_layers=layers, audio_pool=3)["audio"]
    sounds = [noise(samples) for samples in (16000, 14000, 13500, 900, 400)]
    assert len(encoder.model.encoder.layers) == layers[1]
    for sound, ours in zip(sounds, encoder(sounds)(), strict=True):
        with torch.no_grad():
            output = whole(torch.tensor(sound)[None], output_hidden_states=True)
        states = [*output.hidden_states[:3], output.last_hidden_state]
        mean = torch.stack(states[layers[0] : layers[1] + 1]).mean(0)[0]
        np.testing.assert_allclose(ours, [each.mean(0) for each in mean.split(3)], atol=3e-3)


@pytest.mark.parametrize("samples", [1, 399, 400, 320_079, 320_400, 1_000_000])
def test_windows_give_as_many_steps_as_the_whole_clip(tiny, samples):
    encoder = encoders(tiny)["audio"]
    windows = encoder.windows(noise(samples))
    assert max(map(len, windows)) < 20.2 * 16000
    steps = max((samples - 400) // 320 + 1, 1)
    assert sum(map(len, encoder(windows)())) == -(-steps // 4)


def test_the_checkpoint_says_whether_sound_is_normalised(tiny, tmp_path):
    sound = 0.1 * noise(800)
    assert encoders(tiny)["audio"].windows(sound)[0].tolist() == sound.tolist()
    shutil.copytree(tiny["audio_model"], tmp_path, dirs_exist_ok=True)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=True).save_pretrained(tmp_path)
    window = encoders(tiny, audio_model=str(tmp_path))["audio"].windows(sound)[0]
    assert window.std() == pytest.approx(1, abs=1e-3)


def test_frames_are_prepared_as_timm_prepares_pictures(tiny, tmp_path):
    video = clip(tmp_path / "a.mp4", 0.1, video="testsrc2=size=640x480,gblur=sigma=10")
    ffmpeg("-i", video, "-frames:v", 1, tmp_path / "a.png")
    encoder = encoders(tiny, crop="center")["video"]
    config = timm.data.resolve_model_data_config(encoder.model)
    request = DecodeRequest(str(video), frame_format=encoder.frame_format._replace(size=224))
    (ours,) = next(decode(request, Options(), Event())).pixels
    prepare = timm.data.create_transform(**config | {"input_size": 224}, normalize=False)
    theirs = prepare(Image.open(tmp_path / "a.png")).permute(1, 2, 0).numpy()
    assert np.abs(ours.astype(float) - theirs).mean() < 5

    frame = ours[100:132, 150:182]
    prepare = timm.data.create_transform(**config | {"crop_pct": 1})
    theirs = timm.create_model(f"local-dir:{tiny['video_model']}", pretrained=True, num_classes=0)
    expected = theirs.eval()(prepare(Image.fromarray(frame))[None]).detach()
    np.testing.assert_allclose(encoder([frame])()[0], expected, atol=3e-3)


@pytest.mark.parametrize(("size", "rearranged"), [(112, 4), (84, 2)])
@torch.no_grad()
def test_rearranged_swin_blocks_compute_what_timms_do(size, rearranged):
    """At 84 pixels the second stage's windows need padding, and its blocks are left alone."""
    torch.manual_seed(0)
    shape = {"img_size": size, "embed_dim": 12, "depths": [2, 2], "num_heads": [2, 3]}
    model = timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, **shape).eval()
    for parameter in model.parameters():
        parameter += 0.3 * torch.randn_like(parameter)  # else positions would hardly count
    frames = torch.randn(3, 3, size, size)
    expected = model.forward_features(frames)
    swin.rearrange(model)
    assert sum(isinstance(each, swin.Block) for each in model.modules()) == rearranged
    torch.testing.assert_close(model.forward_features(frames), expected, atol=1e-3, rtol=1e-3)


def test_in_bf16_real_weights_keep_their_features_even_on_a_dark_picture(tmp_path):
    pictures = {"bright": "", "dark": ",lutrgb=r=val/12:g=val/12:b=val/12"}
    for name, shade in pictures.items():
        clip(tmp_path / f"clips/{name}.mp4", 1, video=f"testsrc2=size=320x240,gblur{shade}")
    stores = []
    for precision in ("fp32", "bf16"):
        options = Options(preset="small", modalities=["video"], precision=precision)
        extract(tmp_path / "clips", tmp_path / f"{precision}.h5", options)
        stores.append(Store(tmp_path / f"{precision}.h5"))
    assert min(cosine(a.video, b.video) for a, b in zip(*stores, strict=True)) > 0.999


def test_sharing_a_batch_among_cores_changes_neither_it_nor_torchs_threads(tiny):
    encoder, before = encoders(tiny)["audio"], torch.get_num_threads()
    sounds = [noise(samples) for samples in range(4000, 11000, 1000)]
    torch.set_num_threads(3)
    try:
        shared = cores.start(encoder, sounds)()
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(before)
    for ours, whole in zip(shared, encoder(sounds)(), strict=True):
        np.testing.assert_allclose(ours, whole, atol=3e-3)


@pytest.mark.parametrize("part", ["text", "video", "audio"])
def test_weights_that_do_not_all_load_are_an_error(tiny, tmp_path, part):
    shutil.copytree(tiny[f"{part}_model"], tmp_path, dirs_exist_ok=True)
    weights = load_file(tmp_path / "model.safetensors")
    del weights[next(name for name in sorted(weights) if ".0." in name and name.endswith("weight"))]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(MintoodError, match=str(tmp_path)):
        encoders(tiny, **{f"{part}_model": str(tmp_path)})[part]


def test_a_model_of_the_wrong_kind_or_depth(tiny):
    with pytest.raises(MintoodError, match="no image model"):
        _ = encoders(tiny, video_model=tiny["text_model"])["video"]
    with pytest.raises(MintoodError, match="is a bert model"):
        _ = encoders(tiny, audio_model=tiny["text_model"])["audio"]
    with pytest.raises(UsageError, match="has 2 layers"):
        encoders(tiny, text_layer=3)


def test_identity_follows_the_files_and_not_their_place(tiny, tmp_path):
    recipe = encoders(tiny).recipe
    shutil.copytree(tiny["text_model"], tmp_path / "copy")
    assert encoders(tiny, text_model=str(tmp_path / "copy")).recipe.identities == recipe.identities
    wrong = replace(recipe.model("text"), name=str(Path(tiny["audio_model"])))
    with pytest.raises(MintoodError, match="its files differ"):
        _ = Encoders(recipe.changed("text", model=wrong))["text"]


THAI = ["ขอบคุณมากครับ", "ขอโทษที่มาสายครับ", "ช่วยยกกล่องหน่อยครับ"]


def test_an_english_encoder_refuses_thai_and_names_one_that_reads_it(tmp_path):
    source, out = (
        table(tmp_path / "a.csv", [{"text": text} for text in [*THAI * 9, *WORDS]]),
        tmp_path / "a.h5",
    )
    for _ in range(2):
        with pytest.raises(MintoodError, match="cannot read 27 of 39.*multilingual") as refusal:
            extract(source, out, Options(preset="small"))
    named = str(refusal.value).split()[-1].rstrip(".")
    extract(source, out, Options(preset="small", text_model=named))
    assert len({tuple(each.tokens) for each in Store(out)}) == 15


def test_a_few_unreadable_transcripts_count_as_no_words(tmp_path, caplog):
    texts = [THAI[0], "\u200b", "un café, señor", "👍", "I met 龘 at the station today", "ok"]
    source = table(tmp_path / "a.csv", [{"id": n, "text": text} for n, text in enumerate(texts)])
    extract(source, tmp_path / "a.h5", Options(preset="small"))
    assert [each.text is None for each in Store(tmp_path / "a.h5")] == [True] * 2 + [False] * 4
    assert "cannot read the script of 0," in caplog.text


def test_short_text_is_read_under_a_tokenizer_that_adds_no_special_tokens(tiny, tmp_path):
    folder = shutil.copytree(tiny["text_model"], tmp_path / "bare")
    plain = Tokenizer.from_file(str(folder / "tokenizer.json"))
    plain.post_processor = None
    (folder / "tokenizer_config.json").unlink()
    transformers.PreTrainedTokenizerFast(tokenizer_object=plain).save_pretrained(folder)
    rows = [{"text": f"{x} {word}", "label": x} for x in WORDS[:2] for word in ["", *WORDS[4:]]]
    options = Options(**tiny | {"text_model": str(folder)})
    extract(table(tmp_path / "a.csv", rows), tmp_path / "a.h5", options)
    assert set(Store(tmp_path / "a.h5").steps("tokens")) == {1, 2}
    result = train(tmp_path / "a.h5", tmp_path / "model", epochs=20, rate=1e-3)
    found = Predictor.load(result.folder).predict(text=["red", "green", "green go"])
    assert [each.intent for each in found] == ["red", "green", "green"]
