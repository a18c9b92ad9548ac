"""Validation of declared modalities and share groups, and assignment of the remaining columns to modalities.

A modality is a group of columns with a separate encoder and decoder. A share group is a group of columns that sum to 1
or 100 in every row.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from os.path import commonprefix

import numpy as np
import pandas as pd

from footfall.core.errors import InputError, format_suggestion
from footfall.models.population.schema.variables import are_valid_shares, infer_share_total, is_numeric_column

# While more than this many columns are unassigned, share groups become separate modalities.
_MAX_MAIN_COLUMNS = 32


def check_layout(
    table: pd.DataFrame, modalities: Mapping[str, Sequence[str]], share_groups: Sequence[Sequence[str]]
) -> None:
    """Raise `InputError` if `modalities` or `share_groups` is inconsistent with `table`."""
    for parameter, groups in (("modalities", modalities.values()), ("shares", share_groups)):
        for column, count in Counter(column for columns in groups for column in columns).items():
            if column not in table:
                raise InputError(
                    f"The {parameter} list a column '{column}' that is not in the table, or that is an id. "
                    + format_suggestion(column, table)
                )
            if count > 1:
                raise InputError(
                    f"Column '{column}' is listed {count} times in the {parameter}. List it once."
                )
    modality_by_column = {column: name for name, columns in modalities.items() for column in columns}
    for group in share_groups:
        subject = f"The columns of the share group whose first column is '{group[0]}'"
        if len({modality_by_column.get(column) for column in group}) > 1:
            raise InputError(f"{subject} belong to several modalities. Put them in one modality.")
        for column in group:
            if not is_numeric_column(table[column]):
                raise InputError(
                    f"{subject} include '{column}', which is not numeric. Convert or remove that column."
                )
        rows = table[list(group)].dropna(how="all")
        is_valid = are_valid_shares(rows.to_numpy(float, na_value=np.nan) / infer_share_total(rows))
        if not is_valid.all():
            raise InputError(
                f"{subject} are negative, partly missing or do not sum to one in row {rows.index[~is_valid][0]}. "
                "Divide each row by its sum, or leave all of its shares missing."
            )


def complete_modalities(
    table: pd.DataFrame,
    declared_modalities: Mapping[str, Sequence[str]],
    share_groups: Sequence[Sequence[str]],
) -> dict[str, list[str]]:
    """Return `declared_modalities` extended so that every column of `table` belongs to a modality.

    Two or more columns that are missing in the same rows form a modality, if those rows are at least 5% of the table.
    Share groups become separate modalities, largest first, while more than `_MAX_MAIN_COLUMNS` columns are unassigned.
    The remaining columns form the modality "main".

    "main" is not split further, because a decoder can learn exact relations within its modality, whereas the shared
    latent captures only approximate relations between modalities.
    """
    modalities = {name: list(columns) for name, columns in declared_modalities.items() if len(columns)}
    assigned_columns = {column for columns in modalities.values() for column in columns}

    def add_modality(columns: Sequence[str], name: str) -> None:
        """Add a modality. Unless `name` is "main", a common prefix of `columns` takes precedence over `name`."""
        prefix = commonprefix(list(columns)).rstrip("_:.- ") if len(columns) > 1 else ""  # noqa: RUF071
        name = prefix if len(prefix) > 2 and name != "main" else name
        while name in modalities:
            name += "+"
        modalities[name] = list(columns)
        assigned_columns.update(columns)

    missing_masks = {
        column: np.packbits(table[column].isna()) for column in table if column not in assigned_columns
    }
    pattern_counts = Counter(mask.tobytes() for mask in missing_masks.values() if mask.any())
    for pattern, count in pattern_counts.most_common():
        pattern_mask = np.frombuffer(pattern, np.uint8)
        jointly_missing = [
            column
            for column, mask in missing_masks.items()
            if column not in assigned_columns and (mask & pattern_mask == pattern_mask).all()
        ]
        if min(count, len(jointly_missing)) > 1 and np.unpackbits(pattern_mask).sum() >= 0.05 * len(table):
            add_modality(jointly_missing, "optional")
    for group in sorted(share_groups, key=len, reverse=True):
        if (
            assigned_columns.isdisjoint(group)
            and len(table.columns) - len(assigned_columns) > _MAX_MAIN_COLUMNS
        ):
            add_modality(group, "shares")
    if remaining_columns := [column for column in table if column not in assigned_columns]:
        add_modality(remaining_columns, "main")
    return modalities
