"""Evaluation of a shock's dates, curve and quantities to arrays with one value per day of the run."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from footfall.simulation.config.shocks import (
    MAX_SHOCK_DAYS,
    MAX_SHOCK_MULTIPLIER,
    NAMED_CURVES,
    SERIES_QUANTITIES,
    SeriesField,
    Shock,
)
from footfall.simulation.config.validators import FieldError
from footfall.simulation.shocks.holiday_calendar import list_holiday_dates


class ShockSeries(NamedTuple):
    """The daily values of one shock. A preset expands to several shocks, so it has several `ShockSeries`.

    Each array has shape (days + 1,): one element per day of the run, and a final element for all later days.
    """

    shock_index: int  # The index in the scenario's `shocks`.
    shock: Shock  # All file references are already replaced by their values.
    strength: np.ndarray  # The value of the curve; 0 while the shock is inactive.
    age_days: np.ndarray  # Days since the current occurrence started; -1 while the shock is inactive.
    values: dict[str, np.ndarray]  # Maps the name of each quantity to its daily values.

    @classmethod
    def from_shock(cls, shock_index: int, shock: Shock, start_date: date, day_count: int) -> ShockSeries:
        """Evaluate `shock` for `day_count` days from `start_date`. If occurrences overlap, the later one applies."""
        duration_days = _get_duration_days(shock)
        age_days = np.full(day_count + 1, -1)
        for occurrence_date in _list_occurrence_dates(
            shock, start_date - timedelta(min(duration_days, 366)), start_date + timedelta(day_count)
        ):
            offset = (occurrence_date - start_date).days
            active_days = np.arange(max(offset, 0), min(offset + duration_days, day_count + 1))
            age_days[active_days] = active_days - offset
        strength = (age_days >= 0) * _compute_strength(shock, age_days, duration_days)
        values = {}
        for name, quantity in SERIES_QUANTITIES.items():
            series = 0.0 if name == "available" and shock.retire else getattr(shock, name)
            if series is not None:
                full_values = _interpolate_series(series, age_days)
                weight = age_days >= 0 if name == "available" else strength
                daily_values = np.where(
                    weight == 1, full_values, quantity.neutral + (full_values - quantity.neutral) * weight
                )
                if (
                    daily_values.min() < quantity.minimum - 1e-9
                    or daily_values.max() > quantity.maximum + 1e-9
                ):
                    raise FieldError(
                        f"must keep {name} between {quantity.minimum:g} and {quantity.maximum:g}, "
                        f"got values from {daily_values.min():g} to {daily_values.max():g}.",
                        "curve",
                    )
                values[name] = daily_values.clip(quantity.minimum, quantity.maximum)
        return cls(shock_index, shock, strength, age_days, values)


def get_active_intervals(shock_series: Sequence[ShockSeries], start_date: date) -> list[tuple[date, int]]:
    """Return `(first date, day count)` for each interval of the run in which any of `shock_series` is active."""
    is_active = np.any([series.age_days[:-1] >= 0 for series in shock_series], axis=0)
    bounds = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [(start_date + timedelta(start), stop - start) for start, stop in bounds]


def compute_daily_upper_bound(
    shock_series: Sequence[ShockSeries], quantity_name: str, categories: Sequence[str], day_count: int
) -> np.ndarray:
    """Return a daily upper bound on the product of all shocks' multipliers for the quantity `quantity_name`.

    The bound applies to every shopper and to all `categories`. The result has shape (day_count + 1,).
    """
    upper_bounds = np.ones((len(categories), day_count + 1))
    for series in shock_series:
        if quantity_name in series.values:
            shock = series.shock
            values = np.pad(series.values[quantity_name], (0, day_count + 1 - len(series.age_days)), "edge")
            category_mask = [
                quantity_name == "traffic" or shock.categories is None or category in shock.categories
                for category in categories
            ]
            # If the shock targets only some segments or items, the remaining segments or items have the multiplier 1.
            # The shock's factor in the bound is then at least 1.
            upper_bounds[category_mask] *= np.maximum(values, bool(shock.segments or shock.items))
    return upper_bounds.max(axis=0)


def check_combined_multiplier(
    shock_series: Sequence[ShockSeries], categories: Sequence[str], start_date: date, day_count: int
) -> None:
    """Raise `FieldError` if the combined traffic or demand multiplier can exceed `MAX_SHOCK_MULTIPLIER`."""
    upper_bounds = np.maximum(
        *(
            compute_daily_upper_bound(shock_series, name, categories, day_count)
            for name in ("traffic", "demand")
        )
    )
    if upper_bounds.max() > MAX_SHOCK_MULTIPLIER:
        raise FieldError(
            f"on {start_date + timedelta(int(upper_bounds.argmax()))} overlapping shocks multiply to "
            f"{upper_bounds.max():g}; the limit is {MAX_SHOCK_MULTIPLIER}. Reduce the shocks, or separate their dates."
        )


def _get_duration_days(shock: Shock) -> int:
    """Return the duration of one occurrence of `shock`. The default is the length of the shock's longest series."""
    if shock.days == "forever" or shock.launch or shock.retire:
        return MAX_SHOCK_DAYS
    all_series = [getattr(shock, name) for name in (*SERIES_QUANTITIES, "curve")]
    series_lengths = (
        max(series) + 1 if isinstance(series, dict) else len(series)
        for series in all_series
        if isinstance(series, list | dict)
    )
    return shock.days or max([1, *series_lengths])


def _list_occurrence_dates(shock: Shock, start_date: date, end_date: date) -> list[date]:
    """Return the start dates of the occurrences of `shock`, in chronological order.

    The result covers at least the range from `start_date` to `end_date`, and may contain dates outside that range.
    """
    if shock.holidays:
        return list_holiday_dates(shock, start_date, end_date)
    assert shock.start
    if not shock.every:
        return [shock.start]
    from dateutil.relativedelta import relativedelta

    unit_count = int(shock.every[:-1])
    unit = shock.every[-1]
    period = relativedelta(
        days=unit_count * {"d": 1, "w": 7}.get(unit, 0), months=unit_count * {"m": 1, "y": 12}.get(unit, 0)
    )
    dates = [shock.start]
    # The first condition prevents an overflow of `date`, whose maximum year is 9999.
    while (
        period.months + 12 * period.years + dates[-1].year < 9000
        and (next_date := shock.start + period * len(dates)) <= end_date
    ):
        dates.append(next_date)
    return dates


def _compute_strength(shock: Shock, age_days: np.ndarray, duration_days: int) -> np.ndarray:
    """Evaluate `shock.curve` at each element of `age_days`."""
    if shock.curve not in NAMED_CURVES:
        return _interpolate_series(shock.curve, age_days)
    if shock.curve == "decay":
        return 0.5 ** (age_days.clip(min=0) / (shock.half_life or duration_days / 4))
    return (age_days + 1) / duration_days if shock.curve == "ramp" else np.ones(len(age_days))


def _interpolate_series(series: SeriesField, age_days: np.ndarray) -> np.ndarray:
    """Interpolate `series` linearly at `age_days`. An age outside the series gets the value of the nearest endpoint."""
    points = series if isinstance(series, dict) else dict(enumerate(np.atleast_1d(series)))
    return np.interp(age_days, list(points), list(points.values()))
