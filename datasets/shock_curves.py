"""Reader for shock curves, which specify how the size of a shock (such as a change in demand) varies by day.

A curve is a table with one value per row. The day of a row is given by a date, a day offset or the row number.
"""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.parsing.table_reader import SourceTable, read_table
from footfall.datasets.parsing.timestamps import parse_times
from footfall.datasets.parsing.values import factorize_column, match_pattern, parse_numbers

_DATE_COMPONENTS = ("year", "month", "day")
_DAY_OFFSET_COLUMN_NAMES = ("day", "days", "offset")
_DATE_COLUMN_NAMES = ("date", "time", "datetime", "timestamp")
_MAX_DAYS = 1_000_000  # the maximum day offset; a scenario file has the same limit
# The parsers' error messages suggest flags of `footfall fit`, which are not available in a scenario file. This maps the
# pattern of each such hint to a replacement.
_HINT_REPLACEMENTS = {
    r"(Pass --day-first|or pass --day-first).*": "Write the dates like 2020-03-01.",
    r"Pass --decimal.*": "Use a decimal point and no thousands separator.",
    r"Name the columns in order.*": "Add a header line, such as date,traffic,demand.",
}


def read_curve(path: Path, column: str | None, start: date | None) -> dict[int, float]:
    """Return a mapping from day offset (days since `start`) to the value in `column`, in ascending order of offset.

    `column` may be None if the table has only one value column. Rows without a value are skipped. Rows before `start`
    are used only to interpolate the value at offset 0.
    """
    try:
        table = _read_curve_table(path)
        day_columns = _find_day_columns(table, column)
        column = _find_value_column(table, column, day_columns)
        values = parse_numbers(table, column)
        days = _parse_day_offsets(table, day_columns, start)
    except InputError as error:
        message = str(error)
        for hint_pattern, replacement in _HINT_REPLACEMENTS.items():
            message = re.sub(hint_pattern, replacement, message)
        raise InputError(message) from error

    has_value = ~np.isnan(values)
    if not has_value.any():
        raise InputError(
            f"{table.name} has no numbers in column '{column}'. Add values, or select another column."
        )
    for is_invalid, error_message in (
        (np.isnan(days), "this value has no day. Add the day, or remove the row."),
        (
            pd.Series(days).where(has_value).duplicated(),
            "an earlier row has the same day. Keep one row per day.",
        ),
    ):
        for row in np.flatnonzero(has_value & is_invalid):
            raise table.make_error(day_columns[-1], int(row), error_message)
    order = np.flatnonzero(has_value)[np.argsort(days[has_value])]
    days = days[order]
    values = values[order]
    if days[-1] < 0:
        raise InputError(
            f"{table.name} ends {-days[-1]:.0f} days before the shock starts. Change the start of the shock."
        )
    initial_point = {0: float(np.interp(0, days, values))} if days[0] < 0 else {}
    return initial_point | {
        int(day): float(value) for day, value in zip(days, values, strict=True) if day >= 0
    }


def _read_curve_table(path: Path) -> SourceTable:
    """Read the table at `path`, supplying column names if it has one or two columns and no header."""
    try:
        return read_table(path)
    except InputError as error:
        if "looks like data" in str(error):
            for header in (["value"], ["day", "value"]):
                with suppress(InputError):
                    return read_table(path, header=header)
        raise


def _find_day_columns(table: SourceTable, value_column: str | None) -> list[str]:
    """Return the columns that specify the day of each row, or an empty list.

    Columns are recognised by name. If no name matches, the first column is used if it contains dates.
    """
    column_by_name = {column.casefold(): column for column in table.frame if column != value_column}
    if all(component in column_by_name for component in _DATE_COMPONENTS):
        return [column_by_name[component] for component in _DATE_COMPONENTS]
    if matches := [
        column_by_name[name]
        for name in (*_DATE_COLUMN_NAMES, *_DAY_OFFSET_COLUMN_NAMES)
        if name in column_by_name
    ]:
        return matches[:1]
    first_column = table.frame.columns[0]
    has_dates = match_pattern(
        factorize_column(table, first_column).unique_texts, r".*\d[-/.]\w+[-/.]\d.*|.*\pL{3}.* \d{4}.*|\d{8}"
    ).any()
    return [first_column] if has_dates and first_column != value_column else []


def _find_value_column(table: SourceTable, column: str | None, day_columns: list[str]) -> str:
    """Validate and return `column`. If `column` is None, return the only column that is not in `day_columns`."""
    candidates = [name for name in table.frame if name not in day_columns]
    if not candidates:
        raise InputError(f"{table.name} has days but no values. Add a value column.")
    if column is None and len(candidates) > 1:
        raise InputError(
            f"{table.name} has several columns that may contain the values: {', '.join(candidates[:20])}. "
            f"Select one, such as {Path(table.name).name}:{candidates[-1]}, and name the day column 'date' or 'day'."
        )
    if column is not None and column not in candidates:
        raise InputError(f"{table.name} has no column '{column}'. {format_suggestion(column, candidates)}")
    return column or candidates[0]


def _parse_day_offsets(table: SourceTable, day_columns: list[str], start: date | None) -> np.ndarray:
    """Return each row's offset from `start` in days, or NaN where the day is missing.

    If `day_columns` is empty, the rows are consecutive days from offset 0.
    """
    if not day_columns:
        return np.arange(len(table.frame), dtype=float)
    if len(day_columns) > 1:
        components = {
            component: parse_numbers(table, column)
            for component, column in zip(_DATE_COMPONENTS, day_columns, strict=True)
        }
        dates = pd.to_datetime(pd.DataFrame(components), errors="coerce").to_numpy()
    elif (
        day_columns[0].casefold() in _DAY_OFFSET_COLUMN_NAMES
        and match_pattern(
            factorize_column(table, day_columns[0]).unique_texts, r"[-+]?\d{1,7}([.,]\d*)?"
        ).all()
    ):
        days = parse_numbers(table, day_columns[0])
        for row in np.flatnonzero((days % 1 > 0) | (days > _MAX_DAYS)):
            raise table.make_error(
                day_columns[0],
                int(row),
                f"the day offset must be an integer <= {_MAX_DAYS:,}. Day 0 is the start of the shock.",
            )
        return days
    else:
        dates = parse_times(table, day_columns[0]).values
    if start is None:
        raise InputError(
            f"{table.name} has dates, but the shock has no start. Use day offsets from 0 instead."
        )
    return (dates.astype("datetime64[D]") - np.datetime64(start)) / np.timedelta64(1, "D")
