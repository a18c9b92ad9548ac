"""`EventWriter`, which streams the events of a run to a file, with user and item ids instead of row indices."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from footfall.agents.state.event_batch import EventBatch
from footfall.datasets.writers.table_writer import TableWriter
from footfall.models.recommenders.base import Shop

_ROW_GROUP_SIZE = 250_000
# These columns have many distinct values, so they use Parquet's PLAIN encoding instead of dictionary encoding.
_PLAIN_ENCODED_COLUMNS = ("time", "user", "visit", "price")


class EventWriter:
    """A buffered writer of event batches. Call `append` for each batch, and `close` after the last batch."""

    def __init__(
        self,
        path: Path,
        shop: Shop,
        slate_size: int,
        include_impressions: bool,
        renumber_visits: bool = False,
    ) -> None:
        """Open `path` for writing.

        `renumber_visits` replaces the visit ids with consecutive integers from 1. The original ids are comparable
        across arms, but are 64-bit integers, which a spreadsheet would round.
        """
        self._include_impressions = include_impressions
        self._renumber_visits = renumber_visits
        self._visit_count = 0
        self._user_ids = pa.array(_normalize_id_dtype(shop.users["user"]))
        self._item_ids = pa.array(_normalize_id_dtype(shop.items["item"]))
        self._categories = pa.array(shop.items["category"])
        self._excluded_columns = [] if "price" in shop.items else ["price"]
        self._pending_batches: list[EventBatch] = []
        self._pending_row_count = 0
        self._table_writer = TableWriter(
            path, self._build_arrow_table(EventBatch.allocate(slate_size)).schema, _PLAIN_ENCODED_COLUMNS
        )
        # A background thread writes each row group to the file while the simulation continues.
        self._writer_thread = ThreadPoolExecutor(1)
        self._write_future: Future[None] | None = None

    def append(self, events: EventBatch) -> None:
        """Buffer `events`, and start writing a row group if the buffer is full."""
        if self._renumber_visits:
            events = events._replace(visits=events.visits.copy())
            events.visits["visit"] = self._visit_count + 1 + np.arange(len(events.visits))
            self._visit_count += len(events.visits)
        self._pending_batches.append(events)
        self._pending_row_count += len(events.lines) + len(events.visits)
        if self._pending_row_count >= _ROW_GROUP_SIZE:
            self._flush_batches()

    def close(self) -> None:
        """Write the buffered events, and close the file."""
        with closing(self._table_writer), self._writer_thread:
            self._flush_batches()
            self._wait_for_write()

    def _flush_batches(self) -> None:
        batches = self._pending_batches
        self._pending_batches = []
        self._pending_row_count = 0
        if batches:
            self._wait_for_write()
            self._write_future = self._writer_thread.submit(
                lambda: self._table_writer.write(self._build_arrow_table(EventBatch.concatenate(batches)))
            )

    def _wait_for_write(self) -> None:
        """Wait until the current write is complete, and re-raise its exception, if any."""
        write_future = self._write_future
        self._write_future = None
        if write_future:
            write_future.result()

    def _build_arrow_table(self, events: EventBatch) -> pa.Table:
        table = pa.Table.from_pandas(
            events.to_frame(self._include_impressions), preserve_index=False, nthreads=1
        )
        table = table.drop_columns(self._excluded_columns)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        id_columns = {
            "user": self._user_ids.take(columns["user"]),
            "item": self._item_ids.take(columns["item"]),
        }
        return pa.table(columns | id_columns).add_column(
            4, "category", self._categories.take(columns["item"])
        )


def _normalize_id_dtype(ids: pd.Series) -> pd.Series:
    """Return a copy of `ids`, converted to strings if the dtype is object.

    An object column may mix the numeric ids of observed customers with the string ids of new customers.
    """
    return ids.astype(str) if ids.dtype == object else ids.copy()
