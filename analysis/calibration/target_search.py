"""Calibration to a target click rate or lift, by root finding over simulations with common random numbers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
from scipy.optimize import brentq

from footfall.analysis.calibration.result import Calibration, round_significant_digits
from footfall.core.errors import InputError, format_suggestion
from footfall.models.response_parameters import ASSUMPTIONS
from footfall.models.world.world import World
from footfall.simulation.execution.runner import ArmRunner
from footfall.simulation.market.replicate import sample_profiles
from footfall.simulation.planning.assumption_sampling import sample_assumptions
from footfall.simulation.planning.plan import Plan
from footfall.simulation.results.file_names import METRICS_FILE

_STOP_TOLERANCE = 0.01  # The search stops at this relative error.
_WARNING_TOLERANCE = 0.05  # A final relative error above this value causes a warning or an `InputError`.
_MAX_ITERATIONS = 15  # Maximum number of iterations of `brentq` for each parameter.


class CalibrationTarget(NamedTuple):
    """The click rate of the arm `recommender`, or its relative lift in `metric` over `baseline_arm`."""

    value: float
    recommender: str
    baseline_arm: str | None = None  # None if the target is a click rate
    metric: str = "revenue"

    @property
    def name(self) -> str:
        return "lift" if self.baseline_arm else "click_rate"

    @property
    def parameter_names(self) -> list[str]:
        """The `response` parameters that the search adjusts, in search order.

        Increasing `take` or `attention` increases the response to slates. Increasing `distraction` reduces the planned
        purchases, so it is adjusted first if the target lift is negative.
        """
        if not self.baseline_arm:
            return ["take", "attention"]
        return (
            ["distraction", "take", "attention"] if self.value < 0 else ["take", "attention", "distraction"]
        )

    def compute_value(self, metrics: pd.DataFrame) -> float:
        """Return the click rate or the lift in `metrics`, a table in the format of metrics.parquet."""
        totals = metrics.groupby(["recommender", "metric"])["value"].sum()
        arm_totals = totals[self.recommender]
        if not self.baseline_arm:
            if not arm_totals["impressions"]:
                raise InputError(
                    f"'{self.recommender}' has no impressions, so its click rate is undefined. "
                    "Choose another recommender."
                )
            return arm_totals["slate_clicks"] / arm_totals["impressions"]
        if self.metric not in arm_totals:
            raise InputError(
                f"Unknown metric '{self.metric}'. {format_suggestion(self.metric, arm_totals.index)}"
            )
        if not (baseline_total := totals[self.baseline_arm][self.metric]):
            hint = "Choose another --metric or --against."
            raise InputError(
                f"The total {self.metric} of '{self.baseline_arm}' is 0, so the lift is undefined. {hint}"
            )
        return (arm_totals[self.metric] - baseline_total) / abs(baseline_total)


class CalibrationObjective:
    """Simulates the target's arms with overridden `response` parameters, and caches the result of each trial."""

    def __init__(
        self,
        world: World,
        plan: Plan,
        target: CalibrationTarget,
        thread_count: int,
        report_progress: Callable[[str], None],
    ) -> None:
        self._world = world
        self._plan = plan
        self._target = target
        self._thread_count = thread_count
        self._report_progress = report_progress
        self._profiles = [
            sample_profiles(world, plan, replicate) for replicate in range(plan.scenario.replicates)
        ]
        self._default_parameters = sample_assumptions(plan.scenario, 0)
        self.values_by_point: dict[tuple[float, ...], float] = {}  # The keys are results of `get_point`.

    def get_point(self, overrides: Mapping[str, float]) -> tuple[float, ...]:
        """Return the values of the target's parameters, from `overrides` or else from the scenario."""
        return tuple(
            overrides.get(name, self._default_parameters[name]) for name in self._target.parameter_names
        )

    def compute_relative_error(self, overrides: Mapping[str, float]) -> float:
        """Return (simulated value - target) / |target| for `overrides`, or 0 if it is within `_STOP_TOLERANCE`."""
        if (point := self.get_point(overrides)) not in self.values_by_point:
            self._report_progress(
                "Simulating " + ", ".join(f"{name} {value:g}" for name, value in overrides.items())
            )
            self.values_by_point[point] = float(self._target.compute_value(self._simulate_arms(overrides)))
        relative_error = (self.values_by_point[point] - self._target.value) / abs(self._target.value)
        return relative_error if abs(relative_error) > _STOP_TOLERANCE else 0.0

    def _simulate_arms(self, overrides: Mapping[str, float]) -> pd.DataFrame:
        """Run all replicates of the target's arms with `overrides`, and return the concatenated metrics."""
        scenario = self._plan.scenario
        arm_names = (self._target.recommender, self._target.baseline_arm)
        arms = [arm for arm in scenario.recommenders if arm.name in arm_names]
        scenario = scenario.model_copy(
            update={"response": {**scenario.response, **overrides}, "recommenders": arms}
        )
        runner = ArmRunner(self._world, replace(self._plan, scenario=scenario), self._thread_count)
        return pd.concat(
            runner.run(replicate, arm, profiles, lambda: None)[METRICS_FILE]
            for replicate, profiles in enumerate(self._profiles)
            for arm in arms
        )


def search_target(objective: CalibrationObjective, target: CalibrationTarget) -> Calibration:
    """Adjust the target's parameters one at a time, until the relative error is within `_WARNING_TOLERANCE`.

    A parameter brackets the target if it yields simulated values on both sides of the target. The simulated value is a
    step function of the parameter, so it can skip the tolerance interval. The parameter is then fixed at the value that
    overshoots the target least, and the next parameter reduces the remaining error.

    A parameter that does not bracket the target is fixed at the value with the smallest error.
    """
    fixed_parameters: dict[str, float] = {}
    candidates: list[dict[str, float]] = []
    is_bracketed = False
    for name, initial_value in zip(target.parameter_names, objective.get_point({}), strict=True):
        errors = _search_parameter(objective, fixed_parameters, name, initial_value)
        best_value = min(errors, key=lambda value: abs(errors[value]))
        candidates.append(fixed_parameters | {name: best_value})
        if min(errors.values()) <= 0 <= max(errors.values()):
            is_bracketed = True
            if abs(errors[best_value]) <= _WARNING_TOLERANCE:
                break
            overshoots = [value for value, error in errors.items() if error * target.value > 0]
            best_value = min(overshoots, key=lambda value: abs(errors[value]))
        fixed_parameters[name] = best_value
    best_parameters = min(
        reversed(candidates), key=lambda candidate: abs(objective.compute_relative_error(candidate))
    )
    achieved_value = objective.values_by_point[objective.get_point(best_parameters)]
    notes = []
    if abs(objective.compute_relative_error(best_parameters)) > _WARNING_TOLERANCE:
        if not is_bracketed:
            minimum = min(objective.values_by_point.values())
            maximum = max(objective.values_by_point.values())
            raise InputError(
                f"A {target.name.replace('_', ' ')} of {target.value:g} is unreachable for '{target.recommender}': "
                f"varying {', '.join(target.parameter_names)} gives values from {minimum:.3g} to {maximum:.3g}. "
                "Check the target, or change the scenario's other response keys or its slate."
            )
        notes.append(
            "Random variation prevents a closer match to the target. Increase population.size or replicates."
        )
    return Calibration(best_parameters, {target.name: achieved_value}, notes=notes)


def _search_parameter(
    objective: CalibrationObjective, fixed_parameters: Mapping[str, float], name: str, initial_value: float
) -> dict[float, float]:
    """Search for a value of the parameter `name` at which the relative error is 0.

    Return a mapping from each evaluated value to its relative error.
    """
    errors: dict[float, float] = {}

    def compute_error(value: float) -> float:
        value = value if value == initial_value else round_significant_digits(value)
        errors[value] = objective.compute_relative_error({**fixed_parameters, name: value})
        return errors[value]

    initial_error = compute_error(initial_value)
    bounds = [0.0, float(ASSUMPTIONS[name].maximum)]
    # The bound that is more likely to bracket the target is evaluated first, which usually saves one simulation. The
    # simulated value usually decreases with `distraction` and increases with the other parameters.
    if (initial_error < 0) != (name == "distraction"):
        bounds.reverse()
    bracketing_bound = (
        next((bound for bound in bounds if initial_error * compute_error(bound) <= 0), None)
        if initial_error
        else None
    )
    if bracketing_bound is not None:
        brentq(compute_error, initial_value, bracketing_bound, xtol=1e-7, maxiter=_MAX_ITERATIONS, disp=False)
    return errors
