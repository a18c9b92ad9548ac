"""Conversion of the recommender arguments of `evaluate` and `check_recommender` to factories."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from footfall.core.errors import InputError, wrap_plugin_error
from footfall.models.recommenders.base import Recommender
from footfall.simulation.config.loader import load_arm
from footfall.simulation.planning.plan import RecommenderRequirements
from footfall.simulation.plugins.loader import create_instance, make_recommender, resolve_kind


class RecommenderFactory(NamedTuple):
    """A named constructor of one recommender, with the length of history that the recommender requires."""

    name: str
    create_recommender: Callable[[], Recommender]  # returns a new instance on each call
    required_history_days: int


def make_recommender_factory(spec: Any) -> RecommenderFactory:
    """Return a factory for `spec`.

    `spec` is a recommender kind such as "als", a mapping in the format of a scenario's `recommenders` entries, a
    `Recommender` subclass, or a `Recommender` instance. An instance is deep-copied for each use.
    """
    retrain = None
    if isinstance(spec, Recommender):
        name = type(spec).__name__
        create_recommender = partial(_copy_recommender, spec)
    elif inspect.isclass(spec) and issubclass(spec, Recommender):
        name = spec.__name__
        create_recommender = partial(create_instance, spec, {})
    elif isinstance(spec, str | Mapping):
        arm = load_arm(spec)
        arm = arm.model_copy(update={"kind": resolve_kind(arm.kind, Path())})
        name = arm.name
        create_recommender = partial(make_recommender, arm, {})
        retrain = arm.retrain
    else:
        raise InputError(
            f"{spec!r} is not a recommender. Pass a kind such as 'als', an arm as in a scenario, or a subclass or "
            "an instance of footfall.Recommender."
        )
    # Create an instance now, so that an invalid parameter or class attribute is reported before any fitting starts.
    recommender = create_recommender()
    try:
        return RecommenderFactory(
            name,
            create_recommender,
            RecommenderRequirements.from_recommender(recommender, retrain).min_history_days,
        )
    except InputError as error:
        raise wrap_plugin_error(f"The recommender '{name}'", error) from error


def _copy_recommender(recommender: Recommender) -> Recommender:
    try:
        return deepcopy(recommender)
    except Exception as error:
        name = type(recommender).__name__
        raise InputError(
            f"This {name} instance cannot be copied ({error}). Pass its class, or {{'kind': {name}, 'params': ...}}."
        ) from error
