"""A canonical order of users, items and lines that is derived from the content of the log.

Floating-point sums, clustering and random initialisation all depend on order. In canonical order, a log yields the
same world regardless of how its rows are sorted and how its ids are formatted.
"""

import numpy as np
import pandas as pd
from pandas.util import hash_array

from footfall.core.arrays import argsort_by, compute_group_min_time, invert_permutation


def sort_canonically(
    lines: pd.DataFrame, user_ids: pd.Index, item_ids: pd.Index
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Sort `lines` and renumber the users, items and visits in canonical order.

    Return the sorted lines and two arrays. The first array maps each new user number to an index into `user_ids`, and
    the second maps each new item number to an index into `item_ids`.
    """
    user, original_users = pd.factorize(lines["user"].to_numpy())
    item, original_items = pd.factorize(lines["item"].to_numpy())
    visit = pd.factorize(lines["visit"].to_numpy())[0]
    time = lines["time"].to_numpy()
    # The spend is converted to integer multiples of 0.0001, because sums of integers do not depend on order.
    scaled_spend = (lines["spend"].to_numpy() * 1e4).round()

    # Many items are sold only once, on the same day and at the same price, so they are tied in time, line count and
    # spend. A hash of the buyers' other purchases breaks most such ties.
    line_hashes = hash_array(
        hash_array(time.view(np.int64)) + hash_array(scaled_spend * lines["quantity"].to_numpy())
    )
    line_hashes += _hash_groups(visit, line_hashes)[visit]
    item_hashes = _hash_groups(item, line_hashes + _hash_groups(user, line_hashes)[user])

    def argsort_groups(group: np.ndarray, *tie_breakers: np.ndarray) -> np.ndarray:
        """Order the groups by earliest time, then by descending line count and spend, then by `tie_breakers`."""
        return argsort_by(
            compute_group_min_time(group, time),
            -np.bincount(group),
            -np.bincount(group, scaled_spend),
            *tie_breakers,
        )

    user_order = argsort_groups(
        user, _hash_groups(user, line_hashes + item_hashes[item]), compute_id_ranks(user_ids[original_users])
    )
    user = invert_permutation(user_order)[user]
    item_order = argsort_groups(
        item, _hash_groups(item, line_hashes + hash_array(user)), compute_id_ranks(item_ids[original_items])
    )
    item = invert_permutation(item_order)[item]
    visit = invert_permutation(argsort_groups(visit, _hash_groups(visit, line_hashes + hash_array(item))))[
        visit
    ]
    row_order = argsort_by(user, visit, item)
    lines = lines.assign(user=user, item=item, visit=visit)
    # The only remaining ties are lines with the same item in the same visit. Sort these by their other columns.
    tie_starts = np.flatnonzero((np.diff(visit[row_order]) == 0) & (np.diff(item[row_order]) == 0))
    tied_indices = np.union1d(tie_starts, tie_starts + 1)
    tied_lines = lines.iloc[row_order[tied_indices]]
    sort_columns = ["user", "visit", "item", *lines.columns.drop(["user", "visit", "item"])]
    row_order[tied_indices] = row_order[tied_indices][
        argsort_by(*(tied_lines[column] for column in sort_columns))
    ]
    return (
        lines.take(row_order).reset_index(drop=True),
        original_users[user_order],
        original_items[item_order],
    )


def _hash_groups(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return an order-independent hash of the `values` in each group. `group` is each value's group index."""
    hashes = np.zeros(group.max() + 1, np.uint64)
    np.add.at(hashes, group, hash_array(values))
    return hashes


def compute_id_ranks(ids: pd.Index) -> np.ndarray:
    """Rank `ids` by length and then lexicographically, so that zero padding does not change the order of numbers."""
    id_strings = ids.astype(str)
    return invert_permutation(argsort_by(id_strings.str.len(), invert_permutation(id_strings.argsort())))
