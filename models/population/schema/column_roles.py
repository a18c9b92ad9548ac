"""Heuristics that detect a table's id columns and share groups (columns that sum to 1 or 100 in every row)."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from footfall.datasets.parsing.headers import normalize_name
from footfall.datasets.parsing.patterns import EMAIL_PATTERN, IDENTIFIER_NAME_PATTERN, QUANTITY_NAME_PATTERN
from footfall.models.population.schema.variables import are_valid_shares, infer_share_total, is_numeric_column

_ID_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|[gu]uid|key|index|no|nr|number))\W*$|[a-z]I[dD]$")
_PERSON_ID_PATTERN = re.compile(
    r"(customer|user|client|member|shopper|household|person)(id|key|no|nr|number)?"
)
_QUANTITY_PATTERN = re.compile(
    r"amount|count$|total|revenue|sales|price|cost|value|visits|rank|year|time|date"
)
# A column with at most this many distinct values is categorical, not an id, provided that its values repeat.
_MAX_CATEGORICAL_LEVELS = 20
# With fewer rows, values can be unique and sums can be constant by coincidence.
_MIN_DETECTION_ROWS = 10
# The search for share groups uses a sample of at most this many rows.
_MAX_SEARCH_ROWS = 3000
_PRECHECK_ROW_COUNT = 16  # A cheap test on this many rows precedes each test on all rows.
# A column is added to a share group only if it improves the chi-squared of the row sums by at least this value. Without
# this threshold, any column of very small values could be added merely because it offsets rounding errors.
_MIN_CHI_SQUARED = 10


def find_id_columns(table: pd.DataFrame) -> list[str]:
    """Return the names of the columns that identify rows or people, whose values must never be reproduced."""
    return [name for name, column in table.items() if _is_id_column(str(name), column.dropna())]


def _is_id_column(name: str, values: pd.Series) -> bool:
    """Return whether a column's `name` and non-missing `values` indicate an id."""
    is_numeric = is_numeric_column(values)
    if values.empty or values.dtype.kind in "bMm":
        return False
    if is_numeric and not all(map(_are_integers, (values.iloc[:_PRECHECK_ROW_COUNT], values))):
        return False
    counts = values.value_counts(sort=False)
    counts = counts[counts > 0]
    distinct_fraction = len(counts) / len(values)
    normalized_name = normalize_name(name)
    if len(counts) <= 2 or (len(counts) <= _MAX_CATEGORICAL_LEVELS and distinct_fraction <= 0.5):
        return False
    if _PERSON_ID_PATTERN.fullmatch(normalized_name) or _ID_NAME_PATTERN.search(name):
        return True
    # The match must be at the end of the name: phone_model and email_opens are not personal identifiers.
    identifier_match = re.search(rf"(?:{IDENTIFIER_NAME_PATTERN.pattern})(no|nr|number)?$", normalized_name)
    if not is_numeric:
        is_email = counts.index[:100].astype(str).str.fullmatch(EMAIL_PATTERN).mean() > 0.5
        return bool(
            identifier_match
            or is_email
            or (len(values) >= _MIN_DETECTION_ROWS and (counts == 1).sum() > 0.7 * len(values))
        )
    minimum, median, maximum = np.quantile(values.to_numpy(float), [0, 0.5, 1])
    if identifier_match and median >= 1e5:  # The threshold excludes counts such as visits_mobile.
        return True
    if (
        distinct_fraction < 0.99
        or len(values) < _MIN_DETECTION_ROWS
        or QUANTITY_NAME_PATTERN.search(normalized_name)
        or _QUANTITY_PATTERN.search(normalized_name)
    ):
        return False
    # Ids are dense in their range, or large and of similar magnitude, whereas quantities are long-tailed.
    return bool(maximum - minimum < 2 * len(values) or (median >= 1e7 and maximum < 3 * median))


def _are_integers(values: pd.Series) -> bool:
    floats = values.to_numpy(float)
    return bool((np.isfinite(floats) & (floats == np.rint(floats))).all())


def find_share_groups(table: pd.DataFrame) -> list[list[str]]:
    """Return disjoint groups of columns that sum to 1, or to 100, in every row in which they are present."""
    # The columns of a share group are missing in the same rows, so each missingness pattern is searched separately.
    names_by_missing_pattern = defaultdict(list)
    for name, column in table.items():
        if (
            is_numeric_column(column)
            and column.count() >= _MIN_DETECTION_ROWS
            and 0 <= column.min() < column.max() <= 100
        ):
            names_by_missing_pattern[np.packbits(column.isna().to_numpy()).tobytes()].append(name)
    groups = [
        group
        for names in names_by_missing_pattern.values()
        if len(names) > 1
        for group in _search_share_groups(table.loc[table[names[0]].notna().to_numpy(), names])
    ]
    return sorted(groups, key=lambda group: table.columns.get_loc(group[0]))


def _search_share_groups(table: pd.DataFrame) -> Iterator[list[str]]:
    """Yield the share groups of `table`, which must have no missing values.

    Candidate groups are proposed from a sample of the rows and verified on all rows.
    """
    sample_rows = np.random.default_rng(0).choice(
        len(table), min(len(table), _MAX_SEARCH_ROWS), replace=False
    )
    # Including each column's maximum keeps a sparse column from being all zeros in the sample.
    argmax_rows = [column.argmax() for _, column in table.items()]
    sample = table.iloc[pd.unique(np.r_[sample_rows, argmax_rows])].to_numpy(float)
    is_unassigned = np.ones(table.shape[1], bool)
    for total in (1, 100):
        values = sample / total
        is_within_total = sample.max(axis=0) <= total
        for propose_groups in (_propose_adjacent_groups, _propose_regression_groups):
            candidates = np.flatnonzero(is_unassigned & is_within_total)
            if len(candidates) < 2:
                continue
            for members in propose_groups(values[:, candidates], table.columns[candidates].astype(str)):
                group = candidates[members]
                if is_unassigned[group].all() and are_valid_shares(values[:_PRECHECK_ROW_COUNT, group]).all():
                    group = _refine_group(values, group, is_unassigned & is_within_total)
                    if (
                        len(group) > 1
                        and _has_constant_sum(table.iloc[sample_rows, group])
                        and _has_constant_sum(table.iloc[:, group])
                    ):
                        is_unassigned[group] = False
                        yield table.columns[group].tolist()


def _propose_adjacent_groups(values: np.ndarray, names: pd.Index) -> Iterator[np.ndarray]:
    """Yield the indices of consecutive columns of `values` (rows, columns) whose means sum to about 1.

    Three column orders are tried: by position, by name, and by reversed name, which groups equal suffixes. Unlike
    `_propose_regression_groups`, this method also works with fewer rows than columns.
    """
    for order in (np.arange(len(names)), names.argsort(), names.str[::-1].argsort()):
        cumulative_means = np.r_[0, values.mean(axis=0)[order].cumsum()]
        for start in range(len(order) - 1):
            yield order[start : np.abs(cumulative_means - cumulative_means[start] - 1).argmin()]


def _propose_regression_groups(values: np.ndarray, names: pd.Index) -> Iterator[np.ndarray]:
    """Yield the indices of one candidate group for each column of `values` (rows, columns).

    When a share is regressed on all other columns, the coefficients are -1 for the other members of its
    group and 0 elsewhere. The precision matrix gives all of these regressions at once.
    """
    std = values.std(axis=0)
    precision = np.linalg.inv(np.corrcoef(values, rowvar=False) + 1e-9 * np.eye(len(names)))
    for column in np.argsort(-precision.diagonal()):
        negated_coefficients = precision[column] / precision[column, column] * std[column] / std
        yield np.flatnonzero(np.abs(negated_coefficients - 1) < 0.5)


def _refine_group(values: np.ndarray, group: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
    """Greedily add or remove eligible columns while that brings the row sums of `group` closer to 1.

    This step is needed because the proposed groups are unreliable for columns with small values. Return the refined
    column indices.
    """
    is_member = np.isin(np.arange(len(is_eligible)), group)
    squared_norms = np.einsum("ij,ij->j", values, values)
    while True:
        residuals = 1 - values[:, is_member].sum(axis=1)
        sign = np.where(is_member, -1, 1)
        error = residuals @ residuals + 1e-10
        toggled_errors = (error - 2 * sign * (residuals @ values) + squared_norms).clip(1e-10)
        gain = is_eligible * (len(residuals) * np.log(error / toggled_errors) - sign * _MIN_CHI_SQUARED)
        if gain.max() < 1e-3:
            return np.flatnonzero(is_member)
        is_member[gain.argmax()] ^= True


def _has_constant_sum(group: pd.DataFrame) -> bool:
    """Return whether every row of `group` sums to 1 (or to 100), within the rounding error of its values."""
    values = group.to_numpy(float)
    total = infer_share_total(group)
    sample = values[:_MAX_SEARCH_ROWS]
    decimals = next((k for k in range(6) if np.allclose(sample, sample.round(k), rtol=1e-6, atol=0)), 6)
    tolerance = values.shape[1] * 0.5 * 10.0**-decimals + 1e-4 * total
    return bool(
        are_valid_shares(values / total).all() and np.abs(values.sum(axis=1) - total).max() <= tolerance
    )
