"""Type inference for tables whose columns have no predefined roles, such as population tables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.parsing.headers import normalize_name
from footfall.datasets.parsing.patterns import CODE_NAME_PATTERN, DATE_PATTERN
from footfall.datasets.parsing.table_reader import SourceTable, read_table
from footfall.datasets.parsing.timestamps import TIMESTAMP_PATTERN, parse_times
from footfall.datasets.parsing.values import (
    CURRENCY_PATTERN,
    MISSING_TEXT_MARKERS,
    FactorizedColumn,
    factorize_column,
    match_pattern,
    parse_numbers,
    read_labels,
)

# Digit strings that would lose information as numbers: leading zeros (007), phone numbers and card numbers.
_DIGIT_STRING_PATTERN = r"0\d+|\+\d{7,}|-?\d{16,}"
_NUMBER_PATTERN = rf"[-+]?(?:{CURRENCY_PATTERN} ?)?-?\d+(?:[.,]\d{{3}})*(?:[.,]\d+)?(?: ?{CURRENCY_PATTERN})?"
# If more than this fraction of a column's distinct values match a type, the column has that type. Any other value is
# then reported as an error, instead of causing the column to be read as text.
_MIN_MATCH_FRACTION = 0.9


@dataclass(frozen=True)
class TextFormatOptions:
    """The format of a delimited text file. Each field corresponds to a command-line flag."""

    encoding: str = "utf-8"
    header: Sequence[str] | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', got {self.decimal!r}.")

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> Self:
        """Create an instance from `options`. Raise `InputError` with a suggestion for an unknown key."""
        valid_names = [field.name for field in fields(cls)]
        for name in options.keys() - valid_names:
            raise InputError(f"There is no option '{name}'. {format_suggestion(name, valid_names)}")
        return cls(**options)


def read_typed_table(
    source: str | Path | pd.DataFrame, format_options: TextFormatOptions, text_columns: Collection[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Read `source` and infer the type of each column. Return the table and notes on values read as missing.

    In a text file, the columns in `text_columns` remain text. A DataFrame is returned unchanged.
    """
    if isinstance(source, pd.DataFrame):
        return source, []
    if not isinstance(source, str | Path):
        raise InputError(f"table must be a DataFrame or a file path, got {type(source).__name__}.")
    table = read_table(source, encoding=format_options.encoding, header=format_options.header)
    if table.line_numbers is None:
        return pd.DataFrame({column: _convert_parquet_column(table, column) for column in table.frame}), []
    values_by_column = {}
    notes = []
    all_missing_markers = set()
    for column in table.frame:
        values = None if column in text_columns else _infer_column(table, column, format_options)
        values_by_column[column] = _read_text_column(table, column) if values is None else values
        missing_markers = (
            table.frame[column][values_by_column[column].isna().to_numpy()].dropna().unique().tolist()
        )
        all_missing_markers.update(missing_markers)
        if reported_markers := [
            marker
            for marker in missing_markers
            if values is None or marker.lower() not in (*MISSING_TEXT_MARKERS, "na")
        ]:
            notes.append(f"{', '.join(map(repr, reported_markers))} in {column} is read as missing")
    # The R language writes NA for a missing value in any column, and leaves no cell empty. "NA" in a text column is
    # treated as missing only if the file follows this convention, because it may otherwise be a region code.
    if "NA" in all_missing_markers and table.frame.notna().all(axis=None):
        for column, values in values_by_column.items():
            if values.dtype.kind == "O" and (values == "NA").any():
                values_by_column[column] = values.mask(values == "NA")
                notes.append(f"'NA' in {column} is read as missing, as it is in the numeric columns")
    return pd.DataFrame(values_by_column), notes


def _read_text_column(table: SourceTable, column: str) -> pd.Series:
    labels = read_labels(table, column)
    return labels.astype("str").where(labels.notna())


def _convert_parquet_column(table: SourceTable, column: str) -> pd.Series:
    """Convert a Parquet column with an object or Arrow dtype to a standard pandas dtype. Keep other dtypes."""
    values = table.frame[column]
    if isinstance(values.dtype, pd.ArrowDtype):
        return values.convert_dtypes(dtype_backend="numpy_nullable")
    inferred_type = pd.api.types.infer_dtype(values) if values.dtype == object else "string"
    if inferred_type == "decimal":
        return pd.Series(parse_numbers(table, column))
    if inferred_type == "boolean":
        return values.astype("boolean")
    return values if inferred_type in ("string", "empty") else _read_text_column(table, column)


def _infer_column(table: SourceTable, column: str, format_options: TextFormatOptions) -> pd.Series | None:
    """Parse `column` as booleans, timestamps or numbers. Return None if the column is text."""
    factorized = factorize_column(table, column)
    if not len(factorized.unique_texts):
        return None if table.frame[column].notna().any() else pd.Series(np.nan, range(len(table.frame)))
    if match_pattern(factorized.unique_texts, "(?i:true|false)").all():
        return _cast_to_dtype(
            factorized.expand_to_rows(
                match_pattern(factorized.unique_texts, "(?i:true)").astype(float), np.nan
            ),
            "bool",
            "boolean",
        )
    if match_pattern(factorized.unique_texts, _DIGIT_STRING_PATTERN).any() or CODE_NAME_PATTERN.search(
        normalize_name(column).removesuffix("id")
    ):
        return None
    is_timestamp_column = (
        match_pattern(factorized.unique_texts, TIMESTAMP_PATTERN)
        & ~match_pattern(factorized.unique_texts, _NUMBER_PATTERN)
    ).mean() > _MIN_MATCH_FRACTION
    try:
        if is_timestamp_column:
            return pd.Series(parse_times(table, column, day_first=format_options.day_first).values)
        return _parse_numeric_column(factorized, format_options.decimal)
    except InputError:
        type_pattern = f"(?:{DATE_PATTERN}).*" if is_timestamp_column else f"{_NUMBER_PATTERN} ?%?"
        match_fraction = match_pattern(factorized.unique_texts, type_pattern).mean()
        if match_fraction > _MIN_MATCH_FRACTION and not CODE_NAME_PATTERN.search(normalize_name(column)):
            raise
        return None


def _parse_numeric_column(factorized: FactorizedColumn, decimal: str | None) -> pd.Series:
    """Parse a column as integers if that is exact, and otherwise as floats. Strip "%" if every value ends in it."""
    table = factorized.table
    column = factorized.column
    if pc.all(pc.ends_with(factorized.unique_texts, "%")).as_py():
        table = replace(
            table, frame=table.frame.assign(**{column: table.frame[column].str.rstrip("% \xa0\u202f")})
        )
    numbers = parse_numbers(table, column, decimal)
    is_integer = np.isnan(numbers) | ((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53))
    return _cast_to_dtype(numbers, "int64", "Int64") if is_integer.all() else pd.Series(numbers)


def _cast_to_dtype(numbers: np.ndarray, dtype: str, nullable_dtype: str) -> pd.Series:
    """Cast `numbers` to `dtype`, or to `nullable_dtype` if any value is NaN."""
    return pd.Series(numbers).astype(nullable_dtype if np.isnan(numbers).any() else dtype)
