"""`MetricSeries`, which maps metric names to their values in one run, and functions on these arrays.

Each array has shape (days, groups). Group 0 is the whole population. If the market is segmented and the metric is
available by segment, one group per segment follows.
"""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import pandas as pd

from footfall.simulation.results.metric_registry import get_metric_spec

MetricSeries = dict[str, np.ndarray]
DAYS_PER_WEEK = 7


def prepend_total(values: np.ndarray, is_segmented: bool) -> np.ndarray:
    """Convert `values` from shape (days, segments, ...) to (days, groups, ...) by prepending the sum over segments.

    If `is_segmented` is false, the only segment is already the total, and `values` is returned unchanged.
    """
    return np.concatenate([values.sum(axis=1, keepdims=True), values], 1) if is_segmented else values


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator / denominator`, with NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def convert_series_to_frame(
    series: MetricSeries, start_date: date, scale_factors: Mapping[str, float], segments: Sequence[str] = ()
) -> pd.DataFrame:
    """Return a long-format table with the columns date, metric and value, for the whole population.

    If `segments` is not empty, the table has the values of each segment instead, and a segment column. Each metric is
    multiplied by its entry in `scale_factors`, if any. Weekly metrics have rows only for every seventh day.
    """
    groups = slice(1, None) if segments else slice(1)
    metric_names = [name for name, values in series.items() if values[:, groups].size]
    values = np.stack(
        [series[name][:, groups] * scale_factors.get(name, 1) for name in metric_names], axis=-1
    )
    is_reported = np.tile(
        [not get_metric_spec(name).is_weekly for name in metric_names], (*values.shape[:2], 1)
    )
    is_reported[DAYS_PER_WEEK - 1 :: DAYS_PER_WEEK] = True
    day_indices, segment_indices, metric_indices = np.nonzero(is_reported)
    return pd.DataFrame(
        {
            "date": (np.datetime64(start_date, "D") + day_indices).astype("datetime64[us]"),
            **({"segment": pd.Index(segments).take(segment_indices)} if segments else {}),
            "metric": pd.Index(metric_names).take(metric_indices),
            "value": values[is_reported],
        }
    )


def convert_rows_to_frame(rows: list, *label_columns: str) -> pd.DataFrame:
    """Return `rows` as a table. Each row is a tuple of the form (date, *labels, metric name, value).

    `label_columns` are the column names of the labels.
    """
    table = pd.DataFrame(rows, columns=["date", *label_columns, "metric", "value"])
    return table.astype({"date": "datetime64[us]", "value": float})
