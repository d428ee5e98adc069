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
from mintood.runtime.files import PARTIAL, is_occupied, lock_folder, write_atomically
from mintood.runtime.hardware import Hardware
from mintood.store import Recipe, Store
from mintood.train.calibrate import calibrate
from mintood.train.evaluation import METRICS, evaluate
from mintood.train.loop import fit
from mintood.train.method import Method, Shape
from mintood.train.methods import find_method
from mintood.train.model import CONFIG, Model, check_recipe, describe, read_config, reader_for
from mintood.train.screening import silent_modalities
from mintood.train.settings import warn_if_unheeded
from mintood.train.task import Task, contents, fold, presence

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoint*.safetensors"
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
        """The result, if `folder` holds it. A folder that holds anything else is refused."""
        config = read_config(folder)
        if config and config["run"] == self.digest:
            done = (folder / METRICS).exists()
            return Result(folder, json.loads((folder / METRICS).read_bytes())) if done else None
        if config or is_occupied(folder):
            held = "a run with other settings or data" if config else "other files"
            raise MintoodError(
                f"{folder} holds {held}, and is left as it is. Choose another --out, or delete it."
            )
        return None

    def carry_out(self, folder: Path, hardware: Hardware, text_model: str | None = None) -> Result:
        if result := self.finished(folder):
            log.info("%s is already finished.", folder)
            return result
        kinds = [*self.task.modalities, *["sentence"] * self.settings.sentence]
        self.store.verify([*kinds, "tokens"] if "text" in kinds else kinds)
        run = self._without_noise()
        networks = [run._build(text_model, member) for member in range(self.settings.members)]
        for network in networks:
            hardware.place(network)
        with lock_folder(folder):  # the same job started twice waits here
            if result := self.finished(folder):
                return result
            try:
                with hardware.memory_guard(f"--set batch_size below {self.settings.batch_size}"):
                    return run._train(networks, self.digest, folder, hardware)
            except MintoodError:
                # With nothing to lose, other settings may follow in this folder.
                if not any(folder.glob(CHECKPOINTS)):
                    (folder / CONFIG).unlink(missing_ok=True)
                raise

    def _without_noise(self) -> "Run":
        """The run as if the silent modalities had never been offered."""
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
            run.task, run.silent = Task.of(self.store, run.settings), silent
        return run

    def _train(
        self, networks: list[Method], digest: str, folder: Path, hardware: Hardware
    ) -> Result:
        task, network = self.task, networks[0]
        config = describe(self.method, self.settings, network.shape, self.recipe)
        config |= {"run": digest, "store": self.store.path.name}
        write_atomically(folder / CONFIG, json.dumps(config, indent=2))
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
            checkpoint = folder / CHECKPOINTS.replace("*", str(member or ""))
            history += fit(each, reader, task, hardware, checkpoint, member)
        model = Model(networks, *calibrate(networks, reader, task, hardware), self.recipe, hardware)
        model.save(folder)
        metrics = evaluate(model, task, history, config, folder)
        for leftover in (*folder.glob(CHECKPOINTS), *folder.glob(PARTIAL)):
            leftover.unlink(missing_ok=True)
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
        marks = {fold(label) for label in (*self.settings.ood_label, "UNK", "oth")}
        marked = np.array([fold(label or "") in marks for label in other.column("label")], bool)
        ours = [*self.store.index.records()]
        media = {record.content for record in ours} - {None}
        sentences = {record.transcript for record in ours}
        by_text = self.task.modalities == ("text",)
        shared = np.array(
            [
                record.content in media
                or ((by_text or not record.content) and record.transcript in sentences)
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
