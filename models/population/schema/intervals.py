"""Numeric intervals, and parsers for comparisons such as "<35" and interval labels such as "50-74K"."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

# Group 1 is the number and group 2 is its multiplier suffix.
_AMOUNT_PATTERN = r"[$€£]?(\d{1,3}(?:,\d{3})+|\d+(?:\.\d+)?) ?([km]?)"
_SUFFIX_MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6}
_OPERATOR_BY_PHRASE = {"under": "<", "below": "<", "less than": "<", "up to": "<=", "over": ">", "above": ">"}

BoundParser = Callable[[str], float | None]  # A parser returns None for text that it cannot parse.


class Interval(NamedTuple):
    """An interval of real numbers. The bounds are inclusive by default."""

    low: float = -math.inf
    high: float = math.inf
    low_exclusive: bool = False
    high_exclusive: bool = False

    def contains(self, values: Any) -> Any:
        """Test a scalar, or each element of an array, for membership.

        An array is compared at the precision of its dtype.
        """
        return (values > self.low if self.low_exclusive else values >= self.low) & (
            values < self.high if self.high_exclusive else values <= self.high
        )

    def covers(self, other: "Interval") -> bool:
        """Return whether `other` is a subset of this interval."""
        return self._low_key <= other._low_key and other._high_key <= self._high_key

    def overlaps(self, other: "Interval") -> bool:
        return max(self._low_key, other._low_key) <= min(self._high_key, other._high_key)

    @property
    def _low_key(self) -> tuple[float, int]:
        """Return a comparison key under which an exclusive lower bound sorts just above its value."""
        return self.low, int(self.low_exclusive)

    @property
    def _high_key(self) -> tuple[float, int]:
        """Return a comparison key under which an exclusive upper bound sorts just below its value."""
        return self.high, -int(self.high_exclusive)


def parse_amount(text: str) -> float | None:
    """Parse a finite number such as "0.3", "$1,500" or "50K". Return None for any other `text`."""
    if match := re.fullmatch(_AMOUNT_PATTERN, text.strip().casefold()):
        return float(match[1].replace(",", "")) * _SUFFIX_MULTIPLIERS[match[2]]
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def parse_comparison(
    text: str, parse_start: BoundParser = parse_amount, parse_end: BoundParser = parse_amount
) -> Interval | None:
    """Parse a comparison (">0.3", "<=35") or an inclusive range ("20..35"). Return None for any other `text`.

    A bound may itself denote an interval. For example, a date denotes 24 hours. `parse_start` and `parse_end` return
    the smallest and the largest value that a bound denotes.
    """
    if match := re.fullmatch(r"([<>])(=?)(.+)", text):
        parse_bound = parse_end if match[1] + match[2] in ("<=", ">") else parse_start
        if (bound := parse_bound(match[3])) is None:
            return None
        return (
            Interval(high=bound, high_exclusive=not match[2])
            if match[1] == "<"
            else Interval(low=bound, low_exclusive=not match[2])
        )
    low_text, separator, high_text = text.partition("..")
    if (
        separator
        and (low := parse_start(low_text)) is not None
        and (high := parse_end(high_text)) is not None
    ):
        return Interval(low, high)
    return None


def parse_interval_label(level: object) -> Interval | None:
    """Return the interval that a `level` such as "3", "19-24", "65+" or "Under 15K" denotes, or None."""
    text = str(level).strip().casefold()
    for phrase, operator in _OPERATOR_BY_PHRASE.items():
        text = text.replace(phrase, operator)
    if match := re.fullmatch(rf"{_AMOUNT_PATTERN} ?(?:-|\u2013|to) ?{_AMOUNT_PATTERN}", text):
        # In "50-74K", the suffix of the upper bound also applies to the lower bound.
        text = f"{match[1]}{match[2] or match[4]}..{match[3]}{match[4]}"
    elif match := re.fullmatch(r"(.+?) ?(?:\+|or more)", text):
        text = f">={match[1]}"
    return parse_comparison(text if parse_amount(text) is None else f"{text}..{text}")
