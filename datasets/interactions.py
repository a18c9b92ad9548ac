"""The interaction log used for offline evaluation of recommenders.

Actions are ordered by strength, from a click to a purchase (see `LOG_ACTIONS`). Unlike a `PurchaseLog`, an interaction
log includes the weaker actions. It omits values that are derived from the full period, such as clustered categories,
because they would leak test data into training.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from footfall.core.arrays import argsort_by
from footfall.core.errors import InputError
from footfall.datasets.logs.actions import ACTION_RETURN
from footfall.datasets.logs.canonical_order import compute_id_ranks
from footfall.datasets.logs.cleaning import CleanedEvents, clean_events, compute_exclusion_mask
from footfall.datasets.logs.log import PurchaseLog
from footfall.datasets.logs.observation_windows import find_window_columns
from footfall.datasets.logs.options import LOG_ACTIONS, LogOptions
from footfall.datasets.logs.raw_events import RawEvents, read_raw_events
from footfall.datasets.logs.sessionization import sessionize_events
from footfall.datasets.logs.user_attributes import select_user_attributes
from footfall.datasets.parsing.table_reader import read_table
from footfall.datasets.reader import is_bundled_log, read_bundled_log

_INTERACTION_ACTIONS = ("cancel", *LOG_ACTIONS[ACTION_RETURN + 1 :])


@dataclass(frozen=True)
class InteractionLog:
    """Users and items, each sorted by id, and their interactions in time order.

    The strongest action in the source table is always labelled "buy".
    """

    users: pd.DataFrame  # columns: user (external id) and attributes
    items: pd.DataFrame  # columns: item (external id), and category and attributes if the source has them
    rows: pd.DataFrame  # columns: time, user, visit, item, action, quantity, spend
    is_single_purchase: bool = False  # True if no user buys the same item twice
    _snapshot_factory: "Callable[[pd.Timestamp], InteractionLog] | None" = None

    def get_snapshot(self, day: pd.Timestamp) -> "InteractionLog":
        """Return a version of the log in which returns on or after `day` are not deducted from earlier purchases."""
        return self._snapshot_factory(day) if self._snapshot_factory else self

    @classmethod
    def from_log(cls, log: PurchaseLog) -> "InteractionLog":
        """Create an interaction log with one "buy" row per line of `log`."""
        times = log.visits["time"].to_numpy()[log.lines["visit"]]
        rows = log.lines[["user", "visit", "item", "quantity", "spend"]].assign(time=times, action="buy")
        return _reindex_interactions(log.users, log.items, rows, log.log_summary.is_single_purchase)


def read_interactions(source: str | Path | pd.DataFrame, options: LogOptions) -> InteractionLog:
    """Read an interaction log from a file, a DataFrame or the bundled log named "grocery"."""
    if is_bundled_log(source):
        return InteractionLog.from_log(read_bundled_log(options))
    events = read_raw_events(read_table(source, encoding=options.encoding, header=options.header), options)
    cleaned = clean_events(events, options)
    if not cleaned.lines["liked"].any():
        raise InputError(
            f"{events.table_name} has no usable rows. Run `fit` to see how its columns are parsed."
        )
    log = _build_interactions(events, options, cleaned)
    return replace(log, _snapshot_factory=partial(_build_snapshot, events, options, cleaned))


def _build_snapshot(
    events: RawEvents, options: LogOptions, cleaned: CleanedEvents, day: pd.Timestamp
) -> InteractionLog:
    """Build the interaction log with the rows before `day` cleaned independently of all later rows."""
    cleaned_before = clean_events(events, replace(options, until=day.date()))
    # If there is no purchase before `day`, `cleaned_before` has the lines of a weaker action, so it is not used.
    if cleaned_before.summary_fields["action"] == cleaned.summary_fields["action"]:
        later_lines = cleaned.lines[cleaned.lines["time"] >= day]
        # The offset separates these visit numbers from those of earlier purchases and of weaker actions.
        later_lines = later_lines.assign(visit=later_lines["visit"] + 2 * len(events.user))
        cleaned = replace(cleaned, lines=pd.concat([cleaned_before.lines, later_lines], ignore_index=True))
    return _build_interactions(events, options, cleaned)


def _build_interactions(events: RawEvents, options: LogOptions, cleaned: CleanedEvents) -> InteractionLog:
    """Combine the purchase lines in `cleaned` with the weaker actions in `events`."""
    lines = cleaned.lines[cleaned.lines["liked"]]
    lines = lines.assign(time=lines.groupby("visit")["time"].transform("min"), action="buy")

    is_weaker = (events.action > ACTION_RETURN) & (
        events.action < LOG_ACTIONS.index(cleaned.summary_fields["action"])
    )
    if cleaned.summary_fields["is_single_purchase"] and "quantity" in events.numeric_columns:
        # A return of zero units is the cancellation of a contract, not a refund.
        is_weaker |= (events.action == ACTION_RETURN) & (events.numeric_columns["quantity"] == 0)
    is_weaker &= (events.user >= 0) & (events.item >= 0) & ~compute_exclusion_mask(events, options)
    is_weaker &= events.time >= np.datetime64(options.since or "0001", "us")
    is_weaker &= events.time < np.datetime64(options.until or "9999", "us")
    weaker_rows = pd.DataFrame({name: getattr(events, name)[is_weaker] for name in ("user", "item", "time")})
    visit = sessionize_events(
        events.user[is_weaker], events.time[is_weaker], events.basket[is_weaker], options.gap
    )
    weaker_rows = weaker_rows.assign(
        visit=visit + len(events.user),
        action=np.array(_INTERACTION_ACTIONS)[events.action[is_weaker] - ACTION_RETURN],
        quantity=0,
        spend=np.nan,
    )
    rows = pd.concat([lines[weaker_rows.columns], weaker_rows], ignore_index=True)

    users = pd.DataFrame({"user": events.user_ids})
    if user_table := events.user_table:
        window_columns = find_window_columns(user_table, options).values()
        users = users.join(
            select_user_attributes(user_table, np.arange(len(users)), events.user_ids, window_columns)[0]
        )
    return _reindex_interactions(users, events.items, rows, cleaned.summary_fields["is_single_purchase"])


def _reindex_interactions(
    users: pd.DataFrame, items: pd.DataFrame, rows: pd.DataFrame, is_single_purchase: bool
) -> InteractionLog:
    """Drop the users and items that do not occur in `rows`, and sort all tables independently of the file order."""
    tables = []
    for id_column, table in (("user", users), ("item", items)):
        used_indices = np.unique(rows[id_column])
        used_indices = used_indices[
            np.argsort(compute_id_ranks(pd.Index(table[id_column].iloc[used_indices])))
        ]
        rows = rows.assign(
            **{id_column: pd.Index(used_indices).get_indexer(rows[id_column]).astype(np.int32)}
        )
        tables.append(table.iloc[used_indices].reset_index(drop=True))
    rows = rows.assign(action=pd.Categorical(rows["action"], _INTERACTION_ACTIONS))
    rows = rows.take(argsort_by(rows["time"], rows["user"], rows["item"], rows["action"].cat.codes))
    rows = rows.assign(visit=pd.factorize(rows["visit"])[0]).reset_index(drop=True)
    return InteractionLog(users=tables[0], items=tables[1], rows=rows, is_single_purchase=is_single_purchase)
