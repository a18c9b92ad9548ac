"""Cleaning of raw events: selects the purchase lines, computes their amounts and records why other rows are dropped."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from footfall.core.arrays import pack_sort_key
from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.logs.actions import ACTION_BUY, ACTION_IGNORE, ACTION_RETURN
from footfall.datasets.logs.drop_accounting import DropAccounting, compute_sorted_sum
from footfall.datasets.logs.funnel_counts import compute_funnel_rates, format_funnel_summary
from footfall.datasets.logs.options import LOG_ACTIONS, LogOptions
from footfall.datasets.logs.raw_events import RawEvents
from footfall.datasets.logs.returns import match_corrections, net_returns
from footfall.datasets.logs.sessionization import detect_single_purchase, sessionize_events
from footfall.datasets.parsing.values import match_ids

_TIME_OUTLIER_FRACTION = 0.02  # the maximum fraction of rows at either end of the log that can be outliers
_RATING_SCALES = (1, 5, 10, 100)  # the maximum values of common rating scales
# A quantity is a measurement (millilitres of fuel, cents) rather than a count if it exceeds `_MAX_COUNTED_UNITS` and
# its unit price is below `_MEASURED_PRICE_RATIO` times the median unit price. Cheap wholesale goods are not treated as
# measured, because their unit prices are at least 1/50 of the median.
_MAX_COUNTED_UNITS = 100
_MEASURED_PRICE_RATIO = 1 / 200


@dataclass(frozen=True)
class CleanedEvents:
    """The result of `clean_events`."""

    # Columns: user, item, visit, time, quantity, spend, liked (false for a low rating) and optionally cost (per line).
    lines: pd.DataFrame
    summary_fields: dict[str, Any]  # keyword arguments for `LogSummary`
    parse_report: dict[str, str]


def clean_events(events: RawEvents, options: LogOptions) -> CleanedEvents:
    """Convert `events` into purchase lines, net of returns and grouped into visits.

    The purchases are the rows with the log's strongest action in the order of `LOG_ACTIONS`. For example, if the log
    has only clicks and cart events, the cart events are treated as purchases.
    """
    parse_report: dict[str, str] = {}
    time = events.time
    is_guest = events.user < 0
    is_before_period = time < np.datetime64(options.since or "NaT", "us")
    is_after_period = time >= np.datetime64(options.until or "NaT", "us")
    is_in_period = ~(np.isnat(time) | is_before_period | is_after_period)
    target_action = int(events.action[is_in_period & ~is_guest].max(initial=ACTION_IGNORE))
    target_action = target_action if target_action > ACTION_RETURN else ACTION_BUY
    is_transaction = (events.action == target_action) | (
        (events.action == ACTION_RETURN) & (target_action == ACTION_BUY)
    )
    amounts, units, has_prices = _compute_amounts_and_units(events, is_transaction)
    if events.action_by_code:
        code_list = ", ".join(
            f"{code} = {name}" for code, name in events.action_by_code.items() if code != name
        )
        parse_report["action"] = f"learning from '{LOG_ACTIONS[target_action]}', the strongest action" + (
            f" ({code_list})" if code_list else ""
        )
    if not has_prices:
        parse_report["money"] = "no prices, so every unit costs 1; specify a column with --price or --amount"

    accounting = DropAccounting(amounts)
    is_excluded = compute_exclusion_mask(events, options)
    is_valid = is_transaction & ~is_excluded & (events.item >= 0) & (units > 0) & (np.abs(amounts) > 0)
    # Returns are never outliers: a return may occur long after the last sale, and does not extend the log's period.
    is_outlier = (
        _find_time_outliers(events, is_in_period & is_valid & ~is_guest & (amounts > 0))
        & is_in_period
        & ~(amounts < 0)
    )
    # Purchases before --since are included, so that their returns are not netted against later purchases.
    cancelled_amounts, returned_units = _net_selected_returns(
        events, is_valid & (is_in_period | is_before_period) & ~is_outlier, amounts, units
    )
    # A credit (a negative amount) can cancel a purchase of a different item. This also applies if the credit is
    # recorded under an excluded item, such as an item named "Manual".
    is_unmatched = (
        (is_in_period | is_before_period) & ~is_outlier & ~is_guest & (cancelled_amounts == 0) & (units > 0)
    )
    is_corrected = _find_corrections(
        events, is_unmatched & ((amounts < 0) | (is_valid & (amounts > 0))), amounts, units
    )
    cancelled_amounts[is_corrected] = amounts[is_corrected]

    # The drop reasons are keys in world.json, so their wording is frozen.
    accounting.drop_rows("no time", np.isnat(time))
    accounting.drop_rows("before --since", is_before_period)
    accounting.drop_rows("from --until on", is_after_period)
    accounting.drop_rows("no action", events.action < 0)
    for action_index, name in enumerate(LOG_ACTIONS):
        accounting.drop_rows(
            "ignored action" if action_index == ACTION_IGNORE else f"action is {name}",
            ~is_transaction & (events.action == action_index),
        )
    accounting.drop_rows("time far from all others", is_outlier)
    accounting.drop_rows("excluded", is_excluded)
    is_guest_transaction = accounting.retained_mask & is_guest
    accounting.drop_rows("no user", is_guest)
    accounting.drop_rows("no item", events.item < 0)
    accounting.drop_rows("no quantity", np.isnan(units))
    accounting.drop_rows("quantity is zero", units == 0)
    accounting.drop_rows("no price", np.isnan(amounts))
    accounting.drop_rows("nothing was paid", amounts == 0)
    _check_signs(events, amounts[accounting.retained_mask])
    is_weighed_item = _find_weighed_items(events.item, units, accounting.retained_mask, len(events.items))
    accounting.deduct_amounts("return", np.minimum(cancelled_amounts, 0))
    accounting.drop_rows("return", (amounts < 0) & (accounting.amounts == 0))
    accounting.drop_rows("return without a purchase", amounts < 0)
    accounting.deduct_amounts("purchase that was returned", np.maximum(cancelled_amounts, 0))
    accounting.drop_rows("purchase that was returned", accounting.amounts == 0)

    rows = np.flatnonzero(accounting.retained_mask)
    visit = sessionize_events(events.user[rows], time[rows], events.basket[rows], options.gap)
    parse_report["visits"] = _format_visit_rule(events, rows, options.gap)
    is_single_purchase, parse_report["repeats"] = detect_single_purchase(
        events.user[rows], events.item[rows], visit
    )
    if options.repeat is not None:
        is_single_purchase = not options.repeat
        parse_report["repeats"] = (
            f"{'no user buys an item twice' if is_single_purchase else 'allowed'}, as specified"
        )
    has_low_rating = _find_low_ratings(events, options, parse_report)
    if not has_prices:
        accounting.drop_rows("low rating", has_low_rating)
    elif low_rating_count := has_low_rating[rows].sum():
        parse_report["ratings"] = (
            f"{low_rating_count:,} lines count as sales but not for tastes: {parse_report['ratings']}"
        )
    visit = visit[accounting.retained_mask[rows]]
    rows = rows[accounting.retained_mask[rows]]

    spend = accounting.amounts[rows]
    units = units[rows]
    returned_units = returned_units[rows]
    # If all units were returned for less than the purchase price, a positive amount remains but no units do. The
    # quantity is then scaled by the fraction of the amount that remains.
    net_units = np.where(
        units - returned_units > 1e-9 * units, units - returned_units, units * spend / amounts[rows]
    )
    line_columns = {"user": events.user[rows], "item": events.item[rows], "visit": visit, "time": time[rows]}
    line_columns |= {
        "spend": spend,
        "quantity": _round_quantities(net_units, spend, is_weighed_item[line_columns["item"]], parse_report),
    }
    line_columns["liked"] = ~has_low_rating[rows]
    if "cost" in events.numeric_columns:
        line_columns["cost"] = np.abs(events.numeric_columns["cost"][rows]) * net_units
    summary_fields = {
        "dropped_row_counts": accounting.dropped_row_counts,
        "dropped_amounts": accounting.dropped_amounts if has_prices else {},
        "guest_totals": _compute_guest_totals(
            events,
            is_guest_transaction,
            is_valid & (amounts > cancelled_amounts) & (amounts > 0),
            amounts,
            visit,
            options,
        ),
        "action": LOG_ACTIONS[target_action],
        "is_single_purchase": is_single_purchase,
        "has_prices": has_prices,
    }
    has_included_item = (events.item >= 0) & ~is_excluded
    if target_action == ACTION_BUY and (
        funnel_rates := compute_funnel_rates(
            events, has_included_item, rows, len(pd.unique(visit)), options.gap
        )
    ):
        summary_fields["funnel_rates"] = funnel_rates
        parse_report["funnel"] = format_funnel_summary(funnel_rates)
    return CleanedEvents(pd.DataFrame(line_columns, copy=False), summary_fields, parse_report)


def _compute_amounts_and_units(
    events: RawEvents, is_transaction: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return each row's signed amount and unsigned quantity, and whether the log has prices.

    The amount is negative for returns, and 0 for rows where `is_transaction` is false.
    """
    # Click and cart rows often leave the numeric columns empty, so columns without a nonzero value are ignored.
    columns = {
        role: values
        for role, values in events.numeric_columns.items()
        if (np.abs(values[is_transaction]) > 0).any()
    }
    # If the transactions are purchases, a column without a nonzero value is a data error, so no column is ignored.
    if (events.action[is_transaction] == ACTION_BUY).any():
        columns = events.numeric_columns
    quantity = columns.get("quantity", np.ones(len(is_transaction)))
    has_prices = "price" in columns or "amount" in columns
    if "cost" in columns and not has_prices:
        raise InputError(
            f"{events.table_name} has costs but no prices. Specify a column with --price or --amount (which may be "
            "the column named cost), or pass --cost none."
        )
    amounts = columns.get("price", np.nan if has_prices else 1.0) * np.abs(quantity)
    if "amount" in columns:
        amounts = np.where(np.isnan(columns["amount"]), amounts, columns["amount"])
        # A refund may omit the quantity.
        quantity = np.where(np.isnan(quantity) & (amounts < 0), 1, quantity)
    if "cost" in events.column_by_role and "cost" in columns:
        _check_costs(events, columns["cost"], amounts, quantity)
    is_return = (amounts < 0) | (quantity < 0) | (events.action == ACTION_RETURN)
    signed_amounts = np.where(is_transaction, np.where(is_return, -np.abs(amounts), amounts), 0.0)
    return signed_amounts, np.abs(quantity), has_prices


def _check_costs(events: RawEvents, costs: np.ndarray, amounts: np.ndarray, quantity: np.ndarray) -> None:
    """Raise `InputError` if `costs` appears to contain line totals instead of unit costs.

    The ratio of a unit cost to the unit price does not depend on the quantity, whereas that of a line total is at least
    doubled on a multi-unit line. The error is raised if the median ratio on multi-unit lines exceeds 1 and is also
    more than 1.8 times the median on single-unit lines. The check requires at least 20 lines of each kind.
    """
    is_valid = (costs > 0) & (amounts > 0)
    is_single_unit, is_multi_unit = (
        is_valid & mask for mask in (quantity == 1, (quantity >= 2) & (quantity <= _MAX_COUNTED_UNITS))
    )
    if min(is_single_unit.sum(), is_multi_unit.sum()) < 20:
        return
    cost_ratio = costs[is_multi_unit] / amounts[is_multi_unit]
    if np.median(cost_ratio * quantity[is_multi_unit]) > max(
        1, 1.8 * np.median(costs[is_single_unit] / amounts[is_single_unit])
    ):
        raise InputError(
            f"In {events.table_name}, '{events.column_by_role['cost']}' grows with the quantity, so it appears to be "
            "a line total instead of a unit cost. Divide it by the quantity, or pass --cost none."
        )


def _check_signs(events: RawEvents, amounts: np.ndarray) -> None:
    """Raise `InputError` if more `amounts` are negative than positive."""
    if (amounts < 0).sum() > (amounts > 0).sum():
        raise InputError(
            f"{(amounts < 0).sum():,} of {len(amounts):,} rows of {events.table_name} are negative or returns. If "
            "payments are recorded as negative amounts, as on a bank statement, reverse the signs."
        )


def compute_exclusion_mask(events: RawEvents, options: LogOptions) -> np.ndarray:
    """Return a mask of the rows whose item id or category is listed in `options.exclude`."""
    items = events.items
    # The extra entry is for rows without an item (index -1).
    is_excluded_item = np.zeros(len(items) + 1, bool)
    for name in options.exclude:
        is_match = np.zeros(len(items), bool)
        for column in items.columns.intersection(["item", "category"]):
            codes, labels = pd.factorize(items[column])
            is_match |= np.append(match_ids(labels, pd.Index([name])) >= 0, False)[codes]
        if not is_match.any():
            valid_names = [
                *items.get("category", pd.Series()).dropna().unique(),
                *items["item"].astype(str)[:10_000],
            ]
            raise InputError(
                f"--exclude: '{name}' is not an item id or a category. {format_suggestion(name, valid_names)}"
            )
        is_excluded_item[:-1] |= is_match
    return is_excluded_item[events.item]


def _find_time_outliers(events: RawEvents, reference_mask: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that a long gap separates from the main period, such as rows dated 1970.

    The main period is estimated from the rows in `reference_mask`. Raise `InputError` if that period contains a gap of
    more than a year.
    """
    row_dates = events.time.astype("datetime64[D]")
    dates, row_counts = np.unique(row_dates[reference_mask], return_counts=True)
    if not len(dates):
        return np.zeros(len(row_dates), bool)
    start, stop = np.searchsorted(
        row_counts.cumsum(), np.array([_TIME_OUTLIER_FRACTION, 1 - _TIME_OUTLIER_FRACTION]) * row_counts.sum()
    )
    gap_days = np.diff(dates).astype(int)
    if gap_days[start:stop].max(initial=0) > 365:
        i = start + gap_days[start:stop].argmax()
        raise InputError(
            f"{events.table_name} has no rows between {dates[i]} and {dates[i + 1]}, so every rate would be "
            f"underestimated. Keep the {row_counts[i + 1 :].sum():,} later rows with --since {dates[i + 1]}, or the "
            f"{row_counts[: i + 1].sum():,} earlier ones with --until {dates[i] + np.timedelta64(1, 'D')}."
        )
    # A gap is long if it exceeds `max_gap_days`: half the length of the main period, clipped to [30, 365] days.
    max_gap_days = int(np.clip(gap_days[start:stop].sum() // 2, 30, 365))
    long_gap_indices = np.flatnonzero(gap_days > max_gap_days)
    first_date = dates[long_gap_indices[long_gap_indices < start].max(initial=-1) + 1]
    last_date = dates[long_gap_indices[long_gap_indices >= stop].min(initial=len(dates) - 1)]
    margin = np.timedelta64(max_gap_days, "D")
    return (row_dates < first_date - margin) | (row_dates > last_date + margin)


def _net_selected_returns(
    events: RawEvents, mask: np.ndarray, amounts: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Apply `net_returns` to the rows in `mask`, treating all guests as one user.

    Return the cancelled amounts and the returned units, with shape (2, row count) and zeros outside `mask`.
    """
    result = np.zeros((2, len(mask)))
    if (amounts[mask] < 0).any():
        user_item_keys = pack_sort_key(events.user[mask], events.item[mask])
        result[:, mask] = net_returns(
            user_item_keys, events.time[mask], amounts[mask], units[mask], events.basket[mask]
        )
    return result


def _find_corrections(
    events: RawEvents, mask: np.ndarray, amounts: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Pair purchases in `mask` with credits for a different item that cancel them.

    A credit is a row with a negative amount. Return a mask of the paired purchases and credits.
    """
    is_paired = np.zeros(len(mask), bool)
    is_credit = mask & (amounts < 0)
    if is_credit.any():
        # If the credited item has been sold at the credit's unit price, the credit is a return, not a correction.
        item_rows = np.flatnonzero(np.isin(events.item, events.item[is_credit]) & (units > 0))
        price_keys = pack_sort_key(
            events.item[item_rows], np.abs(amounts[item_rows] / units[item_rows]).round(4)
        )
        is_credit[item_rows] &= ~np.isin(price_keys, price_keys[amounts[item_rows] > 0])
        mask = is_credit | (mask & (amounts > 0) & np.isin(events.user, events.user[is_credit]))
        is_paired[mask] = match_corrections(
            events.user[mask], events.time[mask], amounts[mask], events.item[mask], events.basket[mask]
        )
    return is_paired


def _find_low_ratings(events: RawEvents, options: LogOptions, parse_report: dict[str, str]) -> np.ndarray:
    """Return a mask of the rows rated below `options.min_rating`, and record the threshold in `parse_report`.

    The default threshold is the midpoint of the inferred rating scale.
    """
    ratings = events.numeric_columns.get("rating")
    if ratings is None or np.isnan(ratings).all():
        if options.min_rating is not None:
            raise InputError(
                f"--min-rating requires ratings in {events.table_name}. Specify their column with --rating."
            )
        return np.zeros(len(events.user), bool)
    threshold = options.min_rating
    if threshold is None:
        observed_min = np.nanmin(ratings)
        observed_max = np.nanmax(ratings)
        scale_max = next(
            (scale_max for scale_max in _RATING_SCALES if observed_max <= scale_max), observed_max
        )
        # A maximum of 6 or 7 indicates a six- or seven-point scale rather than a ten-point scale.
        scale_max = observed_max if 5 < observed_max <= 7 else scale_max
        threshold = (min(observed_min, 1 if scale_max > 1 else 0) + scale_max) / 2
    parse_report["ratings"] = (
        f"ratings below {threshold:g} are not positive feedback; "
        "change the threshold with --min-rating, or pass --rating none"
    )
    return ratings < threshold


def _find_weighed_items(item: np.ndarray, units: np.ndarray, mask: np.ndarray, item_count: int) -> np.ndarray:
    """Return a mask of the items that have a fractional quantity in more than 10% of their rows in `mask`."""
    fractional_row_counts = np.bincount(item[mask], units[mask] % 1 > 0, item_count)
    return fractional_row_counts > 0.1 * np.bincount(item[mask], minlength=item_count)


def _round_quantities(
    units: np.ndarray, spend: np.ndarray, is_weighed: np.ndarray, parse_report: dict[str, str]
) -> np.ndarray:
    """Round `units` to integers >= 1.

    A line whose quantity is a weight or another measurement counts as one unit. The number of such lines is recorded in
    `parse_report`.
    """
    unit_prices = spend / units
    is_measured = is_weighed | (
        (units > _MAX_COUNTED_UNITS)
        & (unit_prices < _MEASURED_PRICE_RATIO * np.median(unit_prices if len(unit_prices) else 0))
    )
    if is_measured.any():
        parse_report["quantities"] = (
            f"{is_measured.sum():,} weighed or measured lines count as one unit priced at the line amount"
        )
    return np.where(is_measured, 1, units.round().clip(min=1))


def _format_visit_rule(events: RawEvents, rows: np.ndarray, gap_minutes: float) -> str:
    """Describe for the parse report how the events at the indices `rows` are grouped into visits."""
    time_rule = f"a user's events at most {gap_minutes:g} minutes apart"
    if events.resolution_seconds > gap_minutes * 60:
        time_rule = "a user's events " + (
            "on the same day" if events.resolution_seconds >= 86_400 else "with the same timestamp"
        )
    missing_basket_count = (events.basket[rows] < 0).sum()
    if missing_basket_count == len(rows):
        return time_rule
    basket_rule = f"a user's rows with the same {events.column_by_role['basket']}"
    return (
        f"{basket_rule}; for {missing_basket_count:,} rows without one, {time_rule}"
        if missing_basket_count
        else basket_rule
    )


def _compute_guest_totals(
    events: RawEvents,
    is_guest_transaction: np.ndarray,
    is_purchase: np.ndarray,
    amounts: np.ndarray,
    visit: np.ndarray,
    options: LogOptions,
) -> dict[str, float]:
    """Return `LogSummary.guest_totals`: the visit count, line count and net revenue of the rows without a user.

    `visit` contains the visit number of each line of an identified user. The ratio of visits to lines in `visit` is
    used to estimate the visit count of guest lines that have no basket id.
    """
    is_guest_line = is_guest_transaction & is_purchase
    if not is_guest_line.any() or not len(visit):
        return {}
    has_basket = is_guest_line & (events.basket >= 0)
    guest_visit = sessionize_events(
        events.user[has_basket], events.time[has_basket], events.basket[has_basket], options.gap
    )
    estimated_visit_count = (is_guest_line & ~has_basket).sum() * len(pd.unique(visit)) / len(visit)
    return {
        "visits": float(guest_visit.max(initial=-1) + 1 + estimated_visit_count),
        "lines": float(is_guest_line.sum()),
        "money": max(compute_sorted_sum(amounts[is_guest_transaction]), 0.0),
    }
