"""Means of arms and paired differences between arms, with confidence intervals over replicates.

A `metrics` table has the columns recommender, replicate, date, metric and value. The bounds `first_date` and
`last_date` are inclusive, and default to the first and last day of the run.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from footfall.core.errors import InputError, format_suggestion
from footfall.simulation.results.metric_registry import get_metric_spec

CONFIDENCE_LEVEL = 0.95
DateBound = date | str | None


class MetricCube(NamedTuple):
    """The daily metrics of a study as `values[metric, arm, replicate, day]`. Unmeasured values are NaN."""

    values: np.ndarray
    metrics: list[str]
    arms: list[str]
    replicates: list[int]
    dates: pd.DatetimeIndex


class ReplicateMetrics(NamedTuple):
    """Metrics aggregated over a date window, as `values[metric, arm, replicate]`. Unmeasured values are NaN."""

    values: np.ndarray
    metrics: list[str]
    arms: list[str]
    replicates: list[int]


def aggregate_by_replicate(
    metrics: pd.DataFrame, first_date: DateBound = None, last_date: DateBound = None
) -> ReplicateMetrics:
    """Aggregate each run's days from `first_date` to `last_date`, according to `MetricSpec.aggregation`."""
    cube = pivot_metrics(metrics, first_date, last_date)
    return ReplicateMetrics(
        aggregate_days(cube.values, cube.metrics), cube.metrics, cube.arms, cube.replicates
    )


def compare_arms(
    metrics: pd.DataFrame, baseline: str, first_date: DateBound = None, last_date: DateBound = None
) -> pd.DataFrame:
    """Return one row per metric and arm, with the mean over replicates and the paired difference from `baseline`.

    Intervals are 95% Student t intervals over replicates, and are NaN for a single replicate. The `relative*` columns
    are divided by the absolute value of the baseline's mean, so they have the sign of the difference. They are NaN if
    the baseline's mean is 0.

    A value that is absent, NaN or infinite counts as not measured. `mean` covers the days measured in the arm.
    `difference` and `relative` cover only the days that are measured in both the arm and the baseline, because metrics
    vary far more between days than between arms. The exception is a pooled ratio (total numerator / total denominator),
    which always uses all days measured in each arm.

    `replicates` is the number of replicates that contribute to `difference`. If `difference` is NaN, it is the number
    that contribute to `mean`.
    """
    cube = pivot_metrics(metrics, first_date, last_date)
    return _to_frame(
        _compare_with_baseline(cube.values, cube, baseline), metric=cube.metrics, recommender=cube.arms
    )


def compare_replicates(replicate_metrics: ReplicateMetrics, baseline: str) -> pd.DataFrame:
    """Return the table of `compare_arms` for metrics that are already aggregated to one value per run."""
    baseline_values = replicate_metrics.values[:, [get_arm_index(baseline, replicate_metrics.arms)]]
    return _to_frame(
        _compute_comparison_columns(replicate_metrics.values, replicate_metrics.values, baseline_values),
        metric=replicate_metrics.metrics,
        recommender=replicate_metrics.arms,
    )


def compare_over_time(metrics: pd.DataFrame, baseline: str, period_days: int) -> pd.DataFrame:
    """Return the table of `compare_arms` for each consecutive period of `period_days` days.

    The `date` column is the midpoint of the period. An incomplete final period is omitted.
    """
    cube = pivot_metrics(metrics)
    period_count = len(cube.dates) // period_days
    day_count = period_count * period_days
    values_by_period = cube.values[..., :day_count].reshape(*cube.values.shape[:3], period_count, period_days)
    midpoints = cube.dates[:day_count:period_days] + pd.Timedelta(days=(period_days - 1) / 2)
    columns = _compare_with_baseline(values_by_period.swapaxes(2, 3), cube, baseline)
    return _to_frame(columns, metric=cube.metrics, recommender=cube.arms, date=midpoints)


def to_records(comparisons: pd.DataFrame) -> list[Any]:
    """Convert a table to JSON records. NaN becomes None, because JSON cannot represent NaN.

    The keys are the table's columns, which a type checker cannot see, so the caller declares the record type.
    """
    return comparisons.astype(object).where(comparisons.notna(), None).to_dict("records")


def from_records(records: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Convert JSON records to a table, with all columns except segment, metric and recommender as floats."""
    table = pd.DataFrame(records)
    return table.astype(dict.fromkeys(table.columns.difference(["segment", "metric", "recommender"]), float))


def pivot_metrics(
    metrics: pd.DataFrame, first_date: DateBound = None, last_date: DateBound = None
) -> MetricCube:
    """Convert the `metrics` table to a dense array over the date window. Infinite values become NaN."""
    metric_codes, metric_names = pd.factorize(metrics["metric"])
    arm_codes, arms = pd.factorize(metrics["recommender"])
    replicate_codes, replicates = pd.factorize(metrics["replicate"], sort=True)
    dates = pd.date_range(metrics["date"].min(), metrics["date"].max())
    day_indices = dates.get_indexer(pd.DatetimeIndex(metrics["date"]))
    cell_indices = (metric_codes, arm_codes, replicate_codes, day_indices)
    if any((codes < 0).any() for codes in cell_indices):
        raise InputError(
            "Every row of metrics must have a recommender, a replicate, a metric and a date without a time of day."
        )
    values = np.full((len(metric_names), len(arms), len(replicates), len(dates)), np.nan)
    if np.bincount(np.ravel_multi_index(cell_indices, values.shape)).max() > 1:
        raise InputError(
            "metrics has duplicate rows. Keep one row per recommender, replicate, date and metric."
        )
    values[cell_indices] = metrics["value"].to_numpy(dtype=float, na_value=np.nan)
    values[np.isinf(values)] = np.nan
    window = _get_date_slice(dates, first_date, last_date)
    return MetricCube(values[..., window], list(metric_names), list(arms), replicates.tolist(), dates[window])


def aggregate_days(
    values: np.ndarray, metric_names: list[str], day_mask: np.ndarray | None = None
) -> np.ndarray:
    """Reduce `values[metric, ..., day]` over the day axis, according to each metric's `MetricSpec.aggregation`.

    `day_mask` has the shape of `values` and selects the days that the aggregations "mean" and "last" use. The
    aggregation "pooled" (total numerator / total denominator) ignores the mask.
    """
    masked_values = values if day_mask is None else np.where(day_mask, values, np.nan)
    aggregates = _compute_nanmean(masked_values)
    for i, name in enumerate(metric_names if values.size else ()):
        spec = get_metric_spec(name)
        if spec.aggregation == "last":
            last_measured_day = (
                values.shape[-1] - 1 - np.isnan(masked_values[i])[..., ::-1].argmin(axis=-1, keepdims=True)
            )
            aggregates[i] = np.take_along_axis(masked_values[i], last_measured_day, axis=-1)[..., 0]
        elif spec.denominator:
            if spec.denominator not in metric_names:
                raise InputError(
                    f"The metric '{name}' is pooled over '{spec.denominator}'. Keep the rows of both metrics."
                )
            denominators = values[metric_names.index(spec.denominator)]
            numerators = values[i] * denominators
            denominator_sum = np.where(np.isnan(numerators), 0, denominators).sum(axis=-1)
            aggregates[i] = np.nansum(numerators, axis=-1) / np.where(
                denominator_sum > 0, denominator_sum, np.nan
            )
    return aggregates


def get_arm_index(baseline: str, arms: list[str]) -> int:
    """Return the index of `baseline` in `arms`, or raise `InputError` with a spelling suggestion."""
    if baseline not in arms:
        raise InputError(
            f"The baseline '{baseline}' is not among the recommenders. {format_suggestion(baseline, arms)}"
        )
    return arms.index(baseline)


def _get_date_slice(dates: pd.DatetimeIndex, first_date: DateBound, last_date: DateBound) -> slice:
    try:
        bound_indices = [
            dates.get_loc(pd.Timestamp(bound)) if bound else default_index
            for bound, default_index in ((first_date, 0), (last_date, len(dates) - 1))
        ]
    except KeyError, ValueError, TypeError:
        bound_indices = [1, 0]  # An invalid date raises the same error as a reversed window.
    if bound_indices[0] > bound_indices[1]:
        raise InputError(
            f"The window from {first_date or 'the start'} to {last_date or 'the end'} is not within the run. "
            f"Specify dates in ascending order, between {dates[0].date()} and {dates[-1].date()}."
        )
    return slice(bound_indices[0], bound_indices[1] + 1)


def _compare_with_baseline(values: np.ndarray, cube: MetricCube, baseline: str) -> dict[str, np.ndarray]:
    """Reduce `values[metric, arm, ..., replicate, day]` to comparison columns of shape `[metric, arm, ...]`."""
    baseline_values = np.broadcast_to(values[:, [get_arm_index(baseline, cube.arms)]], values.shape)
    is_paired = ~np.isnan(values + baseline_values)
    paired_treatment, paired_baseline = (
        aggregate_days(daily_values, cube.metrics, is_paired) for daily_values in (values, baseline_values)
    )
    return _compute_comparison_columns(
        aggregate_days(values, cube.metrics), paired_treatment, paired_baseline
    )


def _compute_comparison_columns(
    arm_values: np.ndarray, paired_treatment: np.ndarray, paired_baseline: np.ndarray
) -> dict[str, np.ndarray]:
    """Compute the columns of `compare_arms` by reducing over the last axis, which indexes replicates.

    `arm_values` is aggregated over all days measured in an arm. `paired_treatment` and `paired_baseline` are the values
    of the arm and of the baseline, aggregated over the days that are measured in both.
    """
    mean, mean_low, mean_high, measured_count = compute_t_interval(arm_values)
    difference, low, high, pair_count = compute_t_interval(paired_treatment - paired_baseline)
    scale = np.abs(_compute_nanmean(np.where(np.isnan(paired_treatment), np.nan, paired_baseline)))
    scale[scale == 0] = np.nan
    return {
        "mean": mean,
        "mean_low": mean_low,
        "mean_high": mean_high,
        "difference": difference,
        "low": low,
        "high": high,
        "relative": difference / scale,
        "relative_low": low / scale,
        "relative_high": high / scale,
        "replicates": np.where(pair_count > 0, pair_count, measured_count),
    }


def _compute_nanmean(values: np.ndarray) -> np.ndarray:
    """Compute `np.nanmean` over the last axis, without the warning for all-NaN slices."""
    value_count = (~np.isnan(values)).sum(axis=-1)
    return np.nansum(values, axis=-1) / np.where(value_count > 0, value_count, np.nan)


def compute_t_interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return (mean, lower bound, upper bound, sample count) over the last axis of `samples`, ignoring NaN.

    The bounds are those of a Student t interval at `CONFIDENCE_LEVEL`, and NaN for fewer than two samples.
    """
    sample_count = (~np.isnan(samples)).sum(axis=-1)
    degrees_of_freedom = np.where(sample_count > 1, sample_count - 1, np.nan)
    mean = _compute_nanmean(samples)
    standard_error = np.sqrt(_compute_nanmean((samples - mean[..., None]) ** 2) / degrees_of_freedom)
    # `stdtrit` is slow, so it is evaluated once per possible sample count instead of once per cell.
    quantile_by_count = stdtrit(np.arange(samples.shape[-1] + 1) - 1.0, (1 + CONFIDENCE_LEVEL) / 2)
    half_width = standard_error * quantile_by_count[sample_count]
    return mean, mean - half_width, mean + half_width, sample_count


def _to_frame(columns: Mapping[str, np.ndarray], **axis_labels: list[str] | pd.DatetimeIndex) -> pd.DataFrame:
    """Flatten the arrays in `columns` to a table with one row per combination of `axis_labels`."""
    index = pd.MultiIndex.from_product(list(axis_labels.values()), names=list(axis_labels))
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index).reset_index()
