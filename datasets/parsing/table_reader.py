"""Reader for delimited text (optionally compressed), Parquet and DataFrames.

Cell values are not converted here. The modules `values` and `timestamps` parse them.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.dataset as arrow_dataset

from footfall.core.errors import InputError
from footfall.datasets.parsing.delimited import MAX_LINE_LENGTH, parse_delimited_text
from footfall.datasets.parsing.headers import build_column_names, check_header_length, quote_value

BYTES_PER_CHARACTER = 4  # estimated memory per character to read and parse a text file
BYTES_PER_CELL = 24  # estimated memory per cell to read and parse a Parquet file
WORKBOOK_MESSAGE = "is a spreadsheet workbook. Save the sheet as CSV UTF-8 and pass that file."


@dataclass(frozen=True, eq=False)
class SourceTable:
    """An unconverted table, with the metadata needed to locate a cell in an error message."""

    name: str
    frame: pd.DataFrame
    separator: str | None = None
    # The line on which each row starts, or None if the source is not a text file.
    line_numbers: np.ndarray | None = None

    def format_location(self, row: int) -> str:
        """Format the zero-based index `row` as a one-based line number (text files) or row number."""
        return f"row {row + 1}" if self.line_numbers is None else f"line {self.line_numbers[row]}"

    def make_error(self, column: str, row: int, message: str) -> InputError:
        """Create an error that names the file, row, column and value. `message` states the cause and the fix."""
        value = self.frame[column].iloc[row]
        value_text = "empty" if pd.isna(value) is True else quote_value(value)
        return InputError(
            f"{self.name}, {self.format_location(row)}, column '{column}' ({value_text}): {message}"
        )


def read_table(
    source: str | Path | pd.DataFrame, *, encoding: str = "utf-8", header: Sequence[str] | None = None
) -> SourceTable:
    """Read delimited text (optionally compressed), a Parquet file or directory, or a DataFrame.

    `header` supplies the column names of a text file without a header row, and replaces the names of other sources.
    """
    if isinstance(source, pd.DataFrame):
        return _wrap_frame("the DataFrame", source, header)
    table_name = str(source)
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            return _wrap_frame(table_name, _read_parquet(table_name, path), header)
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            if file.peek(4).startswith(b"PAR1"):
                return _wrap_frame(table_name, _read_parquet(table_name, path), header)
            blocks = _decode_blocks(table_name, _open_decompressed(table_name, file, stack), encoding)
            return SourceTable(table_name, *parse_delimited_text(table_name, blocks, header))
    except FileNotFoundError:
        raise InputError(f"{table_name}: there is no such file. Check the path.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise InputError(
            f"{table_name} cannot be read: {error}. Check that the file is complete and readable."
        ) from None


def _check_memory(table_name: str, required_bytes: int, available_bytes: int) -> None:
    if required_bytes > available_bytes:
        raise InputError(
            f"{table_name} is too large for the {available_bytes / 1e9:.1f} GB of free memory. "
            "Remove unused columns, or keep only the rows of a sample of users."
        )


def _wrap_frame(table_name: str, frame: pd.DataFrame, header: Sequence[str] | None) -> SourceTable:
    """Create a `SourceTable` from `frame`, converting named index levels to columns."""
    index_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = (frame.reset_index(index_levels) if index_levels else frame).reset_index(drop=True)
    column_count = frame.shape[1]
    if header is not None:
        check_header_length(table_name, header, column_count, column_count)
    column_names = build_column_names(
        table_name, list(frame.columns) if header is None else header, column_count
    )
    frame = frame.set_axis([name or f"column {i + 1}" for i, name in enumerate(column_names)], axis=1)
    if frame.empty:
        raise InputError(f"{table_name} has no rows.")
    return SourceTable(table_name, frame)


def _read_parquet(table_name: str, path: Path) -> pd.DataFrame:
    dataset = arrow_dataset.dataset(path, format="parquet", partitioning="hive")
    if not dataset.files:
        raise InputError(f"{table_name} is a directory without Parquet files. Pass the path of a file.")
    # Arrow would use the first file's schema and silently fill columns that other files lack with nulls.
    column_sets = {frozenset(fragment.physical_schema.names) for fragment in dataset.get_fragments()}
    if len(column_sets) > 1:
        raise InputError(
            f"{table_name} contains Parquet files with different columns. Pass the path of one table."
        )
    cell_count = dataset.count_rows() * len(
        build_column_names(table_name, dataset.schema.names, len(dataset.schema))
    )
    _check_memory(table_name, cell_count * BYTES_PER_CELL, psutil.virtual_memory().available)
    table = dataset.to_table()
    # NumPy would convert integer columns with nulls to floats, which rounds long ids.
    nullable_dtypes = {
        column.type: pd.ArrowDtype(column.type)
        for column in table.columns
        if pa.types.is_integer(column.type) and column.null_count
    }
    return table.to_pandas(types_mapper=nullable_dtypes.get, date_as_object=False)


def _open_decompressed(table_name: str, file: io.BufferedReader, stack: ExitStack) -> Any:
    """Return a binary stream of the decompressed contents of `file`, to be closed by `stack`.

    The format is detected from the magic number, because browsers decompress downloads without renaming them.
    """
    magic = file.peek(8)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{table_name} {WORKBOOK_MESSAGE}")
    if magic.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = [
            member for member in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", member)
        ]
        if {"[Content_Types].xml", "mimetype"} & set(members):
            raise InputError(f"{table_name} {WORKBOOK_MESSAGE}")
        if len(members) != 1:
            raise InputError(
                f"{table_name} contains {len(members)} files. Extract the archive and pass one file."
            )
        try:
            return stack.enter_context(archive.open(members[0]))
        except RuntimeError as error:  # The archive is encrypted or uses an unsupported compression method.
            raise InputError(
                f"{table_name} cannot be extracted: {error}. Extract it with another tool."
            ) from None
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return stack.enter_context(pa.CompressedInputStream(file, "zstd"))
    for magic_pattern, module in ((rb"\x1f\x8b", gzip), (rb"BZh\d", bz2), (rb"\xfd7zXZ", lzma)):
        if re.match(magic_pattern, magic):
            return stack.enter_context(module.open(file))
    return file


def _decode_blocks(table_name: str, stream: Any, encoding: str) -> Iterator[str]:
    """Decode `stream` and yield blocks of complete lines, each line terminated by a line feed."""
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown. Try utf-8, cp1252 or utf-16.") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    # `simulation.planning.edge_list` matches the wording of this hint.
    hint = "Name the file's encoding, such as --encoding cp1252 or --encoding utf-16."
    available_bytes = psutil.virtual_memory().available
    byte_count = 0
    line_number = 1
    incomplete_line = ""
    has_more_data = True
    while has_more_data:
        block = stream.read(MAX_LINE_LENGTH)
        byte_count = byte_count + len(block)
        has_more_data = bool(block)
        _check_memory(table_name, byte_count * BYTES_PER_CHARACTER, available_bytes)
        try:
            # Remove every byte-order mark, because concatenated files have one at the start of each original file.
            text = incomplete_line + decoder.decode(block, final=not has_more_data).replace("\ufeff", "")
        except UnicodeError as error:
            offset = getattr(error, "start", 0)
            raw_bytes = getattr(error, "object", block)
            line_number += raw_bytes.count(b"\n", 0, offset)
            raise InputError(
                f"{table_name}, line {line_number}: {raw_bytes[offset : offset + 8]!r} is not {encoding}. {hint}"
            ) from None
        if "\0" in text:
            line_number += text.count("\n", 0, text.index("\0"))
            raise InputError(
                f"{table_name}, line {line_number}: the line has a null byte, so this is not {encoding} text. {hint}"
            )
        if len(text.partition("\n")[0]) > MAX_LINE_LENGTH:
            raise InputError(
                f"{table_name}, line {line_number}: the line is longer than {MAX_LINE_LENGTH:,} characters. "
                "Check that the file is a table."
            )
        split_index = text.rfind("\n") + 1
        incomplete_line = text[split_index:]
        text = text[:split_index]
        line_number += text.count("\n")
        yield text
    # The Windows `copy` command appends Ctrl-Z to concatenated files.
    yield incomplete_line.rstrip("\x1a") + "\n"
