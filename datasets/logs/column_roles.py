"""Detection of the role (user, item, time, price and so on) of each column in a log and its users and items tables."""

import re
from collections.abc import Iterable
from datetime import time

import pandas as pd

from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.parsing.headers import normalize_name
from footfall.datasets.parsing.table_reader import SourceTable

UNUSED_COLUMN = "none"  # the option value that disables a role, as in `--cost none`


def _expand_id_names(nouns: str) -> str:
    """Combine each of the space-separated `nouns` with each id suffix: "user" becomes "userid userno ..."."""
    suffixes = ("id", "no", "nr", "num", "number", "code", "key")
    return " ".join(noun + suffix for noun in nouns.split() for suffix in suffixes)


_USER_NOUNS = "user customer cust client household member shopper buyer visitor reviewer consumer cardholder"
_ITEM_NOUNS = "item product prod article sku stock movie film book track song game video"
_BASKET_NOUNS = "basket order invoice receipt visit"
# Normalised column names by role, in tiers of descending priority. Each tier is a space-separated string.
# Two matching columns in the same tier are ambiguous.
_COLUMN_NAMES_BY_ROLE = {
    "user": [
        "customeruniqueid",
        f"{_expand_id_names(_USER_NOUNS)} uid kundennummer kundennr",
        f"{_USER_NOUNS} kunde",
        f"{_expand_id_names('account card')} account ccnum",
        "email customeremail",
    ],
    "item": [
        f"{_expand_id_names(_ITEM_NOUNS)} iid lineitemsku artikelnummer artikelnr",
        "item product article sku movie film book track song game asin isbn ean upc barcode artikel",
        "itemname productname itemdescription productdescription title lineitemname",
    ],
    "category": [
        "category",
        "itemcategory productcategory categoryname productcategoryname merchantcategory department",
        f"{_expand_id_names('category department')} cateid catid mcc productline productgroup",
        "productsubclass kategorie warengruppe",
    ],
    "basket": [
        f"{_expand_id_names(_BASKET_NOUNS)} belegnummer bestellnummer rechnungsnummer",
        _BASKET_NOUNS,
        f"{_expand_id_names('transaction')} transaction",
        f"{_expand_id_names('session')} session",
    ],
    "price": [
        "unitprice priceperunit priceeach lineitemprice einzelpreis",
        "price itemprice productprice saleprice sellingprice preis",
    ],
    "amount": [
        "linetotal lineamount salesvalue salesamount",
        "amount amt spend sales revenue totalprice totalamount transactionamount purchaseamount",
        "total dollarvalue umsatz betrag gesamtpreis",
    ],
    "quantity": ["quantity qty units quantityordered orderquantity unitssold lineitemquantity menge"],
    "action": ["action actiontype behaviortype behaviourtype behavior behaviour event eventtype eventname"],
    "rating": ["rating stars starrating bookrating userrating"],
    "cost": ["unitcost costperunit costprice", "cost"],
    "tags": ["tags genres", "tag genre"],
    "name": ["itemname productname title lineitemname", "description itemdescription productdescription"],
    "currency": ["currency currencycode"],
}
_EVENT_NOUNS = (
    "",
    "event",
    "order",
    "invoice",
    "transaction",
    "trans",
    "purchase",
    "sale",
    "visit",
    "review",
)
_TIME_COLUMN_NAMES = [
    " ".join(noun + suffix for noun in _EVENT_NOUNS for suffix in ("time", "timestamp", "datetime")),
    " ".join(noun + "date" for noun in _EVENT_NOUNS) + " transdatetranstime transactiondt datum bestelldatum",
    "ts unixtime epoch createdat orderedat purchasedat orderpurchasetimestamp unixreviewtime tdat when day",
]
_TIME_OF_DAY_PATTERN = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)?", re.IGNORECASE)
ITEM_ROLES = ("category", "price", "cost", "tags", "name")  # the roles that the items table may supply


def detect_column_roles(
    log_table: SourceTable, item_table: SourceTable | None, options: LogOptions
) -> tuple[dict[str, str], dict[str, str]]:
    """Return two mappings from role to column name, one for `log_table` and one for `item_table`.

    Columns specified in `options` take precedence. The remaining roles are detected from the column names.
    """
    log_roles: dict[str, str] = {}
    item_roles: dict[str, str] = {}
    overrides = {
        role: name
        for role in ("time", *_COLUMN_NAMES_BY_ROLE)
        if (name := getattr(options, role, None)) is not None
    }
    overrides.pop("currency", None)  # This option specifies a currency, not a column.
    for role, name in overrides.items():
        fallback_table = item_table if role in ITEM_ROLES else None
        if column := _match_column_name(log_table, name):
            log_roles[role] = column
        elif fallback_table and (column := _match_column_name(fallback_table, name)):
            item_roles[role] = column
        elif name != UNUSED_COLUMN or role in ("user", "time"):
            valid_names = [*log_table.frame, *(fallback_table.frame if fallback_table else [])]
            raise InputError(
                f"--{role}: {log_table.name} has no column '{name}'. {format_suggestion(name, valid_names)}"
            )

    resolved_roles = set(overrides)
    if {"price", "amount"} & {*log_roles, *item_roles}:
        resolved_roles |= {"price", "amount"}
    log_roles |= _detect_time_columns(log_table, log_roles)
    for role, name_tiers in _COLUMN_NAMES_BY_ROLE.items():
        if role not in resolved_roles and (
            column := _detect_role_column(log_table, role, name_tiers, log_roles.values())
        ):
            log_roles[role] = column
    for role in ("user", "time"):
        if role not in log_roles:
            raise InputError(
                f"{log_table.name} has no recognisable {role} column. Specify it with --{role} COLUMN; the "
                f"columns are {', '.join(log_table.frame)}. If the file has no header, supply one with --header."
            )
    if item_table:
        if "item" not in log_roles:
            raise InputError(
                f"--items requires an item column in {log_table.name}. Specify it with --item COLUMN."
            )
        item_roles["item"] = find_key_column(item_table, "item", log_roles["item"])
        if {"price", "amount"} & set(log_roles):
            resolved_roles.add("price")
        for role in ITEM_ROLES:
            # A column called "name" is accepted only in the items table. In the log it may be the customer's name.
            name_tiers = (
                ["name", *_COLUMN_NAMES_BY_ROLE[role]] if role == "name" else _COLUMN_NAMES_BY_ROLE[role]
            )
            if role not in resolved_roles and (
                column := _detect_role_column(item_table, role, name_tiers, item_roles.values())
            ):
                item_roles[role] = column
    return log_roles, item_roles


def find_key_column(table: SourceTable, role: str, log_column: str) -> str:
    """Return the name of the id column of `table`, which is a users table or an items table.

    `role` is "user" or "item". `log_column` is the name of the corresponding id column in the log.
    """
    # The number of tiers that take priority over a column called "id".
    id_tier_index = 3 if role == "user" else 2
    key_column = _match_column_name(table, log_column) or _detect_role_column(
        table,
        role,
        [*_COLUMN_NAMES_BY_ROLE[role][:id_tier_index], "id", *_COLUMN_NAMES_BY_ROLE[role][id_tier_index:]],
        (),
    )
    if key_column is None:
        raise InputError(
            f"{table.name} has no column of {role} ids among {', '.join(table.frame)}. "
            f"Name the id column '{log_column}', as in the log."
        )
    return key_column


def find_column(table: SourceTable, flag: str, name: str) -> str:
    """Return the column of `table` that matches `name`, or raise an `InputError` that mentions the option `flag`."""
    if column := _match_column_name(table, name):
        return column
    raise InputError(f"{flag}: {table.name} has no column '{name}'. {format_suggestion(name, table.frame)}")


def _match_column_name(table: SourceTable, name: str) -> str | None:
    """Return the column called `name`, or else the only column with the same normalised name, or else None."""
    matches = [column for column in table.frame if normalize_name(column) == normalize_name(name)]
    return name if name in table.frame else matches[0] if len(matches) == 1 else None


def _detect_role_column(
    table: SourceTable, role: str, name_tiers: list[str], assigned_columns: Iterable[str]
) -> str | None:
    """Return the non-empty, unassigned column that matches the earliest of `name_tiers`, or None."""
    candidates = [column for column in table.frame if column not in assigned_columns]
    for tier in name_tiers:
        matches = [
            column
            for column in candidates
            if normalize_name(column) in tier.split() and table.frame[column].notna().any()
        ]
        if len(matches) > 1 and role not in ("name", "currency"):
            raise InputError(
                f"In {table.name}, {' and '.join(map(repr, matches))} could each be the {role} column. "
                f"Choose one with --{role} COLUMN."
            )
        if matches:
            return matches[0]
    return None


def _detect_time_columns(table: SourceTable, column_by_role: dict[str, str]) -> dict[str, str]:
    """Return a mapping from role to column name for the time columns, or an empty dict if there is no date column.

    The roles are "time" and, if the date and the time are in separate columns, "time of day". `column_by_role` contains
    the roles that are already assigned.
    """
    time_of_day_names = f"{_TIME_COLUMN_NAMES[0]} timeofday hour uhrzeit zeit heure hora".split()
    time_of_day_columns = [
        column
        for column in table.frame
        if (normalize_name(column) in time_of_day_names or column == column_by_role.get("time"))
        and _is_time_of_day_column(table, column)
    ]
    date_column = column_by_role.get("time")
    if date_column in time_of_day_columns:
        time_of_day_columns = [date_column]
        date_column = None
    date_column = date_column or _detect_role_column(
        table, "time", _TIME_COLUMN_NAMES, [*column_by_role.values(), *time_of_day_columns]
    )
    if date_column is None:
        return {}
    if (
        len(time_of_day_columns) == 1
        and not _sample_values(table, date_column).astype(str).str.contains(r"\d:\d\d").any()
    ):
        return {"time": date_column, "time of day": time_of_day_columns[0]}
    return {"time": date_column}


def _is_time_of_day_column(table: SourceTable, column: str) -> bool:
    values = _sample_values(table, column)
    return len(values) > 0 and all(
        isinstance(value, time) or _TIME_OF_DAY_PATTERN.fullmatch(str(value).strip()) for value in values
    )


def _sample_values(table: SourceTable, column: str) -> pd.Series:
    """Return at most 200 evenly spaced non-missing values of `column`."""
    values = table.frame[column].dropna()
    return values.iloc[:: len(values) // 200 + 1]
