"""Every loss, against its formula written out again with loops, in float64."""

import math
from pathlib import Path

import numpy as np
import pytest
import synthetic
import torch

from mintood.train.method import Shape
from mintood.train.methods import find_method
from mintood.train.networks.alignment import AdaptationGate
from mintood.train.networks.losses import contrastive
from mintood.train.networks.mixing import draw_weights, mix
from mintood.train.networks.text_checkpoint import read_shape
from mintood.train.sequences import Batch, Sequences

LABELS = ("red", "go_stop", "one two now")
TARGETS = np.array([0, 1, 0, 2, 1])
WIDTHS = {"text": synthetic.WIDTH, "video": 6, "audio": 4}
LENGTHS = {"text": [5, 3, 0, 4, 6], "video": [2, 0, 3, 1, 3], "audio": [4, 2, 1, 0, 3]}
VOCABULARY = synthetic.SPECIALS + synthetic.WORDS


def numbers(tensor):
    return tensor.detach().double().numpy()


def near(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-6)


def cosine(a, b):
    return a @ b / math.sqrt((a @ a) * (b @ b))


def linear(layer, rows):
    return rows @ numbers(layer.weight).T + numbers(layer.bias)


def relu_network(layers, rows):
    *hidden, last = [each for each in layers if isinstance(each, torch.nn.Linear)]
    for layer in hidden:
        rows = np.maximum(linear(layer, rows), 0)
    return linear(last, rows)


def cross_entropy(logits, targets):
    pairs = zip(logits, targets, strict=True)
    return np.mean([math.log(np.exp(row).sum()) - row[target] for row, target in pairs])


def contrast_by_hand(first, second, groups, tau):
    vectors, groups, losses = [*first, *second], [*groups, *groups], []
    for i, anchor in enumerate(vectors):
        likeness = {j: math.exp(cosine(anchor, v) / tau) for j, v in enumerate(vectors) if j != i}
        positives = [j for j in likeness if groups[j] == groups[i]]
        losses.append(-np.mean([math.log(likeness[j] / sum(likeness.values())) for j in positives]))
    return np.mean(losses)


@pytest.fixture
def build(text_model):
    def built(method, **values):
        """Without dropout, and a batch in which each modality is missing once."""
        torch.manual_seed(0)
        kind = find_method(method)
        shape = Shape(LABELS, WIDTHS, read_shape(Path(text_model), 1))
        network = kind(kind.configure(values), shape).eval()
        network.load_pretrained(Path(text_model))
        values = {name: torch.randn(5, 6, width) for name, width in WIDTHS.items()}
        if network.text.reads_tokens:
            values["text"] = torch.randint(5, len(VOCABULARY), (5, 6, 1))
        inputs = {name: Sequences(values[name], np.array(LENGTHS[name])) for name in WIDTHS}
        return network, Batch({name: each.zero_padded() for name, each in inputs.items()}, TARGETS)

    return built


def test_contrastive_of_two_orthogonal_pairs():
    views = torch.eye(2)
    loss = contrastive(views, 3 * views, torch.tensor([0, 1]), tau=0.5)
    assert loss.item() == near(math.log(math.e**2 + 2) - 2)


@pytest.mark.parametrize("groups", [[0, 1, 0, 2, 1], [0, 0, 0, 0, 0], [0, 0, -1, -2, -3]])
@pytest.mark.parametrize("tau", [0.07, 2])
def test_contrastive(groups, tau):
    first, second = np.random.default_rng(0).normal(size=(2, 5, 4))
    loss = contrastive(torch.tensor(first), torch.tensor(second), torch.tensor(groups), tau)
    assert loss.item() == near(contrast_by_hand(first, second, groups, tau))


@pytest.mark.parametrize("alpha", [0.7, 2])
def test_mixing_weights_are_dirichlet_over_two_or_three_clips_of_two_classes(alpha):
    labels = np.array([0, 0, 0, 0, 1, 2])
    weights = draw_weights(labels, 4000, alpha, np.random.default_rng(0))
    sizes = (weights > 0).sum(1)
    assert weights.sum(1) == near(np.ones(4000))
    assert set(sizes) == {2, 3}
    assert all(len(set(labels[row > 0])) > 1 for row in weights)
    for size in (2, 3):
        drawn = weights[sizes == size]
        variance = (size - 1) / (size**2 * (size * alpha + 1))
        assert drawn[drawn > 0].var() == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize("labels", [[3], [1, 1, 1]])
def test_one_class_gives_no_mixtures(labels):
    assert len(draw_weights(np.array(labels), 4, 2.0, np.random.default_rng(0))) == 0


def test_a_mixture_has_its_heaviest_sources_mask_and_only_what_its_sources_have():
    steps = torch.tensor([[1.0, 2, 3], [10, 0, 0], [0, 0, 0]])[..., None]
    weights = np.array([[0.75, 0.25, 0], [0.1, 0.6, 0.3], [0.2, 0, 0.8]])
    mixed = mix({"audio": Sequences(steps, np.array([3, 1, 0]))}, weights)["audio"]
    assert mixed.lengths.tolist() == [3, 1, 0]
    expected = [[3.25, 1.5, 2.25], [(0.1 + 6) / 0.7, 0, 0], [0, 0, 0]]
    assert numbers(mixed.zero_padded().values[..., 0]) == near(np.array(expected))


def mintood_terms(network, batch):
    """L_bin, L_cls and L_con, for the mixtures that the network will draw next."""
    settings, real = network.settings, network.embed(batch)
    weights = draw_weights(TARGETS, 5, settings.alpha, np.random.default_rng(7))
    network.rng = np.random.default_rng(7)
    z = np.concatenate([numbers(network.features(each)) for each in (real, mix(real, weights))])
    binary = contrast = 0
    if settings.binary:
        binary_logits = relu_network(network.binary, z)
        binary = cross_entropy(binary_logits, [1] * 5 + [0] * 5)
    if settings.cosine:
        classes = numbers(network.classifier.weight)
        logits = [[settings.gamma * cosine(row, each) for each in classes] for row in z[:5]]
    elif settings.odds:
        known = 1 / (1 + np.exp(binary_logits[:5, :1] - binary_logits[:5, 1:]))
        logits = linear(network.classifier, z[:5] * known / (1 - known + 1e-6))
    else:
        logits = linear(network.classifier, z[:5])
    if settings.contrast:
        u = linear(network.projection, z)
        contrast = contrast_by_hand(u, u, [*TARGETS, *"abcde"], settings.tau)
    return binary, cross_entropy(logits, TARGETS), contrast


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"gamma": 32, "tau": 0.7, "alpha": 0.7},
        {"contrast": False},
        {"binary": False},
        {"cosine": False},
        {"cosine": False, "odds": True},
    ],
    ids=str,
)
def test_mintoods_losses_under_the_papers_schedule(build, values):
    network, batch = build("mintood", preset="paper-mintrec", **values)
    *coarse, fine = network.passes()
    binary, classification, contrast = mintood_terms(network, batch)
    assert fine(batch).item() == near(classification + contrast)
    network.rng = np.random.default_rng(7)
    assert [each(batch).item() for each in coarse] == near([binary] * network.settings.binary)


def test_a_joint_pass_sums_mintoods_three_losses(build):
    network, batch = build("mintood", passes="joint", mixtures=1, views="encoder")
    expected = sum(mintood_terms(network, batch))
    assert [each(batch).item() for each in network.passes()] == near([expected])


def test_a_batch_of_one_class_has_no_binary_loss(build):
    network, batch = build("mintood", preset="paper-mintrec")
    assert network.coarse_loss(Batch(batch.inputs, np.zeros(5, int))) is None


def mmim_terms(network, batch):
    """CE, N and Q."""
    inputs = network.embed(batch)
    vectors = {name: numbers(each) for name, each in network.encode(inputs).items()}
    fused, q, n = numbers(network.features(inputs)), 0, 0
    has = {name: set(np.flatnonzero(lengths)) for name, lengths in LENGTHS.items()}
    for name in ("video", "audio"):
        mean = relu_network(network.predictors[name].mean, vectors["text"])
        variance = np.exp(relu_network(network.predictors[name].log_variance, vectors["text"]))
        errors = (vectors[name] - mean) ** 2 / (2 * variance)
        q -= np.mean([errors[clip].sum() for clip in has[name] & has["text"]])
    for name, clips in has.items():
        guesses = linear(network.projections[name][0], fused)
        cosines = [[cosine(vectors[name][i], guesses[j]) for j in clips] for i in clips]
        n += cross_entropy(cosines, range(len(clips)))
    return cross_entropy(linear(network.classifier, fused), TARGETS), n, q


@pytest.mark.parametrize("passes", ["alternate", "joint"])
def test_mmims_losses(build, passes):
    network, batch = build("mmim", passes=passes, nce_weight=0.4, likelihood_weight=0.3)
    classification, n, q = mmim_terms(network, batch)
    main = classification + 0.4 * n - 0.3 * q
    expected = [-q, main] if passes == "alternate" else [main - q]
    assert [each(batch).item() for each in network.passes()] == near(expected)


def test_each_of_mmims_passes_trains_its_own_parameters(build):
    network, batch = build("mmim", preset="paper-iemocap")
    trained = []
    for objective in network.passes():
        network.zero_grad()
        objective(batch).backward()
        reached = [name for name, each in network.named_parameters() if each.grad is not None]
        trained.append({name.split(".")[0]: network.rate(name) for name in reached})
    rest = ("text", "encoders", "projections", "fusion", "classifier")
    assert trained == [{"predictors": 3e-3}, dict.fromkeys(rest, 2e-5)]


def test_the_adaptation_gate():
    torch.manual_seed(0)
    gate = AdaptationGate({"text": 4, "audio": 3}, slots=2, beta=0.05, dropout=0)
    tokens, frames = torch.randn(1, 3, 4), torch.randn(1, 5, 3)
    tokens[0, 2] *= 100  # long enough that its shift is not cut
    shifted = gate(Sequences(tokens, np.array([3])), {"audio": Sequences(frames, np.array([4]))})
    scores = np.exp(numbers(gate.aligners["audio"].lstm(frames[:, :4])[0][0]))
    slots = (scores / scores.sum(1, keepdims=True))[:, 1:].T @ numbers(frames[0, :4])
    for at, e in enumerate(numbers(tokens[0])):
        a = slots[at % 2]
        d = np.maximum(linear(gate.gates["audio"], np.r_[a, e]), 0) * linear(
            gate.shifts["audio"], a
        )
        moved = e + min(1, 0.05 * math.hypot(*e) / (math.hypot(*d) + 1e-6)) * d
        expected = (moved - moved.mean()) / math.sqrt(moved.var() + 1e-5)
        assert numbers(shifted.values[0, at]) == near(expected)


@pytest.mark.parametrize("values", [{}, {"preset": "paper-meld"}], ids=str)
def test_tcl_maps_loss(build, values):
    network, batch = build("tcl-map", label_steps=2, **values)
    settings, second = network.settings, network.second or network.text
    pieces = ["red [MASK]", "go stop", "one two"]
    with torch.no_grad():  # so that the two encoders differ
        second.layers["1"].down.weight.mul_(2)

    masked, labelled, pooled = [], [], []
    for clip, target in enumerate(TARGETS):
        inputs = {
            name: Sequences(each.values[clip : clip + 1], each.lengths[clip : clip + 1])
            for name, each in network.embed(batch).items()
        }
        words = batch.inputs["text"].values[clip, 1 : max(LENGTHS["text"][clip] - 1, 1), 0]
        start = " ".join(["[CLS]", *(VOCABULARY[each] for each in words), *["[MASK]"] * 3])

        def sentence(encoder, slots, start=start, inputs=inputs):
            ids = [VOCABULARY.index(each) for each in f"{start} {slots} [SEP]".split()]
            states = encoder.embed(
                Sequences(torch.tensor(ids)[None, :, None], np.array([len(ids)]))
            )
            states.values[:, -6:-3] = network.prompter(inputs)
            return states

        states = network.text(network.gate(sentence(network.text, "[MASK] [MASK]"), inputs))
        pooled.append(np.tanh(linear(network.text.pooler, numbers(states.values[0, 0]))))
        masked.append(numbers(states.values[0, -3:-1]).mean(0))
        labelled.append(numbers(second(sentence(second, pieces[target])).values[0, -3:-1]).mean(0))

    classification = cross_entropy(linear(network.classifier, np.array(pooled)), TARGETS)
    contrast = contrast_by_hand(masked, labelled, range(5), settings.tau)
    assert network.loss(batch).item() == near(classification + settings.contrast_weight * contrast)
