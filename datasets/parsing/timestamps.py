"""Parser that converts a column of dates and times in any common format to the shop's local time."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.parsing.table_reader import SourceTable
from footfall.datasets.parsing.values import FactorizedColumn, factorize_column, match_pattern

MICROSECONDS_PER_SECOND = 1_000_000  # Timestamps in this module are int64 microseconds since 1970.
MICROSECONDS_PER_DAY = 86400 * MICROSECONDS_PER_SECOND
MISSING_TIME = np.iinfo(np.int64).min  # NaT
MIN_TIMESTAMP, MAX_TIMESTAMP = np.array(["1900", "2201"], "datetime64[us]").view(np.int64)
EXCEL_1970 = 25569  # Excel serial day of 1970-01-01
EXCEL_2100 = 73051  # Excel serial day of 2100-01-01
RESOLUTION_LABELS = {
    86400: "dates only",
    3600: "hour resolution",
    60: "minute resolution",
    1: "second resolution",
}
MONTH_NAME_PATTERNS = (  # English, German, French, Spanish, Italian, Dutch and Portuguese
    "jan|jän|ene|gen", "feb|fév|fev", "mar|mär|mrz|mrt|maa", "apr|avr|abr", "may|mai|mag|mei", "jun|juin|giu",
    "jul|juil|lug", "aug|aoû|ago", "sep|set", "oct|okt|ott|out", "nov", "dec|dez|déc|dic",
)  # fmt: skip
ZONE_OFFSET_HOURS = {  # hours east of UTC; CST and IST are omitted because each denotes several zones
    "": 0, "z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9,
    "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
}  # fmt: skip
TIMESTAMP_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    r"(?P<date>\d{8}|\d{1,4}[-/.年] ?\d\d?[-/.月] ?\d{1,4}[.日]?"
    r"|\d{1,4}(?:st|nd|rd|th)?[-/. ]*\pL{3,}[-/., ]*\d{1,4}"
    r"|\pL{3,}[-/. ]*\d\d?(?:st|nd|rd|th)?[-/., ]+\d{2,4})"
    r"(?P<time>(?:[T_,\s\p{Zs}].*)?)$"
)
TIME_OF_DAY_PATTERN = (
    r"^(?:[t_, ]*(?:at |- )?(?P<hour>\d\d?)(?:[:.h]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?:(?P<am_pm>[ap])\.? ?m\.?|uhr|h)?)? ?(?P<zone>[a-z]*)"
    r"(?: ?(?P<sign>[-+])(?P<offset_hours>\d\d?):?(?P<offset_minutes>[0-5]\d)?(?: [a-z]+| ?[(\[].*)?)?$"
)
INVALID_TIME_MESSAGE = "not a date or time. Write it like 2014-12-06 20:26, or clear the cell."


class ParsedTimes(NamedTuple):
    """A column of timestamps in the shop's local time."""

    values: np.ndarray  # datetime64[us]; NaT for missing values
    resolution_seconds: float  # 86400, 3600, 60 or 1
    timezone: str | None  # the time zone of `values`, or None if it is unknown
    format_description: str  # the detected format, for the parse report


class RawTimestamps(NamedTuple):
    """Timestamps as written in the source, before any time zone conversion."""

    microseconds: np.ndarray  # wall-clock time since 1970, or MISSING_TIME
    utc_offset_minutes: np.ndarray  # float32, east of UTC; NaN for naive timestamps
    format_names: list[str]


def parse_times(
    table: SourceTable,
    column: str,
    *,
    timezone: str | None = None,
    day_first: bool | None = None,
    time_of_day: str | None = None,
) -> ParsedTimes:
    """Parse `column` as timestamps.

    Unix times and timestamps with a UTC offset are converted to `timezone`; naive timestamps are never shifted.
    `day_first` resolves dates such as 03/04/2020, and is inferred if None. `time_of_day` names a separate column with
    the time of day; rows in which that column is empty become NaT.
    """
    timezone = None if timezone is None else _resolve_timezone(timezone)
    timestamps = _parse_time_column(table, column, day_first)
    is_present = timestamps.microseconds != MISSING_TIME
    is_out_of_range = is_present & (
        (timestamps.microseconds < MIN_TIMESTAMP) | (timestamps.microseconds >= MAX_TIMESTAMP)
    )
    if is_out_of_range.any():
        raise table.make_error(
            column, int(is_out_of_range.argmax()), "the year is outside 1900-2200. Correct or clear the cell."
        )
    if time_of_day is not None:
        timestamps = _add_time_of_day(timestamps, table, column, time_of_day)
        is_present = timestamps.microseconds != MISSING_TIME
    source_times = timestamps.microseconds[is_present]
    local_times, local_zone, conversion_note = _convert_to_local_time(
        source_times, timestamps.utc_offset_minutes[is_present], timezone
    )
    dtype_zone = str(getattr(table.frame[column].dtype, "tz", ""))
    if timezone is None and dtype_zone and dtype_zone in available_timezones():
        local_zone = dtype_zone
    resolution = max(_detect_resolution(source_times), _detect_resolution(local_times))
    values = np.full(len(is_present), MISSING_TIME)
    values[is_present] = local_times
    description = ", ".join(
        filter(None, [*timestamps.format_names, RESOLUTION_LABELS[resolution], conversion_note])
    )
    return ParsedTimes(values.view("datetime64[us]"), float(resolution), local_zone, description)


def _resolve_timezone(name: str) -> str:
    """Return the IANA time zone that matches `name` case-insensitively, or raise `InputError`."""
    zones = sorted(available_timezones())
    if matches := [zone for zone in zones if zone.casefold() == name.strip().casefold()]:
        return matches[0]
    city_matches = [
        zone for zone in zones if zone.casefold().endswith("/" + name.casefold().replace(" ", "_"))
    ]
    suggestion = format_suggestion(city_matches[0] if city_matches else name, zones).partition("Choose from")[
        0
    ]
    raise InputError(f"--timezone {name} is unknown. {suggestion}Use an IANA name such as America/New_York.")


def _detect_resolution(times: np.ndarray) -> int:
    """Return the largest of 86400, 3600 and 60 seconds that divides all `times`, or else 1."""
    return next(
        (step for step in (86400, 3600, 60) if not (times % (step * MICROSECONDS_PER_SECOND)).any()), 1
    )


def _convert_to_microseconds(times: pd.Series | pd.DatetimeIndex) -> np.ndarray:
    return times.to_numpy().astype("datetime64[us]").view(np.int64)


def _parse_time_column(table: SourceTable, column: str, day_first: bool | None) -> RawTimestamps:
    """Return one timestamp per row of a datetime, numeric or text column."""
    series = table.frame[column]
    naive_offsets = np.full(len(series), np.nan, np.float32)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        times = _convert_to_microseconds(series.dt.tz_localize(None))
        offsets = (times - _convert_to_microseconds(series.dt.tz_convert(None))) // (
            60 * MICROSECONDS_PER_SECOND
        )
        return RawTimestamps(times, offsets.astype(np.float32), ["datetime values"])
    if pd.api.types.is_datetime64_dtype(series.dtype) and isinstance(series.dtype, np.dtype):
        return RawTimestamps(_convert_to_microseconds(series), naive_offsets, ["datetime values"])
    if table.line_numbers is not None:
        # Fast path: Arrow parses naive ISO 8601, the most common format, about 20 times faster.
        with suppress(pa.ArrowInvalid):
            iso_times = pa.array(series).cast(pa.timestamp("us")).cast(pa.int64())
            return RawTimestamps(iso_times.fill_null(MISSING_TIME).to_numpy(), naive_offsets, ["year first"])
    factorized = factorize_column(table, column)
    is_numeric = match_pattern(factorized.unique_texts, r"[-+]?\d+(?:[.,]\d*)?(?:[eE]\+?\d+)?")
    if is_numeric.all():
        timestamps = _parse_numeric_times(factorized)
    elif not is_numeric.any():
        timestamps = _parse_text_times(factorized, day_first)
    else:
        timestamps = _merge_timestamps(
            is_numeric,
            _parse_numeric_times(factorized.select_values(is_numeric)),
            _parse_text_times(factorized.select_values(~is_numeric), day_first),
        )
    return RawTimestamps(
        factorized.expand_to_rows(timestamps.microseconds, MISSING_TIME),
        factorized.expand_to_rows(timestamps.utc_offset_minutes, np.nan),
        timestamps.format_names,
    )


def _merge_timestamps(mask: np.ndarray, selected: RawTimestamps, unselected: RawTimestamps) -> RawTimestamps:
    """Interleave two sets of timestamps: `selected` where `mask` is true and `unselected` elsewhere."""
    times = np.empty(len(mask), np.int64)
    offsets = np.empty(len(mask), np.float32)
    for subset_mask, subset in ((mask, selected), (~mask, unselected)):
        times[subset_mask] = subset.microseconds
        offsets[subset_mask] = subset.utc_offset_minutes
    return RawTimestamps(times, offsets, list(dict.fromkeys(selected.format_names + unselected.format_names)))


def _parse_numeric_times(factorized: FactorizedColumn) -> RawTimestamps:
    """Parse each unique text as a Unix time, an Excel serial day or a compact date (20141206).

    The magnitude of each number determines its format.
    """
    if match_pattern(factorized.unique_texts, r"\d[.,]?\d{0,5}E\+\d+").all() and len(factorized.unique_texts):
        factorized.reject_values(
            np.ones(len(factorized.unique_texts), bool),
            "a spreadsheet has rounded the times. Export them with full precision.",
        )
    numbers = pc.replace_substring(factorized.unique_texts, ",", ".").cast(pa.float64()).to_numpy()

    def starts_with_year(digit_count: int, min_year: int) -> np.ndarray:
        return (numbers >= min_year * 10 ** (digit_count - 4)) & (numbers < 2201 * 10 ** (digit_count - 4))

    # Numbers with 8, 12 or 14 digits that start with a plausible year are compact dates: YYYYMMDD, optionally followed
    # by HHMM or HHMMSS. As Unix times, they would lie in the 1970s.
    is_compact = starts_with_year(8, 1900) | starts_with_year(12, 1900) | starts_with_year(14, 1900)
    # A number such as 2014120602 is either YYYYMMDDHH or a Unix time in 2033. Such numbers are parsed as dates if more
    # than half of the ten-digit values have a plausible year, month, day and hour.
    may_be_date_hour = starts_with_year(10, 1990)
    is_valid_date_hour = (
        (numbers[may_be_date_hour] % 100 < 24)
        & (numbers[may_be_date_hour] % 1e4 < 3200)
        & (numbers[may_be_date_hour] % 1e6 < 130000)
    )
    if 2 * is_valid_date_hour.sum() > ((numbers >= 1e9) & (numbers < 1e10)).sum():
        is_compact |= may_be_date_hour
    if is_compact.any():
        digit_texts = pa.array(numbers[is_compact].astype(np.int64)).cast(pa.string())
        date_time_texts = pc.utf8_rtrim_whitespace(pc.utf8_replace_slice(digit_texts, 8, 8, " "))
        compact_timestamps = _parse_text_times(
            factorized.select_values(is_compact)._replace(unique_texts=date_time_texts), None
        )
        return _merge_timestamps(
            is_compact,
            compact_timestamps,
            _parse_epoch_times(factorized.select_values(~is_compact), numbers[~is_compact]),
        )
    return _parse_epoch_times(factorized, numbers)


def _parse_epoch_times(factorized: FactorizedColumn, numbers: np.ndarray) -> RawTimestamps:
    """Convert `numbers` (one per unique text) from Unix times or Excel serial days to timestamps.

    Unix times are in UTC, whereas Excel serial days have no time zone.
    """
    times = np.full(len(numbers), MISSING_TIME)
    offsets = np.zeros(len(numbers), np.float32)
    format_names = []
    for power, unit in enumerate(("seconds", "milliseconds", "microseconds", "nanoseconds")):
        has_unit = (numbers >= 1e8 * 1000**power) & (
            numbers < MAX_TIMESTAMP / MICROSECONDS_PER_SECOND * 1000**power
        )
        if has_unit.any():
            times[has_unit] = np.rint(numbers[has_unit] * (MICROSECONDS_PER_SECOND / 1000**power))
            format_names.append(f"Unix {unit}")
    is_excel_day = (numbers >= EXCEL_1970) & (numbers < EXCEL_2100)
    if is_excel_day.any():
        times[is_excel_day] = (
            np.rint((numbers[is_excel_day] - EXCEL_1970) * 86400).astype(np.int64) * MICROSECONDS_PER_SECOND
        )
        offsets[is_excel_day] = np.nan
        format_names.append("Excel serial days")
    factorized.reject_values(
        times == MISSING_TIME,
        "this number is not a date, a Unix time (1973-2200) or an Excel serial day (1970-2099). "
        "If it is an offset in days or seconds, add the start date to it.",
    )
    return RawTimestamps(times, offsets, format_names)


def _parse_text_times(factorized: FactorizedColumn, day_first: bool | None) -> RawTimestamps:
    """Parse each unique text as a date with an optional time of day and UTC offset."""
    # Dates and times of day are parsed separately, because each has far fewer distinct values than the combination.
    matches = pc.extract_regex(factorized.unique_texts, TIMESTAMP_PATTERN)
    factorized.reject_values(matches.is_null().to_numpy(zero_copy_only=False), INVALID_TIME_MESSAGE)
    encoded_dates, encoded_times = (pc.dictionary_encode(matches.field(group)) for group in ("date", "time"))
    del matches
    date_codes = encoded_dates.indices.to_numpy()
    time_codes = encoded_times.indices.to_numpy()
    midnights, format_names = _parse_dates(
        factorized._replace(
            codes=factorized.expand_to_rows(date_codes, -1), unique_texts=encoded_dates.dictionary
        ),
        day_first,
    )
    times_of_day, offsets = _parse_times_of_day(
        factorized._replace(
            codes=factorized.expand_to_rows(time_codes, -1), unique_texts=encoded_times.dictionary
        )
    )
    return RawTimestamps(midnights[date_codes] + times_of_day[time_codes], offsets[time_codes], format_names)


def _parse_dates(factorized: FactorizedColumn, day_first: bool | None) -> tuple[np.ndarray, list[str]]:
    """Return the timestamp of midnight for each unique date, and the names of the detected formats.

    A Python loop is fast enough here, because even a century has few distinct dates.
    """
    date_count = len(factorized.unique_texts)
    # Each date under the three field orders: day-month-year, month-day-year and year-month-day.
    dmy_dates, mdy_dates, ymd_dates = (np.full(date_count, MISSING_TIME) for _ in range(3))
    has_unknown_order = np.zeros(date_count, bool)
    format_names = set()
    for i, text in enumerate(factorized.unique_texts):
        tokens = re.findall(r"\d+|[^\W\d_]{3,}", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text.as_py()))
        numbers = [token for token in tokens if token.isdigit()]
        if len(numbers) == 2:
            month_name = next(token for token in tokens if not token.isdigit()).lower()
            month = next(
                (
                    str(j + 1)
                    for j, pattern in enumerate(MONTH_NAME_PATTERNS)
                    if re.match(pattern, month_name)
                ),
                "0",
            )
            day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
            dmy_dates[i] = mdy_dates[i] = _compute_midnight_timestamp(year, month, day)
            format_names.add("month names")
        elif len(numbers[0]) > 2:
            dmy_dates[i] = mdy_dates[i] = _compute_midnight_timestamp(*numbers)
            format_names.add("year first")
        else:
            first_field, second_field, third_field = numbers
            dmy_dates[i] = _compute_midnight_timestamp(third_field, second_field, first_field)
            mdy_dates[i] = _compute_midnight_timestamp(third_field, first_field, second_field)
            ymd_dates[i] = _compute_midnight_timestamp(first_field, second_field, third_field)
            has_unknown_order[i] = True
        if dmy_dates[i] == mdy_dates[i] == MISSING_TIME:
            factorized.reject_values(
                np.arange(date_count) == i, "there is no such date. Write it like 2014-12-06."
            )
    if not has_unknown_order.any():
        return dmy_dates, sorted(format_names)
    if day_first is None and (ymd_dates[has_unknown_order] != MISSING_TIME).all():
        # Detect dates with a two-digit year first, such as 14-12-06. One month of such dates would span 30 years if the
        # last field were parsed as the year. The dates are rejected if the year-last span exceeds both four years and
        # four times the year-first span.
        year_last_range = np.ptp(np.maximum(dmy_dates, mdy_dates)[has_unknown_order])
        if year_last_range > 4 * max(np.ptp(ymd_dates[has_unknown_order]), 365 * MICROSECONDS_PER_DAY):
            # `shock_curves` matches the wording of this hint.
            factorized.reject_values(
                has_unknown_order,
                "the year seems to come first. Write years with four digits, "
                "or pass --day-first or --month-first if the year comes last.",
            )
    day_first_mask = _detect_day_first(factorized, dmy_dates, mdy_dates, day_first)
    format_names |= {
        "day first" if is_day_first else "month first"
        for is_day_first in set(day_first_mask[has_unknown_order])
    }
    return np.where(day_first_mask, dmy_dates, mdy_dates), sorted(format_names)


def _compute_midnight_timestamp(year: str, month: str, day: str) -> int:
    """Return the timestamp of a date, or `MISSING_TIME` if it is invalid. Two-digit years map to 1969-2068."""
    century = 0 if len(year) != 2 else 1900 if year >= "69" else 2000
    try:
        return (
            date(century + int(year), int(month), int(day)) - date(1970, 1, 1)
        ).days * MICROSECONDS_PER_DAY
    except ValueError:
        return MISSING_TIME


def _detect_day_first(
    factorized: FactorizedColumn, dmy_dates: np.ndarray, mdy_dates: np.ndarray, day_first: bool | None
) -> np.ndarray:
    """Return a mask of the unique dates in which the day precedes the month.

    `dmy_dates` and `mdy_dates` contain each date parsed day first and month first, or `MISSING_TIME` where invalid.
    """
    requires_day_first = mdy_dates == MISSING_TIME
    requires_month_first = dmy_dates == MISSING_TIME
    if requires_day_first.any() and requires_month_first.any():
        factorized.reject_values(
            requires_month_first,
            f"the month comes first, but {factorized.format_first_occurrence(requires_day_first)}. "
            "Use one date format.",
        )
    # `shock_curves` matches the wording "Pass --day-first" in the hints below.
    if day_first is not None:
        current_flag, opposite_flag = ("--day-first", "--month-first")[:: 1 if day_first else -1]
        factorized.reject_values(
            requires_month_first if day_first else requires_day_first,
            f"no such date with {current_flag}. Pass {opposite_flag}.",
        )
        return np.full(len(dmy_dates), day_first)
    # The order is detected separately for dates with dots, because they may come from a different source than the other
    # dates. Dates with dots are day first unless one of them is valid only with the month first.
    is_dotted = match_pattern(factorized.unique_texts, r"\d+\..*")
    if not ((requires_day_first | requires_month_first) & ~is_dotted).any():
        factorized.reject_values(
            (dmy_dates != mdy_dates) & ~is_dotted,
            "the order of day and month is ambiguous. Pass --day-first or --month-first.",
        )
    return np.where(is_dotted, not (requires_month_first & is_dotted).any(), not requires_month_first.any())


def _parse_times_of_day(factorized: FactorizedColumn) -> tuple[np.ndarray, np.ndarray]:
    """Return the microseconds since midnight and the UTC offset in minutes (NaN if absent) of each unique text."""
    texts = pc.replace_substring_regex(pc.ascii_lower(factorized.unique_texts), r"[\s\p{Zs}]+", " ")
    matches = pc.extract_regex(pc.replace_substring(texts, "\u2212", "-"), TIME_OF_DAY_PATTERN)
    factorized.reject_values(matches.is_null().to_numpy(zero_copy_only=False), INVALID_TIME_MESSAGE)

    def parse_group(group: str) -> np.ndarray:
        digits = pc.utf8_lpad(pc.replace_substring(matches.field(group), ",", "."), 1, "0")
        return digits.cast(pa.float64()).to_numpy()

    def match_group(group: str, text: str) -> np.ndarray:
        return pc.equal(matches.field(group), text).to_numpy(zero_copy_only=False)

    hour = parse_group("hour")
    minute = parse_group("minute")
    second = parse_group("second")
    has_am_pm = ~match_group("am_pm", "")
    is_invalid = match_group("am_pm", "a") & (hour > 12)
    hour = np.where(has_am_pm, hour % 12 + 12 * match_group("am_pm", "p"), hour)
    times_of_day = np.rint((hour * 3600 + minute * 60 + second) * MICROSECONDS_PER_SECOND).astype(np.int64)
    is_invalid |= (
        (parse_group("hour") > 24)
        | (minute > 59)
        | (second >= 61)
        | (times_of_day > MICROSECONDS_PER_DAY)
        | (parse_group("offset_hours") > 14)
    )
    factorized.reject_values(is_invalid, "there is no such time of day. Write it like 20:26.")
    zone_indices = pc.index_in(matches.field("zone"), pa.array(list(ZONE_OFFSET_HOURS)))
    factorized.reject_values(
        zone_indices.is_null().to_numpy(zero_copy_only=False),
        "unknown zone. Write a UTC offset such as +01:00.",
    )
    explicit_offsets = (parse_group("offset_hours") * 60 + parse_group("offset_minutes")) * np.where(
        match_group("sign", "-"), -1, 1
    )
    offsets = np.where(
        match_group("sign", ""),
        60 * np.array(list(ZONE_OFFSET_HOURS.values()))[zone_indices.to_numpy()],
        explicit_offsets,
    )
    is_naive = match_group("sign", "") & match_group("zone", "")
    return times_of_day, np.where(is_naive, np.nan, offsets).astype(np.float32)


def _add_time_of_day(
    dates: RawTimestamps, table: SourceTable, date_column: str, time_column: str
) -> RawTimestamps:
    """Combine `dates`, which were parsed from `date_column`, with the times of day in `time_column`."""
    series = table.frame[time_column]
    time_table = table
    if series.dtype.kind == "m":  # The column contains durations since midnight.
        time_table = SourceTable(table.name, (pd.Timestamp(0) + series.astype("timedelta64[us]")).to_frame())
    factorized = factorize_column(time_table, time_column)
    # Spreadsheets and databases prefix a placeholder date to a time of day.
    texts = pc.replace_substring_regex(factorized.unique_texts, r"^\d+[-/.]\d+[-/.]\d+[ T](\d+:)", r"\1")
    if match_pattern(texts, r"\d{1,6}").all():  # The format is HH, HHMM or HHMMSS, without leading zeros.
        max_length = pc.max(pc.binary_length(texts)).as_py() or 0
        texts = pc.utf8_lpad(texts, max_length + max_length % 2, "0")
    # Excel stores a time of day as a fraction of a day.
    if match_pattern(texts, r"0(?:[.,]\d+)?|\d(?:[.,]\d+)?[eE]-\d+").all():
        day_fractions = pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
        times_of_day = np.rint(day_fractions * 86400).astype(np.int64) * MICROSECONDS_PER_SECOND
        offsets = np.full(len(day_fractions), np.nan, np.float32)
    else:
        times_of_day, offsets = _parse_times_of_day(factorized._replace(unique_texts=texts))
    times_of_day = factorized.expand_to_rows(times_of_day, MISSING_TIME)
    offsets = factorized.expand_to_rows(offsets, np.nan)
    is_present = (dates.microseconds != MISSING_TIME) & (times_of_day != MISSING_TIME)
    date_column_times = dates.microseconds % MICROSECONDS_PER_DAY
    if (has_conflict := is_present & (date_column_times != 0) & (date_column_times != times_of_day)).any():
        raise table.make_error(
            date_column,
            int(has_conflict.argmax()),
            f"the time of day differs from that in column '{time_column}'.",
        )
    offsets = np.where(np.isnan(offsets) & (date_column_times != 0), dates.utc_offset_minutes, offsets)
    times = np.where(is_present, dates.microseconds - date_column_times + times_of_day, MISSING_TIME)
    return RawTimestamps(times, offsets, [*dates.format_names, f"time of day from '{time_column}'"])


def _convert_to_local_time(
    source_times: np.ndarray, offsets: np.ndarray, timezone: str | None
) -> tuple[np.ndarray, str | None, str]:
    """Convert `source_times` to the shop's local time. Return the times, their zone and a note on the conversion.

    `offsets` are UTC offsets in minutes, with NaN for naive times. A column without times of day is not shifted.
    """
    is_aware = ~np.isnan(offsets)
    if not is_aware.any() or _detect_resolution(source_times) == 86400:
        return source_times, timezone, ""
    aware_offsets = offsets[is_aware].astype(np.int16)
    utc_times = source_times[is_aware] - aware_offsets.astype(np.int64) * 60 * MICROSECONDS_PER_SECOND
    unique_offsets, offset_counts = np.unique(aware_offsets, return_counts=True)
    local_times = source_times.copy()
    if is_aware.all() and _detect_resolution(utc_times) == 86400:
        return utc_times, timezone, ""
    if timezone is not None:
        utc_index = pd.DatetimeIndex(utc_times.view("datetime64[us]"), tz="UTC")
        local_times[is_aware] = _convert_to_microseconds(utc_index.tz_convert(timezone).tz_localize(None))
        return local_times, timezone, f"converted to {timezone}"
    if not unique_offsets.any():
        return source_times, "UTC", "in UTC (pass --timezone to convert to the shop's local time)"
    if len(unique_offsets) == 1 or (
        len(unique_offsets) == 2
        and np.ptp(unique_offsets) in (30, 60)
        and _is_daylight_saving(utc_times, aware_offsets)
    ):
        return (
            source_times,
            None,
            f"local time as written ({' and '.join(map(_format_utc_offset, unique_offsets))})",
        )
    modal_offset = int(unique_offsets[offset_counts.argmax()])
    local_times[is_aware] = utc_times + modal_offset * 60 * MICROSECONDS_PER_SECOND
    return (
        local_times,
        None,
        f"mixed offsets converted to the most frequent, {_format_utc_offset(modal_offset)} (or pass --timezone)",
    )


def _is_daylight_saving(utc_times: np.ndarray, offsets: np.ndarray) -> bool:
    """Return whether consecutive changes of UTC offset are more than 90 days apart, as with daylight saving time."""
    order = np.argsort(utc_times)
    utc_times = utc_times[order]
    transitions = np.flatnonzero(np.diff(offsets[order]))
    return bool(
        (utc_times[transitions[1:] + 1] - utc_times[transitions[:-1]] > 90 * MICROSECONDS_PER_DAY).all()
    )


def _format_utc_offset(minutes: int) -> str:
    return f"UTC{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
