"""Sorting and grouping by several columns, fast enough for tens of millions of rows."""

from typing import Any

import numpy as np
import pandas as pd


def pack_sort_key(*columns: Any) -> np.ndarray:
    """Return one int64 key per row, whose order is the lexicographic order of `columns` (first column first)."""
    key = np.zeros(len(columns[0]), np.int64)
    key_range = 1
    for column in map(np.asarray, columns):
        if not len(column):
            break
        if column.dtype.kind == "i" and (code_range := int(column.max()) - int(column.min()) + 1) < 2**31:
            codes = column.astype(np.int64) - column.min()
        else:
            codes, code_range = _compute_dense_ranks(column)
        if key_range * code_range >= 2**63:
            key, key_range = _compute_dense_ranks(key)
        key *= code_range
        key += codes
        key_range *= code_range
    return key


def argsort_by(*columns: Any) -> np.ndarray:
    """Return the row indices that sort stably by `columns`, with the first column as the primary key."""
    return np.argsort(pack_sort_key(*columns), kind="stable")


def find_group_starts(*columns: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the rows that start a run of consecutive rows with equal values in all `columns`."""
    is_start = np.arange(len(columns[0])) == 0
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def invert_permutation(order: np.ndarray) -> np.ndarray:
    """Return the inverse of the permutation `order`, so that `inverse[order[i]] == i`."""
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse


def compute_group_min_time(group_indices: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the earliest of the datetime64 `times` in each group, indexed by the values of `group_indices`."""
    min_times = np.full(group_indices.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(min_times, group_indices, times.view(np.int64))
    return min_times.view(times.dtype)


def compute_group_mode(group_indices: np.ndarray, labels: pd.Series, group_count: int) -> pd.Series:
    """Return the most frequent of the categorical `labels` in each of `group_count` groups.

    In a tie, the alphabetically first label is selected. Rows with a negative group index or a missing label are
    ignored, and a group without valid rows gets a missing value.
    """
    names = labels.cat.categories.astype(str)
    codes = labels.cat.codes.to_numpy()
    name_order = names.argsort()
    is_valid = (group_indices >= 0) & (codes >= 0)
    label_count = max(len(names), 1)
    pair_codes, counts = np.unique(
        group_indices[is_valid].astype(np.int64) * label_count
        + invert_permutation(name_order)[codes[is_valid]],
        return_counts=True,
    )
    pair_groups, label_ranks = np.divmod(
        pair_codes[argsort_by(pair_codes // label_count, -counts)], label_count
    )
    is_mode = find_group_starts(pair_groups)
    return pd.Series(names[name_order][label_ranks[is_mode]], pair_groups[is_mode], dtype="str").reindex(
        range(group_count)
    )


def _compute_dense_ranks(column: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the zero-based dense rank of each value in `column`, and the number of distinct values."""
    ranks, unique_values = pd.factorize(column, sort=True, use_na_sentinel=False)
    return ranks, len(unique_values)


def count_pairs(rows: Any, columns: Any, column_count: int, weights: Any = None) -> np.ndarray:
    """Return a matrix whose entry (r, c) counts the indices `i` with `rows[i] == r` and `columns[i] == c`.

    If `weights` is not None, each index contributes `weights[i]` instead of 1. The result is a float array of shape
    (max(rows) + 1, column_count).
    """
    flat_indices = np.asarray(rows, np.int64) * column_count + np.asarray(columns)
    return (
        np.bincount(flat_indices, weights, (np.max(rows) + 1) * column_count)
        .reshape(-1, column_count)
        .astype(float)
    )
