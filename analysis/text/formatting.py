"""Formatting of numbers and of the rows of `compare_arms`, shared by the terminal, the report and the charts."""

import math
from collections.abc import Mapping
from typing import Any

ResultRow = Mapping[str, Any]

MISSING_TEXT = "n/a"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in "1 day" or "1,000 days"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | None) -> str:
    """Format `value` with at least three significant digits, or return `MISSING_TEXT` for None and NaN."""
    return MISSING_TEXT if value is None or math.isnan(value) else f"{value:,.{_count_decimals(value)}f}"


def format_mean(row: ResultRow) -> tuple[str, str]:
    """Format the mean and its confidence interval. The second string is empty if there is no interval."""
    return _format_estimate(row["mean"], row["mean_low"], row["mean_high"], sign_option="")


def format_difference(row: ResultRow) -> tuple[str, str]:
    """Format the paired difference and its confidence interval (empty if missing) in the metric's unit."""
    return _format_estimate(row["difference"], row["low"], row["high"], sign_option="+")


def format_relative_difference(row: ResultRow) -> tuple[str, str]:
    """Format the paired difference and its confidence interval (empty if missing) in percent of the baseline."""
    value, low, high = (100 * row[key] for key in ("relative", "relative_low", "relative_high"))
    return _format_estimate(value, low, high, sign_option="+", unit="%")


def includes_zero(row: ResultRow) -> bool:
    """Return whether the difference has a confidence interval that includes zero."""
    return row["low"] <= 0 <= row["high"]


def is_significant(row: ResultRow) -> bool:
    """Return whether the difference has a confidence interval that excludes zero."""
    return row["low"] > 0 or row["high"] < 0


def format_interval_verdict(row: ResultRow) -> str:
    """Return a short interpretation of the difference's confidence interval, for a table cell."""
    if math.isnan(row["difference"]):
        return "not measured in both arms"
    if math.isnan(row["low"]):
        return "one replicate, so no interval"
    if row["low"] == row["high"] == 0:
        return "no difference in any replicate"
    if includes_zero(row):
        return "unclear: the interval includes zero"
    return "higher" if row["difference"] > 0 else "lower"


def format_recovery(row: ResultRow) -> str:
    """Describe how slate quality recovered from a shock, for a table cell. `row` is from `compute_shock_effects`."""
    if row["recovery"] != "recovered":
        return row["recovery"]
    drop_duration, recovery_delay = (
        format_count(int(row[key]), "day") for key in ("days_down", "days_to_recover")
    )
    delay_text = f"{recovery_delay} after" if row["days_to_recover"] else "by"
    return f"recovered {delay_text} the shock's end; the drop lasted {drop_duration}"


def _count_decimals(value: float, significant_digits: int = 3) -> int:
    """Return the number of decimals needed to show `significant_digits` digits of `value`."""
    return max(0, significant_digits - 1 - math.floor(math.log10(abs(value)))) if value else 0


def _format_estimate(
    value: float, low: float, high: float, sign_option: str, unit: str = ""
) -> tuple[str, str]:
    """Format `value` and the interval from `low` to `high` with the same number of decimals.

    `sign_option` is the sign option of a format specification, "+" or "". The `unit` is appended to `value` only.
    """
    if math.isnan(value):
        return MISSING_TEXT, ""
    magnitude = abs(value) if math.isnan(low) else max(abs(low), abs(high))
    # Percentages below 1 get two significant digits, so that all percentages from 0.1 to 10 have two decimals.
    decimals = _count_decimals(magnitude, 2 if unit and magnitude < 1 else 3)
    # Add decimals to distinguish the bounds, unless they differ only by rounding error.
    if high - low > 1e-9 * magnitude:
        decimals = max(decimals, _count_decimals(high - low, 1))
    value_text, low_text, high_text = (
        f"{number:{sign_option if number else ''},.{decimals}f}" for number in (value, low, high)
    )
    return value_text + unit, "" if math.isnan(low) else f"{low_text} to {high_text}"
