"""Each customer's observation window: the period in which the log can contain the customer's purchases.

The windows are read from the `--joined` and `--left` columns of the users table.
"""

import numpy as np
import pandas as pd

from footfall.core.errors import InputError
from footfall.datasets.logs.column_roles import find_column
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.logs.raw_events import RawEvents
from footfall.datasets.logs.side_tables import SideTable
from footfall.datasets.parsing.timestamps import parse_times

_NAT = np.datetime64("NaT", "us")
_ONE_MICROSECOND = np.timedelta64(1, "us")
_ONE_DAY = np.timedelta64(1, "D")


def find_window_columns(user_table: SideTable, options: LogOptions) -> dict[str, str]:
    """Return a mapping from role ("joined" or "left") to column of `user_table`, for the roles set in `options`."""
    name_by_role = {"joined": options.joined, "left": options.left}
    return {
        role: find_column(user_table.table, f"--{role}", name)
        for role, name in name_by_role.items()
        if name is not None
    }


def read_observation_windows(
    events: RawEvents,
    user_table: SideTable,
    column_by_role: dict[str, str],
    user_indices: np.ndarray,
    lines: pd.DataFrame,
    options: LogOptions,
) -> tuple[pd.DataFrame, str]:
    """Return the start and end of each user's window (NaT if unspecified), and a description for the parse report.

    `user_indices` maps the user numbers in `lines` to indices into `events.user_ids`. A "left" date without a time of
    day includes that entire day. Raise `InputError` if a window ends before it starts or excludes a purchase.
    """
    table = user_table.table
    rows = user_table.row_indices[user_indices]
    times_by_role = {role: np.full(len(user_indices), _NAT) for role in ("joined", "left")}
    is_date_only = np.zeros(len(user_indices), bool)
    descriptions = []
    for role, column in column_by_role.items():
        parsed_times = parse_times(table, column, timezone=events.timezone, day_first=options.day_first)
        times_by_role[role] = np.append(parsed_times.values, _NAT)[rows]
        descriptions.append(
            f"{role} = {column} for {(~np.isnat(times_by_role[role])).sum():,} of {len(user_indices):,} users"
        )
        if role == "left":
            is_date_only = times_by_role[role] == times_by_role[role].astype("datetime64[D]")
            cells = table.frame[column]
            # In a text column, a cell with an explicit "00:00" denotes midnight rather than the entire day.
            if parsed_times.resolution_seconds < 86_400 and cells.dtype.kind != "M":
                is_date_only &= ~cells.astype("str").str.contains(r"\d:\d\d").to_numpy(bool)[rows]
    start = times_by_role["joined"]
    end = times_by_role["left"] + is_date_only * _ONE_DAY
    inclusive_end = end - is_date_only * _ONE_MICROSECOND  # The following midnight belongs to the next day.

    def reject_conflicts(
        has_conflict: np.ndarray, event_verb: str, event_times: np.ndarray, role: str
    ) -> None:
        if has_conflict.any():
            i = has_conflict.argmax()
            raise InputError(
                f"{table.name}, {table.format_location(rows[i])}: user {events.user_ids[user_indices[i]]} "
                f"{event_verb} on {_format_timestamp(event_times[i])}, but {role} on "
                f"{_format_timestamp(times_by_role[role][i])} ({has_conflict.sum():,} of {len(user_indices):,} users "
                f"have this conflict). Correct or clear '{column_by_role[role]}' for these users, or remove --{role}."
            )

    first_purchase, last_purchase = (
        lines.groupby("user")["time"].agg(["min", "max"]).to_numpy("datetime64[us]").T
    )
    reject_conflicts(inclusive_end < start, "joined", start, "left")
    # The log's time resolution is added as a tolerance. Otherwise, in a log that has only dates, a purchase on the day
    # of joining would appear to precede the start of the window.
    reject_conflicts(
        first_purchase + np.timedelta64(int(events.resolution_seconds), "s") <= start,
        "bought",
        first_purchase,
        "joined",
    )
    reject_conflicts(last_purchase > inclusive_end, "bought", last_purchase, "left")
    return pd.DataFrame({"start": np.minimum(start, first_purchase), "end": end}), ", ".join(descriptions)


def _format_timestamp(timestamp: np.datetime64) -> str:
    return str(pd.Timestamp(timestamp)).removesuffix(" 00:00:00")
