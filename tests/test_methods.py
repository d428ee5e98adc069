"""One contract, kept by every method, every ablation and the example of a user's own."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import synthetic
import torch
from safetensors.torch import load_file

from mintood.runtime.errors import UsageError
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.evaluation import evaluate
from mintood.train.method import Shape
from mintood.train.methods import METHODS, find_method
from mintood.train.networks.recurrent import BiLSTM
from mintood.train.networks.text_checkpoint import read_shape
from mintood.train.openset.decisions import rankings
from mintood.train.sequences import Sequences
from mintood.train.settings import PAPER_PRESETS
from mintood.train.training.checkpoint import Checkpoint
from mintood.train.training.half_weights import HalfWeights
from mintood.train.training.inference import loader_for

pytestmark = pytest.mark.plots
EXAMPLE = str(Path(__file__).parents[1] / "examples" / "my_method.py")
ABLATIONS = [
    *({"fusion": name} for name in ("add", "concat", "mult", "mag-bert", "sdif")),
    {"contrast": False},
    {"binary": False},
    {"cosine": False},
    {"cosine": False, "odds": True},
]
VARIANTS = {name: (name, {}) for name in METHODS} | {"example": (EXAMPLE, {})}
VARIANTS |= {
    "+".join(f"{name}={value}" for name, value in each.items()): ("mintood", each)
    for each in ABLATIONS
}
LABELS = ("go one", "go two", "stop one", "stop two")
WIDTHS = {"text": synthetic.WIDTH, "video": 24, "audio": 24}
SCORES = ("mahalanobis", "energy", "msp", "maxlogit", "residual", "vim")
CPU = Hardware.choose("cpu", "fp32")
QUICK = {"epochs": 6, "batch_size": 16, "rate": 5e-3, "head_rate": 2e-3, "probes": False}


def clips(text_alone):
    """The transcript gives a label's first word, and the audio its second. Video is noise.

    With `text_alone` the transcript gives both. Some clips lack a modality, or two.
    """
    rng = np.random.default_rng(0)
    voices = {word: 2 * rng.normal(size=24) for word in ("one", "two", "white")}

    def clip(label, split, *lacks):
        first, second = ("red", "white") if label == "UNK" else label.split()
        filler = rng.choice(["please", "now", "the"], rng.integers(3))
        parts = {
            "transcript": " ".join([first, *[second] * text_alone] * 2 + [*filler]),
            "video": rng.normal(size=(rng.integers(1, 5), 24)),
            "audio": voices[second] + rng.normal(size=(rng.integers(2, 7), 24)),
        }
        kept = {name: part for name, part in parts.items() if name not in lacks}
        return {"label": label, "split": split, **kept}

    gaps = [["transcript"], ["video"], ["audio"], ["video", "audio"], ["transcript", "video"]]
    sizes = {"train": 19, "dev": 6, "test": 6}
    return [
        *(clip(label, "train", *lacks) for label in LABELS for lacks in gaps),
        *(clip(label, split) for split in sizes for _ in range(sizes[split]) for label in LABELS),
        *(clip("UNK", "test") for _ in range(6)),
    ]


@pytest.fixture(scope="module")
def stores(tmp_path_factory, text_model):
    folder, rng = tmp_path_factory.mktemp("methods"), np.random.default_rng(1)
    outliers = [
        {"id": f"other{number}", "label": "UNK", "transcript": "blue green"}
        | {part: rng.normal(size=(3, 24)) for part in ("video", "audio")}
        for number in range(16)
    ]
    contents = {"pairs": clips(False), "words": clips(True), "outliers": outliers}
    return {
        name: synthetic.feature_store(folder / f"{name}.h5", each, text_model)
        for name, each in contents.items()
    }


class Trained(NamedTuple):
    store: Store
    options: dict
    folder: Path
    metrics: dict
    predictor: Predictor

    @property
    def network(self):
        return self.predictor.model.networks[0].eval()

    def read(self, rows):
        return loader_for(self.network, self.store, CPU).read(np.array(rows))


@pytest.fixture(scope="module", params=VARIANTS)
def trained(request, stores, tmp_path_factory):
    method, settings = VARIANTS[request.param]
    store = stores["words" if find_method(method).reads == ("text",) else "pairs"]
    options = QUICK | settings | {"method": method, "device": "cpu", "precision": "fp32"}
    options["real_ood"] = str(stores["outliers"].path)
    result = train(store, tmp_path_factory.mktemp("run"), **options)
    own = method if method == EXAMPLE else None
    predictor = Predictor.load(result.folder, device="cpu", precision="fp32", method=own)
    return Trained(store, options, result.folder, result.metrics, predictor)


def test_learns_what_no_one_modality_tells(trained):
    assert trained.metrics["test"]["accuracy"] >= 90  # one modality gives 50


@torch.no_grad()
def test_ignores_padding_and_batch_mates(trained):
    def padded_with_junk(sequences):
        values = torch.nn.functional.pad(sequences.values, (0, 0, 0, 3))
        longer = Sequences(values, sequences.lengths)
        return longer.with_values(values.masked_fill(~longer.mask[..., None], 7))

    batch = trained.read(range(10))
    junk = replace(batch, inputs={name: padded_with_junk(x) for name, x in batch.inputs.items()})
    alone = [trained.network(trained.read([row])) for row in range(10)]
    for output in (trained.network(batch), trained.network(junk)):
        for part in ("features", "logits"):
            expected = torch.cat([getattr(each, part) for each in alone])
            torch.testing.assert_close(getattr(output, part), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_what_is_left_gets_through_when_modalities_are_missing(trained):
    rows = range(20, 60)
    batch = trained.read(rows)
    words = np.array([trained.store.column("label")[row].split() for row in rows]).T
    for modality, told in zip(("text", "audio"), words, strict=True):
        if modality in batch.inputs:
            (output,) = trained.network.forward_subsets(batch, [(modality,)])
            nearest = torch.cdist(output.features, output.features).fill_diagonal_(torch.inf)
            assert (told[nearest.argmin(1).numpy()] == told).mean() >= 0.9, modality
            # What calibration sees of a case is what a clip that lacks the rest gets.
            lacking = trained.network(batch.only([modality]))
            torch.testing.assert_close(output.logits, lacking.logits)


def test_predicts_the_same_after_loading(trained):
    with (trained.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        saved = list(csv.DictReader(file))
    loaded = {each.id: each for each in trained.predictor.predict(trained.store)}
    assert len(saved) == 30
    for row in saved:
        assert loaded[row["id"]].intent == row["intent"]
        assert loaded[row["id"]].score == pytest.approx(float(row["score"]), rel=1e-3, abs=1e-3)


def test_resumes_to_the_run_that_was_never_stopped(trained, tmp_path, monkeypatch):
    save, stops = Checkpoint.save_if_due, []

    def save_then_stop_once(checkpoint):
        stops.append(len(checkpoint.history))
        if stops == [1]:
            save(checkpoint)
            raise KeyboardInterrupt

    def weights(name):
        brief = {"epochs": 2, "batch_size": 48}
        folder = train(trained.store, tmp_path / name, **trained.options | brief).folder
        return load_file(folder / "model.safetensors")

    monkeypatch.setattr(evaluate, "run_report", lambda *_: "")  # `trained` has drawn one
    whole = weights("whole")
    monkeypatch.setattr(Checkpoint, "save_if_due", save_then_stop_once)
    with pytest.raises(KeyboardInterrupt):
        weights("stopped")
    torch.testing.assert_close(weights("stopped"), whole, atol=0, rtol=0)
    assert stops == [1, 2]


def test_takes_every_score(trained):
    assert set(SCORES) <= set(trained.metrics["scorers"])
    rows = np.arange(len(trained.store))[-30:]
    model = trained.predictor.model
    scores = rankings(next(model.forward(trained.store, rows)).groups, as_percentiles=False)
    for name in SCORES:
        assert np.isfinite(scores[name]).all()
        assert np.ptp(scores[name]) > 0
    assert trained.metrics["scorers"]["mahalanobis"]["auroc"] >= 75


@pytest.mark.parametrize("rule", ["nt", "pareto", "adb"])
def test_takes_every_threshold(trained, rule):
    found = trained.predictor.predict(trained.store, threshold=rule)[-30:-6]
    assert np.mean([each.intent == each.label for each in found]) > 0.8
    assert np.mean([each.decision == each.label for each in found]) > 0.3
    assert len({(each.intent, each.threshold) for each in found}) == len(LABELS)


def build(variant, text_model, widths=WIDTHS, **values):
    method, settings = VARIANTS[variant]
    kind = find_method(method)
    widths = {name: width for name, width in widths.items() if name in kind.reads}
    torch.manual_seed(0)
    shape = Shape(LABELS, widths, read_shape(Path(text_model), 1) if "text" in widths else None)
    network = kind(kind.configure(settings | values), shape)
    network.load_pretrained(Path(text_model))
    return network


def take_a_step(network, store, precision):
    """One step of each pass, on clips of which some lack modalities."""
    loader = loader_for(network, store, CPU, np.arange(len(store)) % len(LABELS))
    batch = replace(loader.read(np.arange(6)), outliers=loader.read(np.arange(6, 12)))
    before = network.classifier.weight.clone()
    for objective in network.passes():
        with Hardware.choose("cpu", precision).autocast():
            loss = objective(batch)
        loss.backward()
    gradients = [each.grad for each in network.parameters() if each.grad is not None]
    assert all(each.sum().isfinite() for each in gradients)
    assert any(each.grad is not None and each.grad.any() for each in network.text.parameters())
    torch.optim.SGD(network.parameters(), 0.1).step()
    assert not network.classifier.weight.equal(before)


@pytest.mark.parametrize(
    ("variant", "preset"),
    [
        *((name, preset) for name in VARIANTS if name != "bilstm" for preset in PAPER_PRESETS),
        *[("bilstm", "paper-thresholds"), ("text", "paper-thresholds"), ("text", "paper-adb")],
    ],
)
def test_takes_a_step_under_each_paper_preset(variant, preset, stores, text_model):
    layer = {"text_layer": 1} if preset == "paper-adb" else {}  # the last of this encoder's two
    take_a_step(build(variant, text_model, preset=preset, **layer), stores["pairs"], "fp32")


@pytest.mark.parametrize("modalities", ["text video audio", "text audio", "text"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_takes_a_step_in_bf16_with_any_modalities(variant, modalities, stores, text_model):
    widths = {name: WIDTHS[name] for name in modalities.split()}
    take_a_step(build(variant, text_model, widths), stores["pairs"], "bf16")


@pytest.mark.parametrize(("fusion", "width"), [("mult", 720), ("mag-bert", 32), ("sdif", 2304)])
def test_a_borrowed_fusion_has_its_presets_size_and_no_text_network(fusion, width, text_model):
    network = build(f"fusion={fusion}", text_model, preset="paper-iemocap")
    assert network.classifier.weight.shape == (len(LABELS), width)
    assert sum(isinstance(each, type(network.text)) for each in network.modules()) == 1


@pytest.mark.parametrize(
    ("values", "empty_text", "schedule_epochs"),
    [
        ({"preset": "paper-meld"}, "missing", 50),
        ({"preset": "paper-meld", "fusion": "add"}, "encoded", 50),
        ({"preset": "paper-meld", "fusion": "concat", "empty-text": "missing"}, "missing", 50),
        ({"preset": "paper-meld", "binary": "false"}, "missing", 100),
        ({"fusion": "add", "binary": "false"}, "missing", None),
    ],
)
def test_what_an_ablation_implies(values, empty_text, schedule_epochs):
    settings = find_method("mintood").configure(values)
    assert (settings.empty_text, settings.schedule_epochs) == (empty_text, schedule_epochs)


@pytest.mark.parametrize(
    ("variant", "values", "message"),
    [
        ("mult", {"heads": 5}, "among 5 heads"),
        ("sdif", {"self_heads": 5}, "among 5 heads"),
        ("mmim", {"lstm_layers": 0}, "above 0"),
        ("tcl-map", {"empty_text": "missing"}, "token ids"),
    ],
)
def test_refuses_settings_that_it_cannot_build(variant, values, message, text_model):
    with pytest.raises(UsageError, match=message):
        build(variant, text_model, **values)


@pytest.mark.parametrize(
    "variant", [name for name in METHODS if name not in ("bilstm", "mintood-r")]
)
def test_casting_weights_together_changes_no_gradient(variant, stores, text_model):
    def gradients(dtype):
        network, store = build(variant, text_model), stores["pairs"]
        loader = loader_for(network, store, CPU, np.arange(len(store)) % len(LABELS))
        half_weights = HalfWeights(network, dtype)
        with Hardware.choose("cpu", "bf16").autocast(), half_weights.in_place():
            assert network.text.layers["1"].up.weight.dtype == dtype
            loss = network.loss(loader.read(np.arange(6)))
        loss.backward()
        assert network.text.layers["1"].up.weight.grad.any()
        return {name: weight.grad for name, weight in network.named_parameters()}

    torch.testing.assert_close(gradients(torch.bfloat16), gradients(torch.float32), atol=0, rtol=0)


def test_a_borrowed_fusion_needs_text(colours, tmp_path):
    with pytest.raises(UsageError, match="needs text"):
        train(colours, tmp_path, fusion="mult", modalities="audio")


def test_the_bilstm_equals_torchs_on_packed_sequences():
    torch.manual_seed(0)
    ours = BiLSTM(5, 3, layers=2, dropout=0, mean=False)
    theirs = torch.nn.LSTM(5, 3, 2, batch_first=True, bidirectional=True)
    theirs.load_state_dict(
        {
            f"{name[:-1]}{layer}{suffix}": weight
            for suffix, lstms in (("", ours.onward), ("_reverse", ours.backward))
            for layer, lstm in enumerate(lstms)
            for name, weight in lstm.state_dict().items()
        }
    )
    values, lengths = torch.randn(3, 6, 5), [6, 3, 1]
    _, (final, _) = theirs(torch.nn.utils.rnn.pack_padded_sequence(values, lengths, True))
    expected = torch.cat([final[2], final[3]], 1)
    torch.testing.assert_close(ours(Sequences(values, np.array(lengths))), expected)
