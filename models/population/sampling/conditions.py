"""Parsing of the conditions for conditional sampling, and their validation against each column's domain."""

import math
from collections.abc import Mapping
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from footfall.core.errors import InputError, format_suggestion
from footfall.models.population.schema.domain import ColumnDomain
from footfall.models.population.schema.intervals import (
    Interval,
    parse_amount,
    parse_comparison,
    parse_interval_label,
)

_EPOCH = pd.Timestamp(0)
_SECOND = pd.Timedelta(seconds=1)


class ColumnCondition(NamedTuple):
    """A condition on one column.

    A value satisfies the condition if it is one of `levels`, lies in one of `intervals`, or is missing while
    `allows_missing` is True.
    """

    column: str
    text: str  # The condition as the user wrote it, for error messages.
    levels: list[Any]
    intervals: list[Interval]
    allows_missing: bool
    # True if the column is continuous, `allows_missing` is False and every interval has `low == high`. A random sample
    # satisfies such a condition with probability 0.
    is_exact: bool

    def compute_match_mask(self, table: pd.DataFrame) -> np.ndarray:
        """Return a mask of the rows of `table` that satisfy this condition."""
        column = table[self.column]
        mask = column.isna().to_numpy() & self.allows_missing
        if self.levels:
            mask |= column.isin(self.levels).to_numpy(bool)
        if self.intervals:
            values = to_float_array(column)
            for interval in self.intervals:
                mask |= interval.contains(values)
        return mask


ColumnConditions = list[ColumnCondition]  # A row must satisfy every condition in the list.


def to_float_array(column: pd.Series) -> np.ndarray:
    """Convert `column` to floats, with NaN for missing values. A float32 column remains float32.

    Datetimes become seconds since 1970 in the local time of the column's time zone.
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        column = (column.dt.tz_localize(None) - _EPOCH.as_unit("s")) / _SECOND
    is_float32 = str(column.dtype).lower() == "float32"
    return column.to_numpy(np.float32 if is_float32 else float, na_value=np.nan)


def parse_conditions(
    raw_conditions: Mapping[str, Any], domains: Mapping[str, ColumnDomain]
) -> ColumnConditions:
    """Parse `raw_conditions`, which maps column names to conditions, and validate them against `domains`."""
    if not isinstance(raw_conditions, Mapping):
        raise InputError(
            f"Conditions must map column names to values, like {{'age': '<35'}}, got {raw_conditions!r}."
        )
    for column in raw_conditions:
        if column not in domains:
            raise InputError(f"There is no column '{column}'. {format_suggestion(column, domains)}")
    return [
        _parse_condition(column, raw_condition, domains[column])
        for column, raw_condition in raw_conditions.items()
    ]


def _parse_condition(column: str, raw_condition: Any, domain: ColumnDomain) -> ColumnCondition:
    entries = list(raw_condition) if pd.api.types.is_list_like(raw_condition) else [raw_condition]
    if not entries or isinstance(raw_condition, Mapping):
        raise InputError(
            f"The condition on '{column}' must be a value or a non-empty list of values, got {raw_condition!r}."
        )
    levels: list[Any] = []
    intervals: list[Interval] = []
    allows_missing = False
    for alternative in (
        alternative for entry in entries for alternative in _split_alternatives(entry, domain)
    ):
        keyword = alternative.strip().casefold() if isinstance(alternative, str) else None
        if matching_levels := _match_levels(alternative, domain):
            levels += matching_levels
        elif keyword == "missing" or pd.isna(alternative) is True:
            allows_missing = True
        elif domain.kind == "text":
            levels += (
                (domain.levels or [])
                if keyword == "present"
                else _select_interval_levels(column, str(alternative), domain)
            )
        else:
            intervals.append(
                Interval() if keyword == "present" else _parse_interval(column, alternative, domain)
            )
    if allows_missing and not (domain.may_be_missing or levels or intervals):
        raise InputError(
            f"'{column}' is never missing in the data. Specify a value, or remove the condition."
        )
    is_exact = (
        domain.levels is None
        and bool(intervals)
        and not allows_missing
        and all(interval.low == interval.high for interval in intervals)
    )
    text = "|".join("missing" if entry is None else str(entry) for entry in entries)
    return ColumnCondition(column, text, levels, intervals, allows_missing, is_exact)


def _split_alternatives(entry: Any, domain: ColumnDomain) -> list[Any]:
    """Split a string `entry` at "|", unless the entire string is a level of `domain`."""
    return list(entry.split("|")) if isinstance(entry, str) and not _match_levels(entry, domain) else [entry]


def _match_levels(value: Any, domain: ColumnDomain) -> list[Any]:
    """Return the levels of a text `domain` that match `value`.

    The first of these comparisons that matches any level is used: exact, case-insensitive, and numeric.
    """
    if domain.kind != "text" or value is None:
        return []
    levels = domain.levels or []
    text = str(value)
    casefolded_text = text.strip().casefold()
    number = parse_amount(text)
    return (
        [level for level in levels if str(level) == text]
        or [level for level in levels if str(level).strip().casefold() == casefolded_text]
        or [level for level in levels if number is not None and parse_amount(str(level)) == number]
    )


def _select_interval_levels(column: str, text: str, domain: ColumnDomain) -> list[Any]:
    """Return the interval levels, such as "19-24", in which every value satisfies the comparison `text`.

    Raise `InputError` if there is no such level, or if the comparison covers a level only partially.
    """
    levels = domain.levels or []
    requested = parse_comparison(text.strip())
    interval_by_level = (
        {level: interval for level in levels if (interval := parse_interval_label(level))}
        if requested
        else {}
    )
    if requested is None or not interval_by_level:
        raise InputError(f"'{column}' has no level '{text}'. {format_suggestion(text, map(str, levels))}")
    covered_levels = [level for level, interval in interval_by_level.items() if requested.covers(interval)]
    partial_levels = [
        level
        for level, interval in interval_by_level.items()
        if requested.overlaps(interval) and level not in covered_levels
    ]
    if partial_levels or not covered_levels:
        problem = f"covers '{partial_levels[0]}' only partially" if partial_levels else "covers none of them"
        names = ", ".join(map(str, sorted(interval_by_level, key=lambda level: interval_by_level[level])))
        raise InputError(
            f"The levels of '{column}' are intervals, and '{text}' {problem}. "
            f"Compare at an interval boundary, or list some of: {names}."
        )
    return covered_levels


def _parse_interval(column: str, value: Any, domain: ColumnDomain) -> Interval:
    """Parse `value` as a comparison, a range or a single value, and verify that the result intersects `domain`."""
    parse_start = _parse_start_seconds if domain.kind == "date" else parse_amount
    text = str(value).strip()
    parse_end = _parse_end_seconds if domain.kind == "date" else parse_amount
    interval = parse_comparison(text, parse_start, parse_end) or parse_comparison(
        f"{text}..{text}", parse_start, parse_end
    )
    if interval is None:
        examples = "2024-03-01, >2024-03-01" if domain.kind == "date" else "3, >0.3, <=35, 20..35"
        raise InputError(
            f"Cannot parse '{text}' as a condition on '{column}'. Write it like {examples} or missing."
        )
    if interval.low > interval.high:
        raise InputError(f"No value of '{column}' matches {text}. Write the lower bound first.")
    if domain.levels is not None:
        # The levels may have been rounded to float32.
        equal_levels = [
            level
            for level in domain.levels
            if interval.low == interval.high and np.float32(level) == np.float32(interval.low)
        ]
        if equal_levels and not any(map(interval.contains, domain.levels)):
            return Interval(float(equal_levels[0]), float(equal_levels[0]))
        if not any(map(interval.contains, domain.levels)):
            nearest_levels = sorted(
                domain.levels, key=lambda level: max(interval.low - level, level - interval.high)
            )[:10]
            names = ", ".join(_format_value(level, domain) for level in nearest_levels)
            raise InputError(
                f"No value of '{column}' matches {text}. Choose from its nearest values: {names}."
            )
    elif not interval.overlaps(Interval(domain.low, domain.high)) and not _is_domain_endpoint(
        interval, domain
    ):
        value_range = f"{_format_value(domain.low, domain)} to {_format_value(domain.high, domain)}"
        raise InputError(
            f"No value of '{column}' matches {text}. Stay within its range in the data, {value_range}."
        )
    elif (
        domain.kind == "integer"
        and not interval.contains(np.ceil(max(interval.low, domain.low)) + np.arange(2)).any()
    ):
        raise InputError(
            f"No value of '{column}' matches {text}, because the column contains integers. "
            "Include at least one integer."
        )
    return interval


def _is_domain_endpoint(interval: Interval, domain: ColumnDomain) -> bool:
    """Return whether `interval` is a single value that equals a bound of `domain` within float32 precision.

    The bounds of a domain may have been rounded inward to float32.
    """
    is_close = any(math.isclose(interval.low, bound, rel_tol=2e-7) for bound in (domain.low, domain.high))
    return domain.kind == "number" and interval.low == interval.high and is_close


def _parse_start_seconds(text: str) -> float | None:
    """Parse an ISO 8601 date or datetime to seconds since 1970. Return None for any other `text`."""
    try:
        # This rejects formats with an ambiguous order of day and month.
        date.fromisoformat(text.strip()[:10])
        return (pd.Timestamp(text.strip()).tz_localize(None) - _EPOCH.as_unit("s")) / _SECOND
    except ValueError:
        return None


def _parse_end_seconds(text: str) -> float | None:
    """Parse `text` like `_parse_start_seconds`, but map a date without a time to the last second of the day."""
    start = _parse_start_seconds(text)
    return start + 86_399 if start is not None and len(text.strip()) <= len("2024-03-01") else start


def _format_value(value: float, domain: ColumnDomain) -> str:
    if domain.kind == "date":
        return str(pd.Timestamp(round(value), unit="s")).removesuffix(" 00:00:00")
    return f"{value:.0f}" if domain.kind == "integer" else f"{value:.7g}"
