"""Parser for delimited text: detects the separator, title rows and header, and tracks the line number of each row.

Title rows are any rows that precede the table, such as the name and date of an export.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from footfall.core.errors import InputError
from footfall.datasets.parsing.headers import build_column_names, check_header_length, quote_value
from footfall.datasets.parsing.patterns import FORMULA_PREFIX_PATTERN

MAX_LINE_LENGTH = 1 << 20  # characters
# If two separators fit a file equally well, the earlier one is chosen. The separators that rarely occur inside cells
# therefore come first.
SEPARATORS = ("\t", "::", ";", "|", ",")
UNIT_SEPARATOR = "\x1f"  # replaces "::", because CSV readers require a single-character delimiter
DATA_CELL_PATTERN = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*")  # a number or a date
# Text with the leading apostrophe that prevents a spreadsheet from evaluating it as a formula.
ESCAPED_FORMULA_PATTERN = f"^'({FORMULA_PREFIX_PATTERN})"


class DelimitedLayout(NamedTuple):
    """The structure of a delimited file, inferred from its first lines."""

    separator: str | None  # None for a file with a single column
    column_count: int
    first_row: list[str]  # the cells of the first row after any title rows
    first_row_start: int  # zero-based index of the first line of `first_row`
    first_row_stop: int  # zero-based index of the line after `first_row`
    consistent_row_fraction: float  # fraction of the rows after `first_row` that have `column_count` cells


def _is_data_row(cells: Sequence[str]) -> bool:
    """Return whether any cell is a number or a date."""
    return any(DATA_CELL_PATTERN.fullmatch(cell) for cell in cells)


def _count_used_cells(cells: Sequence[str]) -> int:
    """Return the number of cells, excluding trailing empty cells."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def _infer_layout(lines: list[str], separator: str | None, has_header: bool) -> DelimitedLayout | None:
    """Return the layout of `lines` when split at `separator`, or None if the result is not a table."""
    delimiter = separator or UNIT_SEPARATOR
    reader = csv.reader(
        (line.replace(delimiter, UNIT_SEPARATOR) for line in lines),
        delimiter=UNIT_SEPARATOR,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if separator == "::" else csv.QUOTE_MINIMAL,
    )
    rows = []
    line_ranges = []
    start = 0
    try:
        for row in reader:
            cells = [cell.replace(UNIT_SEPARATOR, delimiter).strip() for cell in row]
            if any(cells) and not lines[start].lower().startswith(("sep=", '"sep=')):
                rows.append(cells)
                line_ranges.append((start, reader.line_num))
            start = reader.line_num
    except csv.Error:
        pass  # A cell exceeds the reader's field size limit. The preceding rows are a sufficient sample.
    length_counts = Counter(len(row) for row in rows if len(row) > 1 or separator is None)
    # Reject the separator if there are too many single-cell rows for all of them to be titles.
    if not length_counts or len(rows) - length_counts.total() > max(length_counts.total(), 10):
        return None
    column_count = max(reversed(length_counts), key=length_counts.__getitem__)
    nonempty_counts = [sum(map(bool, row)) for row in rows]
    median_nonempty_count = median_low(
        count for count, row in zip(nonempty_counts, rows, strict=True) if len(row) == column_count
    )

    def is_table_start(i: int) -> bool:
        if not has_header:
            # Only two of the three conditions below are required, so that a data row is not skipped as a title.
            has_enough_values = nonempty_counts[i] >= min(2, median_nonempty_count)
            has_expected_length = len(rows[i]) == column_count
            is_data = _is_data_row(rows[i])
            return has_enough_values + has_expected_length + is_data >= 2
        if _is_data_row(rows[i]) and any(
            nonempty_counts[j] > nonempty_counts[i] and not _is_data_row(rows[j])
            for j in range(i + 1, min(i + 10, len(rows)))
        ):
            return False  # The row is a title such as "Exported,2024-01-01,".
        # The first cell of a header may be empty if the first column contains row labels.
        return (
            nonempty_counts[i] + (not rows[i][0]) >= median_nonempty_count
            and _count_used_cells(rows[i]) <= column_count
        )

    first_row_index = next(filter(is_table_start, range(len(rows))), 0)
    if (
        has_header
        and first_row_index
        and _is_data_row(rows[first_row_index])
        and nonempty_counts[first_row_index - 1] > 1
        and not _is_data_row(rows[first_row_index - 1])
    ):
        first_row_index -= 1  # The preceding row is a header that does not name every column.
    body_rows = rows[first_row_index + 1 :]
    consistent_row_fraction = (
        sum(len(row) == column_count for row in body_rows) / len(body_rows)
        if body_rows
        else float(len(rows) == 1)
    )
    return DelimitedLayout(
        separator, column_count, rows[first_row_index], *line_ranges[first_row_index], consistent_row_fraction
    )


def _detect_layout(table_name: str, sample: str, has_header: bool) -> DelimitedLayout:
    """Return the best layout of `sample`. All `SEPARATORS` are tried, unless a "sep=" line declares one."""
    lines = list(islice(io.StringIO(sample), 300))
    if re.match(r'\s*(\{\s*"|\[\s*[{\[]|<[?!]|<html)', sample):
        raise InputError(f"{table_name} looks like JSON, XML or HTML. Save the table as CSV or Parquet.")
    separator_declaration = re.match(r'"?sep=(.)', sample, re.IGNORECASE)
    candidates = (
        _infer_layout(lines, separator, has_header)
        for separator in (separator_declaration.groups() if separator_declaration else SEPARATORS)
    )
    layouts = [layout for layout in candidates if layout]
    if not layouts and (single_column_layout := _infer_layout(lines, None, has_header)):
        return single_column_layout
    if not layouts:
        raise InputError(f"{table_name} is empty.")

    def score_layout(layout: DelimitedLayout) -> tuple[bool, float, int]:
        has_valid_header = (
            has_header and layout.consistent_row_fraction > 0.5 and not _is_data_row(layout.first_row)
        )
        return has_valid_header, layout.consistent_row_fraction, -layout.first_row_start

    return max(layouts, key=score_layout)


def parse_delimited_text(
    table_name: str, blocks: Iterator[str], header: Sequence[str] | None
) -> tuple[pd.DataFrame, str | None, np.ndarray]:
    """Parse `blocks` of complete lines. Return the cells as text, the separator and the line number of each row.

    `header` supplies the column names of a file without a header row. Empty rows and repeated header rows are dropped.
    """
    sample = "".join(islice(blocks, 3))
    layout = _detect_layout(table_name, sample, has_header=header is None)
    if header is not None:
        check_header_length(table_name, header, _count_used_cells(layout.first_row), layout.column_count)
    elif _is_data_row(layout.first_row):
        quoted_row = quote_value((layout.separator or "").join(layout.first_row))
        # `shock_curves` and `simulation.planning.edge_list` match the wording of this message.
        raise InputError(
            f"{table_name}, line {layout.first_row_start + 1}: {quoted_row} looks like data, not column names. "
            "Name the columns in order, such as --header user,item,time."
        )
    header_cells = (
        [re.sub(ESCAPED_FORMULA_PATTERN, r"\1", cell) for cell in layout.first_row]
        if header is None
        else header
    )
    column_names = build_column_names(
        table_name, header_cells, max(layout.column_count, _count_used_cells(header_cells))
    )
    skipped_line_count = layout.first_row_stop if header is None else layout.first_row_start
    body_blocks = chain(sample.split("\n", skipped_line_count)[skipped_line_count:], blocks)
    columns, line_numbers = _parse_columns(
        table_name, body_blocks, layout, len(column_names), skipped_line_count
    )

    is_empty = np.ones(len(line_numbers), bool)
    is_repeated_header = np.ones(len(line_numbers), bool)
    for column_name, column in zip(column_names, columns, strict=True):
        is_empty &= column.is_null().to_numpy()
        if column_name and is_repeated_header.any():
            is_repeated_header &= pc.equal(column, column_name).fill_null(False).to_numpy()
    row_mask = ~(is_empty | is_repeated_header)
    if not row_mask.any():
        raise InputError(f"{table_name} has a header but no rows.")
    array_by_name = {}
    for i, column_name in enumerate(column_names):
        column = columns.pop(0)
        if i >= len(header_cells) and column.null_count < len(column):
            # Row labels or unquoted decimal commas have shifted cells into the wrong columns.
            row = pc.index(column.is_valid(), True).as_py()
            raise InputError(
                f"{table_name}, line {line_numbers[row]}: cell {i + 1} contains {quote_value(column[row])}, but the "
                f"header has {len(header_cells)} names. Name every column, and quote cells that contain the separator."
            )
        if column_name or column.null_count < len(column):
            filtered_column = column if row_mask.all() else column.filter(row_mask)
            array_by_name[column_name or f"column {i + 1}"] = pd.arrays.ArrowExtensionArray(filtered_column)
    pa.default_memory_pool().release_unused()
    return pd.DataFrame(array_by_name, copy=False), layout.separator, line_numbers[row_mask]


def _parse_columns(
    table_name: str,
    body_blocks: Iterator[str],
    layout: DelimitedLayout,
    column_count: int,
    skipped_line_count: int,
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """Return the trimmed text columns (null for empty cells) and the line number at which each row starts.

    `skipped_line_count` is the number of lines in the file before `body_blocks`.
    """
    separator = UNIT_SEPARATOR if layout.separator in (None, "::") else str(layout.separator)
    blank_row_numbers: list[int] = []
    ragged_rows: list[Any] = []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.replace(separator, "").strip(' \t"'):
            blank_row_numbers.append(row.number)
        elif not ragged_rows:
            ragged_rows.append(row)
        else:
            return "error"
        return "skip"

    sink = pa.BufferOutputStream()
    sink.write(b"\n")  # Arrow rejects empty input. The caller drops the resulting empty row.
    for block in body_blocks:
        sink.write((block.replace("::", UNIT_SEPARATOR) if layout.separator == "::" else block).encode())
    buffer = sink.getvalue()
    placeholder_names = [str(i) for i in range(column_count)]
    try:
        columns = arrow_csv.read_csv(
            pa.BufferReader(buffer),
            # Arrow reports row numbers only when threading is disabled.
            arrow_csv.ReadOptions(
                column_names=placeholder_names, use_threads=False, block_size=4 * MAX_LINE_LENGTH
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=layout.separator != "::" and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(placeholder_names, pa.string()), check_utf8=False
            ),
        ).columns
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise InputError(
                f"{table_name} has a quotation mark that is never closed. Close or remove it."
            ) from None
    if ragged_rows:
        row = ragged_rows[0]
        # Arrow's row number differs from the line number if cells contain line breaks, so search for the row's text.
        body_bytes = buffer.to_pybytes()
        row_bytes = f"\n{row.text}\n".encode()
        offset = body_bytes.find(row_bytes)
        line_number = skipped_line_count + (
            body_bytes.count(b"\n", 0, offset + 1) if offset >= 0 else row.number - 1
        )
        raise InputError(
            f"{table_name}, line {line_number}: {quote_value(row.text.replace(UNIT_SEPARATOR, '::'))} has "
            f"{row.actual_columns} cells where {column_count} are expected. "
            "Correct the row, and quote cells that contain the separator."
        )
    del sink, buffer

    newline_counts = np.zeros(len(columns[0]), np.int32)
    line_numbers = np.delete(
        np.arange(
            skipped_line_count,
            skipped_line_count + len(newline_counts) + len(blank_row_numbers),
            dtype=np.int32,
        ),
        np.array(blank_row_numbers, int) - 1,
    )
    # For each column that contains line breaks: the first row that `_find_embedded_rows` selects, or -1 if none.
    first_match_rows = []
    for i, column in enumerate(columns):
        if _contains_bytes(column, b"\n"):
            newline_counts += pc.count_substring(column, "\n").to_numpy()
            first_match_rows.append(
                pc.index(_find_embedded_rows(column, separator, column_count), True).as_py()
            )
        if _contains_bytes(column, b' "'):  # Arrow treats a quotation mark after a space as literal text.
            column = pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1")
        if _contains_bytes(column, b"'"):
            column = pc.replace_substring_regex(column, ESCAPED_FORMULA_PATTERN, r"\1")
        column = pc.utf8_trim_whitespace(column)
        is_empty = pc.equal(pc.binary_length(column), 0)
        columns[i] = pc.if_else(is_empty, None, column) if pc.any(is_empty).as_py() else column
    line_numbers += np.cumsum(newline_counts, dtype=np.int32) - newline_counts
    if unclosed_quote_rows := [row for row in first_match_rows if row >= 0]:
        raise InputError(
            f"{table_name}, line {line_numbers[min(unclosed_quote_rows)]}: a quotation mark is not closed, so the "
            "following rows would be parsed as one cell. Close or remove it."
        )
    return columns, line_numbers


def _contains_bytes(column: pa.ChunkedArray, substring: bytes) -> bool:
    """Search the raw data buffers of `column` for `substring`, which is faster than searching cell by cell."""
    return any(substring in chunk.buffers()[2].to_pybytes() for chunk in column.chunks)


def _find_embedded_rows(column: pa.ChunkedArray, separator: str, column_count: int) -> pa.ChunkedArray:
    """Return a mask of the cells that appear to contain table rows, which indicates an unclosed quotation mark.

    A cell is selected if the text after its first line break satisfies two conditions: it has a line with as many
    separators as a complete row, and it has a field that is a number or a date.
    """
    delimiter = f"\\x{ord(separator):02x}"
    full_row_pattern = (
        rf"\n([^\n{delimiter}]*{delimiter}){{{max(column_count - 1, 1)}}}[^\n{delimiter}]*(\n|$)"
    )
    data_field_pattern = rf"\n([^\n]*{delimiter})?{DATA_CELL_PATTERN.pattern}({delimiter}|\n|$)"
    return pc.and_(
        pc.match_substring_regex(column, full_row_pattern),
        pc.match_substring_regex(column, data_field_pattern),
    )
