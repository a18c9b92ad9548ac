"""Closed-form solution of a declared world's visit rates, and the log summary that the rates imply for one year.

Visits follow a Hawkes process. A *base* visit is not caused by another visit. A *cluster* is a base visit together
with all visits that it causes, directly or indirectly. A visit's *lead category* is its main product category.
"""

from typing import NamedTuple

import numpy as np

from footfall.datasets.logs.summary import LogSummary
from footfall.simulation.config.validators import FieldError
from footfall.simulation.worlds.declared.schema import WorldSpec

# The limit on the spectral radius of the branching matrix. At a radius of 1 the process is unstable, and close to 1
# the mean rates take years to converge.
MAX_SPECTRAL_RADIUS = 0.95
# A declared world has no log, so its log summary reports this placeholder year.
_NOMINAL_DATE_RANGE = ("2025-01-01", "2025-12-31")


class DeclaredRates(NamedTuple):
    """The parameters of the Hawkes process that produces a declared world's visit rates."""

    decays: np.ndarray  # (decays,) Decay times in hours, as in `TimingModel`.
    branching: np.ndarray  # (decays, categories, categories) Branching ratios, as in `TimingModel`.
    # (categories, categories) Element [i, j] is the mean number of visits with lead category j in a cluster whose
    # base visit has lead category i.
    cluster_visits: np.ndarray
    segment_fractions: np.ndarray  # (segments,) The fraction of customers in each segment.
    base_rates: np.ndarray  # (segments, categories) Base visits per customer and month.


def fit_proportional_table(
    table: np.ndarray, row_sums: np.ndarray, column_sums: np.ndarray, iteration_count: int = 100
) -> np.ndarray:
    """Return `table` scaled towards `row_sums` and `column_sums` by iterative proportional fitting.

    Columns are scaled last, so the result matches `column_sums` even if `row_sums` is infeasible.
    """
    for _ in range(iteration_count):
        table = table / np.maximum(table.sum(axis=1, keepdims=True), 1e-100) * row_sums[:, None]
        table = table / np.maximum(table.sum(axis=0), 1e-100) * column_sums
    return table


def solve_rates(spec: WorldSpec) -> DeclaredRates:
    """Solve for the process that has the visit rates in `spec`. Raise `FieldError` if no such process exists."""
    categories = list(spec.categories)
    decays = sorted({effect.hours for effect in spec.excitation}) or [1.0]
    branching = np.zeros((len(decays), len(categories), len(categories)))
    for effect in spec.excitation:
        branching[
            decays.index(effect.hours), categories.index(effect.after), categories.index(effect.then)
        ] += effect.visits
    total_branching = branching.sum(axis=0)
    base_rates = _solve_base_rates(spec, total_branching)
    cluster_visits = np.linalg.inv(np.eye(len(categories)) - total_branching).clip(min=0)

    segments = spec.resolved_segments.values()
    segment_fractions = np.array([segment.weight for segment in segments])
    segment_fractions /= segment_fractions.sum()
    cluster_sizes = cluster_visits.sum(axis=1)
    segment_visits = _allocate_visits_to_segments(spec, segment_fractions, base_rates * cluster_sizes)
    return DeclaredRates(
        decays=np.array(decays),
        branching=branching,
        cluster_visits=cluster_visits,
        segment_fractions=segment_fractions,
        base_rates=segment_visits / cluster_sizes / segment_fractions[:, None],
    )


def _solve_base_rates(spec: WorldSpec, total_branching: np.ndarray) -> np.ndarray:
    """Return the base visits per customer and month, with shape (categories,).

    `total_branching` has shape (categories, categories) and contains the branching ratios summed over all decay times.
    """
    if (spectral_radius := np.abs(np.linalg.eigvals(total_branching)).max()) > MAX_SPECTRAL_RADIUS + 1e-9:
        raise FieldError(
            "the spectral radius (the ratio between successive generations of caused visits) must be at most "
            f"{MAX_SPECTRAL_RADIUS}, got {spectral_radius:.3g}. At 1, visits grow without bound. "
            "Reduce the effects' visits.",
            "excitation",
        )
    total_rates = np.array([category.visits for category in spec.categories.values()])
    caused_rates = total_rates @ total_branching
    for name, total_rate, caused_rate in zip(spec.categories, total_rates, caused_rates, strict=True):
        if caused_rate > total_rate * (1 + 1e-9):
            contributions = [
                effect.visits * spec.categories[effect.after].visits * (effect.then == name)
                for effect in spec.excitation
            ]
            raise FieldError(
                f"excitation alone causes {caused_rate:.3g} visits per month with lead category '{name}', which "
                f"exceeds the category's total of {total_rate:g}. "
                "Reduce this effect, or increase the category's visits.",
                *("excitation", contributions.index(max(contributions)), "visits"),
            )
    return (total_rates - caused_rates).clip(min=0)


def _allocate_visits_to_segments(
    spec: WorldSpec, segment_fractions: np.ndarray, category_visits: np.ndarray
) -> np.ndarray:
    """Divide `category_visits` among the segments, and return an array with shape (segments, categories).

    `category_visits[i]` is the monthly number of visits per customer in the clusters whose base visit has lead
    category i. The column sums of the result equal `category_visits`. Each row sum is proportional to the segment's
    fraction of the customers multiplied by its `activity`.
    """
    segments = spec.resolved_segments
    leanings = np.array(
        [[segment.leanings.get(name, 1.0) for name in spec.categories] for segment in segments.values()]
    )
    for name, column in zip(spec.categories, leanings.T, strict=True):
        if not column.any():
            raise FieldError(
                f"the category '{name}' has visits, but its leaning is 0 in every segment. Increase one leaning.",
                "segments",
            )
    target_visits = segment_fractions * [segment.activity for segment in segments.values()]
    target_visits *= category_visits.sum() / target_visits.sum()
    segment_visits = fit_proportional_table(leanings, target_visits, category_visits, iteration_count=1_000)
    ratio_to_target = segment_visits.sum(axis=1) / target_visits
    if np.abs(ratio_to_target - 1).max() > 0.01:
        raise FieldError(
            "the categories that this segment uses have too few visits for its weight and activity. "
            "Reduce weight or activity, increase a leaning that is 0, or increase the categories' visits.",
            *("segments", list(segments)[ratio_to_target.argmin()]),
        )
    return segment_visits


def build_log_summary(spec: WorldSpec, rates: DeclaredRates) -> LogSummary:
    """Return the summary of the log that the declared world is expected to produce in one year.

    The calculation assumes that the lines after a visit's first line have the same category distribution as the
    customer's lead categories.
    """
    annual_visits = (
        12 * spec.customers * rates.segment_fractions[:, None] * rates.base_rates @ rates.cluster_visits
    )
    annual_lines = np.array([segment.lines for segment in spec.resolved_segments.values()]) @ annual_visits
    counts = {
        "lines": max(1, round(annual_lines.sum())),
        "visits": max(1, round(annual_visits.sum())),
        "users": spec.customers,
        "items": sum(category.item_count for category in spec.categories.values()),
    }
    return LogSummary(
        list(spec.categories),
        counts,
        *_NOMINAL_DATE_RANGE,
        total_spend=float(annual_lines @ [category.mean_price for category in spec.categories.values()]),
        funnel_rates=spec.funnel.step_rates,
        is_single_purchase=not spec.allows_repeats,
        has_prices=spec.has_prices,
        is_declared=True,
        currency=spec.currency,
    )
