"""One training run: dataset, build, any folds, fit, calibrate, save, evaluate."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.files import lock_folder
from mintood.runtime.hardware import Hardware
from mintood.store import Recipe, Store
from mintood.store.feature_set import FeatureSet
from mintood.store.features import FEATURES, model_option
from mintood.store.model_config import DamagedModel
from mintood.train.data.batches import BatchLoader
from mintood.train.data.dataset import Dataset, SplitCache
from mintood.train.data.dialogues import ABSENT, Context
from mintood.train.data.outliers import Outliers, find_outliers
from mintood.train.data.screening import uninformative_modalities
from mintood.train.data.speakers import Speakers
from mintood.train.evaluation.evaluate import evaluate
from mintood.train.evaluation.results import TestResults
from mintood.train.evaluation.review import review_labels
from mintood.train.method import Method, ModalitySet, Shape
from mintood.train.methods import find_method
from mintood.train.model import Model
from mintood.train.model_folder import ModelFolder, load_model, make_config
from mintood.train.openset.calibration import Calibration
from mintood.train.settings import Settings, warn_if_unused, with_implied
from mintood.train.training.build import build_networks
from mintood.train.training.calibrate import calibrate_blends, calibrate_networks
from mintood.train.training.checkpoint import History
from mintood.train.training.fit_frozen import FittedFrozen, fit_frozen
from mintood.train.training.inference import loader_for
from mintood.train.training.loop import fit, fit_standardisers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    folder: Path
    metrics: dict[str, Any]
    """The content of `metrics.json`."""


class _Built(NamedTuple):
    dataset: Dataset
    """Without its uninformative modalities."""
    settings: Settings
    shape: Shape
    networks: list[Method]


def train(
    store: FeatureSet | str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    method: str = "mintood",
    device: str = "auto",
    precision: str = "auto",
    text_model: str | None = None,
    **settings: Any,
) -> Result:
    """Train one model into the folder `out`, or resume it, or return it if it is finished.

    `store` is a store, its path, or any other `FeatureSet`. `method` is a name or a `.py` file.
    `text_model` says where the store's text encoder is, if it has moved. Other keywords are the
    settings of `docs/settings.md`.
    """
    data = Store(store) if isinstance(store, str | PathLike) else store
    run = Run.plan(data, method, settings)
    name = f"{Path(data.name).stem}-{Path(run.method).stem}-{run.digest[:8]}"
    return run.execute(Path(out or f"runs/{name}"), Hardware.choose(device, precision), text_model)


@dataclass(frozen=True)
class Run:
    """A method, its settings and its data, checked against one another before any work."""

    method: str
    method_type: type[Method]
    settings: Settings
    dataset: Dataset
    context: Context
    outliers: Outliers | None
    digest: str
    """Covers all of the above."""

    @classmethod
    def plan(
        cls, data: FeatureSet, method: str, values: dict[str, Any], splits: SplitCache | None = None
    ) -> "Run":
        """`values` are the settings that differ from their preset."""
        method = method if method.endswith(".py") else method.lower()
        method_type = find_method(method)
        settings = _applicable_settings(
            method_type.configure(with_implied(values)), method_type, data
        )
        warn_if_unused(settings, values)
        dataset = Dataset.of(data, settings, splits)
        if settings.is_published:
            _refuse_downsampled(dataset, settings)
        if settings.threshold == "cost":
            _check_costs_apply(dataset, settings)
        outliers = find_outliers(dataset, settings)
        recipe = _used_recipe(dataset, settings)
        context = _context(dataset, settings)
        facts = [
            Path(method).read_text() if method.endswith(".py") else method,
            asdict(settings) | {"real_ood": outliers and dataset.input_digest(*outliers)},
            dataset.digest(),
            [[recipe.identities[name], recipe.arrays(name)] for name in recipe.probe_only],
            context.digest(),
            Speakers(data).contents() if settings.speaker_mean else [],
        ]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
        return cls(method, method_type, settings, dataset, context, outliers, digest)

    def finished(self, path: Path) -> Result | None:
        """The result, if the folder at `path` holds it whole."""
        with suppress(DamagedModel):
            if metrics := ModelFolder(path, self.digest).finished_metrics():
                return Result(path, metrics)
        return None

    def execute(self, path: Path, hardware: Hardware, text_model: str | None = None) -> Result:
        """Train, resume or repair the run. A folder that holds anything else is refused."""
        folder = ModelFolder(path, self.digest)
        folder.check_is_ours()  # before a lock file is put in it
        try:
            if metrics := folder.finished_metrics():
                log.info("%s is already finished.", path)
                return Result(path, metrics)
        except DamagedModel as damage:
            log.warning("%s: repairing it.", damage.summary)
        self._verify_features()
        # Built before the folder is made, so that bad settings leave nothing behind.
        built = None if folder.trained_config() else self._build(hardware, text_model)
        with lock_folder(path):  # the same job started twice waits here
            folder.check_is_ours()
            if result := self.finished(path):
                return result
            folder.back_up_edited_files()
            remedy = f"--set batch_size below {self.settings.batch_size}"
            with folder.removes_config_on_failure(), hardware.memory_guard(remedy):
                if config := folder.trained_config():
                    built = None  # the other job got further
                else:
                    built = built or self._build(hardware, text_model)
                    folder.begin(config := self._config(built))
                results = self._cross_validate(folder, hardware, text_model)
                if built:
                    model, fitted, config["epochs"] = self._train(built, folder, hardware)
                    folder.save_model(model)
                else:
                    model, fitted = self._load(path, hardware)
            dataset = replace(self.dataset, modalities=model.shape.modalities)
            results = results or (TestResults.of(model, dataset) if len(dataset.test) else None)
            review = review_labels(model, dataset, fitted, self.context) if fitted else None
            evaluation = evaluate(model, dataset, config, results, review, path)
            folder.finish(config, **evaluation._asdict())
        return Result(path, evaluation.metrics)

    def _load(self, path: Path, hardware: Hardware) -> tuple[Model, FittedFrozen | None]:
        """A model that was saved but not evaluated. Its held-out scores are computed again."""
        model = load_model(path, hardware, self.method if self.method.endswith(".py") else None)
        dataset = replace(self.dataset, modalities=model.shape.modalities)
        return model, fit_frozen(dataset, model.settings, self.context)

    def _cross_validate(
        self, folder: ModelFolder, hardware: Hardware, text_model: str | None
    ) -> TestResults | None:
        """Every clip's out-of-fold results, if there are folds. Finished ones are not redone."""
        results = []
        for number in range(self.settings.folds or 0):
            if arrays := folder.load_fold(number):
                log.info("Fold %d of %d is finished.", number + 1, self.settings.folds)
                results.append(TestResults.from_arrays(arrays))
                continue
            log.info("Fold %d of %d", number + 1, self.settings.folds)
            fold = replace(self, dataset=self.dataset.of_fold(number, self.settings))
            if not len(fold.dataset.test):
                continue
            model, *_ = fold._train(fold._build(hardware, text_model), folder, hardware, number)
            tested = TestResults.of(model, fold.dataset)
            results.append(tested.renumbered(fold.dataset.labels, self.dataset))
            folder.save_fold(number, results[-1].to_arrays())
        if results:
            log.info("The model to keep, on all the clips")
        return TestResults.pooled(results) if results else None

    def _verify_features(self) -> None:
        if isinstance(data := self.dataset.data, Store):
            names = _used_recipe(self.dataset, self.settings).stored
            used = [name for name in names if FEATURES[name].modality in self.dataset.modalities]
            data.verify([array for name in used for array in data.recipe.arrays(name)])

    def _build(self, hardware: Hardware, text_model: str | None) -> _Built:
        dataset, settings = self.dataset, self.settings
        needed = self.method_type.needs_under(settings)
        if uninformative := uninformative_modalities(dataset, settings, needed):
            log.warning(
                "Leaving out %s: a linear probe on it predicts the labels no better than chance. "
                "--set screen=false keeps it.",
                " and ".join(uninformative),
            )
            kept = tuple(name for name in dataset.modalities if name not in uninformative)
            dataset = replace(dataset, modalities=kept)
            settings = replace(settings, modalities=kept)
        widths = {name: dataset.data.width(name) for name in dataset.features("network")}
        shape = Shape(dataset.labels, widths, None, uninformative)
        if not settings.trains_network:
            return _Built(dataset, settings, shape, [])
        networks = build_networks(self.method_type, settings, dataset, shape, text_model)
        for network in networks:
            hardware.move(network)
        return _Built(dataset, settings, networks[0].shape, networks)

    def _config(self, built: _Built) -> dict[str, Any]:
        recipe = _used_recipe(built.dataset, built.settings)
        config = make_config(self.method, built.settings, built.shape, recipe)
        return config | {"run": self.digest, "store": Path(built.dataset.data.name).name}

    def _train(
        self, built: _Built, folder: ModelFolder, hardware: Hardware, fold: int | None = None
    ) -> tuple[Model, FittedFrozen | None, History]:
        """Fit and calibrate. `folder` holds the checkpoints."""
        dataset, settings, shape, networks = built
        log.info(
            "Training %s on %s: %d classes; %s train, %s dev and %s test clips; %s",
            *(Path(self.method).stem, ", ".join(dataset.modalities), len(dataset.labels)),
            *(f"{len(rows):,}" for rows in (dataset.train, dataset.dev, dataset.test)),
            hardware,
        )
        if unknown := sum(map(len, dataset.unknown.values())):
            fate = (
                "teach what to reject" if settings.has_frozen else "are unused without probes=true"
            )
            log.info(
                "%s more clips in train and dev are labelled unknown, and %s.", f"{unknown:,}", fate
            )
        history, on_dev = [], None
        calibrations: dict[ModalitySet, Calibration] = {}
        if networks:
            loader = self._loader(networks[0], dataset, hardware)
            fit_standardisers(networks, loader, dataset.train)
            for member, network in enumerate(networks):
                if len(networks) > 1:
                    log.info("Member %d of %d", member + 1, len(networks))
                history += fit(network, loader, dataset, folder.checkpoint(member, fold), member)
            calibrations, on_dev = calibrate_networks(networks, loader, dataset)
        frozen = None
        if fitted := fit_frozen(dataset, settings, self.context):
            frozen = fitted.frozen
            calibrations = calibrate_blends(fitted, dataset, calibrations, on_dev)
        recipe = _used_recipe(dataset, settings)
        return (
            Model(settings, shape, networks, frozen, calibrations, recipe, hardware),
            fitted,
            history,
        )

    def _loader(self, network: Method, dataset: Dataset, hardware: Hardware) -> BatchLoader:
        loader = loader_for(network, dataset.data, hardware, dataset.targets)
        if not self.outliers:
            return loader
        other = loader_for(network, self.outliers.store, hardware)
        return replace(loader, outliers=(other, self.outliers.rows))


def _context(dataset: Dataset, settings: Settings) -> Context:
    dialogues, reads_words = dataset.keys.dialogues, "text" in dataset.modalities
    utterances = settings.context if reads_words and settings.has_frozen else 0
    context = dialogues.context(utterances, dialogues.are_consecutive(dataset.train))
    if utterances and any(dialogues.keys) and (context.earlier == ABSENT).all():
        log.warning(
            "No context is read: no dialogue has two clips in a known order. Give a `turn` column."
        )
    return context


def _applicable_settings(settings: Settings, method: type[Method], data: FeatureSet) -> Settings:
    """The settings, less what the method or the data has no use for."""
    needs = method.needs_under(settings)
    given = settings.modalities or (*data.modalities, *needs)
    if lacking := [modality for modality in needs if modality not in given]:
        raise UsageError(f"This method needs {lacking[0]}: add it to --modalities.")
    if method.uses_real_ood and not settings.real_ood:
        raise UsageError("This method needs --real-ood STORE.")
    modalities = tuple(modality for modality in given if modality in method.reads) or method.reads
    changes: dict[str, Any] = {"real_ood": settings.real_ood if method.uses_real_ood else None}
    wanted = Recipe.preset("best")
    for key, feature in FEATURES.items():
        if feature.setting == "probes" or not getattr(settings, feature.setting):
            continue
        changes[feature.setting] = feature.modality in modalities and bool(data.steps(key).any())
        if feature.modality in modalities and not changes[feature.setting]:
            log.warning(
                "%s has no %s feature, so training goes without. `mintood-extract %s %s` adds it.",
                *(data.name, key, model_option(key), wanted[key]["model"].name),
            )
    return replace(settings, modalities=modalities, **changes)


def _check_costs_apply(dataset: Dataset, settings: Settings) -> None:
    has_stand_ins = settings.has_frozen and settings.scorer == "blend"
    if not (has_stand_ins or any(map(len, dataset.unknown.values()))):
        raise UsageError(
            "--threshold cost needs unknown clips in train or dev. Label some as UNK, with "
            "learn_unknown=true; or use the scorer blend with probes=true, which holds out classes."
        )


def _used_recipe(dataset: Dataset, settings: Settings) -> Recipe:
    """The data's, less the features that only a probe would read and that the run does not use."""
    recipe = dataset.data.recipe
    unused = {name for name in recipe.features if FEATURES[name].role == "probe"}
    unused -= {n for n in dataset.features("probe") if getattr(settings, FEATURES[n].setting)}
    return recipe.without(*unused)


def _refuse_downsampled(dataset: Dataset, settings: Settings) -> None:
    recipe, found = dataset.data.recipe, []
    for name in dataset.features("network"):
        config = recipe[name]
        if config.get("fps") or config.get("pool", 1) > 1 or len(set(config.get("layers", ()))) > 1:
            found.append(f"{name}: {recipe.describe(name)}")
    if found:
        raise MintoodError(
            f"The preset {settings.preset} needs every frame and every audio step of one layer, "
            f"and {dataset.data.name} has fewer ({'; '.join(found)}). Extract with --preset paper."
        )
