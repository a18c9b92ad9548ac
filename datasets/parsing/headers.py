"""Validation and normalisation of column names, and quoting of cell values for error messages."""

import re
from collections import Counter
from collections.abc import Sequence

from footfall.core.errors import InputError

MAX_COLUMNS = 1_000
# Currency codes that may occur in a column name, as in "amount_eur".
HEADER_CURRENCY_CODES = (
    "usd",
    "eur",
    "gbp",
    "jpy",
    "cny",
    "rmb",
    "inr",
    "chf",
    "cad",
    "aud",
    "brl",
    "sek",
    "pln",
)


def quote_value(value: object) -> str:
    """Return `value` as a quoted string, truncated to 60 characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:60] + "…")


def build_column_names(table_name: str, header_cells: Sequence[object], column_count: int) -> list[str]:
    """Return `column_count` names from `header_cells`, with whitespace collapsed and "" for unnamed columns.

    Raise `InputError` if a name is duplicated or `column_count` exceeds `MAX_COLUMNS`.
    """
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{table_name} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Remove unused columns."
        )
    names = [" ".join(str(cell).split()) for cell in header_cells]
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(
            f"{table_name} has more than one column named '{duplicates[0]}'. Rename or remove one."
        )
    return (names + [""] * column_count)[:column_count]


def check_header_length(table_name: str, header: Sequence[str], min_length: int, max_length: int) -> None:
    if not min_length <= len(header) <= max_length:
        raise InputError(
            f"{table_name} has {min_length} columns, but --header names {len(header)}. List every column in order."
        )


def normalize_name(name: object) -> str:
    """Case-fold `name` and remove spaces, punctuation and a unit such as "(EUR)" or a trailing currency code."""
    words = re.findall(r"[^\W_]+", re.sub(r"\(.*\)|\[.*\]", "", str(name)).casefold())
    return "".join(words[:-1] if len(words) > 1 and words[-1] in HEADER_CURRENCY_CODES else words)
