"""The recipe that follows from the options, and from the store as it is."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mintood.extract.options import Options
from mintood.runtime.errors import UsageError
from mintood.runtime.weights import Weights, depth_of
from mintood.store.features import (
    FEATURES,
    LAST,
    MODALITIES,
    modality_of,
    model_option,
    ordered_modalities,
)
from mintood.store.recipe import IMPORTED, Recipe
from mintood.store.upgrade_store import FORMER_DEFAULTS

log = logging.getLogger(__name__)


def choose_recipe(options: Options, existing: Recipe | None, sources: int = 1) -> Recipe:
    """The store's `existing` recipe, or else the default one, changed by the options given.

    A store that has several `sources` keeps its modalities, even under `--prune`.
    """
    recipe = existing or Recipe.preset("default")
    if given := options.given_recipe:  # the store keeps the probes' features that it has
        kept = {name: recipe[name] for name in recipe.features if FEATURES[name].role == "probe"}
        recipe = replace(given, features={**(kept if existing else {}), **given.features})
        for name in kept if existing else ():
            if kept[name].get("extras") and kept[name]["model"].digest == recipe.model(name).digest:
                recipe = recipe.changed(name, extras=True)
    elif isinstance(options.preset, str):
        recipe = (
            _with_preset(existing, options.preset) if existing else Recipe.preset(options.preset)
        )

    if not given:
        recipe = recipe.without(*_needless(recipe, options, existing))
    before = given or existing or recipe
    for name, changes in _with_followers(options, recipe, given or existing).items():
        if changes.get("model") == "never" and name not in MODALITIES:
            recipe = recipe.without(name)
        elif name in recipe.features or "model" in changes:
            defaults = next(iter(FEATURES[name].presets.values())) or {}
            config = {**recipe.features.get(name, defaults), **changes}
            if "model" in changes:
                config["model"] = Weights(changes["model"])
            pinned = before.features.get(name, config)["model"]
            if pinned.name == config["model"].name:
                config["model"] = pinned
            if not config.get("vocabulary"):
                config.pop("vocabulary", None)
            recipe = replace(recipe, features={**recipe.features, name: config})

    modalities = options.modalities or recipe.modalities
    if existing and (sources > 1 or not options.prune):
        modalities = (*modalities, *existing.modalities)
    # The store's is not inherited: each source remembers its own.
    segment = None if options.segment == "never" else options.segment
    recipe = replace(recipe, segment=segment, downmix=options.downmix or recipe.downmix)
    return replace(recipe, modalities=ordered_modalities(modalities))


def _needless(recipe: Recipe, options: Options, existing: Recipe | None) -> Iterator[str]:
    """A second encoder that a preset brings, where the user chose the first or it is the same."""
    for name in recipe.features.keys() - (existing.features if existing else ()):
        if first := FEATURES[name].beside:
            is_same = (
                first in recipe.features and recipe.model(first).name == recipe.model(name).name
            )
            if is_same or "model" in options.changes[first]:
                yield name


def _with_followers(options: Options, recipe: Recipe, old: Recipe | None) -> dict[str, Any]:
    """The changes that `options` ask for. A text encoder of the user's, such as a multilingual or a
    local one, is the sentence encoder too: in a new store, or where the two were the same.
    """
    changes = dict(options.changes)
    for name in recipe.features:
        leader = FEATURES[name].follows
        if not leader or "model" in changes[name]:
            continue
        model = changes[leader].get("model")
        if model not in (None, recipe.model(leader).name) and (not old or old.is_following(name)):
            changes[name] = {**changes[name], "model": model}
    return changes


def _with_preset(recipe: Recipe, preset: str) -> Recipe:
    old = recipe
    for name, config in Recipe.preset(preset).features.items():
        feature, had = FEATURES[name], recipe.features.get(name)
        is_new_sentence = feature.follows and not had
        if preset == "best" and (had or not (preset in feature.presets or is_new_sentence)):
            continue  # it only adds: a store's other features may have taken days
        if feature.follows and preset != "best" and not old.is_following(name):
            continue  # to gain or change it, each of the store's sources must be extracted again
        if feature.beside and not had and preset != "best":
            continue  # the same holds
        for option, value in feature.implied.items() if had else ():
            config = {k: v for k, v in config.items() if k != option or v == value}
        if had and FORMER_DEFAULTS.get(had["model"].name) == config["model"].name:
            config = {**config, "model": had["model"]}
        if feature.role != "transcriber":
            recipe = recipe.changed(name, **config)
        elif had:  # the store keeps its language, or its choice never to transcribe
            recipe = recipe.changed(name, model=config["model"])
    return recipe


def pin_models(
    recipe: Recipe, names: Collection[str], options: Options, existing: Recipe | None = None
) -> Recipe:
    """Fetch the models of the features in `names` where need be, and record their digests.

    A feature that is as the `existing` recipe has it needs no model until there is work for it.
    """
    existing = options.given_recipe or existing
    for name in names:
        model = recipe.model(name)
        # A folder's files can change under its name. A hub model stays at its revision.
        may_change = not options.given_recipe and Path(model.name).is_dir()
        if model != IMPORTED and (may_change or not model.digest):
            recipe = recipe.changed(name, model=model.pinned(model_option(name)))
        if not existing or existing.features.get(name) != recipe[name]:
            recipe = _within_depth(recipe, name, options)
    if options.like and existing:
        _check_like(recipe, existing, names, options.like)
    return recipe


def _within_depth(recipe: Recipe, name: str, options: Options) -> Recipe:
    """Fit a feature's `layer`, or its range of `layers`, to the depth of its model."""
    for option in recipe[name].keys() & {"layer", "layers"}:
        model, value = recipe.model(name), recipe[name][option]
        layers = value if option == "layers" else (value,)
        depth = depth_of(model.folder(model_option(name)))
        if layers[-1] > depth and option in options.changes[name]:
            raise UsageError(f"{model.name} has {depth} layers, so there is no layer {layers[-1]}.")
        if layers[-1] > depth:
            log.info("%s has only %d layers: stopping at its last.", model.name, depth)
        layers = tuple(depth if layer == LAST else min(layer, depth) for layer in layers)
        recipe = recipe.changed(name, **{option: layers if option == "layers" else layers[0]})
    return recipe


def _check_like(recipe: Recipe, wanted: Recipe, needed: Collection[str], model: object) -> None:
    """Another option may say where a model has moved to, but must not change the features."""
    for name in wanted.stored:
        if modality_of(name) in needed and recipe.identities.get(name) != wanted.identities[name]:
            raise UsageError(
                f"With these options {name} is {recipe.describe(name)}, and {model} needs "
                f"{wanted.describe(name)}. Leave them out, or leave out --like."
            )
