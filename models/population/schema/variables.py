"""The model schema, which describes each modelled column as a numeric or a categorical variable.

A numeric variable is either a share, which belongs to a group that sums to 1 or 100 in every row, or an
amount, which belongs to no such group.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pandas.api import types
from pydantic import Field

from footfall.core.errors import InputError
from footfall.models.population.schema.stored_model import StoredModel

MAX_MODEL_COLUMNS = 1024
MAX_MODALITY_COLUMNS = 512
MAX_TOTAL_LEVELS = 4096
# Each variable has at most this many common levels. Its remaining (rare) levels are merged into one network output.
MAX_COMMON_LEVELS = 128
# A numeric column is categorical if it has at most this many distinct values, and the mean number of rows per
# distinct value is at least 3.
MAX_CATEGORICAL_VALUES = 12
MAX_DISCRETE_VALUES = 2000  # This limits the lengths of `allowed_values` and `point_masses`.
_MAX_DENOMINATOR_CANDIDATES = 8
SHARE_TOLERANCE = 0.01  # The minimum tolerance for the deviation of the sum of rounded shares from 1.

Level = bool | int | float | str


class NumericVariable(StoredModel, frozen=True):
    """A numeric column. The model works with the scaled value `(value - offset) / scale`."""

    name: str
    modality: int  # The index of the modality.
    low: float  # The minimum of the column, unscaled.
    high: float  # The maximum of the column, unscaled.
    offset: Annotated[float, Field(alias="origin")] = 0
    scale: Annotated[float, Field(alias="unit")] = 1
    # The fewest decimal digits that represent every value exactly, or None if more than 6 are needed.
    decimals: int | None = None
    # All distinct values of a discrete column; empty for other columns. A column is discrete if a new row is unlikely
    # to have a value that the training table does not contain.
    allowed_values: Annotated[list[float], Field(alias="steps")] = Field(default_factory=list)
    # The values that occur more than once, if the column is not discrete and `decimals` is None. Decoding uses them to
    # restore the digits that the conversion to float32 loses.
    point_masses: Annotated[list[float], Field(alias="piles")] = Field(default_factory=list)
    # The name of a count column whose product with this variable is always an integer. For example, if the visit count
    # is 3, a fraction of the visits must be a multiple of 1/3.
    denominator_column: Annotated[str | None, Field(alias="per")] = None

    def get_scaled_values(self, table: pd.DataFrame) -> np.ndarray:
        return (table[self.name].to_numpy(float, na_value=np.nan) - self.offset) / self.scale


class CategoricalVariable(StoredModel, frozen=True):
    """A categorical column.

    There is one code for each of the common `levels`, followed by one code for a missing value and, if there
    are `rare_levels`, one code for all of them.
    """

    name: str
    modality: int  # The index of the modality.
    levels: list[Level]
    rare_levels: Annotated[list[Level], Field(alias="rare")] = Field(default_factory=list)
    rare_counts: list[int] = Field(default_factory=list)  # The number of training rows with each rare level.

    @property
    def code_count(self) -> int:
        return len(self.levels) + 1 + bool(self.rare_levels)


class NumericSchema(StoredModel, frozen=True):
    """A list of numeric variables, in which `amount_count` amounts precede the share groups."""

    numeric_variables: Annotated[list[NumericVariable], Field(alias="numbers")]
    amount_count: Annotated[int, Field(alias="amounts")]
    # The (start, stop) indices of each share group in `numeric_variables`.
    share_ranges: Annotated[list[tuple[int, int]], Field(alias="shares")]


class EmbeddingSpec(NumericSchema, frozen=True):
    """The numeric variables of one modality that are replaced by the embedding columns `dimension_names`."""

    dimension_names: Annotated[list[str], Field(alias="dimensions")]


class ModelSchema(NumericSchema, frozen=True):
    """All variables and modalities of the network."""

    modalities: list[str]
    # For each modality, whether some training row has no value in any of its columns.
    is_optional: Annotated[list[bool], Field(alias="optional")]
    categorical_variables: Annotated[list[CategoricalVariable], Field(alias="labels")]

    def get_modality_columns(self, modality: int) -> list[str]:
        return [
            variable.name
            for variables in (self.numeric_variables, self.categorical_variables)
            for variable in variables
            if variable.modality == modality
        ]


def infer_schema(
    table: pd.DataFrame, modalities: Mapping[str, Sequence[str]], share_groups: Sequence[Sequence[str]]
) -> ModelSchema:
    """Infer the schema of `table`, whose `modalities` and `share_groups` have passed `check_layout`."""
    modality_by_column = {
        column: modality for modality, columns in enumerate(modalities.values()) for column in columns
    }
    for name, columns in modalities.items():
        if len(columns) > MAX_MODALITY_COLUMNS or len(modality_by_column) > MAX_MODEL_COLUMNS:
            raise InputError(
                f"The table has {len(modality_by_column):,} columns, {len(columns):,} of them in modality "
                f"'{name}'; the limits are {MAX_MODEL_COLUMNS:,} in total and {MAX_MODALITY_COLUMNS} per "
                "modality. Compress wide modalities with --embed 32."
            )
    share_columns = [column for group in share_groups for column in group]
    non_share_columns = [
        column for columns in modalities.values() for column in columns if column not in share_columns
    ]
    amount_columns = [
        column
        for column in non_share_columns
        if is_numeric_column(table[column]) and not _has_low_cardinality(table[column])
    ]
    categorical_columns = [column for column in non_share_columns if column not in amount_columns]
    levels_per_column = MAX_TOTAL_LEVELS // 2 // max(len(categorical_columns), 1)
    max_common_levels = int(np.clip(levels_per_column, MAX_CATEGORICAL_VALUES, MAX_COMMON_LEVELS))
    categorical_variables = [
        _infer_categorical_variable(table[column], modality_by_column[column], max_common_levels)
        for column in categorical_columns
    ]
    if sum(variable.code_count for variable in categorical_variables) > MAX_TOTAL_LEVELS:
        raise InputError(
            f"The table's {len(categorical_variables):,} categorical columns (text, or numbers with few "
            f"distinct values) have over {MAX_TOTAL_LEVELS:,} common levels in total. Drop some columns, or "
            "compress the numeric ones with --embed 32."
        )
    return ModelSchema(
        modalities=list(modalities),
        is_optional=[bool(table[list(columns)].isna().all(axis=1).any()) for columns in modalities.values()],
        categorical_variables=categorical_variables,
        **infer_numeric_fields(table, amount_columns, share_groups, modality_by_column),
    )


def infer_numeric_fields(
    table: pd.DataFrame,
    amount_columns: list[str],
    share_groups: Sequence[Sequence[str]],
    modality_by_column: Mapping[str, int],
) -> dict[str, Any]:
    """Return the `NumericSchema` fields that describe the `amount_columns` and `share_groups` of `table`."""
    variables = [_infer_numeric_variable(table[name], modality_by_column[name]) for name in amount_columns]
    for group in share_groups:
        share_fields = {
            "offset": 0.0,
            "scale": infer_share_total(table[list(group)]),
            "allowed_values": [],
            "point_masses": [],
        }
        variables += [
            _infer_numeric_variable(table[name], modality_by_column[name]).model_copy(update=share_fields)
            for name in group
        ]
    count_columns = [
        variable.name
        for variable in variables[: len(amount_columns)]
        if variable.decimals == 0 and variable.low >= 0
    ][:_MAX_DENOMINATOR_CANDIDATES]
    sample = table.iloc[:: 1 + len(table) // 1000]
    variables = [
        variable.model_copy(update={"denominator_column": _find_denominator(sample, variable, count_columns)})
        for variable in variables
    ]
    group_offsets = np.cumsum([len(amount_columns), *map(len, share_groups)]).tolist()
    return {
        "numeric_variables": variables,
        "amount_count": len(amount_columns),
        "share_ranges": list(pairwise(group_offsets)),
    }


def _find_denominator(table: pd.DataFrame, variable: NumericVariable, count_columns: list[str]) -> str | None:
    """Return the first of `count_columns` whose product with `variable` is always an integer, or None."""
    if variable.decimals == 0 or variable.offset:
        return None
    for name in count_columns:
        ratio = variable.get_scaled_values(table)
        count = table[name].to_numpy(float, na_value=np.nan)
        tolerance = count * (0.51 * 10.0 ** -(variable.decimals or 7) / variable.scale + 1e-7 * np.abs(ratio))
        is_informative = (tolerance < 0.1) & (count > 0) & (ratio % 1 > 0)
        error = np.abs(ratio * count - np.round(ratio * count))
        # A row is informative if its product could be detectably non-integer. At least 30 such rows are required, so
        # that a match by coincidence is unlikely.
        if is_informative.sum() >= 30 and (error <= tolerance)[is_informative].all():
            return name
    return None


def is_numeric_column(column: pd.Series) -> bool:
    return types.is_any_real_numeric_dtype(column)


def _exceeds_float_precision(column: pd.Series) -> bool:
    """Return whether `column` contains integers beyond the range that float64 represents exactly."""
    return column.dtype.kind in "iu" and bool((np.abs(column.dropna().to_numpy(float)) > 2**53).any())


def _has_low_cardinality(column: pd.Series) -> bool:
    """Return whether the numeric `column` has few enough distinct values to be modelled as categorical."""
    return column.nunique() <= min(
        np.inf if _exceeds_float_precision(column) else MAX_CATEGORICAL_VALUES, max(1, column.count() / 3)
    )


def infer_share_total(group: pd.DataFrame) -> float:
    """Return the row sum of the share columns in `group`: 1 for fractions, or 100 for percentages."""
    return 100.0 if group.sum(axis=1).max() > 50 else 1.0


def are_valid_shares(values: np.ndarray) -> np.ndarray:
    """Return, for each row of `values` (rows, shares), whether the row is non-negative and sums to 1.

    The tolerance allows for shares that were rounded to two decimals.
    """
    tolerance = max(SHARE_TOLERANCE, min(0.005 * values.shape[1], 0.06)) + 1e-6
    return (values >= 0).all(axis=1) & (np.abs(values.sum(axis=1) - 1) <= tolerance)


def _infer_numeric_variable(column: pd.Series, modality: int) -> NumericVariable:
    values = column.dropna().to_numpy(float) if column.notna().any() else np.zeros(1)
    if np.abs(values).max() > 1e30:
        raise InputError(
            f"Column '{column.name}' has a value that is infinite or exceeds 1e30 in magnitude. "
            "Replace the value or leave it missing."
        )
    distinct_values, counts = np.unique(values, return_counts=True)
    low = distinct_values[0]
    high = distinct_values[-1]
    if _exceeds_float_precision(column):
        # The conversion to float may have rounded the bounds outward, even beyond the range of the dtype.
        low = np.nextafter(low, high) if int(low) < int(column.min()) else low
        high = np.nextafter(high, -np.inf) if int(high) > int(column.max()) else high
    roundings = (np.round(distinct_values, digit_count) for digit_count in range(7))
    tolerance = 1e-7 if column.dtype == np.float32 else 1e-12
    is_lossless = [np.allclose(rounded, distinct_values, rtol=tolerance, atol=0) for rounded in roundings]
    decimals = is_lossless.index(True) if any(is_lossless) else None
    # By the Good-Turing estimate, the fraction of values that occur once is the probability of an unseen value.
    is_discrete = len(distinct_values) <= MAX_DISCRETE_VALUES and (counts == 1).sum() <= 0.02 * len(values)
    repeated_values = distinct_values[np.argsort(-counts, kind="stable")][: (counts > 1).sum()]
    needs_point_masses = decimals is None and not is_discrete
    return NumericVariable(
        name=str(column.name),
        modality=modality,
        low=low,
        high=high,
        # Without an offset, float32 could not resolve a narrow range that is far from zero.
        offset=low if abs(low) > 10 * (high - low) else 0,
        decimals=decimals,
        allowed_values=distinct_values.tolist() if is_discrete else [],
        point_masses=np.sort(repeated_values[:MAX_DISCRETE_VALUES]).tolist() if needs_point_masses else [],
    )


def _infer_categorical_variable(
    column: pd.Series, modality: int, max_common_levels: int
) -> CategoricalVariable:
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    levels = [level.item() if isinstance(level, np.generic) else level for level in counts.index.tolist()]
    if not all(isinstance(level, Level) for level in levels):
        raise InputError(
            f"Column '{column.name}' contains values that are neither numbers nor text. "
            "Convert or drop the column."
        )
    if is_numeric_column(column):
        _infer_numeric_variable(column, modality)  # The call rejects infinite and very large values.
    return CategoricalVariable(
        name=str(column.name),
        modality=modality,
        levels=levels[:max_common_levels],
        rare_levels=levels[max_common_levels:],
        rare_counts=counts.tolist()[max_common_levels:],
    )
