"""Writer for files of synthetic rows.

A file of synthetic rows has the same columns as the user's source table, so the columns do not show whether a file is
safe to overwrite. Instead, the signature (size and modification time) of each written file is recorded in the cache
directory. An existing file is overwritten only if it matches its recorded signature.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from footfall.core.filesystem import atomic_directory_write, get_cache_directory
from footfall.datasets.writers.table_writer import TableWriter, check_table_output_path


def check_synthetic_output_path(path: Path) -> None:
    """Reject `path` if its format is unsupported, or if it exists and is not an unmodified synthetic file."""
    with suppress(OSError):
        if _get_signature_path(path).read_text() == _compute_file_signature(path):
            return
    check_table_output_path(path, columns=())


def save_synthetic_rows(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    """Write `chunks` to `path` atomically, one chunk at a time. `chunks` must yield at least one DataFrame."""
    tables = (_convert_to_arrow(chunk, path.suffix.lower() == ".csv") for chunk in chunks)
    first_table = next(tables)
    with atomic_directory_write(path.parent, marker_name=path.name) as temp_directory:
        with closing(TableWriter(temp_directory / path.name, first_table.schema)) as writer:
            for table in chain([first_table], tables):
                writer.write(table.cast(first_table.schema))
        # Check again, because another file may have been created at `path` during a long sampling run.
        check_synthetic_output_path(path)
    with suppress(OSError):
        _get_signature_path(path).parent.mkdir(parents=True, exist_ok=True)
        _get_signature_path(path).write_text(_compute_file_signature(path))


def _get_signature_path(path: Path) -> Path:
    return get_cache_directory() / "written" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def _compute_file_signature(path: Path) -> str:
    stat_result = path.stat()
    return f"{stat_result.st_size} {stat_result.st_mtime_ns}"


def _convert_to_arrow(chunk: pd.DataFrame, is_csv: bool) -> pa.Table:
    """Convert `chunk` to an Arrow table.

    Object columns with mixed types or without values are converted to strings. If `is_csv` is true, datetime columns
    are converted to strings too.
    """
    string_columns = {}
    for name, values in chunk.items():
        levels = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values
        # Arrow requires one type per column, and cannot infer a type for a column that is empty in this chunk.
        is_ambiguous = levels.dtype == object and pd.api.types.infer_dtype(levels).startswith(
            ("mixed", "empty")
        )
        # Unlike Arrow, pandas omits the time of day when it formats a column that has only dates.
        if is_ambiguous or (is_csv and values.dtype.kind == "M"):
            string_columns[name] = values.astype("string")
    if string_columns:
        chunk = pd.DataFrame({name: string_columns.get(name, chunk[name]).array for name in chunk})
    return pa.Table.from_pandas(chunk, preserve_index=False, nthreads=1)
