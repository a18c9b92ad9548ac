"""Normal scores (ranks mapped through the inverse normal CDF), and curves that map scores back to values.

The network represents a numeric value by the interval of normal scores that its ranks cover, so a point mass,
such as many zeros, is one wide interval. A missing value ranks below all other values and is learned like any
other point mass.
"""

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.schema.variables import ModelSchema

MAX_CURVE_SCORE = 6.0  # Curves are defined on [-MAX_CURVE_SCORE, MAX_CURVE_SCORE].
CURVE_GRID_SIZE = 2048
_MAX_NORMAL_SCORE = 4.5  # Scores are clipped to this magnitude, which bounds the two outermost intervals.
# A value is a point mass if it occurs in at least this fraction of the rows, and in at least 3 rows.
_MIN_POINT_MASS_FRACTION = 0.001
_QUANTILE_COUNT = 1024


def compute_quantiles(sorted_columns: list[np.ndarray]) -> np.ndarray:
    """Return the quantiles of `sorted_columns`, with shape (columns, _QUANTILE_COUNT).

    The training values are not stored, so the normal scores of new rows are computed from these quantiles.
    """
    probabilities = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    quantiles = [column[(probabilities * len(column)).astype(int)] for column in sorted_columns]
    return np.reshape(quantiles, (-1, _QUANTILE_COUNT)).astype("f4")


def compute_floor_scores(sorted_columns: list[np.ndarray]) -> np.ndarray:
    """Return, for each column, the highest score of the point mass at the column's minimum.

    The result is -MAX_CURVE_SCORE for a column whose minimum is not a point mass.
    """
    return np.array(
        [
            _to_normal_score(np.mean(column == column[0])) if is_point_mass(column)[0] else -MAX_CURVE_SCORE
            for column in sorted_columns
        ],
        "f4",
    )


def sort_numeric_columns(encoded_table: EncodedTable, schema: ModelSchema) -> list[np.ndarray]:
    """Return each numeric variable's sorted values from the rows in which its modality is present."""
    pairs = zip(encoded_table.values, schema.numeric_variables, strict=True)
    return [
        sort_missing_first(column[encoded_table.present[variable.modality]]) for column, variable in pairs
    ]


def sort_missing_first(values: np.ndarray) -> np.ndarray:
    """Sort `values` with NaN replaced by -inf. An empty array is treated as a single missing value."""
    return np.sort(np.where(np.isnan(values), -np.inf, values)) if len(values) else np.full(1, -np.inf, "f4")


def is_point_mass(sorted_values: np.ndarray) -> np.ndarray:
    """Return a mask of the `sorted_values` that are missing or frequent enough to form a point mass."""
    _, unique_indices, counts = np.unique(sorted_values, return_inverse=True, return_counts=True)
    min_count = max(3, _MIN_POINT_MASS_FRACTION * len(sorted_values))
    return (counts[unique_indices] >= min_count) | np.isinf(sorted_values)


def _to_normal_score(probability: np.ndarray) -> np.ndarray:
    return ndtri(probability).clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)


def compute_score_intervals(values: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """Return the lower, mid-rank and upper normal score of each of `values` as an array of shape (3, values).

    Ranks are relative to `sorted_values`. A value that does not occur there gets an interval one rank wide.
    """
    values = np.where(np.isnan(values), -np.inf, values).clip(sorted_values[0], sorted_values[-1])
    left_ranks = np.searchsorted(sorted_values, values)
    right_ranks = np.searchsorted(sorted_values, values, "right")
    padding = 0.5 * (left_ranks == right_ranks)
    ranks = np.array([left_ranks - padding, (left_ranks + right_ranks) / 2, right_ranks + padding])
    return _to_normal_score(ranks / len(sorted_values))


def fit_curve(draws: Tensor, sorted_values: np.ndarray, grid_size: int = CURVE_GRID_SIZE) -> Tensor:
    """Fit the non-decreasing, piecewise linear curve that maps `draws` to the distribution of `sorted_values`.

    Return the start value and the increment of each grid segment, with shape (2, grid_size). Segments that overlap a
    point mass are constant, so that no output falls between the point mass and an adjacent value.
    """
    grid = np.linspace(-MAX_CURVE_SCORE, MAX_CURVE_SCORE, grid_size + 1)
    cdf = np.searchsorted(np.sort(draws.cpu().numpy()), grid) / len(draws)
    cdf[0] = 0
    cdf[-1] = 1
    # Each value is centred in its step of the empirical CDF, which preserves the mean.
    positions = cdf * len(sorted_values) - 0.5
    max_index = len(sorted_values) - 1
    knot_values = np.interp(positions, np.arange(max_index + 1), np.nan_to_num(sorted_values, neginf=0))
    point_mass_cumsum = np.r_[0, np.cumsum(is_point_mass(sorted_values))]
    lower_indices = np.floor(positions[:-1]).clip(0, max_index).astype(int)
    upper_indices = np.ceil(positions[1:]).clip(0, max_index).astype(int)
    is_constant = point_mass_cumsum[upper_indices + 1] > point_mass_cumsum[lower_indices]
    nearest_indices = ((positions[:-1] + positions[1:]) / 2).round().clip(0, max_index)
    start_values = np.where(is_constant, sorted_values[nearest_indices.astype(int)], knot_values[:-1])
    start_values = np.where(np.isinf(start_values), np.nan, start_values)
    increments = np.where(is_constant, 0, np.diff(knot_values))
    return torch.tensor(np.array((start_values, increments)), dtype=torch.float32, device=draws.device)


def evaluate_curves(curves: Tensor, scores: Tensor) -> Tensor:
    """Evaluate `curves` (..., 2, grid size) from `fit_curve` at `scores` (..., rows)."""
    grid_size = curves.shape[-1]
    position = ((scores + MAX_CURVE_SCORE) * (grid_size / (2 * MAX_CURVE_SCORE))).clamp_(0, grid_size - 0.001)
    segment = position.long()
    return (
        curves[..., 0, :]
        .gather(-1, segment)
        .addcmul_(curves[..., 1, :].gather(-1, segment), position.frac_())
    )
