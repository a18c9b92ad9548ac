"""Netting of returns and corrections against the purchases that they reverse."""

from collections import defaultdict

import numpy as np

from footfall.core.arrays import argsort_by, pack_sort_key

_RELATIVE_TOLERANCE = 1e-6  # Prices may have been stored in single precision.


def net_returns(
    user_item_keys: np.ndarray, time: np.ndarray, amounts: np.ndarray, units: np.ndarray, basket: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Match each return to preceding purchases of the same user and item, most recent first.

    `user_item_keys` identifies each row's user and item. `amounts` are negative for returns, and all `units` are
    positive. Amounts rather than units are netted, so that revenue is correct even if the refund differs from the price
    paid.

    Return two arrays with one entry per row: the cancelled amount, which has the same sign as the row's amount, and the
    number of returned units.
    """
    cancelled_amounts = np.zeros(len(user_item_keys))
    returned_units = np.zeros(len(user_item_keys))
    rows = np.flatnonzero(np.isin(user_item_keys, user_item_keys[amounts < 0]))
    rows = rows[
        argsort_by(
            user_item_keys[rows], time[rows], amounts[rows] < 0, amounts[rows], units[rows], basket[rows]
        )
    ]
    sorted_amounts = amounts[rows].tolist()
    sorted_units = units[rows].tolist()
    balances = sorted_amounts.copy()  # the amount of each row that is not yet matched
    sorted_returned_units = [0.0] * len(rows)

    # Exact matches are netted first. Otherwise a partial return could reduce a purchase that a later return cancels.
    exact_keys = pack_sort_key(user_item_keys[rows], np.abs(amounts[rows]).round(4), units[rows])
    for keys in (exact_keys, user_item_keys[rows]):
        unmatched_purchases: dict[int, list[int]] = defaultdict(list)
        for row, key in enumerate(keys.tolist()):
            if balances[row] > 0:
                unmatched_purchases[key].append(row)
            while balances[row] < 0 and unmatched_purchases.get(key):
                purchase_row = unmatched_purchases[key][-1]
                sorted_returned_units[purchase_row] += (
                    sorted_units[row] * min(balances[purchase_row], -balances[row]) / -sorted_amounts[row]
                )
                net_balance = balances[purchase_row] + balances[row]
                if (
                    keys is exact_keys
                    or abs(net_balance) <= _RELATIVE_TOLERANCE * sorted_amounts[purchase_row]
                ):
                    net_balance = 0.0
                balances[purchase_row] = max(net_balance, 0.0)
                balances[row] = min(net_balance, 0.0)
                if net_balance <= 0:
                    unmatched_purchases[key].pop()
    cancelled_amounts[rows] = amounts[rows] - balances
    returned_units[rows] = sorted_returned_units
    return cancelled_amounts, returned_units


def match_corrections(
    user: np.ndarray, time: np.ndarray, amounts: np.ndarray, item: np.ndarray, basket: np.ndarray
) -> np.ndarray:
    """Pair each credit (negative amount) with an earlier purchase of the same user, date and absolute amount.

    Return a mask of the paired rows.
    """
    keys = pack_sort_key(user, time.astype("datetime64[D]"), np.abs(amounts).round(4))
    rows = np.flatnonzero(np.isin(keys, keys[amounts < 0]))
    # A credit sorts before a purchase with the same timestamp, so the two are not paired. Equal timestamps indicate an
    # exchange, or a log that has only dates.
    rows = rows[argsort_by(keys[rows], time[rows], amounts[rows], item[rows], basket[rows])]
    is_paired = np.zeros(len(keys), bool)
    unmatched_purchases: dict[int, list[int]] = defaultdict(list)
    for row in rows:
        if amounts[row] > 0:
            unmatched_purchases[keys[row]].append(row)
        elif unmatched_purchases[keys[row]]:
            is_paired[[row, unmatched_purchases[keys[row]].pop()]] = True
    return is_paired
