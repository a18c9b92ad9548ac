"""Writers for Parquet and CSV tables. The file extension selects the format."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from footfall.core.errors import InputError
from footfall.core.filesystem import atomic_directory_write
from footfall.datasets.parsing.patterns import FORMULA_PREFIX_PATTERN


class TableWriter:
    """A streaming writer that accepts a table in chunks, so that the full table need not fit in memory."""

    def __init__(self, path: Path, schema: pa.Schema, plain_encoded_columns: Collection[str] = ()) -> None:
        """Open `path` for writing.

        `plain_encoded_columns` names the columns with too many distinct values for Parquet's dictionary encoding.
        """
        self._is_csv = path.suffix.lower() == ".csv"
        if self._is_csv:
            self._arrow_writer = pyarrow.csv.CSVWriter(
                str(path), _escape_for_spreadsheets(schema.empty_table()).schema
            )
        else:
            use_dictionary = (
                [name for name in schema.names if name not in plain_encoded_columns]
                if plain_encoded_columns
                else True
            )
            self._arrow_writer = pyarrow.parquet.ParquetWriter(
                path, schema, write_statistics=["time"], use_dictionary=use_dictionary
            )

    def write(self, table: pa.Table) -> None:
        self._arrow_writer.write_table(_escape_for_spreadsheets(table) if self._is_csv else table)

    def close(self) -> None:
        self._arrow_writer.close()


def write_table(table: pa.Table, path: Path) -> None:
    writer = TableWriter(path, table.schema)
    writer.write(table)
    writer.close()


def check_table_output_path(path: Path, columns: Sequence[str]) -> None:
    """Reject `path` if its format is unsupported, or if it exists and is not a table with exactly `columns`."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the output file name must end in .csv or .parquet.")
    if path.exists():
        with suppress(OSError, ValueError):
            is_csv = path.suffix.lower() == ".csv"
            schema = pyarrow.csv.open_csv(path).schema if is_csv else pyarrow.parquet.read_schema(path)
            if schema.names == list(columns):
                return
        raise InputError(f"{path} already exists and contains other data. Pass a different path to --out.")


def save_frame(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` atomically, without its index."""
    with atomic_directory_write(path.parent, marker_name=path.name) as temp_directory:
        write_table(pa.Table.from_pandas(table, preserve_index=False), temp_directory / path.name)


def _escape_for_spreadsheets(table: pa.Table) -> pa.Table:
    """Join list values with "|", and prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""

    def escape_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        return (
            pc.replace_substring_regex(column, f"^({FORMULA_PREFIX_PATTERN})", r"'\1") if is_text else column
        )

    column_names = escape_column(pa.chunked_array([table.column_names], pa.string())).to_pylist()
    return pa.table(list(map(escape_column, table.columns)), names=column_names)
