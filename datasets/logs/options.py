"""The options that control how a log is parsed and cleaned, and their validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from footfall.core.errors import InputError, format_suggestion

if TYPE_CHECKING:
    import pandas as pd

LOG_ACTIONS = ("ignore", "return", "click", "collect", "cart", "buy")  # ordered from weakest to strongest
MAX_CATEGORIES = 100


@dataclass(frozen=True, eq=False)
class LogOptions:
    """The options for reading a log. Each field corresponds to a flag of `footfall fit`."""

    # The name of the column for each role. If a field is None, its column is detected from the table's header.
    user: str | None = None
    item: str | None = None
    time: str | None = None
    category: str | None = None
    basket: str | None = None
    price: str | None = None  # per unit
    amount: str | None = None  # line total
    quantity: str | None = None
    action: str | None = None
    rating: str | None = None
    cost: str | None = None  # per unit
    tags: str | None = None

    users: str | Path | pd.DataFrame | None = None
    # The columns of `users` with the start and end of each observation window. These are never detected automatically.
    joined: str | None = None
    left: str | None = None
    items: str | Path | pd.DataFrame | None = None
    since: date | str | None = None  # start date, inclusive
    until: date | str | None = None  # end date, exclusive
    timezone: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header: Sequence[str] | None = None  # column names for a file without a header row
    actions: Mapping[str, str] | None = None  # maps values of the action column to `LOG_ACTIONS`
    exclude: Sequence[str] = ()  # item ids and category names
    min_rating: float | None = None
    gap: float = 30  # maximum minutes between consecutive events of one visit
    categories: int = 20  # maximum number of categories, including OTHER
    repeat: bool | None = None  # whether a user can buy the same item twice; inferred if None
    currency: str | None = None

    def __post_init__(self) -> None:
        since = _parse_day("--since", self.since)
        until = _parse_day("--until", self.until)
        if since and until and since >= until:
            raise InputError(f"--since {since} must be before --until {until}, which is exclusive.")
        if self.price and self.price == self.amount:
            raise InputError(
                "--price (per unit) and --amount (line total) name the same column. Pass only one of them."
            )
        for flag, column in (("--joined", self.joined), ("--left", self.left)):
            if column is not None and self.users is None:
                raise InputError(f"{flag} names a column of the users table. Pass that table with --users.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', got {self.decimal!r}.")
        if not isinstance(self.gap, Real) or not 0 <= self.gap <= 10_080:
            raise InputError(f"--gap must be from 0 to 10080 minutes (one week), got {self.gap!r}.")
        if not isinstance(self.categories, Integral) or not 1 <= self.categories <= MAX_CATEGORIES:
            raise InputError(
                f"--categories must be an integer from 1 to {MAX_CATEGORIES}, got {self.categories!r}."
            )
        if self.min_rating is not None and not (
            isinstance(self.min_rating, Real) and abs(self.min_rating) < float("inf")
        ):
            raise InputError(f"--min-rating must be a finite number, got {self.min_rating!r}.")
        for name in ("day_first", "repeat"):
            if getattr(self, name) not in (None, True, False):
                raise InputError(f"{name} must be True, False or None, got {getattr(self, name)!r}.")
        if isinstance(self.header, str):
            raise InputError(
                f"header must be a list of column names, such as ['user', 'item', 'time'], got {self.header!r}."
            )
        exclude = [self.exclude] if isinstance(self.exclude, str | int) else self.exclude
        normalized_fields = {
            "since": since,
            "until": until,
            "actions": _parse_action_mapping(self.actions),
            "exclude": () if exclude is None else tuple(str(name).strip() for name in exclude),
        }
        for name, value in normalized_fields.items():
            object.__setattr__(self, name, value)


def _parse_day(flag: str, value: Any) -> date | None:
    """Parse `value` as an ISO date. `flag` names the option in the error message."""
    if value is None:
        return None
    try:
        timestamp = datetime.fromisoformat(str(value).strip())
    except ValueError:
        timestamp = None
    if timestamp is None or timestamp.time() != datetime.min.time():
        raise InputError(f"{flag} must be a date such as 2024-03-31, got '{value}'.")
    return timestamp.date()


def _parse_action_mapping(mapping: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(mapping, Mapping | None):
        raise InputError(
            f"actions must map codes to actions, such as {{'1': 'click', '4': 'buy'}}, got {mapping!r}."
        )
    action_by_code = {
        str(code).strip(): str(action).strip().lower() for code, action in (mapping or {}).items()
    }
    for code, action in action_by_code.items():
        if action not in LOG_ACTIONS:
            raise InputError(
                f"--actions {code}={action}: '{action}' is not an action. {format_suggestion(action, LOG_ACTIONS)}"
            )
    return action_by_code


def check_log_options(command: str, options: dict[str, Any]) -> None:
    """Raise an `InputError` that mentions `command` if a key of `options` is not a field of `LogOptions`."""
    valid_names = [field.name for field in fields(LogOptions)]
    for name in options.keys() - valid_names:
        raise InputError(f"{command} has no option '{name}'. {format_suggestion(name, valid_names)}")
