"""The weights of the appeal components for each segment and date, and the validation of these weights.

An item's appeal to a shopper is a weighted combination of the components in `APPEAL_COMPONENTS`.
"""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from footfall.models.response_parameters import APPEAL_COMPONENTS, ASSUMPTIONS
from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.config.scenario import AppealWeightsConfig

# A sentinel that precedes every start date, so only the `weights` entries without a start date apply on it.
# The weights for the warm-up are computed for this date.
EARLIEST_DATE = date.min
# The default weight of a custom component. It equals the sum of the midpoints of the other components' weight ranges.
_DEFAULT_CUSTOM_WEIGHT = 1.0


class AppealWeightSchedule(NamedTuple):
    """The default weights of the appeal components, and the scenario's `weights` entries that override them."""

    entries: Sequence[AppealWeightsConfig]
    segment_names: Sequence[str]  # Empty if the population has no segments.
    default_weights: Mapping[str, float]  # Maps each component's name to its unnormalised weight.

    @property
    def change_dates(self) -> list[date]:
        """The sorted dates on which an entry takes effect."""
        return sorted({entry.since for entry in self.entries if entry.since})

    def compute_weights(self, day: date) -> np.ndarray:
        """Return the weights on `day`, with shape (segments, components). Each row sums to 1."""
        weights = self.compute_unnormalized_weights(day)
        return weights / weights.sum(axis=1, keepdims=True)

    def compute_unnormalized_weights(self, day: date) -> np.ndarray:
        """Return the unnormalised weights on `day`, with shape (segments, components).

        For each component, the active entry with the latest date takes precedence. Among entries with equal dates,
        the last entry in the list takes precedence.
        """
        segment_names = self.segment_names or [""]
        default_row = [self.default_weights[component] for component in APPEAL_COMPONENTS]
        weights = np.array([default_row] * len(segment_names), float)
        for entry in sorted(self.entries, key=lambda entry: entry.since or EARLIEST_DATE):
            if (entry.since or EARLIEST_DATE) <= day:
                segment_mask = [entry.segments is None or name in entry.segments for name in segment_names]
                for component, weight in entry.component_weights.items():
                    weights[segment_mask, APPEAL_COMPONENTS.index(component)] = weight
        return weights


def resolve_response(scenario_file: ScenarioFile, start_date: date) -> dict[str, float | tuple[float, float]]:
    """Validate the scenario's appeal weights, and return its `response` section.

    The key `own` is the weight of the custom component, `response_part`. If the scenario has a custom component but
    sets `own` in neither `response` nor `weights`, the result sets `own` to `_DEFAULT_CUSTOM_WEIGHT`.
    """
    scenario = scenario_file.scenario
    last_date = start_date + timedelta(days=scenario.days - 1)
    custom_weights: dict[tuple[str | int, ...], float | tuple[float, float] | None] = {
        ("response", "own"): scenario.response.get("own")
    }
    for i, entry in enumerate(scenario.weights):
        custom_weights["weights", i, "own"] = entry.own
        if entry.since and entry.since > last_date:
            problem = f"{entry.since} is after the run, {start_date} to {last_date}."
            raise scenario_file.make_error(
                ("weights", i, "from"), f"{problem} Choose an earlier date, or change start or days."
            )
    for path, weight in custom_weights.items():
        if not scenario.response_part and weight not in (None, 0, (0, 0)):
            hint = 'Add one, like response_part: "my_file.py:MyClass", or remove this key.'
            raise scenario_file.make_error(
                path, f"is the weight of a custom appeal component, but the scenario has none. {hint}"
            )
    if scenario.response_part and set(custom_weights.values()) == {None}:
        return scenario.response | {"own": _DEFAULT_CUSTOM_WEIGHT}
    return scenario.response


def check_weight_sums(
    scenario_file: ScenarioFile, response: Mapping[str, float | tuple], segment_names: Sequence[str]
) -> None:
    """Raise `InputError` if the weights of all components are 0 for some segment and date.

    If a weight is specified as a range, the check uses the upper bound of the range.
    """
    max_weights = {
        component: np.max(response.get(component, ASSUMPTIONS[component].high))
        for component in APPEAL_COMPONENTS
    }
    schedule = AppealWeightSchedule(scenario_file.scenario.weights, segment_names, max_weights)
    for day in (EARLIEST_DATE, *schedule.change_dates):
        weight_sums = schedule.compute_unnormalized_weights(day).sum(axis=1)
        for segment_index in np.flatnonzero(weight_sums == 0).tolist():
            segment_text = f" for '{segment_names[segment_index]}'" if segment_names else ""
            date_text = f" from {day}" * (day != EARLIEST_DATE)
            raise scenario_file.make_error(
                ("weights",),
                f"the weights of all appeal components are 0{segment_text}{date_text}. Increase at least one weight.",
            )
