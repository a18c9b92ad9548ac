"""Funnel statistics of a log: the rates of click, collect (wishlist) and cart events relative to purchases."""

import numpy as np

from footfall.core.arrays import argsort_by, find_group_starts, pack_sort_key
from footfall.datasets.logs.actions import ACTION_BUY
from footfall.datasets.logs.options import LOG_ACTIONS
from footfall.datasets.logs.raw_events import RawEvents
from footfall.datasets.logs.sessionization import sessionize_events

_FUNNEL_ACTIONS = {name: LOG_ACTIONS.index(name) for name in ("click", "collect", "cart")}


def compute_funnel_rates(
    events: RawEvents,
    eligible_mask: np.ndarray,
    purchase_rows: np.ndarray,
    purchase_visit_count: int,
    gap_minutes: float,
) -> dict[str, float]:
    """Compute `LogSummary.funnel_rates`. Return an empty dict if the log has no click, collect or cart events.

    `purchase_rows` are the indices of the purchase lines in `events`, and `purchase_visit_count` is the number of
    visits that contain these lines. A funnel event is counted if it is in `eligible_mask`, belongs to a user with a
    purchase, and lies between the dates of the log's first and last purchases.
    """
    funnel_rows = np.flatnonzero(eligible_mask & np.isin(events.action, list(_FUNNEL_ACTIONS.values())))
    if not len(funnel_rows) or not len(purchase_rows):
        return {}
    purchase_dates, funnel_dates = (
        events.time[rows].astype("datetime64[D]") for rows in (purchase_rows, funnel_rows)
    )
    funnel_rows = funnel_rows[
        np.isin(events.user[funnel_rows], events.user[purchase_rows])
        & (funnel_dates >= purchase_dates.min())
        & (funnel_dates <= purchase_dates.max())
    ]
    if not len(funnel_rows):
        return {}

    rows = np.r_[purchase_rows, funnel_rows]
    action = events.action[rows]
    basket = events.basket[rows]
    # Basket ids are used only if every row has one. Otherwise clicks without an order number would be separated from
    # the purchase that follows them.
    basket = basket if (basket >= 0).all() else np.full_like(basket, -1)
    visit = sessionize_events(events.user[rows], events.time[rows], basket, gap_minutes)
    browsing_visit_count = visit.max() + 1 - len(np.unique(visit[action == ACTION_BUY]))
    counts = {name: (action == action_index).sum() for name, action_index in _FUNNEL_ACTIONS.items()}
    is_cart_or_buy = action >= _FUNNEL_ACTIONS["cart"]
    counts |= _count_carted_purchases(events, rows[is_cart_or_buy], visit[is_cart_or_buy])
    return {"visits": float(1 + browsing_visit_count / purchase_visit_count)} | {
        name: float(count / len(purchase_rows)) for name, count in counts.items()
    }


def format_funnel_summary(funnel_rates: dict[str, float]) -> str:
    action_rates = ", ".join(f"{funnel_rates[name]:,.2f} {name}s" for name in _FUNNEL_ACTIONS)
    return (
        f"{action_rates} per line; {funnel_rates['carted_at_once']:.0%} of lines were added to the cart in the same "
        f"visit and {funnel_rates['from_cart']:.0%} in an earlier visit; "
        f"{1 - 1 / funnel_rates['visits']:.0%} of visits have no purchase"
    )


def _count_carted_purchases(events: RawEvents, rows: np.ndarray, visit: np.ndarray) -> dict[str, int]:
    """Count the purchases that directly follow a cart event of the same user and item.

    `rows` are the indices of the cart and buy events, and `visit` contains their visit numbers. In the result,
    "from_cart" counts the purchases whose cart event is in an earlier visit, and "carted_at_once" counts the purchases
    whose cart event is in the same visit.
    """
    user_item_keys = pack_sort_key(events.user[rows], events.item[rows])
    order = argsort_by(user_item_keys, events.time[rows], events.action[rows], visit)
    is_purchase = events.action[rows[order]] == ACTION_BUY
    follows_cart = is_purchase & ~np.roll(is_purchase, 1) & ~find_group_starts(user_item_keys[order])
    is_new_visit = find_group_starts(visit[order])
    return {
        "from_cart": (follows_cart & is_new_visit).sum(),
        "carted_at_once": (follows_cart & ~is_new_visit).sum(),
    }
