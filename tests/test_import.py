import os
import pickle
import shutil
import subprocess
import sys
from collections import OrderedDict, defaultdict

import numpy as np
import pytest

from mintood.extract import Options, extract
from mintood.runtime.errors import MintoodError
from mintood.store import Store
from mintood.store.authors import import_authors
from mintood.store.features import FEATURES
from mintood.store.recipe import IMPORTED

VIDEO, AUDIO = "video_data/swin_feats.pkl", "audio_data/wavlm_feats.pkl"
IDS = ["S05_E15_248", "S05_E15_007", "S06_E01_3"]
STEPS = np.arange(12, dtype=np.float32).reshape(3, 4)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_features(folder, ids, first=0):
    write(folder / VIDEO, pickle.dumps({id: STEPS[:, None] + n for n, id in enumerate(ids, first)}))
    write(folder / AUDIO, pickle.dumps({id: -STEPS[:2, :3] - n for n, id in enumerate(ids, first)}))


@pytest.fixture(autouse=True)
def tiny_bert_by_default(monkeypatch, text_model):
    monkeypatch.setitem(FEATURES["text"].presets["paper"], "model", text_model)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


@pytest.fixture
def mintrec(tmp_path):
    folder, header = tmp_path / "MIntRec", "season\tepisode\tclip\ttext\tlabel\textra\n"
    write(folder / "train.tsv", header + 'S05\tE15\t248\t"Hi," he said\tGreet\tx\n')
    write(folder / "dev.tsv", header + "S05\tE15\t007\t\tAsk for help\tx\n")
    write(folder / "test.tsv", header + "S06\tE01\t3\tNA\tGreet\tx\n")
    write_features(folder, IDS)
    write(tmp_path / "MIntRec-OOD/test.tsv", header + "S04\tE02\t9\twell\tGreet\tx\n")
    write_features(tmp_path / "MIntRec-OOD", ["S04_E02_9"], first=3)
    return folder


def test_mintrec_and_its_ood_set(mintrec, out, caplog):
    store = import_authors(mintrec, out)
    assert [(c.id, c.transcript, c.label, c.split) for c in store] == [
        ("S05_E15_248", '"Hi," he said', "Greet", "train"),
        ("S05_E15_007", "", "Ask for help", "dev"),
        ("S06_E01_3", "NA", "Greet", "test"),
        ("S04_E02_9", "well", "UNK", "test"),
    ]
    for n, clip in enumerate(store):
        assert clip.video.tolist() == (STEPS + n).tolist()
        assert clip.audio.tolist() == (-STEPS[:2, :3] - n).tolist()
        assert (clip.text is None) == (clip.transcript == "")
    assert store.recipe.model("video") == store.recipe.model("audio") == IMPORTED
    assert "(1334, 445, 445, 450)" in caplog.text


@pytest.mark.parametrize(
    ("name", "ood", "tables", "stem"),
    [
        ("MELD-DA", "MELD-DA-OOD", "non_OOD", "12\t"),
        ("MELD-DA", "MELD-DA-OOD", ".", "12\t"),
        ("IEMOCAP", "IEMOCAP-OOD", ".", "Ses01F_impro01_F00"),
        ("IEMOCAP-DA", "IEMOCAP-OOD", "non_OOD", "Ses01F_impro01_F00"),
    ],
)
def test_dialogue_acts_share_one_pickle(tmp_path, out, name, ood, tables, stem):
    header = "a\t" * stem.count("\t") + "b\tc\td\n"
    for n, (split, code) in enumerate({"train": "dag", "dev": "oth", "test": "s"}.items()):
        write(tmp_path / name / tables / f"{split}.tsv", f"{header}{stem}{n}\thm\t{code}\n")
    write(tmp_path / ood / "test.tsv", f"{header}{stem}1\thm\toth\n{stem}3\thm\t?\n")
    ids = [f"{stem}{n}".replace("\t", "_") for n in range(4)]
    write_features(tmp_path / name, ids)
    assert [
        (c.id, c.label, c.split, c.video[0, 0]) for c in import_authors(tmp_path / name, out)
    ] == [
        (ids[0], "Disagreement", "train", 0),
        (ids[1], "UNK", "test", 1),
        (ids[2], "Statement Non Opinion", "test", 2),
        (ids[3], "UNK", "test", 3),
    ]


def test_an_ood_clip_with_a_known_clips_number_keeps_its_own_features(mintrec, out):
    ood = mintrec.with_name("MIntRec-OOD")
    write(ood / "test.tsv", "s\te\tc\ttext\nS06\tE01\t3\twell\n")
    write_features(ood, ["S06_E01_3"], first=9)
    store = import_authors(mintrec, out)
    assert (store["S06_E01_3"].video[0, 0], store["OOD_S06_E01_3"].video[0, 0]) == (2, 9)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda steps: steps.astype(">f8"),
        lambda steps: steps.tolist(),
        lambda steps: list(steps[:, None]),
        lambda steps: [list(step) for step in steps],
    ],
)
def test_array_likes(mintrec, out, form, protocol):
    features = OrderedDict((np.str_(id), form(STEPS)) for id in IDS)
    write(mintrec / VIDEO, pickle.dumps(features, protocol))
    assert import_authors(mintrec, out)[IDS[1]].video.tolist() == STEPS.tolist()


def test_torch_tensors_are_read_without_torch(mintrec, out, text_model):
    torch = pytest.importorskip("torch")
    steps = torch.from_numpy(STEPS)
    tensors = [steps.half(), list(steps[:, None]), torch.cat([steps, steps]).T.double()[:, 3:].T]
    write(mintrec / VIDEO, pickle.dumps(defaultdict(list, zip(IDS, tensors, strict=True))))
    script = (
        "import sys, pathlib; from mintood.store.authors import import_authors;"
        "store = import_authors(*map(pathlib.Path, sys.argv[1:3]), text_model=sys.argv[3]);"
        "print([clip.video.tolist() for clip in store][:3], 'torch' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, mintrec, out, text_model], text=True
    )
    assert printed == f"{[STEPS.tolist()] * 3} False\n"


def test_a_pickle_cannot_call_a_function(mintrec, out, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write(mintrec / VIDEO, pickle.dumps({IDS[0]: MakesFolder()}))
    with pytest.raises(MintoodError, match=r"swin_feats.pkl.*mkdir"):
        import_authors(mintrec, out)
    assert not (tmp_path / "made").exists()
    assert not out.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({IDS[0]: STEPS * 1e5}), "S05_E15_248.*half precision"),
        (pickle.dumps({IDS[0]: STEPS * np.nan}), "not finite"),
        (pickle.dumps({IDS[0]: STEPS[0]}), r"shape \(4,\)"),
        (pickle.dumps({IDS[0]: STEPS, IDS[1]: STEPS.T}), "3 wide"),
        (pickle.dumps({IDS[0]: STEPS.astype(object)}), "type O"),
        (pickle.dumps({IDS[0]: {"input_values": [0.0]}}), "not an array"),
        (pickle.dumps({"dia0_utt1": STEPS}), "none of the tables' clips.*dia0_utt1"),
        (pickle.dumps({IDS[0]: STEPS})[:-30], "Download it again"),
    ],
    ids=range(8),
)
def test_unusable_features_are_refused(mintrec, out, content, message):
    write(mintrec / VIDEO, content)
    with pytest.raises(MintoodError, match=message):
        import_authors(mintrec, out)
    assert not out.exists()


def test_a_clip_absent_from_a_pickle_lacks_that_modality(mintrec, out, caplog):
    write(mintrec / VIDEO, pickle.dumps(dict.fromkeys(IDS[1:], STEPS)))
    clip = import_authors(mintrec, out)[IDS[0]]
    assert (clip.video, clip.audio.shape) == (None, (2, 3))
    assert f"lacks {IDS[0]}" in caplog.text


def test_importing_again_updates_and_loses_nothing(mintrec, out):
    shards = import_authors(mintrec, out).index.shards
    assert import_authors(mintrec, out).index.shards == shards
    write_features(mintrec, IDS, first=20)
    assert import_authors(mintrec, out)[IDS[0]].video[0, 0] == 20
    shutil.rmtree(mintrec.with_name("MIntRec-OOD"))
    with pytest.raises(MintoodError, match="would drop"):
        import_authors(mintrec, out)


def test_other_folders_and_files_are_refused(mintrec, out):
    with pytest.raises(MintoodError, match=r"lacks train\.tsv"):
        import_authors(mintrec.parent, out)
    out.write_text("notes")
    with pytest.raises(MintoodError, match="not a mintood store"):
        import_authors(mintrec, out)
    assert out.read_text() == "notes"


def test_imported_text_is_what_extraction_gives_at_layer_0(mintrec, out, tmp_path, text_model):
    imported = import_authors(mintrec, out)
    options = Options(text_model=text_model, text_layer=0, precision="fp32", max_failed=1)
    extract(mintrec, tmp_path / "text.h5", options)
    extracted = Store(tmp_path / "text.h5")
    assert extracted.recipe.identities["text"] == imported.recipe.identities["text"]
    for id in (IDS[0], IDS[2]):
        assert imported[id].tokens.tolist() == extracted[id].tokens.tolist()
        np.testing.assert_allclose(imported[id].text, extracted[id].text, atol=2e-3)
