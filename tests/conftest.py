from pathlib import Path

import pytest
import synthetic
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
SLOWEST = "test_docs", "test_survival", "test_clusters", "test_train"


def pytest_collection_modifyitems(items):
    """Started last, a slow file would leave the other core idle."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST)


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    return synthetic.save_text_model(tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, text_model):
    """Extraction options that name three tiny encoders with random weights."""
    return {
        "text_model": text_model,
        "video_model": synthetic.save_video_model(tmp_path_factory.mktemp("video")),
        "audio_model": synthetic.save_audio_model(tmp_path_factory.mktemp("audio")),
        "text_layer": 1,
        "transcribe": "never",
        "precision": "fp32",
    }


@pytest.fixture(scope="session")
def tiny_flags(tiny):
    return [f"--{name.replace('_', '-')}={value}" for name, value in tiny.items()]


@pytest.fixture(scope="session")
def colours(tmp_path_factory, text_model):
    """A store of three easy classes in three modalities, with unknown test clips."""
    path = tmp_path_factory.mktemp("colours") / "colours.h5"
    return synthetic.feature_store(path, synthetic.colour_clips(), text_model)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@pytest.fixture
def make(tmp_path):
    """Writes a source folder of empty files, and of `files` with their content."""

    def make(*empty, files=None):
        for name, text in (dict.fromkeys(empty, "") | (files or {})).items():
            path = tmp_path / "source" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "source"

    return make


@pytest.fixture(scope="module", autouse=True)
def no_plots(request):
    """They take most of a small run's time, so only files that are marked `plots` draw them."""
    from mintood.train.evaluation.report import run_page

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("plots"):
            patch.setattr(run_page, "_test_plots", lambda *_: {})
            patch.setattr(run_page.figures, "learning_curve", lambda *_: "")
        yield
