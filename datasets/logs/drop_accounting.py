"""Accounting of the rows and monetary amounts that cleaning removes from a table, by reason."""

from typing import Any

import numpy as np
import pandas as pd


def compute_sorted_sum(amounts: Any) -> float:
    """Sum `amounts` in sorted order, ignoring NaN, so that the rounding error does not depend on the row order."""
    values = np.asarray(amounts, float)
    return float(np.sort(values[~np.isnan(values)]).sum())


class DropAccounting:
    """The retained rows of a table, and the row count and amount dropped for each reason.

    Rows are removed only through `drop_rows`, so the retained and dropped totals add up to those of the table.
    """

    def __init__(self, amounts: Any) -> None:
        self.amounts = np.array(amounts, float)  # the signed amount of each row, after deductions
        self.retained_mask = np.ones(len(self.amounts), bool)
        self.dropped_row_counts: dict[str, int] = {}
        self.dropped_amounts: dict[str, float] = {}

    def drop_rows(self, reason: str, mask: np.ndarray | pd.Series) -> None:
        """Drop the retained rows in `mask`. Each row is counted only under the first `reason` that applies."""
        drop_mask = self.retained_mask & np.asarray(mask)
        if drop_mask.any():
            self.dropped_row_counts[reason] = self.dropped_row_counts.get(reason, 0) + int(drop_mask.sum())
            self._record_dropped_amount(reason, self.amounts[drop_mask])
            self.retained_mask &= ~drop_mask

    def deduct_amounts(self, reason: str, deductions: np.ndarray) -> None:
        """Subtract `deductions` (one per row) from the amounts.

        The total that is deducted from the retained rows is recorded under `reason`.
        """
        self._record_dropped_amount(reason, deductions[self.retained_mask & (deductions != 0)])
        self.amounts -= deductions

    def _record_dropped_amount(self, reason: str, amounts: np.ndarray) -> None:
        if total := compute_sorted_sum(amounts):
            self.dropped_amounts[reason] = self.dropped_amounts.get(reason, 0.0) + total
