"""The schema of a scenario's designs (`sweep`, `search` and `sensitivity`) and of its `verdict` section.

A design runs additional studies (substudies), each of which is a variant of the scenario. The `verdict` section
configures how the arms are compared.
"""

import math
from itertools import product
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from footfall.core.errors import format_suggestion
from footfall.simulation.config.validators import (
    ConfigModel,
    DateField,
    FieldError,
    NameField,
    make_type_error,
    parse_bool,
    parse_name,
    parse_number,
    require_range,
)
from footfall.simulation.results.metric_registry import LOWER_IS_BETTER, get_metric_spec

# These sections add substudies or control the analysis. They do not affect the scenario's main runs.
DESIGN_KEYS = ("sweep", "search", "sensitivity", "verdict")
MAX_SWEEP_POINTS = 200
MAX_SEARCH_POINTS = 100_000  # The limit on the grid size. A search evaluates at most `tries` grid points.
DEFAULT_VERDICT_METRICS = ("revenue", "retention", "variety")
DEFAULT_MIN_EFFECT = 0.005

# A mapping from a dotted scenario key to the value that overrides it.
KeyOverrides = dict[str, Any]
# Either an explicit list of points, or a mapping from each key to a list of values. The points of a mapping are the
# Cartesian product of its lists.
ParameterGrid = dict[str, list[Any]] | list[KeyOverrides]


def expand_grid(grid: ParameterGrid) -> list[KeyOverrides]:
    """Return the overrides of each point of `grid`."""
    if isinstance(grid, list):
        return grid
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _flatten_value_lists(mapping: dict[Any, Any], *path: str) -> dict[str, list[Any]]:
    """Flatten a nested `mapping` to a mapping from dotted key to list of values.

    For example, {"warmup": {"days": [7, 14]}} becomes {"warmup.days": [7, 14]}. `--set` produces such nested mappings.
    """
    values_by_key: dict[str, list[Any]] = {}
    for key, values in mapping.items():
        key_path = (*path, str(key))
        if isinstance(values, dict) and values:
            values_by_key |= _flatten_value_lists(values, *key_path)
        elif not isinstance(values, list | tuple) or not values:
            raise make_type_error("a list of the values to evaluate, like [10, 20]", values, *key_path)
        else:
            values_by_key[".".join(key_path)] = list(values)
    return values_by_key


def parse_grid(value: Any, example: str, max_point_count: int) -> ParameterGrid:
    """Parse a parameter grid of at most `max_point_count` points. Error messages show `example` as a valid grid."""
    grid: ParameterGrid
    if isinstance(value, dict) and value:
        grid = _flatten_value_lists(value)
        point_count = math.prod(map(len, grid.values()))
    elif isinstance(value, list | tuple) and value and all(isinstance(point, dict) for point in value):
        grid = [{str(key): override for key, override in point.items()} for point in value]
        point_count = len(value)
    else:
        raise make_type_error(
            f"a mapping of keys to lists of values, like {example}, or a list of points", value
        )
    if point_count > max_point_count:
        raise FieldError(
            f"has {point_count:,} points; the limit is {max_point_count:,}. Use fewer keys or values."
        )
    return grid


def _parse_sweep(value: Any) -> ParameterGrid:
    grid = parse_grid(value, "{slate: [5, 10]}", MAX_SWEEP_POINTS)
    for key in (key for point in expand_grid(grid) for key in point if key.partition(".")[0] in DESIGN_KEYS):
        raise FieldError(f"{key} does not affect any run, so it cannot be swept. Remove it.")
    return grid


SweepField = Annotated[Any, BeforeValidator(lambda value: value if value is None else _parse_sweep(value))]


def _parse_search_settings(value: Any) -> ParameterGrid:
    grid = parse_grid(value, "{params.factors: [16, 64]}", MAX_SEARCH_POINTS)
    if any("name" in point for point in (grid if isinstance(grid, list) else [grid])):
        raise FieldError("the key 'name' cannot be searched. Remove it.")
    return grid


class SearchConfig(ConfigModel):
    """A search over the settings of one arm.

    A trial evaluates one combination of settings. The best trial is then confirmed by running it with a new seed.
    """

    arm: NameField
    settings: Annotated[Any, BeforeValidator(_parse_search_settings)]
    # The number of trials. The maximum is 98 because each trial is an arm, a scenario has at most 100 arms, and the
    # search also runs the original arm and the baseline.
    tries: Annotated[int, require_range(1, 98)] = 20
    # The number of replicates per trial. None means the scenario's `replicates`.
    replicates: Annotated[int, require_range(1, 10_000)] | None = None
    # The number of replicates with which the best trial is confirmed. None means the scenario's `replicates`, but at
    # least 3.
    confirm: Annotated[int, require_range(2, 10_000)] | None = None


class SensitivityConfig(ConfigModel):
    """An analysis of how the ranking of arms depends on the assumptions."""

    # The number of sampled sets of assumptions.
    draws: Annotated[int, require_range(5, 10_000)] = 30
    # The number of assumptions that are varied one at a time after the draws. The analysis selects the assumptions
    # that correlate most strongly with the difference between the best arm and the other arms.
    suspects: Annotated[int, require_range(0, 50)] = 3
    # Whether to run a second set of draws, in which the weight of each appeal component is sampled from [0, 1].
    weights: Annotated[bool, BeforeValidator(parse_bool)] = True


# `true` is shorthand for the default configuration, and `false` disables the analysis.
SensitivityField = Annotated[
    SensitivityConfig | None,
    BeforeValidator(lambda value: {} if value is True else None if value is False else value),
]


def _parse_name_list(value: Any) -> Any:
    """Convert one name or a non-empty list of names to a list without duplicates."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names:
        raise make_type_error("a name or a list of names", value)
    return list(dict.fromkeys(parse_name(name, i) for i, name in enumerate(names)))


def _parse_min_effect(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(metric): parse_number(fraction, 0, 1, str(metric)) for metric, fraction in value.items()}
    return parse_number(value, 0, 1)


NameListField = Annotated[list[str], BeforeValidator(_parse_name_list)]


class VerdictConfig(ConfigModel):
    """The metrics, arms, dates and thresholds from which the study's verdicts are computed."""

    # The first metric determines the best arm. None means all `DEFAULT_VERDICT_METRICS` that were measured.
    metrics: NameListField | None = None
    arms: NameListField | None = None  # None means all arms.
    against: NameField | None = None  # The reference arm. None means the baseline.
    # The minimum relevant effect, as a fraction of the reference arm's mean. The value is either one number for all
    # metrics, or a mapping from metric name to number.
    smallest: Annotated[Any, BeforeValidator(_parse_min_effect)] = DEFAULT_MIN_EFFECT
    lower_is_better: NameListField | None = None
    # The first and last date of the evaluation window, inclusive. These field names are stored in about.json.
    first: DateField | None = Field(default=None, alias="from")
    last: DateField | None = Field(default=None, alias="to")
    # The verdict also reports whether the best arm of the run's first `test_days` days is the best arm of the
    # evaluation window.
    test_days: Annotated[int, require_range(1, 3_650)] = 14

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.first and self.last and self.first > self.last:
            raise FieldError(f"must be on or after verdict.from ({self.first}), got {self.last}.", "to")
        metric_references = {"smallest": self.smallest, "lower_is_better": self.lower_is_better}
        for key, names in metric_references.items():
            for name in set(names if isinstance(names, dict | list) else ()) - set(self.metric_names):
                raise FieldError(
                    f"'{name}' is not among verdict.metrics. {format_suggestion(name, self.metric_names)}",
                    key,
                )
        return self

    @property
    def metric_names(self) -> list[str]:
        return self.metrics or list(DEFAULT_VERDICT_METRICS)

    def get_min_effect(self, metric: str) -> float:
        """Return the minimum relative difference in `metric` that is considered relevant."""
        return (
            self.smallest.get(metric, DEFAULT_MIN_EFFECT)
            if isinstance(self.smallest, dict)
            else self.smallest
        )

    def get_direction(self, metric: str) -> int:
        """Return 1 if higher values of `metric` are better, -1 if lower values are better, and otherwise 0."""
        return (
            LOWER_IS_BETTER if metric in (self.lower_is_better or ()) else get_metric_spec(metric).direction
        )
