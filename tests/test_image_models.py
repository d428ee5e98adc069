"""Image models in transformers' format, against that library's own processor and network."""

from threading import Event

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from synthetic import clip, cosine, ffmpeg

from mintood.extract import Encoders, Options, extract
from mintood.extract.encoders import swin
from mintood.extract.media.decode import DecodeRequest, decode
from mintood.extract.recipes import choose_recipe
from mintood.runtime.errors import MintoodError
from mintood.runtime.weights import Weights
from mintood.store import Recipe, Store
from mintood.store.upgrade_store import FORMER_DEFAULTS

VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
VIT |= {"image_size": 64, "intermediate_size": 32}
SWIN = {"image_size": 64, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
CROPPED = {"size": {"shortest_edge": 80}, "crop_size": 64}
MODELS = {
    "swin": lambda: (
        hf.SwinForImageClassification(hf.SwinConfig(**SWIN)),
        hf.ViTImageProcessor(size=64, resample=3, image_mean=[0.4, 0.5, 0.6]),
    ),
    "swin with padded windows": lambda: (
        hf.SwinModel(hf.SwinConfig(**SWIN | {"window_size": 5})),
        hf.ViTImageProcessor(size=64, do_normalize=False),
    ),
    "vit": lambda: (
        hf.ViTForImageClassification(hf.ViTConfig(**VIT)),
        hf.ViTImageProcessor(size=64),
    ),
    "deit": lambda: (
        hf.DeiTForImageClassification(hf.DeiTConfig(**VIT)),
        hf.DeiTImageProcessor(size={"height": 80, "width": 80}, crop_size=64),
    ),
    "dinov2": lambda: (hf.Dinov2Model(hf.Dinov2Config(**VIT)), hf.BitImageProcessor(**CROPPED)),
    "resnet": lambda: (
        hf.ResNetForImageClassification(hf.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])),
        hf.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=2 / 3),
    ),
    "clip": lambda: (
        hf.CLIPVisionModel(hf.CLIPVisionConfig(**VIT)),
        hf.CLIPImageProcessor(**CROPPED),
    ),
}


def saved(name, folder):
    torch.manual_seed(0)
    model, processor = MODELS[name]()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    for part in (model, processor):
        part.save_pretrained(folder)
    return model.eval().base_model, processor


def encoder(folder):
    recipe = Recipe.preset("default").changed("video", model=Weights(str(folder)).pinned(""))
    return Encoders(recipe.changed("video", crop="center"), "cpu", "fp32")["video"]


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("picture")
    video = clip(folder / "a.mp4", 0.1, video="testsrc2=size=640x360:rate=10,gblur", audio=False)
    ffmpeg("-i", video, "-frames:v", 1, folder / "a.png")
    return video, Image.open(folder / "a.png")


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_each_has_its_own_preprocessing_and_pooling(name, picture, tmp_path):
    model, processor = saved(name, tmp_path / "model")

    def expected(image, **options):
        output = model(**processor(image, return_tensors="pt", **options))
        is_cls = name in ("vit", "deit")
        return (
            output.last_hidden_state[:, 0] if is_cls else output.pooler_output.flatten(1)
        ).numpy()

    ours = encoder(tmp_path / "model")
    frame = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    as_it_is = expected(frame, do_resize=False, do_center_crop=False)
    np.testing.assert_allclose(ours([frame])()[0], as_it_is, atol=3e-3, rtol=2e-3)
    assert any(isinstance(each, swin.Block) for each in ours.model.modules()) == (name == "swin")

    request = DecodeRequest(str(picture[0]), frame_format=ours.frame_format)
    (pixels,) = next(decode(request, Options(), Event())).pixels
    theirs = processor(picture[1], do_rescale=False, do_normalize=False, return_tensors="np")
    assert np.abs(pixels - theirs["pixel_values"][0].transpose(1, 2, 0).astype(float)).mean() < 2.5


@pytest.mark.parametrize("name", ["swin", "vit"])
def test_weights_that_do_not_all_load_are_an_error(name, tmp_path):
    saved(name, tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights[next(key for key in sorted(weights) if "layernorm_after.weight" in key)]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(MintoodError, match=str(tmp_path)):
        encoder(tmp_path)


@pytest.mark.parametrize("kind", ["ViTMAE", "VideoMAE"])
def test_a_model_with_no_fixed_vector_for_a_picture_is_refused(kind, tmp_path):
    config = getattr(hf, f"{kind}Config")(**VIT, initializer_range=0.5)
    hf.AutoModel.from_config(config).save_pretrained(tmp_path)
    hf.ViTImageProcessor(size=64).save_pretrained(tmp_path)
    with pytest.raises(MintoodError, match="one fixed vector"):
        encoder(tmp_path)


def test_the_default_swin_with_its_real_weights(picture, tmp_path):
    extract(picture[0], tmp_path / "a.h5", Options(modalities=["video"], crop="center"))
    store = Store(tmp_path / "a.h5")
    folder = store.recipe.model("video").folder("")
    inputs = hf.AutoImageProcessor.from_pretrained(folder)(picture[1], return_tensors="pt")
    with torch.no_grad():
        expected = hf.AutoModel.from_pretrained(folder)(**inputs).pooler_output.numpy()
    assert cosine(store["a.mp4"].video, expected) > 0.995


@pytest.mark.parametrize("preset", [None, "default", "paper", "best"])
def test_a_store_keeps_the_swin_that_it_was_made_with(preset):
    model = Weights(min(FORMER_DEFAULTS), "digest", "revision")
    existing = Recipe.preset(preset or "default").changed("video", model=model)
    assert choose_recipe(Options(preset=preset), existing) == existing
    assert choose_recipe(Options(preset=preset), None).model("video").name.startswith("microsoft/")
