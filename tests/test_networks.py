"""Packed networks against the libraries' padded ones, and batches against the store."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from synthetic import feature_store, save_text_model

from mintood.runtime.hardware import Hardware
from mintood.train.data.batches import BatchLoader
from mintood.train.networks.text import TextNetwork
from mintood.train.networks.text_checkpoint import load_weights, read_shape
from mintood.train.sequences import Packing, Sequences
from mintood.train.settings import Settings
from mintood.train.training.loop import rate_factor

CPU = Hardware.choose("cpu")


@given(st.lists(st.integers(0, 20), min_size=1, max_size=12))
def test_packing_loses_nothing_and_keeps_clips_apart(lengths):
    values = 1 + torch.arange(len(lengths) * 21.0).view(-1, 21, 1)
    sequences = Sequences(values, np.array(lengths)).zero_padded()
    packing = Packing(sequences)
    packed = packing.pack(sequences.values)
    assert torch.equal(packing.unpack(packed).values, sequences.values)
    visible = packing.unpack(packing.mask[:, 0].float() @ packed).values[:, 0]
    assert torch.equal(visible, sequences.values.sum(1))


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet", "distilbert"])
@pytest.mark.parametrize("layer", [None, 0, 2])
def test_the_text_network_is_the_checkpoints(tmp_path, family, layer):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "vocab_size": 17}
    config = transformers.AutoConfig.for_model(
        family, **sizes, max_position_embeddings=40, initializer_range=0.3
    )
    save_text_model(tmp_path, config=config)
    lengths = np.array([30, 3, 9, 12])
    mask = torch.tensor(np.arange(30) < lengths[:, None])
    ids = torch.randint(5, 17, mask.shape).masked_fill(~mask, config.pad_token_id)
    theirs = transformers.AutoModel.from_pretrained(tmp_path)(
        ids, mask.long(), output_hidden_states=True
    )

    network = TextNetwork(read_shape(tmp_path, stored_layer=1), Settings(text_layer=layer)).eval()
    load_weights(network, tmp_path)
    stored = theirs.hidden_states[1] if layer is None else ids[..., None]
    ours = network(network.embed(Sequences(stored, lengths)))
    torch.testing.assert_close(ours.values[mask], theirs.last_hidden_state[mask], atol=2e-4, rtol=0)
    if family != "distilbert":
        torch.testing.assert_close(network.pool(ours), theirs.pooler_output, atol=2e-4, rtol=0)
    tuned = {
        name.split(".")[1]
        for name, each in network.named_parameters()
        if each.requires_grad and "layers" in name
    }
    assert tuned == {str(number) for number in range(1 if layer is None else layer, 3)}


def test_long_clips_are_pooled_or_cut(tmp_path):
    clips = [
        {"audio": np.arange(8.0)[:, None]},
        {"audio": np.ones((1, 1))},
        {"video": np.ones((1, 1))},
    ]
    store = feature_store(tmp_path / "a.h5", clips)

    def read(**settings):
        loader = BatchLoader(store, {"audio": 1}, Settings(audio_steps=4, **settings), False, CPU)
        return loader.read(np.arange(3)).inputs["audio"]

    assert read().values[..., 0].tolist() == [[0.5, 2.5, 4.5, 6.5], [1, 0, 0, 0], [0, 0, 0, 0]]
    assert read().lengths.tolist() == [4, 1, 0]
    assert read(long_clips="cut").values[0, :, 0].tolist() == [0, 1, 2, 3]


def test_an_epoch_shows_each_clip_once(colours):
    loader = BatchLoader(
        colours, {"audio": 12}, Settings(), False, CPU, targets=np.arange(len(colours))
    )
    batches = list(loader.shuffled(np.arange(70), np.random.default_rng(0)))
    assert [len(batch) for batch in batches] == [32, 32, 6]
    assert sorted(np.concatenate([batch.labels for batch in batches])) == list(range(70))


def test_the_schedule():
    assert [rate_factor(step, 100, Settings()) for step in (0, 9, 10, 55, 100, 150)] == [
        0.1,
        1,
        1,
        0.5,
        0,
        0,
    ]
    assert rate_factor(90, 100, Settings(schedule="constant", warmup=0)) == 1
