"""Tests of the dates on which a `holidays` shock is active.

A substitute day is a day off that is granted when a holiday falls on a weekend. The `holidays` library lists these days
too, usually with "observed" in the name, but the shock must not be active on them.
"""

from datetime import date, timedelta

import pytest

from footfall.simulation.config.shocks import Shock
from footfall.simulation.config.validators import FieldError
from footfall.simulation.shocks.time_series import ShockSeries


def get_shock_dates(first_day, day_count, **shock_fields):
    """Return the dates, formatted as MM-DD, on which a shock with `shock_fields` is active.

    The run starts on the ISO date `first_day` and lasts `day_count` days.
    """
    start_date = date.fromisoformat(first_day)
    shock_series = ShockSeries.from_shock(0, Shock(traffic=0, **shock_fields), start_date, day_count)
    return [
        f"{start_date + timedelta(index):%m-%d}"
        for index in range(day_count)
        if shock_series.age_days[index] >= 0
    ]


@pytest.mark.parametrize(
    ("country", "holiday_name", "year", "expected"),
    [
        ("US", "christmas", 2021, ["12-25"]),  # the substitute day is 12-24
        ("US", "new year", 2021, ["01-01"]),  # 12-31 is the substitute day for New Year's Day 2022
        ("GB", "christmas", 2021, ["12-25"]),
        ("KR", "christmas", 2027, ["12-25"]),  # the substitute day's name lacks "observed"
        ("ES-AN", "christmas", 2022, ["12-25"]),  # the library lists only the following Monday
        ("NL", "king", 2025, ["04-26"]),  # moved from Sunday 04-27
        ("CO", "epiphany", 2021, ["01-11"]),  # always moved to a Monday
    ],
)
def test_named_holiday_occurs_once_on_its_celebrated_date(country, holiday_name, year, expected):
    assert get_shock_dates(f"{year}-01-01", 365, holidays=country, holiday=holiday_name) == expected


@pytest.mark.parametrize(
    ("country", "first_day", "expected"),
    [
        ("US", "2021-12-23", ["12-25", "01-01"]),
        ("JP", "2026-09-18", ["09-21", "09-22", "09-23"]),  # the library omits 09-22 if observed=False
        ("JP", "2024-02-08", ["02-11"]),  # 02-12 is a substitute day
    ],
)
def test_unfiltered_holidays_exclude_only_substitute_days(country, first_day, expected):
    assert get_shock_dates(first_day, 10, holidays=country) == expected


@pytest.mark.parametrize("code", ["DE-Augsburg", "de-augsburg", "DE-AUGSBURG"])
def test_region_code_is_case_insensitive(code):
    assert get_shock_dates("2021-08-01", 10, holidays=code) == ["08-08"]


@pytest.mark.parametrize(("code", "message"), [("DE-Augsberg", "Augsburg"), ("XX", "ISO"), ("MON", "ISO")])
def test_unknown_country_or_region_is_rejected(code, message):
    with pytest.raises(FieldError, match=message):
        get_shock_dates("2021-08-01", 10, holidays=code)


@pytest.mark.parametrize(
    ("country", "first_day", "message"),
    [
        ("US", "2100-12-20", "to 2100.*2101"),
        ("JP", "2099-12-20", "to 2099.*2100"),
        ("DE", "1980-12-20", "to 2100.*1980"),
        ("IN", "2040-01-20", "2040.*2001 to 2035"),
    ],
)
def test_year_outside_calendar_range_is_rejected(country, first_day, message):
    with pytest.raises(FieldError, match=message):
        get_shock_dates(first_day, 30, holidays=country)


def test_first_and_last_days_of_calendar_range_are_accepted():
    assert get_shock_dates("2100-12-22", 10, holidays="US") == ["12-25"]
    assert get_shock_dates("2001-01-01", 31, holidays="IN", holiday="republic") == ["01-26"]
    assert get_shock_dates("1948-12-25", 10, holidays="JP", start="1949-01-01") == ["01-01"]
