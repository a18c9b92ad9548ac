"""The dates of public holidays, from the `holidays` library, for shocks that have the key `holidays`."""

import warnings
from datetime import date, timedelta
from typing import TYPE_CHECKING

from footfall.core.errors import format_suggestion
from footfall.simulation.config.shocks import Shock
from footfall.simulation.config.validators import FieldError

if TYPE_CHECKING:
    from holidays import HolidayBase


# The maximum shift of a holiday from its nominal date. For example, some holidays move if they fall on a Sunday.
_MAX_HOLIDAY_SHIFT = timedelta(7)


def list_holiday_dates(shock: Shock, start_date: date, end_date: date) -> list[date]:
    """Return the dates of the shock's holidays in the years from `start_date` to `end_date`.

    Raise `FieldError` if the library has no complete calendar for a day strictly between the two dates. The two dates
    themselves are exempt, because a holiday on either date cannot affect the run.
    """
    code = shock.holidays or ""
    calendar = _load_calendar(code)
    first_day = max(start_date + timedelta(1), shock.start or start_date)
    required_years = range(first_day.year, (end_date - timedelta(1)).year + 1)
    hint = "Move the run, or replace holidays with explicit dates, like start: 2018-12-25 and every: 1y."
    entries = set[tuple[date, str]]()
    for year in range(start_date.year, end_date.year + 1):
        if year in required_years and not calendar.start_year <= year <= calendar.end_year:
            coverage = f"covers {calendar.start_year} to {calendar.end_year}"
            raise FieldError(
                f"the calendar of '{code}' {coverage}, but the run needs {year}. {hint}", "holidays"
            )
        try:
            entries |= _list_holidays(calendar, year)
        except UserWarning as warning:
            if year in required_years:
                problem = f"the calendar of '{code}' is incomplete for {year}: {warning}"
                raise FieldError(f"{problem} {hint}", "holidays") from None
    dates = {day for day, name in entries if (shock.holiday or "").casefold() in name.casefold()}
    if shock.holiday and not dates:
        names = dict.fromkeys(name for _, name in sorted(entries))
        raise FieldError(
            f"no holiday in the simulated years matches this name. {format_suggestion(shock.holiday, names)}",
            "holiday",
        )
    return sorted(day for day in dates if day >= (shock.start or start_date))


def _load_calendar(code: str) -> HolidayBase:
    """Return an empty calendar for a case-insensitive `COUNTRY` or `COUNTRY-REGION` code."""
    import holidays

    country, _, region = code.partition("-")
    try:
        calendar = holidays.country_holidays(country.upper())
    except NotImplementedError, TypeError:  # TypeError: the code names a library constant, such as MON
        hint = "Use an ISO country code, like US, or a country and region, like DE-BY."
        raise FieldError(f"there is no holiday calendar for '{code}'. {hint}", "holidays") from None
    if not region:
        return calendar
    regions = {name.casefold(): name for name in (*calendar.subdivisions, *calendar.subdivisions_aliases)}
    if region.casefold() not in regions:
        hint = (
            format_suggestion(region, list(regions.values())) if regions else "Write only the country code."
        )
        raise FieldError(
            f"there is no holiday calendar for the region '{region}' of {country}. {hint}", "holidays"
        )
    return holidays.country_holidays(country.upper(), regions[region.casefold()])


def _list_holidays(calendar: HolidayBase, year: int) -> set[tuple[date, str]]:
    """Return the date and English name of each holiday of `year`, excluding substitute days.

    A substitute day is an additional day off that compensates for a holiday on a weekend. The library's option
    `observed=False` excludes these days, but has two side effects. It reports a moved holiday on its nominal date
    (King's Day in NL), and it omits a day that is a holiday because it lies between two holidays (National Holiday in
    JP). This function therefore combines the results of `observed=False` and `observed=True`.
    """
    nominal_entries = _read_entries(calendar, year, observed=False)
    official_entries = _read_entries(calendar, year, observed=True)
    added_entries = official_entries - nominal_entries
    entries = nominal_entries & official_entries
    for nominal_day, name in nominal_entries - official_entries:
        moved_days = [
            day
            for day, added_name in added_entries
            if _strip_suffix(added_name) == _strip_suffix(name)
            and abs(day - nominal_day) <= _MAX_HOLIDAY_SHIFT
        ]
        entries.add((min(moved_days, default=nominal_day), name))
    # A substitute day is named after its holiday, or is labelled as a substitute.
    substitute_markers = {"observed", "substitute", "in lieu"} | {
        _strip_suffix(name) for _, name in nominal_entries
    }
    for day, name in added_entries:
        if not any(marker in name.casefold() for marker in substitute_markers):
            entries.add((day, name))
    return entries


def _read_entries(calendar: HolidayBase, year: int, observed: bool) -> set[tuple[date, str]]:
    """Return the library's entries for `year`. Raise `UserWarning` if the library's data is incomplete."""
    with warnings.catch_warnings(action="error", category=UserWarning):
        year_calendar = type(calendar)(
            years=year, subdiv=calendar.subdiv, observed=observed, language="en_US"
        )
        return {(day, name) for day in list(year_calendar) for name in year_calendar.get_list(day)}


def _strip_suffix(name: str) -> str:
    """Return `name` in lower case, without a suffix such as "(observed)" or "(estimated)"."""
    return name.partition(" (")[0].casefold()
