"""Conversion of a log and its optional users and items tables into `RawEvents`.

`RawEvents` consists of typed arrays with one entry per row of the log, before any cleaning.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from footfall.core.arrays import compute_group_mode, invert_permutation, pack_sort_key
from footfall.core.errors import InputError
from footfall.datasets.logs.actions import read_actions
from footfall.datasets.logs.column_roles import detect_column_roles, find_key_column
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.logs.side_tables import SideTable
from footfall.datasets.logs.user_attributes import contains_user_ids
from footfall.datasets.parsing.headers import HEADER_CURRENCY_CODES, normalize_name
from footfall.datasets.parsing.table_reader import SourceTable, read_table
from footfall.datasets.parsing.timestamps import parse_times
from footfall.datasets.parsing.values import (
    detect_currency,
    parse_ids,
    parse_numbers,
    parse_text,
    read_labels,
)

_TAG_SEPARATORS = "|;,"  # in order of priority
_EMPTY_TAGS = ("", "(no genres listed)")
_GUEST_USER_IDS = ("guest", "anonymous", "unknown", "walk-in", "gast", "-1")


@dataclass(frozen=True)
class RawEvents:
    """The parsed rows of a log. In the arrays `user`, `item`, `basket` and `action`, -1 denotes a missing value."""

    table_name: str
    user: np.ndarray  # index into `user_ids`; also -1 for guests
    item: np.ndarray  # row index into `items`
    basket: np.ndarray  # index of the basket id among the sorted unique basket ids
    action: np.ndarray  # index into `LOG_ACTIONS`
    time: np.ndarray  # local time as datetime64[us]
    numeric_columns: dict[str, np.ndarray]  # price, amount, quantity, rating and cost, where available
    user_ids: pd.Index
    items: pd.DataFrame  # columns: item, and category, tags, name and other attributes where available
    user_table: SideTable | None
    column_by_role: dict[str, str]
    action_by_code: dict[str, str]  # maps each value of the action column to one of `LOG_ACTIONS`
    resolution_seconds: float  # the resolution of the timestamps; 86,400 if the log has only dates
    timezone: str | None
    currency: str | None
    parse_report: dict[str, str]


def read_raw_events(table: SourceTable, options: LogOptions) -> RawEvents:
    """Detect the column roles of `table`, parse the columns, and join the users and items tables in `options`."""
    item_source, user_source = (
        None if source is None else read_table(source, encoding=options.encoding)
        for source in (options.items, options.users)
    )
    log_roles, item_roles = detect_column_roles(table, item_source, options)
    times = parse_times(
        table,
        log_roles["time"],
        timezone=options.timezone,
        day_first=options.day_first,
        time_of_day=log_roles.get("time of day"),
    )
    user, user_ids = _factorize_ids(table, log_roles["user"])
    user, guest_ids = _mask_guest_ids(user, user_ids)
    if item_column := log_roles.get("item") or log_roles.get("category"):
        item, item_ids = _factorize_ids(table, item_column)
    else:
        item = np.zeros(len(user), np.int32)
        item_ids = pd.Index(["product"])
    basket = np.full(len(user), -1, np.int32)
    if "basket" in log_roles:
        basket, basket_ids = _factorize_ids(table, log_roles["basket"])
        basket = np.append(invert_permutation(basket_ids.argsort()), np.int32(-1))[basket]
        if not options.basket and times.resolution_seconds <= 60 and _is_row_id(basket, user, times.values):
            basket[:] = -1
            del log_roles["basket"]
    action, action_by_code = read_actions(table, log_roles.get("action"), options)
    numeric_columns: dict[str, np.ndarray] = {
        role: parse_numbers(table, log_roles[role], options.decimal)
        for role in ("price", "amount", "quantity", "rating", "cost")
        if role in log_roles
    }
    if not options.amount and _is_order_total(numeric_columns):
        del numeric_columns["amount"], log_roles["amount"]
    _check_amounts(table, log_roles, numeric_columns, pack_sort_key(user, basket)[basket >= 0], options)

    item_table = (
        SideTable.from_table(item_source, item_roles["item"], item_ids, options.decimal)
        if item_source
        else None
    )
    for role in ("price", "cost"):
        if item_table and role in item_roles and role not in numeric_columns:
            numeric_columns[role] = np.append(item_table.read_numbers(item_roles[role]), np.nan)[item]
    user_table = None
    if user_source:
        user_table = SideTable.from_table(
            user_source, find_key_column(user_source, "user", log_roles["user"]), user_ids, options.decimal
        )

    items = _build_item_frame(table, log_roles, item, item_ids, item_table, item_roles)
    parse_report = {"columns": _format_roles(log_roles)}
    if unused_columns := [column for column in table.frame if column not in log_roles.values()]:
        parse_report["unused columns"] = ", ".join(unused_columns)
    if guest_ids:
        parse_report["guests"] = f"user {' and '.join(guest_ids)} is a placeholder for unidentified customers"
    if warnings := [
        warning
        for column in unused_columns
        if (warning := _format_unused_column_warning(table, column, log_roles))
    ]:
        parse_report["check"] = "; ".join(warnings)
    if item_table:
        coverage = f"lists {(item_table.row_indices >= 0).sum():,} of the log's {len(item_ids):,} items"
        parse_report["items table"] = f"{_format_roles(item_roles)}; {coverage}"
        attribute_columns = items.columns.difference(["item", "category", "tags", "name"], sort=False)
        if user_id_columns := [
            column for column in attribute_columns if contains_user_ids(column, items[column], user_ids)
        ]:
            items = items.drop(columns=user_id_columns)
            parse_report["items table"] += f"; excluded {', '.join(user_id_columns)} (customer ids)"
    parse_report["times"] = times.format_description
    monetary_columns = [(table, log_roles.get(role)) for role in ("amount", "price")] + [
        (item_source, item_roles.get("price"))
    ]
    return RawEvents(
        table_name=table.name,
        user=user,
        item=item,
        basket=basket,
        action=action,
        time=np.asarray(times.values, "datetime64[us]"),
        numeric_columns=numeric_columns,
        user_ids=user_ids,
        items=items,
        user_table=user_table,
        column_by_role=log_roles,
        action_by_code=action_by_code,
        resolution_seconds=times.resolution_seconds,
        timezone=times.timezone,
        currency=options.currency or _detect_log_currency(table, log_roles.get("currency"), monetary_columns),
        parse_report=parse_report,
    )


def _factorize_ids(table: SourceTable, column: str) -> tuple[np.ndarray, pd.Index]:
    """Return each row's index into the sorted unique ids (-1 if missing), and the unique ids."""
    ids = parse_ids(table, column)
    return ids.cat.codes.to_numpy(np.int32), ids.cat.categories


def _mask_guest_ids(user: np.ndarray, user_ids: pd.Index) -> tuple[np.ndarray, list[str]]:
    """Return `user` with -1 in the rows that have a placeholder id such as "guest", and the placeholder ids.

    Point-of-sale systems record all guests under one id. Without masking, the guests would be modelled as one extremely
    active customer. The id 0 is a placeholder if it has more than five times as many rows as any other id.
    """
    lowercase_ids = user_ids.astype(str).str.lower()
    row_counts = np.bincount(user + 1, minlength=len(user_ids) + 1)[1:]
    is_zero = np.asarray(lowercase_ids.str.fullmatch("0+"))
    is_guest_id = lowercase_ids.isin(_GUEST_USER_IDS) | (
        is_zero & (row_counts > 5 * row_counts[~is_zero].max(initial=0))
    )
    return np.where(np.append(is_guest_id, False)[user], -1, user), list(user_ids[is_guest_id].astype(str))


def _is_row_id(basket: np.ndarray, user: np.ndarray, time: np.ndarray) -> bool:
    """Return whether `basket` identifies rows instead of baskets.

    This is the case if every row has a different `basket` value, although more than 10% of the rows repeat the `user`
    and `time` of another row.
    """
    has_user = user >= 0
    if basket.max() + 1 < len(basket):
        return False
    return len(pd.unique(pack_sort_key(user[has_user], time[has_user].view(np.int64)))) < 0.9 * int(
        has_user.sum()
    )


def _is_order_total(numeric_columns: dict[str, np.ndarray]) -> bool:
    """Return whether the amount column appears to be an order total that is set only on each order's first line.

    This is assumed if more than 98% of the lines have a price, and more than 2% of these lines have no amount.
    """
    if not {"price", "amount"} <= set(numeric_columns):
        return False
    has_price = ~np.isnan(numeric_columns["price"])
    return bool(has_price.mean() > 0.98 and np.isnan(numeric_columns["amount"][has_price]).mean() > 0.02)


def _format_unused_column_warning(table: SourceTable, column: str, log_roles: dict[str, str]) -> str | None:
    """Return a warning if ignoring `column` (a discount or an order status) may distort revenue, or else None."""
    name = normalize_name(column)
    if "discount" in name and "price" in log_roles and "amount" not in log_roles:
        return f"'{column}' is not subtracted from the prices, so specify the amount paid with --amount"
    if name.endswith("status") or name == "type":
        hint = (
            f'pass --action "{column}" and map cancelled orders to ignore and separate refund rows to return'
        )
        # With --action, rows in which this column is empty would be dropped.
        if table.frame[column].isna().any():
            hint = "remove those rows first"
        return f"every row is counted regardless of '{column}'; if that column marks cancellations, {hint}"
    return None


def _format_roles(column_by_role: dict[str, str]) -> str:
    suffix_by_role = {"price": " per unit", "cost": " per unit", "amount": " per line"}
    return ", ".join(
        f"{role}{suffix_by_role.get(role, '')} = {column}" for role, column in column_by_role.items()
    )


def _check_amounts(
    table: SourceTable,
    log_roles: dict[str, str],
    numeric_columns: dict[str, np.ndarray],
    basket_keys: np.ndarray,
    options: LogOptions,
) -> None:
    """Raise `InputError` if an automatically detected amount column does not appear to contain line totals.

    A column named "amount" or "total" may instead contain quantities, or repeat the order total on every line.
    `basket_keys` identifies the user and basket of each row that has a basket id.
    """
    if "amount" not in numeric_columns or options.amount:
        return
    amounts = numeric_columns["amount"]
    column = log_roles["amount"]
    if "price" in numeric_columns:
        expected_amounts = np.abs(numeric_columns["price"] * numeric_columns.get("quantity", 1))
        ratios = np.abs(amounts[expected_amounts > 0]) / expected_amounts[expected_amounts > 0]
        valid_ratios = ratios[ratios > 0]
        # Discounts and taxes cause small deviations, so more than 25% of the rows must deviate by more than 50%.
        if len(valid_ratios) and ((valid_ratios < 0.5) | (valid_ratios > 1.5)).mean() > 0.25:
            raise InputError(
                f"In {table.name}, '{column}' is far from '{log_roles['price']}' times the quantity. Pass "
                f'--amount "{column}" if it is the line total, --quantity "{column}" if it counts '
                f'units, or --price "{log_roles["price"]}" to ignore it.'
            )
    elif "quantity" not in numeric_columns and normalize_name(column) == "amount" and _is_unit_count(amounts):
        raise InputError(
            f"In {table.name}, '{column}' contains only integers and is often 1, like a number of units. Pass "
            f'--quantity "{column}" together with --price or --amount, or pass --amount "{column}" if it is the '
            "line total."
        )
    elif len(basket_keys) == len(amounts) and len(pd.unique(amounts)) > 20:
        # A constant amount within each basket is conclusive only if the log has more than 20 distinct amounts and more
        # than 1.1 lines per basket.
        basket_count = len(pd.unique(basket_keys))
        if (
            len(basket_keys) > 1.1 * basket_count
            and len(pd.unique(pack_sort_key(basket_keys, amounts))) == basket_count
        ):
            raise InputError(
                f"In {table.name}, '{column}' is the same on all lines of a basket, like the basket's total. "
                f'Specify a per-line column with --price or --amount, or pass --amount "{column}" '
                "to count this value on every line."
            )


def _is_unit_count(amounts: np.ndarray) -> bool:
    """Return whether `amounts` look like quantities: none is fractional, and more than 25% equal 1."""
    return bool((amounts == 1).mean() > 0.25 and not (amounts % 1 > 0).any())


def _detect_log_currency(
    table: SourceTable,
    currency_column: str | None,
    monetary_columns: list[tuple[SourceTable | None, str | None]],
) -> str | None:
    """Return the currency of the log, or None if it is unknown.

    The currency is read from `currency_column` if possible. Otherwise it is detected from the values or the name of the
    first entry of `monetary_columns`. This is a list of (table, column name) pairs in order of priority, and pairs that
    contain None are skipped.
    """
    if currency_column:
        currencies = sorted(
            {str(label).upper() for label in parse_text(table, currency_column).cat.categories}
        )
        if len(currencies) > 1:
            raise InputError(
                f"Column '{currency_column}' of {table.name} mixes currencies ({', '.join(currencies[:5])}). "
                "Convert all amounts to one currency, and specify it with --currency."
            )
        if currencies:
            return currencies[0]
    for source_table, column in monetary_columns:
        if source_table and column:
            header_currencies = [
                word.upper() for word in re.findall("[a-z]+", column.lower()) if word in HEADER_CURRENCY_CODES
            ]
            return detect_currency(source_table, column) or next(iter(header_currencies), None)
    return None


def _build_item_frame(
    table: SourceTable,
    log_roles: dict[str, str],
    item: np.ndarray,
    item_ids: pd.Index,
    item_table: SideTable | None,
    item_roles: dict[str, str],
) -> pd.DataFrame:
    """Build the table `RawEvents.items`.

    An item's category, tags and name are the most frequent values in its rows of the log. If the log has no value, the
    value in `item_table` is used.
    """
    items = pd.DataFrame({"item": item_ids})
    for role in ("category", "tags", "name"):
        if role in log_roles and (role != "name" or "item" in log_roles):
            items[role] = compute_group_mode(item, read_labels(table, log_roles[role]), len(item_ids))
        if item_table and role in item_roles:
            fallback_labels = item_table.align_labels(read_labels(item_table.table, item_roles[role]))
            items[role] = items[role].fillna(fallback_labels) if role in items else fallback_labels
    if "tags" in items:
        items["tags"] = _split_tags(items["tags"].fillna(""))
        if "category" not in items:
            items["category"] = pd.Series([tags[0] if tags else None for tags in items["tags"]], dtype="str")
    if item_table:
        reserved_columns = {*item_roles.values(), *items, "category", "price", "cost", "tags"}
        for column in item_table.table.frame.columns.difference(list(reserved_columns), sort=False):
            items[column] = item_table.read_attribute(column)
    return items


def _split_tags(cells: pd.Series) -> pd.Series:
    """Split each cell into a list of unique tags, at the first of `_TAG_SEPARATORS` that occurs in the column."""
    separator = next(
        (candidate for candidate in _TAG_SEPARATORS if cells.str.contains(candidate, regex=False).any()), "|"
    )

    def split_cell(cell: str) -> list[str]:
        # A list that was written to a CSV file is read back as text with brackets and quotation marks.
        is_list_literal = cell.startswith("[") and cell.endswith("]")
        tokens = (
            re.split(r",|(?<=['\"])\s+(?=['\"])", cell[1:-1]) if is_list_literal else cell.split(separator)
        )
        tags = (token.strip().strip("'\"") if is_list_literal else token.strip() for token in tokens)
        return list(dict.fromkeys(tag for tag in tags if tag not in _EMPTY_TAGS))

    return pd.Series([split_cell(cell) for cell in cells], dtype=object)
