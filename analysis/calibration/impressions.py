"""Reading and cleaning of a log with impressions, and attribution of its actions to the impressions.

An impression is the display of one item in a slate of recommendations. A line is one item bought in a visit.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.logs.column_roles import find_column
from footfall.datasets.logs.sessionization import sessionize_events
from footfall.datasets.parsing.headers import normalize_name
from footfall.datasets.parsing.table_reader import SourceTable, read_table
from footfall.datasets.parsing.timestamps import parse_times
from footfall.datasets.parsing.values import match_ids, parse_ids, parse_numbers
from footfall.models.world.world import World

_RESPONSE_ACTIONS = ("click", "collect", "cart", "buy")
# If the log has no visit ids, a new visit starts when the gap between a user's events exceeds this value.
_SESSION_GAP_MINUTES = 30
# Above either limit, users are subsampled. More data would use more memory and add little precision.
_MAX_ROWS = 3_000_000
_MAX_USERS = 10_000
_MIN_RESPONDING_USERS = 30


class ImpressionLog(NamedTuple):
    """The impressions and the purchased lines of a log.

    Both tables have the columns `time`, `user`, `visit` and `slot` (the item's row in the world's catalogue). They
    are sorted by `visit`, and visits are numbered chronologically.

    `impressions` also has `position`, `discount`, `has_response` (an action is attributed to the impression) and
    `bought_organically` (the item was bought in the visit, but no action is attributed to the impression). `lines`
    also has `impression_row`, the index of the impression to which the purchase is attributed, or -1.

    `has_attribution` is true if the log records which actions came from a slate. Otherwise, every action on an item
    that was shown in the same visit is attributed to that impression.
    """

    impressions: pd.DataFrame
    lines: pd.DataFrame
    has_attribution: bool
    notes: list[str]  # messages for the user about dropped rows and subsampling


def read_impressions(log: str | Path | pd.DataFrame, world: World) -> ImpressionLog:
    """Read and validate `log`, whose item ids refer to `world`. docs/calibration.md lists the columns."""
    table = read_table(log)
    rows, notes = _clean_rows(_read_rows(table, world), table.name)
    key_columns = ["visit", "slot"]
    is_impression = rows["action"] == "impression"
    impressions = (
        rows[is_impression]
        .sort_values([*key_columns, "position"])
        .drop_duplicates(key_columns)
        .reset_index(drop=True)
    )
    actions = rows[~is_impression].merge(
        impressions[key_columns].reset_index(names="impression_row"), how="left", on=key_columns
    )
    has_attribution = bool(actions["is_attributed"].any())
    matched_rows = actions["impression_row"].fillna(-1).astype(int)
    is_purchase = actions["action"] == "buy"
    attributed_rows = matched_rows.where(actions["is_attributed"] | (not has_attribution), -1)
    impressions["has_response"] = impressions.index.isin(attributed_rows)
    impressions["bought_organically"] = (
        impressions.index.isin(matched_rows[is_purchase]) & ~impressions["has_response"]
    )
    responding_user_count = impressions.loc[impressions["has_response"], "user"].nunique()
    if responding_user_count < _MIN_RESPONDING_USERS or not is_purchase.any():
        raise InputError(
            f"{table.name} has {is_purchase.sum()} purchases, and {responding_user_count} users who responded to an "
            f"impression within the same visit. Use a log with purchases and at least {_MIN_RESPONDING_USERS} such "
            "users, or use --click-rate."
        )
    lines = (
        actions.assign(impression_row=attributed_rows)[is_purchase]
        .drop_duplicates(key_columns)
        .sort_values("visit", kind="stable")
    )
    return ImpressionLog(impressions, lines.reset_index(drop=True), has_attribution, notes)


def _read_rows(table: SourceTable, world: World) -> pd.DataFrame:
    """Parse and validate the columns of `table`. A missing or unknown user, visit or item slot becomes -1."""
    source_columns = {normalize_name(name): name for name in table.frame}
    source_columns |= {
        name: find_column(table, "--log", name) for name in ("time", "user", "item", "action", "position")
    }

    def reject_invalid_rows(name: str, is_invalid: np.ndarray | pd.Series, message: str) -> None:
        if is_invalid.any():
            raise table.make_error(source_columns[name], int(np.argmax(is_invalid)), message)

    def parse_categorical(name: str, valid_values: list[str]) -> pd.Series:
        labels = parse_ids(table, source_columns[name])
        values = labels.map(normalize_name, na_action="ignore").astype("category").reset_index(drop=True)
        for value in values.cat.categories.difference(valid_values):
            reject_invalid_rows(
                name, values == value, f"unknown {name}. {format_suggestion(value, valid_values)}"
            )
        return values

    action = parse_categorical("action", ["impression", *_RESPONSE_ACTIONS, "cancel"])
    if not (is_impression := (action == "impression").to_numpy()).any():
        hint = "To simulate impressions, set output: {events: all}. Otherwise, use --click-rate or --lift."
        raise InputError(f"{table.name} has no row whose action is 'impression'. {hint}")
    position = parse_numbers(table, source_columns["position"])
    reject_invalid_rows(
        "position",
        is_impression & ~(position >= 1),
        "an impression must have a position >= 1. Positions are 1-based.",
    )
    discount = np.zeros(len(action))
    if "discount" in source_columns:
        discount = np.nan_to_num(parse_numbers(table, source_columns["discount"]))
        reject_invalid_rows(
            "discount",
            (discount < 0) | (discount >= 1),
            "a discount must be a fraction of the price in [0, 1). Write 20% as 0.2.",
        )
    is_attributed = position >= 1
    if "source" in source_columns:
        is_attributed = (parse_categorical("source", ["organic", "recommended"]) == "recommended").to_numpy()
    items = parse_ids(table, source_columns["item"]).cat
    # A missing item has the category code -1, which selects the appended slot -1.
    slot_by_code = np.append(match_ids(items.categories, pd.Index(world.catalogue["item"])), -1)
    return pd.DataFrame(
        {
            "time": parse_times(table, source_columns["time"], timezone=world.log_summary.timezone).values,
            "user": parse_ids(table, source_columns["user"]).cat.codes.to_numpy(),
            "visit": parse_ids(table, source_columns["visit"]).cat.codes.to_numpy()
            if "visit" in source_columns
            else -1,
            "slot": slot_by_code[items.codes].astype(np.int32),
            "action": action,
            "position": position,
            "discount": discount,
            "is_attributed": is_attributed,
        }
    )


def _clean_rows(rows: pd.DataFrame, log_name: str) -> tuple[pd.DataFrame, list[str]]:
    """Drop incomplete rows and cancellations, subsample the users of a large log, and assign the rows to visits.

    Return the rows, with users and visits renumbered from 0, and notes about the data that was dropped.
    """
    if (rows["slot"] < 0).all():
        raise InputError(
            f"None of the items in {log_name} is in the scenario's world. Use the world's item ids."
        )
    is_complete = rows["time"].notna() & rows["action"].notna() & (rows["user"] >= 0) & (rows["slot"] >= 0)
    notes = []
    if not is_complete.all():
        notes.append(
            f"{(~is_complete).sum():,} rows lack a time, user, action or known item, and were dropped."
        )
    rows = rows[is_complete & (rows["action"] != "cancel")]
    if rows.empty:
        raise InputError(
            f"No row of {log_name} has a time, a user, an action and a known item. Add the missing values."
        )
    users = rows["user"].unique()
    if (max_users := min(_MAX_USERS, 1 + len(users) * _MAX_ROWS // len(rows))) < len(users):
        rows = rows[rows["user"].isin(np.random.default_rng(0).permutation(users)[:max_users])]
        notes.append(f"A sample of {max_users:,} of the {len(users):,} users was used.")
    visit = sessionize_events(
        rows["user"].to_numpy(), rows["time"].to_numpy(), rows["visit"].to_numpy(), _SESSION_GAP_MINUTES
    )
    rows = rows.assign(visit=visit, time=rows["time"].groupby(visit).transform("min"))
    rows = rows.sort_values(["time", "visit"])
    return rows.assign(user=pd.factorize(rows["user"])[0], visit=pd.factorize(rows["visit"])[0]), notes
