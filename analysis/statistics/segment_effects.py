"""Comparison of arms within each shopper segment, and of the gaps between segments.

A `segment_metrics` table has the rows of segments.parquet.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from footfall.analysis.statistics.paired_comparison import (
    DateBound,
    aggregate_by_replicate,
    compare_arms,
    compare_replicates,
)
from footfall.simulation.results.metric_registry import get_metric_specs

PER_SHOPPER_METRICS = ("revenue", "purchases", "visits")


def compare_segments(
    segment_metrics: pd.DataFrame, baseline: str, first_date: DateBound = None, last_date: DateBound = None
) -> pd.DataFrame:
    """Apply `compare_arms` within each segment, including the derived `*_per_shopper` metrics."""
    return _concatenate_segments(
        {
            segment: compare_arms(rows, baseline, first_date, last_date)
            for segment, rows in _iterate_segments(segment_metrics)
        }
    )


def compute_segment_gaps(
    segment_metrics: pd.DataFrame, baseline: str, first_date: DateBound = None, last_date: DateBound = None
) -> pd.DataFrame:
    """Compare arms on each segment's gap, which is the segment's value minus the mean of the other segments.

    In the result, `mean` is the gap, and `difference` is the arm's gap minus the gap in `baseline`.

    Gaps are signed, and are computed after the days are aggregated. An unsigned measure, such as the maximum minus the
    minimum over segments, would be biased upwards by random variation, especially if it were computed per day.
    """
    aggregates_by_segment = {
        segment: aggregate_by_replicate(rows, first_date, last_date)
        for segment, rows in _iterate_segments(segment_metrics)
    }
    template = next(iter(aggregates_by_segment.values()))
    template = template._replace(replicates=sorted(segment_metrics["replicate"].unique()))
    values = np.full(
        (len(aggregates_by_segment), len(template.metrics), len(template.arms), len(template.replicates)),
        np.nan,
    )
    # A segment can be absent from a replicate, in which case its values remain NaN.
    for segment_values, aggregates in zip(values, aggregates_by_segment.values(), strict=True):
        segment_values[..., np.searchsorted(template.replicates, aggregates.replicates)] = aggregates.values
    other_segment_count = (~np.isnan(values)).sum(axis=0) - 1
    other_segment_sum = np.nansum(values, axis=0) - values
    gaps = values - other_segment_sum / np.where(other_segment_count > 0, other_segment_count, np.nan)
    table = _concatenate_segments(
        {
            segment: compare_replicates(template._replace(values=gap), baseline)
            for segment, gap in zip(aggregates_by_segment, gaps, strict=True)
        }
    )
    # Relative differences are unstable, because the baseline's gap can be close to zero.
    table = table.drop(columns=["relative", "relative_low", "relative_high"])
    # Gaps are only meaningful for metrics that are independent of the segment size, which excludes totals, coverage and
    # Gini coefficients. Of the metrics with the aggregation "mean", only the three listed below are included.
    gap_metrics = [name for name, spec in get_metric_specs().items() if spec.aggregation != "mean"]
    gap_metrics += ["variety", "homogenisation", "taste_drift"]
    return table[table["metric"].isin(gap_metrics)].reset_index(drop=True)


def _iterate_segments(segment_metrics: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Yield each segment's name and rows, with an added `*_per_shopper` metric for each of `PER_SHOPPER_METRICS`.

    An added value is the segment's daily total divided by the metric `members`, its number of shoppers on that day.
    """
    join_keys = ["recommender", "replicate", "date"]
    for segment, rows in segment_metrics.groupby("segment", sort=False):
        member_counts = rows[rows["metric"] == "members"].set_index(join_keys)["value"].rename("members")
        totals = rows[rows["metric"].isin(PER_SHOPPER_METRICS)].join(member_counts, on=join_keys)
        per_shopper_rows = totals.assign(
            metric=totals["metric"] + "_per_shopper", value=totals["value"] / totals["members"]
        )
        yield segment, pd.concat([rows, per_shopper_rows])


def _concatenate_segments(table_by_segment: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(table_by_segment, names=["segment"]).reset_index("segment").reset_index(drop=True)
