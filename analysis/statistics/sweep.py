"""Comparison of the points of a parameter sweep.

A point is one combination of parameter values, and is run as a substudy. All points use the same seed, so the
differences between points are paired by replicate.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.analysis.statistics.paired_comparison import aggregate_by_replicate, compute_t_interval
from footfall.simulation.results.summary_schema import DIFFERENCE_KEYS


class SweepPointResult(NamedTuple):
    """The results of the substudy at one point of a sweep."""

    replicate_values: pd.DataFrame  # the result of `pivot_by_replicate`
    comparisons: pd.DataFrame  # the result of `compare_arms`
    baseline: str  # the configured baseline arm, even if its run failed


def pivot_by_replicate(metrics: pd.DataFrame) -> pd.DataFrame:
    """Aggregate `metrics` over all days into a table with one row per metric and replicate, and one column per arm."""
    values, metric_names, arms, replicates = aggregate_by_replicate(metrics)
    index = pd.MultiIndex.from_product([metric_names, replicates], names=["metric", "replicate"])
    return pd.DataFrame(values.swapaxes(1, 2).reshape(-1, len(arms)), index, arms)


def compare_sweep_points(points: Mapping[int, SweepPointResult]) -> pd.DataFrame:
    """Concatenate the comparisons of all `points`, and add each point's paired differences from point 0.

    `shift` is the change in an arm's mean, and `difference_shift` is the change in its difference from the baseline.
    Values that depend on a failed arm or a missing point are NaN.
    """
    tables = []
    for point_index, point in points.items():
        # If point 0 is missing, a placeholder with NaN values makes all shifts NaN.
        reference_point = points.get(0, point._replace(replicate_values=point.replicate_values * np.nan))
        baseline_differences = (
            result.replicate_values.sub(result.replicate_values.get(result.baseline, np.nan), axis=0)
            for result in (point, reference_point)
        )
        table = point.comparisons
        if point.baseline not in point.replicate_values:
            # The baseline failed, so the substudy's differences refer to a fallback arm and are not comparable.
            table = table.assign(**dict.fromkeys(DIFFERENCE_KEYS, np.nan))
        for column, operands in {
            "shift": (point.replicate_values, reference_point.replicate_values),
            "difference_shift": baseline_differences,
        }.items():
            table = table.merge(
                _compute_paired_shift(column, *operands), how="left", on=["metric", "recommender"]
            )
        table.insert(0, "point", point_index)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _compute_paired_shift(column: str, values: pd.DataFrame, reference_values: pd.DataFrame) -> pd.DataFrame:
    """Return the mean of `values - reference_values` per arm and metric as `column`, with its confidence interval."""
    differences = (values - reference_values).unstack("metric").T.rename_axis(["recommender", "metric"])
    estimates = compute_t_interval(differences.to_numpy())[:3]
    return pd.DataFrame(
        dict(zip([column, f"{column}_low", f"{column}_high"], estimates, strict=True)), differences.index
    ).reset_index()
