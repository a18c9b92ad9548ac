"""Side tables: the optional tables of user or item attributes that are joined to a log by id."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from footfall.core.errors import InputError
from footfall.datasets.parsing.table_reader import SourceTable
from footfall.datasets.parsing.values import match_ids, parse_ids, parse_numbers, read_labels


@dataclass(frozen=True)
class SideTable:
    """A users or items table that is joined to a log.

    The methods that read a column return one value per distinct user id or item id in the log.
    """

    table: SourceTable
    key_column: str
    row_indices: np.ndarray  # the row of `table` for each id of the log, or -1
    decimal: str | None  # the decimal separator; inferred if None

    @classmethod
    def from_table(
        cls, table: SourceTable, key_column: str, log_ids: pd.Index, decimal: str | None
    ) -> "SideTable":
        """Match `log_ids` to the ids in `key_column` of `table`.

        Raise `InputError` if two rows with the same id differ, or if no id matches.
        """
        table_ids = parse_ids(table, key_column)
        codes = table_ids.cat.codes.to_numpy()
        duplicate_rows = np.flatnonzero(table_ids.duplicated(keep=False).to_numpy() & (codes >= 0))
        duplicates = table.frame.iloc[duplicate_rows].map(str).assign(**{key_column: codes[duplicate_rows]})
        conflicting_rows = duplicate_rows[
            (duplicates.duplicated(key_column) & ~duplicates.duplicated()).to_numpy()
        ]
        if len(conflicting_rows):
            raise InputError(
                f"{table.format_location(conflicting_rows[0])}: {key_column} {table_ids.iloc[conflicting_rows[0]]} "
                "occurs in an earlier row with different values. Keep one row per id."
            )
        row_by_code = np.full(len(table_ids.cat.categories) + 1, -1)
        row_by_code[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
        row_indices = row_by_code[match_ids(log_ids, table_ids.cat.categories)]
        if len(log_ids) and (row_indices < 0).all():
            table_examples, log_examples = (
                ", ".join(map(str, ids[:3])) for ids in (table_ids.cat.categories, log_ids)
            )
            raise InputError(
                f"No id in column '{key_column}' of {table.name} ({table_examples}, ...) occurs in the log "
                f"({log_examples}, ...). Pass a table with the log's ids, or omit the table."
            )
        return cls(table, key_column, row_indices, decimal)

    def read_numbers(self, column: str) -> np.ndarray:
        """Parse `column` as numbers, with NaN for ids that have no row."""
        return np.append(parse_numbers(self.table, column, self.decimal), np.nan)[self.row_indices]

    def align_labels(self, labels: pd.Series) -> pd.Series:
        """Reindex `labels` from one value per row of the table to one string per id of the log."""
        return pd.Series(labels.array.take(self.row_indices, allow_fill=True)).astype("str")

    def read_attribute(self, column: str) -> pd.Series:
        """Parse `column` as numbers if every value is numeric, and otherwise as text."""
        if self.table.frame[column].dtype.kind not in "bMm":
            with suppress(InputError):
                return pd.Series(self.read_numbers(column))
        return self.align_labels(read_labels(self.table, column))
