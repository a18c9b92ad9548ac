"""`PurchaseLog`, the normalised representation of a shop's purchases from which every model is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from footfall.core.arrays import (
    argsort_by,
    compute_group_min_time,
    find_group_starts,
    pack_sort_key,
)
from footfall.datasets.logs.summary import LogSummary

OTHER_LABEL = "OTHER"  # the label into which small categories and rare attribute levels are merged
MIN_LOG_COUNTS = {"users": 20, "days": 14, "visits": 200}  # the minimum log size for fitting a model


@dataclass(frozen=True)
class PurchaseLog:
    """The users, items, visits and lines of a log, as four tables that reference each other by row index."""

    users: pd.DataFrame  # columns: user (external id) and attributes
    items: pd.DataFrame  # columns: item (external id), category and attributes; sorted by category
    # Columns: user, time (local) and lead (the category with the highest spend). Sorted by user, then time.
    visits: pd.DataFrame
    lines: pd.DataFrame  # columns: visit, user, item, category, quantity, spend, liked; sorted by visit
    log_summary: LogSummary
    # Maps a topic, such as "columns", to a description of how the source table was parsed. This field is not saved.
    parse_report: dict[str, str] = field(default_factory=dict)
    # The period in which each of `users` was observed. Columns: start and end (local time, NaT if unspecified).
    observation_windows: pd.DataFrame | None = None

    @classmethod
    def from_purchases(
        cls,
        purchases: pd.DataFrame,
        users: pd.DataFrame | None = None,
        items: pd.DataFrame | None = None,
        category_order: Sequence[str] | None = None,
        **summary_fields: Any,
    ) -> "PurchaseLog":
        """Create a log from cleaned `purchases` with the columns user, time, item, category, quantity and spend.

        Rows with the same user and time form a visit. If `purchases` has a column `visit`, rows with the same user and
        `visit` value form a visit instead, at the earliest of their times. The optional column `liked` is False for
        rows that must not be used to learn a user's preferences, such as purchases with a low rating.

        `users` and `items` supply attributes by id. Categories are sorted by `category_order`, or by descending spend
        if it is None. `summary_fields` are passed to `LogSummary`.
        """
        category_spend = purchases.groupby("category", observed=True)["spend"].sum()
        categories = category_spend.sort_values(ascending=False, kind="stable").index.astype(str)
        if category_order is not None:
            categories = pd.Index(sorted(categories, key=list(category_order).index))
        catalogue = purchases.drop_duplicates("item")[["item", "category"]]
        catalogue = catalogue.assign(category=pd.Categorical(catalogue["category"].astype(str), categories))
        catalogue = catalogue.sort_values(["category", "item"], ignore_index=True)
        user, user_ids = pd.factorize(purchases["user"], sort=True)
        item = pd.Index(catalogue["item"]).get_indexer(purchases["item"])
        time = purchases["time"].to_numpy("datetime64[us]")
        visit = np.zeros(len(time), np.int32)
        if "visit" in purchases:
            visit = pd.factorize(pack_sort_key(user, purchases["visit"]), sort=True)[0]
            visit_times = compute_group_min_time(visit, time)[visit]
        else:
            visit_times = time

        order = argsort_by(user, visit_times, visit, item)
        user = user[order].astype(np.int32)
        item = item[order].astype(np.int32)
        visit_times = visit_times[order]
        is_visit_start = find_group_starts(user, visit_times, visit[order])
        lines = pd.DataFrame(
            {
                "visit": np.cumsum(is_visit_start) - 1,
                "user": user,
                "item": item,
                "category": catalogue["category"].cat.codes.to_numpy(np.int32)[item],
                "quantity": purchases["quantity"].to_numpy(float)[order],
                "spend": purchases["spend"].to_numpy(float)[order],
                "liked": purchases["liked"].to_numpy(bool)[order] if "liked" in purchases else True,
            },
            copy=False,
        )
        visits = pd.DataFrame(
            {
                "user": user[is_visit_start],
                "time": visit_times[is_visit_start],
                "lead": _compute_lead_categories(lines),
            }
        )

        user_frame = pd.DataFrame({"user": user_ids})
        counts = {
            "lines": len(lines),
            "visits": len(visits),
            "users": len(user_frame),
            "items": len(catalogue),
        }
        first_day, last_day = (
            str(timestamp.astype("datetime64[D]")) for timestamp in (time.min(), time.max())
        )
        return cls(
            users=user_frame if users is None else user_frame.merge(users, on="user", how="left"),
            items=catalogue if items is None else catalogue.merge(items, on="item", how="left"),
            visits=visits,
            lines=lines,
            log_summary=LogSummary(
                list(categories),
                counts,
                first_day,
                last_day,
                total_spend=float(lines["spend"].sum()),
                **summary_fields,
            ),
        )


def _compute_lead_categories(lines: pd.DataFrame) -> np.ndarray:
    """Return the category with the highest spend in each visit. `lines` must be sorted by visit, then category."""
    visit = lines["visit"].to_numpy()
    category = lines["category"].to_numpy()
    is_group_start = find_group_starts(visit, category)
    group_spend = np.bincount(np.cumsum(is_group_start) - 1, lines["spend"] + 1e-9)
    visit = visit[is_group_start]
    category = category[is_group_start]
    is_maximum = (
        group_spend == np.maximum.reduceat(group_spend, np.flatnonzero(find_group_starts(visit)))[visit]
    )
    return category[is_maximum][find_group_starts(visit[is_maximum])]
