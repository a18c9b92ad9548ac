"""The distance of rows from a set of conditions, and the substitution of exact values into nearby rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from footfall.core.errors import InputError
from footfall.models.population.sampling.conditions import ColumnCondition, ColumnConditions, to_float_array
from footfall.models.population.schema.variables import infer_share_total

# Indices into the first axis of the result of `ConditionDistance.compute_distances`.
# CONSTRAINT_DISTANCE is the distance from conditions such as intervals and levels. Unlike an exact value of a
# continuous column, these can be satisfied by sampling alone.
CONSTRAINT_DISTANCE = 0
# The distance from the conditions that require an exact value of a continuous column.
EXACT_VALUE_DISTANCE = 1
_MISSING_VALUE_DISTANCE = 4.0  # The distance from a missing value to any interval, in normal scores.
_SHARE_SUM_TOLERANCE = 1e-3  # This relative tolerance allows for rounded shares.


class ConditionDistance:
    """Measures the distance of rows from `conditions`.

    Numeric values are compared as normal scores of their ranks within `pilot_sample`, an unconditional sample.
    The constructor raises `InputError` if the conditions contradict the sum of one of the `share_groups`.
    """

    def __init__(
        self, conditions: ColumnConditions, share_groups: Sequence[Sequence[str]], pilot_sample: pd.DataFrame
    ) -> None:
        self._constraints = [condition for condition in conditions if not condition.is_exact]
        self._exact_conditions = [condition for condition in conditions if condition.is_exact]
        self._share_totals = [(group, infer_share_total(pilot_sample[list(group)])) for group in share_groups]
        self._sorted_values = {
            condition.column: np.sort(to_float_array(pilot_sample[condition.column].dropna())).astype(float)
            for condition in conditions
            if condition.intervals
        }
        self._std_by_column = {
            column: (len(values) and values.std()) or 1.0 for column, values in self._sorted_values.items()
        }
        for group, total in self._share_totals:
            _check_share_sum(group, total, conditions)

    def compute_distances(self, table: pd.DataFrame) -> np.ndarray:
        """Return the two distances of each row of `table`, with shape (2, rows).

        The `CONSTRAINT_DISTANCE` is zero if and only if the row satisfies all conditions that are not exact
        values. The `EXACT_VALUE_DISTANCE` is the root mean square of the distances from the exact values.
        """
        distances = np.zeros((2, len(table)))
        for condition in self._constraints:
            # Adding 0.01 keeps the penalty positive for a value that equals an exclusive bound.
            penalty = (
                self._compute_interval_distances(condition, table).min(axis=0) + 0.01
                if condition.intervals
                else 1.0
            )
            distances[CONSTRAINT_DISTANCE] += np.where(condition.compute_match_mask(table), 0, penalty)
        for condition in self._exact_conditions:
            nearest_distances = self._compute_interval_distances(condition, table).min(axis=0)
            distances[EXACT_VALUE_DISTANCE] += nearest_distances**2 / len(self._exact_conditions)
        distances[EXACT_VALUE_DISTANCE] **= 0.5
        return distances

    def estimate_marginal_probabilities(self, table: pd.DataFrame, tolerance: float) -> np.ndarray:
        """Return, for each condition, the fraction of the rows of `table` that satisfy the condition.

        An exact value counts as satisfied within `tolerance`, in normal scores.
        """
        exact_masks = [
            self._compute_interval_distances(condition, table).min(axis=0) <= tolerance
            for condition in self._exact_conditions
        ]
        return np.mean(
            [*(condition.compute_match_mask(table) for condition in self._constraints), *exact_masks], axis=1
        )

    def apply_exact_values(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of `table` in which each column with an exact condition has the nearest requested value.

        The other shares of an affected group are rescaled to preserve the sum. Rows that then violate a
        condition, or whose exact shares exceed the group's total, are dropped.
        """
        table = table.dropna(subset=[condition.column for condition in self._exact_conditions]).copy()
        for condition in self._exact_conditions:
            exact_values = np.array([interval.low for interval in condition.intervals])
            nearest_indices = self._compute_interval_distances(condition, table).argmin(axis=0)
            _assign_column(table, condition.column, exact_values[nearest_indices])
        fixed_columns = {condition.column for condition in self._exact_conditions}
        for group, total in self._share_totals:
            free_columns = [column for column in group if column not in fixed_columns]
            if 0 < len(free_columns) < len(group):
                fixed_shares = table[[column for column in group if column in fixed_columns]].to_numpy(float)
                remainder = total - fixed_shares.sum(axis=1)
                free_shares = table[free_columns].to_numpy(float, copy=True)
                free_shares[free_shares.sum(axis=1) == 0] = 1
                free_shares *= (remainder.clip(min=0) / free_shares.sum(axis=1))[:, None]
                if all(table[column].dtype.kind in "iu" for column in free_columns):
                    # Rounding the cumulative sum gives integers and preserves the sum.
                    free_shares = np.diff(free_shares.cumsum(axis=1).round(), prepend=0)
                for column, values in zip(free_columns, free_shares.T, strict=True):
                    _assign_column(table, column, values)
                table = table[remainder > -_SHARE_SUM_TOLERANCE * total]
        for condition in self._constraints if fixed_columns else ():
            table = table[condition.compute_match_mask(table)]
        return table.reset_index(drop=True)

    def _compute_interval_distances(self, condition: ColumnCondition, table: pd.DataFrame) -> np.ndarray:
        """Return the distance (intervals, rows) from each row to each interval of `condition`, in normal scores."""
        values = to_float_array(table[condition.column])
        bounds = np.array([interval[:2] for interval in condition.intervals], values.dtype)
        scores = self._compute_normal_scores(condition.column, values)
        bound_scores = self._compute_normal_scores(condition.column, bounds)
        distances = np.maximum(bound_scores[:, :1] - scores, scores - bound_scores[:, 1:]).clip(min=0)
        return np.nan_to_num(distances, nan=_MISSING_VALUE_DISTANCE)

    def _compute_normal_scores(self, column: str, values: np.ndarray) -> np.ndarray:
        """Return the normal scores of `values` within the pilot sample, plus a small term linear in `values`.

        The linear term keeps the score strictly increasing in ranges where the pilot sample has no rows.
        """
        sorted_values = self._sorted_values[column]
        ranks = (
            sorted_values.searchsorted(values, "left") + sorted_values.searchsorted(values, "right") + 1
        ) / 2
        return ndtri(ranks / (len(sorted_values) + 1)) + values.astype(float) / (
            4 * self._std_by_column[column]
        )


def _assign_column(table: pd.DataFrame, column: str, values: np.ndarray) -> None:
    """Overwrite `table[column]` with `values`, preserving the dtype. Dates are given in seconds since 1970."""
    original = table[column]
    replacement = pd.Series(values, table.index)
    if pd.api.types.is_datetime64_any_dtype(original):
        replacement = pd.to_datetime(replacement, unit="s").dt.tz_localize(
            original.dt.tz, ambiguous=True, nonexistent="shift_forward"
        )
    table[column] = replacement.astype(original.dtype)


def _check_share_sum(group: Sequence[str], total: float, conditions: ColumnConditions) -> None:
    """Raise `InputError` if `conditions` prevent the shares in `group` from summing to `total`."""
    share_conditions = [
        condition
        for condition in conditions
        if condition.column in group and condition.intervals and not condition.allows_missing
    ]
    min_sum = sum(
        max(min(interval.low for interval in condition.intervals), 0) for condition in share_conditions
    )
    max_sum = sum(
        min(max(interval.high for interval in condition.intervals), total) for condition in share_conditions
    )
    max_sum += total * (len(group) - len(share_conditions))
    if (
        share_conditions
        and not min_sum / total - _SHARE_SUM_TOLERANCE <= 1 <= max_sum / total + _SHARE_SUM_TOLERANCE
    ):
        implied_sum = f"{min_sum:g} or more" if min_sum > total else f"{max_sum:g} or less"
        names = ", ".join(f"'{condition.column}'" for condition in share_conditions)
        raise InputError(
            f"The shares {names} would sum to {implied_sum}, but their group must sum to {total:g}. "
            "Change one of the conditions."
        )
