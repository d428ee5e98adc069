"""One training run, from a store to a model folder."""

import copy
import hashlib
import json
import logging
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.files import lock_folder
from mintood.runtime.hardware import Hardware
from mintood.runtime.labels import normalize_label, normalize_sentence
from mintood.store import Recipe, Store
from mintood.store.model_config import CONFIG, DamagedModel, write_config
from mintood.train import model_folder
from mintood.train.calibrate import calibrate
from mintood.train.evaluation import evaluate
from mintood.train.loop import fit
from mintood.train.method import Method, Shape
from mintood.train.methods import find_method
from mintood.train.model import Model, check_recipe, describe, reader_for
from mintood.train.screening import silent_modalities
from mintood.train.settings import warn_if_unheeded
from mintood.train.task import Task, contents, presence

log = logging.getLogger(__name__)

CLIPS_TO_STANDARDISE_BY = 1024


@dataclass(frozen=True)
class Result:
    folder: Path
    metrics: dict[str, Any]
    """The content of `metrics.json`."""


def train(
    store: Store | str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    method: str = "mintood",
    device: str = "auto",
    precision: str = "auto",
    text_model: str | None = None,
    **settings: Any,
) -> Result:
    """Train one model, or resume it, or return it if it is finished.

    `text_model` says where the store's text encoder is, if it has moved.
    """
    run = Run(store if isinstance(store, Store) else Store(store), method, settings)
    folder = (
        Path(out) if out else Path("runs") / f"{run.store.path.stem}-{run.name}-{run.digest[:8]}"
    )
    return run.carry_out(folder, Hardware.choose(device, precision), text_model)


class Run:
    """A method, its settings and its data, checked against one another before any work."""

    silent: tuple[str, ...] = ()

    def __init__(self, store: Store, method: str, values: dict[str, Any]) -> None:
        self.store, self.kind = store, find_method(method)
        self.is_file = method.endswith(".py")
        self.method = method if self.is_file else method.lower()
        self.name = Path(self.method).stem
        settings = self.kind.configure(values)
        warn_if_unheeded(settings, values)
        offered = settings.modalities or (*store.modalities, *self.kind.needs)
        if lacking := [name for name in self.kind.needs if name not in offered]:
            raise UsageError(f"The method {self.name} needs {lacking[0]}: add it to --modalities.")
        usable = tuple(name for name in offered if name in self.kind.reads) or self.kind.reads
        if self.kind.uses_real_ood and not settings.real_ood:
            raise UsageError(f"The method {self.name} needs --real-ood STORE.")
        real_ood = settings.real_ood if self.kind.uses_real_ood else None
        sentence = settings.sentence and "text" in usable
        if sentence and not store.steps("sentence").any():
            log.warning(
                "%s has no sentence encoder's view, so training goes without. "
                "`mintood-extract --preset best` adds it.",
                store.path,
            )
            sentence = False
        self.settings = replace(settings, modalities=usable, real_ood=real_ood, sentence=sentence)
        self.task = Task.of(store, self.settings)
        if settings.is_published:
            self._refuse_thinned_features()

    @property
    def recipe(self) -> Recipe:
        """The store's, with its sentence encoder only if the run uses it."""
        recipe = self.store.recipe
        return recipe if self.settings.sentence else replace(recipe, sentence=None)

    @cached_property
    def digest(self) -> str:
        """Covers the method, the settings and the data."""
        code = Path(self.method).read_text() if self.is_file else self.method
        outliers = self._outliers and contents(
            self._outliers[0], self.task.modalities, self._outliers[1]
        )
        facts = [code, asdict(self.settings) | {"real_ood": outliers}, self.task.digest()]
        facts.append(self.recipe.identities.get("sentence", ""))
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]

    def finished(self, folder: Path) -> Result | None:
        """The result, if `folder` holds it whole."""
        try:
            metrics = model_folder.finished_metrics(folder, self.digest)
        except DamagedModel:
            return None
        return Result(folder, metrics) if metrics else None

    def carry_out(self, folder: Path, hardware: Hardware, text_model: str | None = None) -> Result:
        """Train, resume or mend the run. A folder that holds anything else is refused."""
        model_folder.check_run(folder, self.digest)
        try:
            if metrics := model_folder.finished_metrics(folder, self.digest):
                log.info("%s is already finished.", folder)
                return Result(folder, metrics)
        except DamagedModel as damage:
            log.warning("%s: mending it.", damage.summary)
        kinds = [*self.task.modalities, *["sentence"] * self.settings.sentence]
        self.store.verify([*kinds, "tokens"] if "text" in kinds else kinds)
        run = self._without_noise()
        networks = [run._build(text_model, member) for member in range(self.settings.members)]
        for network in networks:
            hardware.place(network)
        with lock_folder(folder):  # the same job started twice waits here
            model_folder.check_run(folder, self.digest)
            if result := self.finished(folder):
                return result
            model_folder.make_room(folder, self.digest)
            if config := model_folder.trained_config(folder, self.digest):
                model = Model.load(folder, hardware, self.method if self.is_file else None)
                return run._test(model, config, folder)
            try:
                with hardware.memory_guard(f"--set batch_size below {self.settings.batch_size}"):
                    return run._train(networks, self.digest, folder, hardware)
            except MintoodError:
                # With nothing to lose, other settings may follow in this folder.
                if [path.name for path in folder.glob("[!.]*")] == [CONFIG]:
                    (folder / CONFIG).unlink()
                raise

    def _without_noise(self) -> "Run":
        """The run as if the silent modalities had never been offered, on the same clips."""
        run, needed = copy.copy(self), self.kind.needs_under(self.settings)
        if silent := silent_modalities(self.task, self.settings, needed):
            log.warning(
                "Leaving out %s, which a linear probe finds to say nothing of the labels. "
                "--set screen=false keeps it.",
                " and ".join(silent),
            )
            kept = tuple(name for name in self.task.modalities if name not in silent)
            sentence = self.settings.sentence and "text" in kept
            run.settings = replace(self.settings, modalities=kept, sentence=sentence)
            run.task, run.silent = replace(self.task, modalities=kept), silent
        return run

    def _train(
        self, networks: list[Method], digest: str, folder: Path, hardware: Hardware
    ) -> Result:
        task, network = self.task, networks[0]
        config = describe(self.method, self.settings, network.shape, self.recipe)
        config |= {"run": digest, "store": self.store.path.name}
        write_config(folder, config)
        log.info(
            "Training %s on %s: %d classes; %s train, %s dev and %s test clips; %s",
            *(self.name, ", ".join(task.modalities), len(task.labels)),
            *(f"{len(rows):,}" for rows in (task.train, task.dev, task.test)),
            hardware,
        )
        reader = reader_for(network, self.store, hardware, task.targets)
        if self._outliers:
            other, rows = self._outliers
            reader = replace(reader, outliers=(reader_for(network, other, hardware), rows))
        for name, standardiser in network.standardisers.items():
            rows = task.train[self.store.steps(name)[task.train] > 0]
            alone = replace(reader, widths={name: reader.widths[name]})
            batches = alone.by_length(rows[:: len(rows) // CLIPS_TO_STANDARDISE_BY + 1])
            standardiser.fit(batch.inputs[name] for _, batch in batches)  # type: ignore[operator]

        history = []
        for member, each in enumerate(networks):
            if len(networks) > 1:
                log.info("Member %d of %d", member + 1, len(networks))
            each.standardisers.load_state_dict(network.standardisers.state_dict())
            checkpoint = model_folder.checkpoint_path(folder, member)
            history += fit(each, reader, task, hardware, checkpoint, member)
        model = Model(networks, *calibrate(networks, reader, task, hardware), self.recipe, hardware)
        model.save(folder, digest)
        return self._test(model, config | {"epochs": history}, folder)

    def _test(self, model: Model, config: dict[str, Any], folder: Path) -> Result:
        metrics = evaluate(model, self.task, config["epochs"], config, folder)
        model_folder.seal(folder, config)
        return Result(folder, metrics)

    def _build(self, text_model: str | None, member: int) -> Method:
        widths = {name: self.store.width(name) for name in self.task.modalities}
        folder = text = None
        if "text" in widths:
            from mintood.train.networks.text_checkpoint import read_shape

            recipe = self.store.recipe.text
            weights = recipe.model.moved_to(text_model)
            folder = weights.checked_folder("--text-model")
            text = read_shape(folder, recipe.layer)
        torch.manual_seed(self.settings.seed + (member << 24))
        network = self.kind(self.settings, Shape(self.task.labels, widths, text, self.silent))
        if folder and text:
            if network.text.reads_tokens and not text.vocabulary:
                raise MintoodError(
                    f"These settings run {weights.name} from its token ids, which only BERT's "
                    "close kin allow. Use the default preset, or extract with another --text-model."
                )
            network.load_pretrained(folder)
        return network

    @cached_property
    def _outliers(self) -> tuple[Store, np.ndarray] | None:
        """The other store's OOD clips, or all if it marks none, less any that is ours too."""
        if not self.settings.real_ood:
            return None
        other = Store(self.settings.real_ood)
        check_recipe(
            replace(self.recipe, sentence=None),
            other,
            self.task.modalities,
            f"{self.store.path}'s is",
        )
        marks = {normalize_label(label) for label in (*self.settings.ood_label, "UNK", "oth")}
        marked = np.array([normalize_label(x or "") in marks for x in other.column("label")], bool)
        ours = [*self.store.index.records()]
        media = {record.content for record in ours} - {None}
        sentences = {normalize_sentence(record.transcript or "") for record in ours}
        by_text = self.task.modalities == ("text",)
        shared = np.array(
            [
                record.content in media
                or (
                    (by_text or not record.content)
                    and normalize_sentence(record.transcript or "") in sentences
                )
                for record in other.index.records()
            ]
        )
        # Outliers that lack a modality would teach the binary head to look for that alone.
        whole = presence(other, self.task.modalities, self.settings).all(1)
        rows = np.flatnonzero((marked | ~marked.any()) & ~shared & whole)
        if not len(rows):
            raise MintoodError(
                f"{other.path} has no OOD clips with {', '.join(self.task.modalities)} that are "
                f"not also in {self.store.path}. Give --real-ood a store of other clips."
            )
        return other, rows

    def _refuse_thinned_features(self) -> None:
        recipe, used = self.store.recipe, self.task.modalities
        thinned = {
            "video": recipe.video.fps is not None,
            "audio": recipe.audio.pool != 1 or recipe.audio.layers[0] != recipe.audio.layers[1],
        }
        if found := [f"{name}: {recipe.describe(name)}" for name in used if thinned.get(name)]:
            raise MintoodError(
                f"The preset {self.settings.preset} needs every frame and every audio step of one "
                f"layer, and {self.store.path} was thinned ({'; '.join(found)}). Extract with "
                "`--preset paper`."
            )
