"""Conversion between timestamps, local time and operational time.

Both time scales are in hours. Local time counts from midnight on Monday 1970-01-05, and every day has 24 hours.
Operational time is the integral of the shop's seasonality: it advances quickly in busy hours and seasons, slowly at
night, and not at all while the shop is closed. Over a year, both time scales advance by the same number of hours. In
operational time the shop's visit rate has no seasonality.
"""

from typing import Any, NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel

HOURS_PER_WEEK = 168
# The calendar bin of an hour is its hour of the week (0 to 167). On the first day of a month, HOURS_PER_WEEK is added
# to that index.
CALENDAR_BIN_COUNT = 2 * HOURS_PER_WEEK
# A date index identifies a month and a day of the month (see `to_date_index`).
DATE_INDEX_COUNT = 12 * 31
# Resolution of `OperationalClock.guide_table`. It is fine enough that the table entry is usually the correct hour
# index, so `find_hour_index` rarely has to search further.
_GUIDE_STEPS_PER_HOUR = 16
_EPOCH_MONDAY = np.datetime64("1970-01-05", "us")
_MICROSECONDS_PER_HOUR = 3_600_000_000


def to_hours(timestamps: Any) -> Any:
    """Convert `timestamps` (a scalar or an array of any type that NumPy casts to datetime64) to local time."""
    elapsed = np.asarray(timestamps, "datetime64[us]") - _EPOCH_MONDAY
    return elapsed.astype(np.int64) / _MICROSECONDS_PER_HOUR


def to_datetime64(local_time: Any) -> Any:
    """Convert `local_time` in hours to `datetime64[us]`."""
    # The integer and fractional hours are converted separately, so that rounding never moves a time to the next day.
    integer_hours = np.floor(local_time)
    fraction_microseconds = np.int64((local_time - integer_hours) * _MICROSECONDS_PER_HOUR)
    microseconds = np.int64(integer_hours) * _MICROSECONDS_PER_HOUR + fraction_microseconds
    return _EPOCH_MONDAY + microseconds.astype("timedelta64[us]")


def to_date_index(local_time: Any) -> np.ndarray:
    """Convert `local_time` to `31 * month + day`, where the month and the day of the month are zero-based."""
    days = to_datetime64(local_time).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return 31 * (months.astype(int) % 12) + (days - months).astype(int)


# The date indices of the 365 days of a year that is not a leap year.
COMMON_YEAR_DATE_INDICES = to_date_index(to_hours("2001-01-01") + 24.0 * np.arange(365))


class OperationalClock(NamedTuple):
    """The mapping between local and operational time over an interval of complete days."""

    start: float  # local time at which operational time is 0
    operational_times: np.ndarray  # (hours + 1,) operational time at each local hour boundary
    calendar_bins: np.ndarray  # (hours,) calendar bin of each local hour
    guide_table: np.ndarray  # entry i is the hour index at operational time `i / _GUIDE_STEPS_PER_HOUR`

    @classmethod
    def from_seasonality(
        cls,
        week_factors: np.ndarray,
        year_factors: np.ndarray,
        start: float,
        end: float,
        missing_days: Any = (),
    ) -> "OperationalClock":
        """Build a clock for the days that cover the local times from `start` to `end`.

        `week_factors` and `year_factors` are the relative visit rates by hour of the week and by date index.
        `missing_days` contains the local start times of days without data, on which operational time does not advance.
        """
        day_starts = 24.0 * np.arange(start // 24, np.ceil(end / 24))
        date_indices = to_date_index(day_starts)
        hour_of_week = (day_starts[0] + np.arange(24 * len(day_starts))).astype(int) % HOURS_PER_WEEK
        day_factors = year_factors[date_indices] * ~np.isin(day_starts, missing_days)
        operational_times = np.r_[0, np.cumsum(week_factors[hour_of_week] * np.repeat(day_factors, 24))]
        calendar_bins = hour_of_week + HOURS_PER_WEEK * np.repeat(date_indices % 31 == 0, 24)
        guide_times = (
            np.arange(int(operational_times[-1] * _GUIDE_STEPS_PER_HOUR) + 1) / _GUIDE_STEPS_PER_HOUR
        )
        guide_table = np.searchsorted(operational_times, guide_times, side="right") - 1
        return cls(
            float(day_starts[0]),
            operational_times,
            calendar_bins.astype(np.int16),
            guide_table.astype(np.int32),
        )

    @property
    def end(self) -> float:
        """Return the local time at which the clock's interval ends."""
        return self.start + len(self.calendar_bins)

    def get_hour_index(self, local_time: Any) -> Any:
        """Return the index of the hour that contains `local_time`, clipped to the clock's last hour."""
        return np.minimum(np.int32(local_time - self.start), len(self.calendar_bins) - 1)

    def to_operational_time(self, local_time: Any) -> Any:
        hour = self.get_hour_index(local_time)
        return self.operational_times[hour] + (local_time - self.start - hour) * (
            self.operational_times[hour + 1] - self.operational_times[hour]
        )

    def find_day_start(self, operational_time: np.ndarray) -> np.ndarray:
        """Return the local start time of the day that contains each `operational_time`, or `end` if none does."""
        day_index = np.searchsorted(self.operational_times[::24], operational_time, side="right") - 1
        return self.start + 24 * day_index


@inline_kernel
def find_hour_index(clock: OperationalClock, operational_time: float) -> int:
    """Return the index of the hour that contains `operational_time`, which must be before the end of `clock`."""
    hour = clock.guide_table[int(operational_time * _GUIDE_STEPS_PER_HOUR)]
    while clock.operational_times[hour + 1] <= operational_time:
        hour += 1
    return hour


@inline_kernel
def to_local_time(clock: OperationalClock, operational_time: float) -> float:
    """Convert `operational_time` to local time. Return infinity at or after the end of `clock`."""
    if operational_time >= clock.operational_times[-1]:
        return np.inf
    hour = find_hour_index(clock, operational_time)
    hour_fraction = (operational_time - clock.operational_times[hour]) / (
        clock.operational_times[hour + 1] - clock.operational_times[hour]
    )
    return clock.start + hour + min(hour_fraction, 1 - 1e-9)
