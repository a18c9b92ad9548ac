"""Tests of parsing a column as numbers, currencies, ids, text or timestamps."""

from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from footfall.core.errors import InputError
from footfall.datasets.parsing.table_reader import SourceTable
from footfall.datasets.parsing.timestamps import parse_times
from footfall.datasets.parsing.values import detect_currency, match_ids, parse_ids, parse_numbers, parse_text


def make_text_table(values, separator="\t", **other_columns):
    """Return a `SourceTable` that imitates a text file, with the strings `values` in column "x".

    The first value is on line 2, because line 1 is the header.
    """
    frame = pd.DataFrame({"x": values, **other_columns}, dtype=pd.ArrowDtype(pa.string()))
    return SourceTable("log.csv", frame, separator, np.arange(len(values)) + 2)


def make_typed_table(values, dtype=None, **other_columns):
    """Return a `SourceTable` that imitates a DataFrame input, with `values` in column "x"."""
    return SourceTable("frame", pd.DataFrame({"x": pd.Series(values, dtype=dtype), **other_columns}))


def convert_to_list(series):
    """Return the values of `series`, with None for every missing value."""
    return [None if pd.isna(value) else value for value in series.astype(object)]


def assert_times_equal(times, *expected):
    assert_array_equal(times.values, np.array(expected, "datetime64[us]"))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (make_text_table(["1.5", "NA", None, "-", "1e3", "+.5"]), [1.5, np.nan, np.nan, np.nan, 1000, 0.5]),
        (make_text_table(["1,5", "1.234", "1\u00a0234,5", "12,-"]), [1.5, 1234, 1234.5, 12]),
        (make_text_table(["1,234", "2.5", "1'000.25", "1,23,456"]), [1234, 2.5, 1000.25, 123456]),
        (
            make_text_table(["(12.50)", "12.50-", "\u221212.5", "-£12.5", "£-12.5", "(£12.50)", "- 12.5"]),
            [-12.5] * 7,
        ),
        (make_text_table(["12,5 €", "EUR 3", "€ -"]), [12.5, 3, 0]),
        (make_text_table(["1,234"], ";"), [1.234]),
        (make_text_table(["1.234"], ","), [1.234]),
        (make_text_table(["1.234"], ";", price=["2,50"]), [1234]),
        (make_text_table(["0,234"]), [0.234]),
        (make_text_table([None]), [np.nan]),
        (make_typed_table([1.234, None], "float32"), [1.234, np.nan]),
        (make_typed_table([1, None], "Int64"), [1, np.nan]),
        (make_typed_table([Decimal("1.234"), None]), [1.234, np.nan]),
        (make_typed_table([" 1.5 ", 2], object), [1.5, 2]),
    ],
)
def test_parse_numbers_accepts_common_formats(table, expected):
    assert_array_equal(parse_numbers(table, "x"), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_text_table(["5", "1,234"]), "line 3.*'1,234'.*--decimal"),
        (make_text_table(["1.234"], ";"), "--decimal"),
        (make_text_table(["1,234"], ",", price=["2,50"]), "--decimal"),
        (make_text_table(["1.5", "2,5", "3.5"]), "line 3.*mixed: line 2"),
        *[
            (make_text_table(["1", text]), "line 3")
            for text in ("inf", "1e999", "ABC123", "5%", "1.2.3", "--1", "€")
        ],
        (make_typed_table([1, np.inf]), "row 2.*finite"),
    ],
)
def test_ambiguous_or_invalid_numbers_are_rejected(table, message):
    with pytest.raises(InputError, match=message):
        parse_numbers(table, "x")


def test_decimal_option_resolves_ambiguity_but_must_agree_with_data():
    assert [parse_numbers(make_text_table(["1,234"]), "x", separator)[0] for separator in ".,"] == [
        1234,
        1.234,
    ]
    with pytest.raises(InputError, match="line 2"):
        parse_numbers(make_text_table(["2.5"]), "x", ",")


# Each `separators` string consists of a thousands separator followed by a decimal separator.
@pytest.mark.parametrize("separators", [",.", ".,", " ,", "'.", "\u202f,"])
@pytest.mark.parametrize("template", ["{}", "€{}", "{} EUR"])
def test_random_amounts_round_trip_through_every_format(separators, template):
    rng = np.random.default_rng(1)
    amounts = (rng.normal(size=200) * 10.0 ** rng.integers(0, 9, 200)).round(2)
    texts = [
        template.format(f"{amount:,.2f}".translate(str.maketrans(",.", separators))) for amount in amounts
    ]
    assert_array_equal(parse_numbers(make_text_table(texts), "x"), amounts)


def test_detect_currency_identifies_one_currency_and_rejects_several():
    columns = (["£1", "2", "3 gbp"], ["$1"], ["R$ 1"], ["1.5"], [None])
    assert [detect_currency(make_text_table(texts), "x") for texts in columns] == [
        "GBP",
        "$",
        "BRL",
        None,
        None,
    ]
    with pytest.raises(InputError, match=r"line 4.*mixed: line 3"):
        detect_currency(make_text_table(["1", "£1", "€1"]), "x")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (make_text_table(["17850.0", "17850", "NULL", None, "1e+05"]), [17850, 17850, None, None, 100000]),
        (make_text_table(["00042", "42", '="007"', "12E3"]), ["00042", "42", "007", "12E3"]),
        (make_text_table(["e\u0301", "é", "客户", "٤٢"]), ["é", "é", "客户", "٤٢"]),
        (make_text_table(["17.000", "17", "17.250"]), [17000, 17, 17250]),
        (make_text_table(["17,850", "12"]), [17850, 12]),
        (make_text_table(["1.1", "1.10", "1.100"]), ["1.1", "1.10", "1.100"]),
        (make_text_table([str(2**62 + 1), None]), [2**62 + 1, None]),
        (make_text_table([str(2**63), "1"]), [str(2**63), "1"]),
        (make_text_table([None]), [None]),
        (make_typed_table([17850.0, None, 1e15]), [17850, None, 10**15]),
        (make_typed_table([2**60 + 1, None, 3.0, " 3"], object), [2**60 + 1, None, 3, 3]),
        (make_typed_table(pd.Categorical(["b", None], ["a", "b"])), ["b", None]),
    ],
)
def test_parse_ids_normalises_numeric_and_text_ids(table, expected):
    ids = parse_ids(table, "x")
    assert convert_to_list(ids) == expected
    assert list(ids.cat.categories) == sorted(set(expected) - {None})


@pytest.mark.parametrize(
    "table",
    [make_text_table(["1", text]) for text in ("1.23457E+11", "1,2E+11", "12345678901234568.0")]
    + [make_typed_table([1, 2.0**53]), make_typed_table([1, 1e20]), make_typed_table([1, 2**24], "float32")],
)
def test_rounded_ids_are_rejected(table):
    with pytest.raises(InputError, match=r"(line 3|row 2).*Export the ids again"):
        parse_ids(table, "x")


@pytest.mark.parametrize(
    ("ids", "other_ids", "expected"),
    [
        ([42, 7, 0, 5], ["x", "00042", "7", "000"], [1, 2, 3, -1]),
        (["042", "a"], [1, 42], [1, -1]),
        ([42], ["042", "0042"], [-1]),
        (["042", "42"], [42], [-1, 0]),
        ([2**60], [2**60 + 1], [-1]),
        ([1], [], [-1]),
    ],
)
def test_match_ids_ignores_type_and_leading_zeros_only_if_unambiguous(ids, other_ids, expected):
    assert list(match_ids(pd.Index(ids), pd.Index(other_ids))) == expected


def test_parse_text_normalises_case_numbers_and_lists():
    texts = make_text_table(["Buy", "buy", "buy", "1.0", "NA", None, "NULL"])
    assert convert_to_list(parse_text(texts, "x")) == ["buy", "buy", "buy", "1", "NA", None, None]
    assert convert_to_list(parse_text(make_typed_table([1.0, 2.5, None]), "x")) == ["1", "2.5", None]
    assert convert_to_list(parse_text(make_typed_table([["a", "b"], None]), "x")) == ["a|b", None]
    assert convert_to_list(parse_text(make_text_table([None]), "x")) == [None]


# Each string represents 2014-12-16 20:26. The numeric ones include Unix times and an Excel serial date.
TIMESTAMP_STRINGS = [
    "2014-12-16T20:26", "2014-12-16 20:26:00.000", "2014/12/16 20:26", "16.12.2014, 20.26", "20141216T202600",
    "12/16/2014 8:26 PM", "16/12/14 20:26", "16 Dec 2014 20:26", "Tue, December 16th, 2014 at 8:26\u202fp.m.",
    "16DEC14 20:26", "16. Dezember 2014 20:26 Uhr", "2014年12月16日 20:26", "20141216202600", "201412162026",
    "1418761560", "1418761560.0", "1418761560000", "1.41876156e+15", "1418761560000000000", "41989.85139",
    "2014-12-16T20:26:00Z", "2014-12-16 20:26:00 UTC", "2014-12-16 20:26:00-0500", "2014-12-16 20:26+05:30",
]  # fmt: skip


@pytest.mark.parametrize("text", TIMESTAMP_STRINGS)
def test_parse_times_accepts_common_formats(text):
    times = parse_times(make_text_table([text, None, "NA"]), "x")
    assert_times_equal(times, "2014-12-16T20:26", "NaT", "NaT")
    assert times.resolution_seconds == 60


def test_parse_times_accepts_mixed_formats_in_one_column():
    # Omit the strings with a non-zero UTC offset, and the month-first date that conflicts with the day-first dates.
    texts = [text for text in TIMESTAMP_STRINGS[:-2] if not text.startswith("12/")]
    assert_times_equal(parse_times(make_text_table(texts), "x"), *["2014-12-16T20:26"] * len(texts))


@pytest.mark.parametrize(
    ("table", "expected", "resolution_seconds"),
    [
        (make_text_table(["2014-12-06 02"]), "2014-12-06T02", 3600),
        (make_text_table(["2014120602"]), "2014-12-06T02", 3600),
        (make_text_table(["06.12.2014"]), "2014-12-06", 86400),
        (make_text_table(["1417824000"]), "2014-12-06", 86400),
        (make_text_table(["2014-12-06T00:00+01:00"]), "2014-12-06", 86400),
        (make_text_table(["1417842000"]), "2014-12-06", 86400),
        (make_text_table(["2014-03-09 02:30:01.5"]), "2014-03-09T02:30:01.5", 1),
        (make_text_table(["Dec 6, 2014 12:05 AM"]), "2014-12-06T00:05", 60),
        (make_text_table(["2014-12-06 12:00+05:30"]), "2014-12-06T01:30", 3600),
        (make_text_table([None]), "NaT", 86400),
        (make_typed_table([pd.Period("2014-12-06")]), "2014-12-06", 86400),
        (make_typed_table([20141206]), "2014-12-06", 86400),
        (make_typed_table([date(2014, 12, 6)]), "2014-12-06", 86400),
        (make_typed_table([datetime(2014, 12, 6, 2)]), "2014-12-06T02", 3600),
        (make_typed_table([pd.Timestamp("2014-12-06 12:00", tz="UTC")]), "2014-12-06T07", 3600),
    ],
)
def test_only_absolute_times_are_converted_to_shop_timezone(table, expected, resolution_seconds):
    times = parse_times(table, "x", timezone="America/New_York")
    assert_times_equal(times, expected)
    assert times.resolution_seconds == resolution_seconds


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["01/01/2014", "01/02/2014"], {}, "line 3.*--day-first or --month-first"),
        (["13.01.2014", "01/02/2014"], {}, "line 3.*--day-first or --month-first"),
        (["13/01/2014", "01/13/2014"], {}, "line 3.*month comes first, but line 2"),
        (["13/01/2014"], {"day_first": False}, "line 2.*Pass --day-first"),
        (["14-12-06", "14-12-28"], {}, "year seems to come first"),
        (["1.41783E+09"], {}, "rounded"),
        (["1418761560"], {"timezone": "Europe/Berln"}, "Europe/Berlin"),
        (["1418761560"], {"timezone": "new york"}, "America/New_York"),
        *[
            (["2014-12-06", text], {}, "line 3")
            for text in ("17", "0", "soon", "2014-02-30", "20141306", "1899-12-31", "9999-12-31", "2014-12")
        ],
        *[(["2014-12-06 " + text], {}, "line 2") for text in ("25:00", "8:61", "8:00 XYZ", "13:00 AM")],
    ],
)
def test_ambiguous_or_invalid_times_are_rejected(texts, options, message):
    with pytest.raises(InputError, match=message):
        parse_times(make_text_table(texts), "x", **options)


def test_day_month_order_is_inferred_from_column_or_set_by_option():
    assert_times_equal(
        parse_times(make_text_table(["1/2/2014", "13/2/2014"]), "x"), "2014-02-01", "2014-02-13"
    )
    assert_times_equal(
        parse_times(make_text_table(["1/2/2014", "2/13/2014"]), "x"), "2014-01-02", "2014-02-13"
    )
    assert_times_equal(parse_times(make_text_table(["1/2/2014"]), "x", day_first=False), "2014-01-02")


@pytest.mark.parametrize(
    "time_of_day", ["8:26", "08:26:00 am", "826", 82600, 0.351389, "1899-12-30 08:26:00"]
)
def test_time_of_day_is_read_from_second_column(time_of_day):
    for value in (time_of_day, time(8, 26), pd.Timedelta(minutes=506)):
        table = make_typed_table(["2014-12-06"] * 2, clock=[value, None])
        assert_times_equal(parse_times(table, "x", time_of_day="clock"), "2014-12-06T08:26", "NaT")


@pytest.mark.parametrize("zone", ["Europe/London", "America/New_York", "Australia/Sydney", "Asia/Kolkata"])
def test_random_timestamps_parse_to_local_time_in_every_format(zone):
    seconds = np.random.default_rng(2).integers(1.4e9, 1.5e9, 500)
    local_times = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    expected = local_times.tz_localize(None).to_numpy()
    for time_format in ("%Y-%m-%dT%H:%M:%S%z", "%d/%m/%y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%Y%m%d%H%M%S"):
        assert_times_equal(
            parse_times(make_text_table(list(local_times.strftime(time_format))), "x"), *expected
        )
    assert_times_equal(parse_times(make_typed_table(local_times), "x"), *expected)
    for units_per_second in (1, 1e3, 10**6, 10**9):
        assert_times_equal(
            parse_times(make_typed_table(seconds * units_per_second), "x", timezone=zone), *expected
        )
    assert "--timezone" in parse_times(make_typed_table(seconds), "x").format_description


def test_mixed_utc_offsets_are_converted_to_most_frequent_offset():
    times = parse_times(
        make_text_table([f"2014-12-0{day} 12:00+0{1 + day % 2}:00" for day in (1, 2, 3)]), "x"
    )
    assert_times_equal(times, "2014-12-01T12", "2014-12-02T13", "2014-12-03T12")
    assert "most frequent, UTC+02:00" in times.format_description
