"""Selection of the user attributes for model fitting. Attributes that could identify a person are excluded."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from footfall.datasets.logs.log import OTHER_LABEL
from footfall.datasets.logs.side_tables import SideTable
from footfall.datasets.parsing.headers import normalize_name
from footfall.datasets.parsing.patterns import (
    CODE_NAME_PATTERN,
    DATE_PATTERN,
    EMAIL_PATTERN,
    IDENTIFIER_NAME_PATTERN,
    QUANTITY_NAME_PATTERN,
)
from footfall.datasets.parsing.values import match_ids, read_labels

_MAX_LEVELS = 256  # the maximum number of distinct values per attribute that the population model supports
_MIN_USERS_PER_LEVEL = 5
_PERSONAL_DATA_NAME_PATTERN = re.compile(
    rf"{IDENTIFIER_NAME_PATTERN.pattern}|^(lat|lon|lng|dob)$|birth(day|date)|(lat|long)itude|date$"
)
_USER_REFERENCE_NAME_PATTERN = re.compile(
    r"(by|referrer|sponsor|buyer|seller|owner|user|customer|member)(id|no|number)?$"
)


def select_user_attributes(
    user_table: SideTable, user_indices: np.ndarray, user_ids: pd.Index, reserved_columns: Collection[str]
) -> tuple[pd.DataFrame, str]:
    """Return the non-identifying attributes of the users at `user_indices`, and a description for the parse report.

    `user_indices` are indices into `user_ids`. The key column and `reserved_columns` are skipped. Rare levels of a text
    attribute are merged into `OTHER_LABEL`, or become missing if the merged level is still rare.
    """
    attributes = {}
    notes = []
    for column in user_table.table.frame.columns.drop([user_table.key_column, *reserved_columns]):
        code_name_match = CODE_NAME_PATTERN.search(normalize_name(column))
        values = (
            user_table.align_labels(read_labels(user_table.table, column))
            if code_name_match
            else user_table.read_attribute(column)
        )
        values = values.iloc[user_indices].reset_index(drop=True)
        exclusion_reason = (
            "reserved column name"
            if column == "user"
            else _find_exclusion_reason(normalize_name(column), values.dropna())
        )
        if not exclusion_reason and contains_user_ids(column, values, user_ids):
            exclusion_reason = "customer ids"
        if exclusion_reason:
            notes.append(f"excluded {column} ({exclusion_reason})")
            continue
        if values.dtype.kind != "f" and (is_rare := _compute_rare_level_mask(values)).any():
            values = values.mask(is_rare, OTHER_LABEL)
            values = values.mask(_compute_rare_level_mask(values))
            notes.append(f"pooled the levels of {column} with fewer than {_MIN_USERS_PER_LEVEL} users")
        attributes[column] = values
    coverage = (
        f"{', '.join(attributes) or 'none'} for {(user_table.row_indices[user_indices] >= 0).sum():,} "
        f"of {len(user_indices):,} users"
    )
    return pd.DataFrame(attributes, index=range(len(user_indices))), "; ".join([coverage, *notes])


def contains_user_ids(column: str, values: pd.Series, user_ids: pd.Index) -> bool:
    """Return whether the `values` of `column` refer to `user_ids`, such as a user's referrer or an item's buyer."""
    unique_values = pd.Index(values.dropna().unique())
    if unique_values.empty:
        return False
    is_user_id = match_ids(unique_values, user_ids) >= 0
    if _USER_REFERENCE_NAME_PATTERN.search(normalize_name(column)):
        return bool(is_user_id.any())
    # If the user ids are small integers, values such as ages and sizes match them by coincidence.
    numeric_ids = pd.to_numeric(user_ids, errors="coerce")
    is_conclusive = not (numeric_ids < 10_000).any() and not QUANTITY_NAME_PATTERN.search(
        normalize_name(column)
    )
    return bool(is_conclusive and is_user_id.mean() > 0.5)


def _find_exclusion_reason(normalized_name: str, values: pd.Series) -> str | None:
    """Return the reason to exclude the column with the non-missing `values`, or None if it is usable."""
    level_count = values.nunique()
    if len(values) < _MIN_USERS_PER_LEVEL:
        return "nearly empty"
    # A binary column such as email_opt_in cannot identify a person.
    if _PERSONAL_DATA_NAME_PATTERN.search(normalized_name) and level_count > 2:
        return "personal data"
    if values.dtype.kind == "f":
        # Ids are nearly unique, or have at least eight digits like phone and account numbers.
        is_id_like = level_count > 0.9 * len(values) or values.median() >= 1e7
        return (
            "looks like an id"
            if is_id_like and (values % 1 == 0).all() and not QUANTITY_NAME_PATTERN.search(normalized_name)
            else None
        )
    if values.str.match(f"{DATE_PATTERN}|{EMAIL_PATTERN}").mean() > 0.5:
        return "dates or e-mail addresses"
    is_rare = _compute_rare_level_mask(values)
    if is_rare.mean() > 0.5:
        return "nearly unique"
    return f"over {_MAX_LEVELS} levels" if values[~is_rare].nunique() + is_rare.any() > _MAX_LEVELS else None


def _compute_rare_level_mask(values: pd.Series) -> pd.Series:
    """Return a mask of the `values` that occur fewer than `_MIN_USERS_PER_LEVEL` times."""
    return values.map(values.value_counts()) < _MIN_USERS_PER_LEVEL
