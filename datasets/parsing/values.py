"""Parsers for the numbers, ids and text in a table's columns. Each distinct value is parsed only once."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from footfall.core.errors import InputError
from footfall.datasets.parsing.table_reader import SourceTable

MISSING_TEXT_MARKERS = ("", "n/a", "#n/a", "null", "(null)", "nan", "nat", "<na>", "\\n")
# Markers such as "na" and "none" can be valid text. They denote a missing value only in numbers, ids and timestamps.
MISSING_VALUE_MARKERS = (*MISSING_TEXT_MARKERS, "na", "n.a.", "none", ".", "-", "--", "\u2013", "\u2014")
CURRENCY_CODE_BY_SYMBOL = {
    "€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY", "₪": "ILS", "₫": "VND",
    "₴": "UAH", "₦": "NGN", "₱": "PHP", "฿": "THB", "zł": "PLN", "Kč": "CZK", "Ft": "HUF", "円": "JPY",
    "US$": "USD", "R$": "BRL", "A$": "AUD", "AU$": "AUD", "CA$": "CAD", "NZ$": "NZD", "HK$": "HKD",
}  # fmt: skip
CURRENCY_CODE_PATTERN = "|".join(sorted(set(CURRENCY_CODE_BY_SYMBOL.values()))) + (
    "|AED|ARS|BDT|BGN|CHF|CLP|CNY|COP|DKK|EGP|IDR|ISK|KES|KWD|KZT|LKR|MAD|MXN|MYR|NOK|PEN|PKR|QAR|RMB|RON"
    "|RSD|SAR|SEK|SGD|TWD|ZAR"
)
CURRENCY_PATTERN = (
    rf"(?:[A-Z]{{0,2}}\p{{Sc}}|(?i:{CURRENCY_CODE_PATTERN})|(?:[kK]r|Fr|Rs|Rp)\.?|zł|Kč|Ft|元|円)"
)


class FactorizedColumn(NamedTuple):
    """A dictionary-encoded column. The `mask` parameter of each method has one entry per unique text."""

    table: SourceTable
    column: str
    codes: np.ndarray  # per row: an index into `unique_texts`, or -1 if the value is missing
    unique_texts: pa.Array

    def expand_to_rows(self, values: np.ndarray, fill_value: Any) -> np.ndarray:
        """Map `values` (one per unique text) to the rows, with `fill_value` for missing rows."""
        return np.append(values, np.array([fill_value], values.dtype))[self.codes]

    def find_first_row(self, mask: np.ndarray) -> int:
        """Return the index of the first row whose text is selected by `mask`."""
        return int(self.expand_to_rows(mask, False).argmax())

    def format_first_occurrence(self, mask: np.ndarray) -> str:
        """Format the location and value of the first row whose text is selected by `mask`."""
        row = self.find_first_row(mask)
        return f"{self.table.format_location(row)} has '{self.table.frame[self.column].iloc[row]}'"

    def reject_values(self, mask: np.ndarray, message: str) -> None:
        """Raise `InputError` with `message` for the first row whose text is selected by `mask`, if there is one."""
        if mask.any():
            raise self.table.make_error(self.column, self.find_first_row(mask), message)

    def select_values(self, mask: np.ndarray) -> "FactorizedColumn":
        """Return a column with only the texts selected by `mask`. All other rows become missing."""
        codes = np.where(mask, np.cumsum(mask, dtype=np.int32) - 1, -1)
        return self._replace(
            codes=self.expand_to_rows(codes, -1), unique_texts=self.unique_texts.filter(mask)
        )

    def replace_values(self, texts: pa.Array) -> "FactorizedColumn":
        """Return a column with `unique_texts` replaced elementwise by `texts`, merging any duplicates."""
        codes, texts = _dictionary_encode(texts)
        return self._replace(codes=self.expand_to_rows(codes, -1), unique_texts=texts)


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the `texts` that fully match the RE2 expression `pattern`. Nulls do not match."""
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False).to_numpy(zero_copy_only=False)


def factorize_column(
    table: SourceTable, column: str, missing_markers: tuple[str, ...] = MISSING_VALUE_MARKERS
) -> FactorizedColumn:
    """Encode a column of any dtype as trimmed, NFC-normalised text.

    Floats with integer values are formatted as integers. Texts in `missing_markers` (case-insensitive) become missing.
    """
    series = table.frame[column]
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.cat.remove_unused_categories()
        codes, texts = _factorize_series(pd.Series(series.cat.categories))
        codes = np.append(codes, -1)[series.cat.codes]
    else:
        codes, texts = _factorize_series(series)
    normalized = texts if table.line_numbers is not None else pc.utf8_trim_whitespace(texts)
    normalized = _map_selected_texts(normalized, pc.invert(pc.string_is_ascii(normalized)), _normalize_text)
    # Exports for Excel write ="007" to prevent the conversion of text to a number.
    normalized = _map_selected_texts(
        normalized, pc.starts_with(normalized, '="'), lambda text: text[2:].removesuffix('"')
    )
    is_missing = pc.is_in(pc.ascii_lower(normalized), pa.array(missing_markers))
    factorized = FactorizedColumn(table, column, codes, texts)
    return (
        factorized
        if normalized is texts and not is_missing.true_count
        else factorized.replace_values(pc.if_else(is_missing, None, normalized))
    )


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip("\u200b\u200e\u200f\ufeff ")


def _dictionary_encode(values: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return the code of each value (-1 for null) and the unique values."""
    encoded = pc.dictionary_encode(values)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary


def _factorize_series(series: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Return the code of each value (-1 if missing) and the unique values as text."""
    if series.dtype == object and pd.api.types.infer_dtype(series) != "string":
        # Arrow would coerce mixed objects to one type, and mixed UTC offsets to one time zone.
        return _dictionary_encode(
            pa.array(series.map(_format_value, na_action="ignore"), from_pandas=True).cast(pa.string())
        )
    array = pa.array(series, from_pandas=True)
    if (
        pa.types.is_nested(array.type)
        or isinstance(array.type, pa.BaseExtensionType)
        or array.type == "halffloat"
    ):
        return _factorize_series(series.astype(object))
    codes, values = _dictionary_encode(
        array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
    )
    if pa.types.is_floating(values.type):
        is_integer = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        integer_texts = values.cast(pa.int64(), safe=False).cast(pa.string())
        return codes, pc.if_else(is_integer, integer_texts, values.cast(pa.string()))
    try:
        return codes, values.cast(pa.string())
    except pa.ArrowException:
        return codes, pa.array([_format_value(value) for value in values.to_pylist()], pa.string())


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "|".join(map(str, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _map_selected_texts(texts: pa.Array, mask: Any, transform: Callable[[str], str]) -> pa.Array:
    """Apply the Python function `transform` to the `texts` selected by `mask`. This is slow for many texts."""
    mask = pa.array(mask)
    if not mask.true_count:
        return texts
    transformed = pa.array([transform(text) for text in texts.filter(mask).to_pylist()], pa.string())
    return pc.replace_with_mask(texts, mask, transformed)


def _is_numeric_series(series: pd.Series) -> bool:
    numeric_types = ("integer", "floating", "mixed-integer-float", "decimal")
    values = series.cat.categories if isinstance(series.dtype, pd.CategoricalDtype) else series
    return pd.api.types.is_numeric_dtype(values) or (
        values.dtype == object and pd.api.types.infer_dtype(values) in numeric_types
    )


def parse_numbers(table: SourceTable, column: str, decimal: str | None = None) -> np.ndarray:
    """Parse `column` as float64, with NaN for missing values.

    `decimal` is the decimal separator, "." or ",". If it is None, the separator is inferred from the entire column.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', got '{decimal}'.")
    series = table.frame[column]
    if series.dtype.kind in "iub" or series.dtype == np.float64:
        numbers = series.to_numpy(np.float64, na_value=np.nan, copy=True)
    else:
        numbers = _parse_number_texts(
            factorize_column(table, column), "." if _is_numeric_series(series) else decimal
        )
    if (is_infinite := np.isinf(numbers)).any():
        raise table.make_error(
            column, int(is_infinite.argmax()), "not a finite number. Correct or clear the cell."
        )
    return numbers


def _build_number_pattern(decimal: str, thousands: str) -> str:
    """Return a pattern for unsigned numbers with the separators `decimal` and `thousands`."""
    western_grouping = rf"[1-9]\d{{0,2}}(?:(?:[{thousands}]\d{{3}})+|(?: \d{{3}})+|(?:'\d{{3}})+)"
    indian_grouping = rf"[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    return (
        rf"(?:\d+[{decimal}]?\d*|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
        rf"|(?:{western_grouping}|{indian_grouping})(?:[{decimal}]\d*)?"
    )


def _parse_number_texts(factorized: FactorizedColumn, decimal: str | None) -> np.ndarray:
    """Return one number per row, accepting currency symbols, thousands separators and accounting formats."""
    texts = factorized.unique_texts
    if not match_pattern(texts, r"-?[\d.,]+").all():
        for pattern, replacement in (
            (r"\p{Zs}+", " "),
            ("[\u2212\u2013]", "-"),
            ("\u2019", "'"),
            (rf"^([-+(]?) ?{CURRENCY_PATTERN} ?|( ?{CURRENCY_PATTERN} ?)([-)]?)$", r"\1\3"),
            (r"^-$", "0"),  # The accounting format writes zero as "$ -".
            (r"(\d)[.,]--?$", r"\1"),  # "12,-" is a price without cents, not a negative number.
            (r"^\( ?(.*?) ?\)$|^(.*\d) ?-$|^- ", r"-\1\2"),
            (r"^\+ ?", ""),
        ):
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    valid_with_point, valid_with_comma = (
        match_pattern(texts, f"-?(?:{_build_number_pattern(*separators)})") for separators in (".,", ",.")
    )
    factorized.reject_values(
        ~valid_with_point & ~valid_with_comma, "not a number. Correct or clear the cell."
    )
    if decimal is None:
        is_ambiguous = valid_with_point & valid_with_comma & match_pattern(texts, ".*[.,].*")
        decimal = _detect_decimal_separator(factorized, valid_with_point, valid_with_comma, is_ambiguous)
    factorized.reject_values(
        ~(valid_with_point if decimal == "." else valid_with_comma),
        f"not a number with --decimal '{decimal}'.",
    )
    texts = pc.replace_substring_regex(texts, "[ ',]" if decimal == "." else "[ '.]", "")
    return factorized.expand_to_rows(
        pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy(), np.nan
    )


def _detect_decimal_separator(
    factorized: FactorizedColumn,
    valid_with_point: np.ndarray,
    valid_with_comma: np.ndarray,
    is_ambiguous: np.ndarray,
) -> str:
    """Return "." or ",". Raise `InputError` if the column mixes both, or if the separator cannot be determined.

    The masks have one entry per unique text. `is_ambiguous` selects texts such as "1,234", whose value depends on the
    decimal separator.
    """
    if not valid_with_comma.all() and not valid_with_point.all():
        minority_mask, majority_mask = sorted(
            (~valid_with_point, ~valid_with_comma),
            key=lambda mask: factorized.expand_to_rows(mask, False).sum(),
        )
        factorized.reject_values(
            minority_mask,
            f"decimal points and commas are mixed: {factorized.format_first_occurrence(majority_mask)}. "
            "Use one decimal separator.",
        )
    if not is_ambiguous.any() or not (valid_with_point.all() and valid_with_comma.all()):
        return "." if valid_with_point.all() else ","
    # Every value is valid with both decimal separators. Collect evidence from the file's field separator and from
    # numbers with one or two decimal places in any column. The evidence must indicate exactly one separator.
    table = factorized.table
    candidates = set()
    if table.separator == ",":
        candidates.add(".")
    elif table.separator == ";" and match_pattern(factorized.unique_texts, ".*,.*").any():
        candidates.add(",")
    if table.line_numbers is not None:
        for _, values in table.frame.head(1000).items():
            candidates |= {
                decimal
                for decimal in ".,"
                if match_pattern(pa.array(values), rf"-?\d+[{decimal}]\d\d?").any()
            }
    if len(candidates) != 1:
        # `shock_curves` matches the wording of this hint.
        factorized.reject_values(
            is_ambiguous, "the separator may be for decimals or thousands. Pass --decimal . or --decimal ,"
        )
    return candidates.pop()


def detect_currency(table: SourceTable, column: str) -> str | None:
    """Return the currency of `column` as an ISO code, or as a symbol if several currencies use that symbol.

    Return None if the values name no currency. Raise `InputError` if they name more than one.
    """
    if _is_numeric_series(table.frame[column]):
        return None
    factorized = factorize_column(table, column)
    factorized = factorized.replace_values(
        pc.struct_field(
            pc.extract_regex(factorized.unique_texts, f"(?P<symbol>{CURRENCY_PATTERN})"), "symbol"
        )
    )
    symbols = [
        CURRENCY_CODE_BY_SYMBOL.get(symbol, symbol).rstrip(".")
        for symbol in factorized.unique_texts.to_pylist()
    ]
    currencies = np.array(
        [
            symbol.upper() if re.fullmatch(CURRENCY_CODE_PATTERN, symbol.upper()) else symbol
            for symbol in symbols
        ]
    )
    if not len(currencies):
        return None
    factorized.reject_values(
        currencies != currencies[0],
        f"currencies are mixed: {factorized.format_first_occurrence(currencies == currencies[0])}. "
        "Convert all amounts to one currency.",
    )
    return str(currencies[0])


def _strip_integer_formatting(texts: pa.Array) -> pa.Array:
    """Remove zero decimals (17850.0) and, if all `texts` are grouped consistently, thousands separators (17,850)."""
    if match_pattern(texts, r"-?\d+[.,]0+").all():
        return pc.replace_substring_regex(texts, "[.,]0+", "")
    # A suffix of exactly three zeros is not removed here, because it may be a thousands group. For example, in a column
    # that also contains 17.250, the id 17.000 means 17000, not 17.
    texts = pc.replace_substring_regex(texts, r"^(-?\d+)[.,](?:00?|0000+)$", r"\1")
    for separator in (",", r"\.", r"\p{Zs}", "'"):
        if match_pattern(texts, rf"0|[1-9]\d{{0,2}}(?:{separator}\d{{3}})*").all():
            return pc.replace_substring_regex(texts, separator, "")
    return texts


def _expand_exponent(text: str) -> str:
    """Convert an id from scientific to integer notation. Return `text` unchanged if digits have been lost."""
    number = Decimal(text.replace(",", "."))
    significant_digit_count = len(number.as_tuple().digits)
    integer_digit_count = number.adjusted() + 1
    is_r_format = "e" in text and significant_digit_count <= 2  # The R language writes 100000 as 1e+05.
    # A float64 represents every integer of up to 15 digits exactly.
    is_exact = (
        integer_digit_count <= 15
        and (significant_digit_count >= integer_digit_count or is_r_format)
        and number == int(number)
    )
    return str(int(number)) if is_exact else text


def parse_ids(table: SourceTable, column: str) -> pd.Series:
    """Parse `column` as a categorical Series with sorted categories.

    The categories are int64 if every id is an int64 value without leading zeros, and text otherwise.
    """
    factorized = factorize_column(table, column)
    series = table.frame[column]
    hint = "Export the ids again as text or integers."
    scientific_pattern = r"\d(?:[.,]\d+)?[eE]\+\d{1,3}"
    texts = _map_selected_texts(
        factorized.unique_texts, match_pattern(factorized.unique_texts, scientific_pattern), _expand_exponent
    )
    factorized.reject_values(
        match_pattern(texts, scientific_pattern),
        f"a spreadsheet has rounded this id, so distinct ids may have merged. {hint}",
    )
    dtype = series.cat.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
    is_float = match_pattern(texts, r"-?\d+(?:\.\d+)?|-?inf" if dtype.kind == "f" else r"-?\d+\.0+")
    exact_integer_limit = 2**24 if dtype.kind == "f" and dtype.itemsize < 8 else 2**53
    magnitudes = np.abs(pc.if_else(is_float, texts, "0").cast(pa.float64()).to_numpy())
    factorized.reject_values(
        magnitudes >= exact_integer_limit,
        f"this id was stored as a float and has lost its last digits. {hint}",
    )
    factorized = factorized.replace_values(_strip_integer_formatting(texts))
    if match_pattern(factorized.unique_texts, r"0|-?[1-9]\d{0,18}").all():
        try:
            return _build_categorical(factorized, factorized.unique_texts.cast(pa.int64()))
        except pa.ArrowInvalid:
            pass  # An id is outside the int64 range.
    return _build_categorical(factorized, factorized.unique_texts)


def _build_categorical(factorized: FactorizedColumn, categories: pa.Array) -> pd.Series:
    """Build a categorical Series from `categories`, which has one entry per unique text.

    The categories are sorted, so that the codes do not depend on the order of the rows.
    """
    order = pc.sort_indices(categories).to_numpy()
    codes = factorized.expand_to_rows(np.argsort(order).astype(np.int32), -1)
    values = pd.Categorical.from_codes(codes, pd.Index(categories.take(order).to_pandas()))
    return pd.Series(values, name=factorized.column)


def match_ids(ids: pd.Index, reference_ids: pd.Index) -> np.ndarray:
    """Return the index of each of `ids` in `reference_ids` (which must be unique), or -1 if there is no match.

    If an id has no exact match, it is compared again without leading zeros and a trailing ".0". Such a match is
    accepted only if the stripped id is unambiguous in both `ids` and `reference_ids`.
    """
    queries, references = (pd.Index(np.asarray(index, object)).astype(str) for index in (ids, reference_ids))
    exact_matches = references.get_indexer(queries)
    if not len(references) or (exact_matches >= 0).all():
        return exact_matches
    query_keys, reference_keys = (
        index.str.replace(r"^0*(\d+)(\.0)?$", r"\1", regex=True) for index in (queries, references)
    )
    unambiguous_indices = np.flatnonzero(~reference_keys.duplicated(keep=False))
    key_matches = np.append(unambiguous_indices, -1)[
        reference_keys[unambiguous_indices].get_indexer(query_keys)
    ]
    distinct_query_keys = query_keys[~queries.duplicated()]
    is_ambiguous = query_keys.isin(distinct_query_keys[distinct_query_keys.duplicated()])
    return np.where((exact_matches >= 0) | is_ambiguous, exact_matches, key_matches)


def parse_text(table: SourceTable, column: str) -> pd.Series:
    """Parse `column` as categorical text. Variants that differ only in case are mapped to the most frequent one."""
    factorized = factorize_column(table, column, MISSING_TEXT_MARKERS)
    factorized = factorized.replace_values(
        _strip_integer_formatting(pc.replace_substring_regex(factorized.unique_texts, r"[\s\p{Zs}]+", " "))
    )
    variants = pd.DataFrame(
        {
            "text": factorized.unique_texts.to_pandas(),
            "key": pc.utf8_lower(factorized.unique_texts).to_pandas(),
        }
    )
    variants["row_count"] = np.bincount(factorized.codes + 1, minlength=len(variants) + 1)[1:]
    ranked_variants = variants.sort_values(["row_count", "text"], ascending=[False, True])
    mode_indices = (
        ranked_variants.index.to_series().groupby(ranked_variants["key"]).transform("first").sort_index()
    )
    factorized = factorized.replace_values(factorized.unique_texts.take(mode_indices.to_numpy(np.int64)))
    return _build_categorical(factorized, factorized.unique_texts)


def read_labels(table: SourceTable, column: str) -> pd.Series:
    """Read `column` as categorical text. The elements of a list-valued cell are joined with "|"."""
    series = table.frame[column]
    collection_types = (list, tuple, set, np.ndarray)
    first_valid_index = series.first_valid_index()
    if first_valid_index is not None and isinstance(series[first_valid_index], collection_types):
        joined = series.map(
            lambda cell: "|".join(map(str, cell)) if isinstance(cell, collection_types) else cell
        )
        return joined.astype("str").astype("category")
    return parse_text(table, column)
