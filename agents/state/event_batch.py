"""`EventBatch`, the compact representation of visits and their actions, and its conversion to a DataFrame."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.models.timing.clock import to_datetime64

ACTION_DTYPE = pd.CategoricalDtype(["impression", "click", "collect", "cart", "buy", "cancel", "order"])
SOURCE_DTYPE = pd.CategoricalDtype(["organic", "recommended"])
IMPRESSION, CLICK, COLLECT, CART, BUY, CANCEL, ORDER = range(len(ACTION_DTYPE.categories))
# The kinds of visit record. An order fill is the purchase that fulfils an order for an item with limited stock. It has
# one line and no slate, and does not count as a visit; see simulation/market/inventory.py.
SHOPPER_VISIT, ORDER_FILL = range(2)
DISCOUNT_UNITS = 10_000  # Discounts are stored in basis points; this value is a discount of 100%.

# One record per visit or order fill. All fields except "kind" are public: they are the columns of `Day.visits`.
VISIT_DTYPE = np.dtype(
    [
        ("time", "f8"),  # The local time in hours.
        ("visit", "i8"),  # The visit id.
        ("user", "i4"),  # A row of `shop.users`.
        ("lines", "i4"),  # The number of the visit's records in `EventBatch.lines`.
        ("lead", "i2"),  # The lead category (the category that triggered the visit), or -1 if there is none.
        ("seen", "i1"),  # The number of slate items that the shopper examined.
        ("taken", "i1"),  # The number of slate items that the shopper accepted or had already planned.
        ("utility", "f4"),  # The sum of the examined items' demand-weighted appeal.
        ("satisfaction", "f4"),  # The shopper's satisfaction after the visit.
        ("kind", "i1"),  # SHOPPER_VISIT or ORDER_FILL.
    ],
    align=True,
)
_PUBLIC_VISIT_FIELDS = [name for name in VISIT_DTYPE.names or () if name != "kind"]
# One record per action other than an impression.
LINE_DTYPE = np.dtype(
    [
        ("item", "i4"),
        ("price", "f4"),
        ("quantity", "i4"),
        ("action", "i1"),
        ("position", "i1"),  # The 1-based slate position, or 0 for an organic action.
        ("discount", "i2"),  # The coupon discount in basis points.
    ]
)

# The signature of `VisitExecutor.parallel_for`.
ParallelFor = Callable[[int, Callable[[int, int, int], None]], None]


class EventBatch(NamedTuple):
    """A sequence of visits with their slates and actions.

    Users and items are row indices of `shop.users` and `shop.items`. `lines` stores the actions of all visits
    consecutively, in visit order; `visits["lines"]` is the number of actions of each visit.
    """

    visits: np.ndarray  # (visits,) Records of VISIT_DTYPE.
    slates: np.ndarray  # (visits, slate size) The items shown, with -1 for an empty position.
    propensities: np.ndarray  # (visits, slate size) NaN where the recommender reported no propensity.
    lines: np.ndarray  # (lines,) Records of LINE_DTYPE.

    @classmethod
    def allocate(cls, slate_size: int, visit_count: int = 0, line_count: int = 0) -> "EventBatch":
        """Return an uninitialised batch of `visit_count` visits and `line_count` lines."""
        slates = np.empty((visit_count, slate_size), np.int32)
        propensities = np.empty((visit_count, slate_size), np.float32)
        return cls(np.empty(visit_count, VISIT_DTYPE), slates, propensities, np.empty(line_count, LINE_DTYPE))

    @classmethod
    def concatenate(cls, batches: Sequence["EventBatch"]) -> "EventBatch":
        """Return the visits of `batches` as one batch. A single batch is returned without copying."""
        if len(batches) == 1:
            return batches[0]
        # Concatenate raw bytes, because NumPy would otherwise copy structured records field by field.
        raw_fields = (
            [array.view((np.void, array.itemsize)) for array in field_arrays]
            for field_arrays in zip(*batches, strict=True)
        )
        return cls._make(
            np.concatenate(raw_arrays).view(template.dtype)
            for raw_arrays, template in zip(raw_fields, batches[0], strict=True)
        )

    @property
    def is_shopper_visit(self) -> np.ndarray:
        """The mask of the records in `visits` that are not order fills, with shape (visits,)."""
        return self.visits["kind"] == SHOPPER_VISIT

    @property
    def shopper_visits(self) -> np.ndarray:
        """The public fields of the records in `visits` that are not order fills."""
        is_shopper_visit = self.is_shopper_visit
        visits = self.visits if is_shopper_visit.all() else self.visits[is_shopper_visit]
        return visits[_PUBLIC_VISIT_FIELDS]

    def take(
        self,
        rows: np.ndarray,
        parallel_for: ParallelFor = lambda row_count, task: task(0, 0, row_count),
    ) -> "EventBatch":
        """Return a copy of the visits at the indices `rows`, in that order.

        `parallel_for` can distribute the copying over threads. By default, the calling thread copies all rows.
        """
        rows = np.asarray(rows, np.int64)
        line_counts = self.visits["lines"].astype(np.int64)
        source_offsets = np.cumsum(line_counts) - line_counts
        target_offsets = np.r_[0, np.cumsum(line_counts[rows])]
        result = EventBatch.allocate(self.slates.shape[1], len(rows), target_offsets[-1])
        parallel_for(
            len(rows),
            lambda _, start, stop: _gather_visits(
                self, source_offsets, rows[start:stop], result, start, target_offsets[start]
            ),
        )
        return result

    def tail(self, visit_count: int) -> "EventBatch":
        """Return a view of the last `visit_count` visits."""
        start = len(self.visits) - visit_count
        lines = self.lines[len(self.lines) - self.visits["lines"][start:].sum() :]
        return EventBatch(self.visits[start:], self.slates[start:], self.propensities[start:], lines)

    def to_frame(self, include_impressions: bool = False) -> pd.DataFrame:
        """Return a DataFrame with one row per action.

        With `include_impressions`, each visit's actions are preceded by one row per item shown, and the result has
        a `propensity` column.
        """
        row_count = len(self.lines) + (np.count_nonzero(self.slates >= 0) if include_impressions else 0)
        output = _EventColumns._make(
            np.empty(row_count, dtype) for dtype in ("i8", "i4", "i8", "i4", "i1", "i1", "f4", "i4")
        )
        propensities = np.full(row_count if include_impressions else 0, np.nan, np.float32)
        _expand_to_rows(self, to_datetime64(self.visits["time"]).view(np.int64), output, propensities)
        is_organic = output.position == 0
        columns = output._asdict() | {
            "time": output.time.view("datetime64[us]"),
            "action": pd.Categorical.from_codes(output.action, dtype=ACTION_DTYPE, validate=False),
            "source": pd.Categorical.from_codes((~is_organic).view("i1"), dtype=SOURCE_DTYPE, validate=False),
            "position": pd.arrays.IntegerArray(output.position, is_organic),
        }
        column_names = ["time", "user", "visit", "item", "action", "source", "position", "price", "quantity"]
        impression_columns = {"propensity": propensities} if include_impressions else {}
        return pd.DataFrame({name: columns[name] for name in column_names} | impression_columns, copy=False)


class _EventColumns(NamedTuple):
    """The output arrays of `_expand_to_rows`. The field names are the column names of the event DataFrame."""

    time: np.ndarray
    user: np.ndarray
    visit: np.ndarray
    item: np.ndarray
    action: np.ndarray
    position: np.ndarray
    price: np.ndarray
    quantity: np.ndarray


@kernel
def _gather_visits(
    events: EventBatch,
    source_offsets: np.ndarray,
    rows: np.ndarray,
    out: EventBatch,
    visit_index: int,
    line_index: int,
) -> None:
    """Copy the visits at the indices `rows` from `events` to `out`, starting at `visit_index` and `line_index`.

    `source_offsets` contains the index in `events.lines` of each visit's first line.
    """
    for row in rows:
        out.visits[visit_index] = events.visits[row]
        _copy_elements(events.slates[row], out.slates[visit_index])
        _copy_elements(events.propensities[row], out.propensities[visit_index])
        line_count = events.visits[row]["lines"]
        _copy_elements(
            events.lines[source_offsets[row] : source_offsets[row] + line_count], out.lines[line_index:]
        )
        visit_index = visit_index + 1
        line_index = line_index + line_count


@inline_kernel
def _copy_elements(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@kernel
def _expand_to_rows(
    events: EventBatch, times: np.ndarray, output: _EventColumns, propensities: np.ndarray
) -> None:
    """Write one row per action of `events` to `output`, and one row per impression if `propensities` is not empty.

    `times` contains the timestamp of each visit in microseconds.
    """
    row = line_index = np.uint64(0)
    one = np.uint64(1)  # With a signed literal 1, numba would not keep the counters unsigned.
    for visit_index, visit in enumerate(events.visits):
        start_row = row
        for position_index in range(events.slates.shape[1] if len(propensities) else 0):
            if events.slates[visit_index, position_index] >= 0:
                output.item[row] = events.slates[visit_index, position_index]
                output.action[row] = IMPRESSION
                output.position[row] = position_index + 1
                output.price[row] = np.nan
                output.quantity[row] = 0
                propensities[row] = events.propensities[visit_index, position_index]
                row += one
        for _ in range(visit["lines"]):
            line_record = events.lines[line_index]
            output.item[row] = line_record["item"]
            output.action[row] = line_record["action"]
            output.position[row] = line_record["position"]
            output.price[row] = line_record["price"]
            output.quantity[row] = line_record["quantity"]
            row = row + one
            line_index = line_index + one
        for visit_row in range(start_row, row):
            output.time[visit_row] = times[visit_index]
            output.user[visit_row] = visit["user"]
            output.visit[visit_row] = visit["visit"]
