"""Shopper profiles as arrays, and their conversion to and from the profile table that a population models."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

# The documented column name of each array field of `ShopperProfiles`, in field order. The column names are frozen.
_ARRAY_COLUMNS = (
    "visits_per_day",
    "leaves_per_year",
    "lead",
    "hour",
    "weekday",
    "basket_lines",
    "bulk",
    "share",
    "curiosity",
    "taste",
)
# Each of these names is the prefix of a group of columns, such as "hour:0" to "hour:23", that sums to 1.
_SIMPLEX_PREFIXES = ("lead", "hour", "weekday", "share", "taste")
_COLUMNS_BY_MODALITY = {
    "shopping": ("visits_per_day", "basket_lines", "bulk", "leaves_per_year", "lead", "share"),
    "hours": ("hour", "weekday"),
    "taste": ("curiosity", "taste"),
}


class ShopperProfiles(NamedTuple):
    """The behavioural parameters and attributes of shoppers, with one row per shopper.

    Each row of a two-dimensional array sums to 1. In the profile table, such an array becomes columns named
    `prefix:label`. The order of the array fields must match `_ARRAY_COLUMNS`.
    """

    # The long-run mean visits per day. When a shopper churns, a new shopper later reuses the row, and the mean covers
    # all of the row's successive shoppers.
    visits_per_day: np.ndarray
    churn_per_year: np.ndarray  # The churn rate.
    # (shoppers, categories) distribution of the lead category, which is the category of a visit's first line. The
    # distribution applies only to the visits that are not caused by an earlier visit.
    lead_probabilities: np.ndarray
    # (shoppers, 24) distribution of visits by hour; no columns if it is the same for all.
    hour_fractions: np.ndarray
    # (shoppers, 7) distribution of visits by weekday; no columns if it is the same for all.
    weekday_fractions: np.ndarray
    basket_lines: np.ndarray  # The mean number of lines per visit.
    quantity_factor: np.ndarray  # The multiplier of a line's mean additional units (its quantity minus 1).
    # (shoppers, categories) category distribution of a visit's lines after the first.
    category_fractions: np.ndarray
    novelty_factor: np.ndarray  # The multiplier of the odds that a line does not come from habit.
    taste: np.ndarray  # (shoppers, topics) distribution over topics.
    # The user attributes that the shop can observe; `user:name` in the profile table.
    attributes: pd.DataFrame

    def to_frame(self, categories: list[str]) -> pd.DataFrame:
        """Return the profile table. `categories` supplies the labels of the per-category columns."""
        columns: dict[str, np.ndarray] = {}
        for name, values in zip(_ARRAY_COLUMNS, self[:-1], strict=True):
            if name in _SIMPLEX_PREFIXES:
                labels = categories if name in ("lead", "share") else range(values.shape[1])
                columns |= {f"{name}:{label}": values[:, k] for k, label in enumerate(labels)}
            else:
                columns[name] = values
        text_columns = [name for name, dtype in self.attributes.dtypes.items() if dtype.kind == "O"]
        attributes = self.attributes.astype(dict.fromkeys(text_columns, "category")).add_prefix("user:")
        return pd.concat([pd.DataFrame(columns, dtype=np.float32), attributes], axis=1)

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "ShopperProfiles":
        def extract_array(name: str) -> np.ndarray:
            return np.array(
                table[_select_columns(table, name) if name in _SIMPLEX_PREFIXES else name],
                np.float32,
                order="C",
            )

        attributes = table[_select_columns(table, "user")].rename(
            columns=lambda name: name.removeprefix("user:")
        )
        return cls._make([*map(extract_array, _ARRAY_COLUMNS), attributes])

    @classmethod
    def from_chunks(cls, chunks: Iterable[pd.DataFrame], row_count: int) -> "ShopperProfiles":
        """Build profiles from `chunks` with `row_count` rows in total, converting one chunk at a time."""
        arrays: list[np.ndarray] = []
        attribute_chunks = []
        start = 0
        for *chunk_arrays, attributes in map(cls.from_frame, chunks):
            arrays = arrays or [
                np.empty((row_count, *np.shape(values)[1:]), np.float32) for values in chunk_arrays
            ]
            for array, values in zip(arrays, chunk_arrays, strict=True):
                array[start : start + len(attributes)] = values
            attribute_chunks.append(attributes)
            start += len(attributes)
        return cls._make([*arrays, pd.concat(attribute_chunks)])


def group_profile_columns(table: pd.DataFrame) -> tuple[dict[str, list[str]], list[list[str]]]:
    """Return the `modalities` and `shares` arguments of `Population.fit` for the profile `table`."""
    prefixes_by_modality = {**_COLUMNS_BY_MODALITY, "demographics": ("user",)}
    modalities = {
        modality: columns
        for modality, prefixes in prefixes_by_modality.items()
        if (columns := _select_columns(table, *prefixes))
    }
    return modalities, [
        columns for prefix in _SIMPLEX_PREFIXES if (columns := _select_columns(table, prefix))
    ]


def _select_columns(table: pd.DataFrame, *prefixes: str) -> list[str]:
    """Return the column names of `table` whose text before any colon is one of `prefixes`."""
    return [column for column in table.columns if column.partition(":")[0] in prefixes]
