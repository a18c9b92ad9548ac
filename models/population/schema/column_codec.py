"""Conversion between pandas column types and the model's two variable types, numeric and categorical."""

from typing import Annotated, Any

import numpy as np
import pandas as pd
from pandas.api import types
from pydantic import Field

from footfall.core.errors import InputError
from footfall.datasets.id_prefix import find_unused_prefix
from footfall.models.population.schema.domain import ColumnDomain
from footfall.models.population.schema.stored_model import StoredModel
from footfall.models.population.schema.variables import CategoricalVariable, Level, NumericVariable

_SECONDS_PER_DAY = 86_400
# In a column with at most this many levels, a level that occurs once is assumed to be a rare category, not personal
# data. Such levels are therefore not pooled (merged into `ColumnCodec.other_level`).
_MAX_UNPOOLED_LEVELS = 20
_EPOCH = pd.Timestamp(0).as_unit("s")  # The unit is seconds, because nanoseconds overflow after 2262.


class ColumnCodec(StoredModel, frozen=True):
    """The type of one table column, with the conversions to and from the model's representation."""

    name: str
    dtype: str
    has_missing: Annotated[bool, Field(alias="has_gaps")]
    categories: list[Level] = Field(default_factory=list)
    ordered: bool = False
    # If set, this level replaces every value that is not in `categories`.
    other_level: Annotated[str | None, Field(alias="pool")] = None
    # A datetime is modelled as the time since 1970, in integer multiples of this resolution.
    resolution_seconds: Annotated[int | None, Field(alias="grain")] = None
    # An id column is not modelled. Its synthetic values are consecutive integers that start at `first_id`. If
    # `id_prefix` is set, it is prepended to each value.
    first_id: int | None = None
    id_prefix: str | None = None

    @classmethod
    def from_series(cls, column: pd.Series, is_id: bool) -> "ColumnCodec":
        fields: dict[str, Any] = {"dtype": str(column.dtype), "has_missing": bool(column.isna().any())}
        if is_id:
            fields |= _infer_id_fields(column.dropna())
        elif isinstance(column.dtype, pd.CategoricalDtype):
            fields |= {"categories": _get_categories(column).tolist(), "ordered": bool(column.cat.ordered)}
        elif types.is_datetime64_any_dtype(column):
            timestamps = column.dropna()
            fields["resolution_seconds"] = (
                _SECONDS_PER_DAY if (timestamps == timestamps.dt.normalize()).all() else 1
            )
        elif types.is_timedelta64_dtype(column) or types.is_complex_dtype(column):
            raise InputError(
                f"Column '{column.name}' must contain numbers, dates or text, got dtype {column.dtype}. "
                "Convert or drop the column."
            )
        if not is_id:
            fields |= _infer_pooling_fields(column)
        return cls(name=str(column.name), **fields)

    def encode(self, column: pd.Series) -> pd.Series:
        """Convert datetimes to numbers, and replace pooled levels with `other_level`."""
        if self.resolution_seconds:
            try:
                timestamps = pd.to_datetime(column, format="ISO8601").dt.tz_localize(None)
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"Column '{self.name}' must contain dates, as it did when the model was fitted. "
                    "Write each value like 2024-03-01, or leave it empty."
                ) from error
            return ((timestamps - _EPOCH).dt.total_seconds() / self.resolution_seconds).round()
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.rename_categories(_get_categories(column))
        if self.other_level:
            return column.astype(object).where(column.isin(self.categories) | column.isna(), self.other_level)
        return column

    def decode(self, values: Any) -> Any:
        """Convert `values`, a float array or a `pd.Categorical` of all levels, to the column's dtype."""
        if self.dtype == "category":
            levels = pd.Index(self.categories)
            codes = np.r_[levels.astype(object).get_indexer(values.categories), -1][values.codes]
            return pd.Categorical.from_codes(codes, levels, self.ordered, validate=False)
        if isinstance(values, pd.Categorical):
            level_dtype = float if self.resolution_seconds else self.dtype
            levels = pd.Series(values.categories).astype(level_dtype).array
            has_missing = bool((values.codes < 0).any())
            values = pd.Series(levels.take(values.codes, allow_fill=has_missing), dtype=levels.dtype)
            if not self.resolution_seconds:
                return values
        if self.resolution_seconds:
            timestamps = pd.Series(pd.to_datetime(np.asarray(values) * self.resolution_seconds, unit="s"))
            timezone = getattr(types.pandas_dtype(self.dtype), "tz", None)
            dst_options = {"ambiguous": np.zeros(len(timestamps), bool), "nonexistent": "shift_forward"}
            return timestamps.dt.tz_localize(timezone, **dst_options).astype(self.dtype)
        dtype = types.pandas_dtype(self.dtype)
        return values.astype(dtype, copy=False) if isinstance(dtype, np.dtype) else pd.array(values, dtype)

    def generate_ids(self, start_row: int, row_count: int) -> pd.Series:
        """Return synthetic ids for `row_count` consecutive rows of a sample, beginning at `start_row`."""
        ids = pd.Series(np.arange(start_row, start_row + row_count) + (self.first_id or 0))
        if self.id_prefix is None:
            return ids
        return (self.id_prefix + ids.astype(str)).astype(object if self.dtype == "object" else str)

    def get_domain(self, variable: NumericVariable | CategoricalVariable) -> ColumnDomain:
        """Return the domain of this column, given the `variable` that models the column."""
        is_categorical = isinstance(variable, CategoricalVariable)
        has_numeric_dtype = types.is_any_real_numeric_dtype(self.dtype)
        levels: list[Any] = (
            [*variable.levels, *variable.rare_levels]
            if isinstance(variable, CategoricalVariable)
            else variable.allowed_values
        )
        if is_categorical and not self.resolution_seconds and not (has_numeric_dtype and levels):
            return ColumnDomain(levels, 0, 0, "text", self.has_missing)
        low, high = (
            (variable.low, variable.high)
            if isinstance(variable, NumericVariable)
            else (min(levels, default=0), max(levels, default=0))
        )
        if self.resolution_seconds:
            return ColumnDomain(
                None, low * self.resolution_seconds, high * self.resolution_seconds, "date", self.has_missing
            )
        is_integer = isinstance(variable, NumericVariable) and variable.decimals == 0
        return ColumnDomain(
            levels or None, low, high, "integer" if is_integer else "number", self.has_missing
        )


def _get_categories(column: pd.Series) -> pd.Index:
    """Return the categories of `column`, as strings unless they are numbers or booleans.

    For example, the intervals that `pd.cut` produces become strings.
    """
    categories = column.cat.categories
    return categories if categories.dtype.kind in "biuf" else categories.astype(str)


def _infer_pooling_fields(column: pd.Series) -> dict[str, Any]:
    """Return the `ColumnCodec` fields that pool the levels that occur once, or {} if no pooling is needed.

    A text column with many levels, most of which occur once, may identify people. Pooling replaces the levels that
    occur once with a single level, so that the model never stores them.
    """
    if column.dtype.kind != "O":
        return {}
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]
    if len(counts) <= _MAX_UNPOOLED_LEVELS or (counts == 1).mean() <= 0.5:
        return {}
    if not any(isinstance(level, str) for level in counts.index):
        return {}
    repeated_levels = [level for level in counts.index[counts > 1] if isinstance(level, Level)]
    other_level = "(other)"
    while other_level in repeated_levels:
        other_level = f"({other_level})"
    return {"categories": [*repeated_levels, other_level], "other_level": other_level}


def fill_cells(column: pd.Series, imputed: pd.Series) -> pd.Series:
    """Return `column` with the `imputed` values substituted at the index labels of `imputed`.

    The dtype of `column` is preserved, unless the dtype cannot represent the imputed values or `column` is
    entirely missing.
    """
    if column.isna().all():
        return imputed.reindex(column.index)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(
            imputed[~imputed.isin(_get_categories(column))].dropna().unique().tolist()
        )
        codes = _get_categories(column).get_indexer(imputed)
        imputed = pd.Series(pd.Categorical.from_codes(codes, dtype=column.dtype), imputed.index)
    elif column.dtype.kind in "fO":
        imputed = imputed.astype(column.dtype)
    return pd.concat([column.drop(imputed.index), imputed]).sort_index()


def _infer_id_fields(real_ids: pd.Series) -> dict[str, Any]:
    """Return the `ColumnCodec` fields that generate ids distinct from `real_ids`."""
    if types.is_any_real_numeric_dtype(real_ids) and (real_ids.empty or real_ids.abs().max() < 2**62):
        return {"first_id": int(real_ids.max()) + 1 if len(real_ids) else 1}
    return {"first_id": 1, "id_prefix": find_unused_prefix(real_ids, "synthetic-")}


def normalize_table(table: pd.DataFrame) -> pd.DataFrame:
    """Validate `table`, and return a shallow copy.

    In the copy, object columns that contain numbers or dates are converted to a numeric or datetime dtype.
    """
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise InputError("The profile table is empty. Pass a DataFrame with at least one row and one column.")
    if table.columns.has_duplicates or not all(isinstance(name, str) for name in table):
        raise InputError("The profile table's column names must be distinct strings. Rename its columns.")
    table = table.copy(deep=False)
    for name in table.columns[table.dtypes == np.dtype(object)]:
        inferred_type = types.infer_dtype(table[name])
        if inferred_type in ("integer", "floating", "mixed-integer-float", "decimal"):
            table[name] = table[name].astype("Int64" if inferred_type == "integer" else float)
        elif inferred_type in ("date", "datetime"):
            table[name] = pd.to_datetime(table[name])
    return table
