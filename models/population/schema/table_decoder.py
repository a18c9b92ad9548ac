"""Conversion of the model's arrays to table columns with the original scale, range and precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.schema.variables import ModelSchema, NumericSchema, NumericVariable


class TableDecoder:
    """Converts an `EncodedTable` to float arrays (numeric variables) and categoricals (all other variables)."""

    def __init__(self, schema: ModelSchema) -> None:
        self._schema = schema
        self._categorical_dtypes = [
            pd.CategoricalDtype(pd.Index([*variable.levels, *variable.rare_levels], dtype=object))
            for variable in schema.categorical_variables
        ]
        self._rare_level_cdfs = [
            np.cumsum(variable.rare_counts) / max(sum(variable.rare_counts), 1)
            for variable in schema.categorical_variables
        ]

    def decode_columns(self, encoded_table: EncodedTable, uniform_noise: np.ndarray) -> dict[str, Any]:
        """Return a mapping from column name to decoded values.

        If a modality is absent from a row, all of its columns are missing in that row. All rare levels of a variable
        are encoded by a single code. `uniform_noise` (categorical variables, rows) is used to replace that code with a
        rare level, sampled in proportion to its count in the training table.
        """
        schema = self._schema
        columns = dict[str, Any]()
        columns |= decode_numeric_columns(encoded_table.values, schema)
        for numeric_variable in schema.numeric_variables:
            if schema.is_optional[numeric_variable.modality]:
                columns[numeric_variable.name][~encoded_table.present[numeric_variable.modality]] = np.nan
        for i, variable in enumerate(schema.categorical_variables):
            codes = encoded_table.codes[i].astype(np.int32)
            common_count = len(variable.levels)
            is_missing = (codes == common_count) | ~encoded_table.present[variable.modality]
            is_rare = codes > common_count
            codes[is_rare] = common_count + np.searchsorted(
                self._rare_level_cdfs[i], uniform_noise[i, is_rare]
            )
            columns[variable.name] = pd.Categorical.from_codes(
                np.where(is_missing, -1, codes), dtype=self._categorical_dtypes[i]
            )
        return columns


def decode_numeric_columns(scaled_values: np.ndarray, schema: NumericSchema) -> dict[str, np.ndarray]:
    """Convert `scaled_values` (numeric variables, rows) to a mapping from column name to unscaled values."""
    columns: dict[str, np.ndarray] = {}
    # An amount is a numeric variable that is not in a share group, and is processed as a group of size 1. Amounts with
    # a `denominator_column` are sorted last, because their denominator must be decoded first.
    amount_order = sorted(
        range(schema.amount_count), key=lambda i: bool(schema.numeric_variables[i].denominator_column)
    )
    amount_slices = [slice(i, i + 1) for i in amount_order]
    for group in amount_slices + [slice(*bounds) for bounds in schema.share_ranges]:
        variables = schema.numeric_variables[group]
        values = scaled_values[group]
        denominator_columns = {
            variable.denominator_column for variable in variables if variable.low < variable.high
        }
        if len(denominator_columns) == 1 and (denominator_column := denominator_columns.pop()):
            denominator = columns[denominator_column]
            # Rounding the cumulative sum gives integer numerators and preserves the sum of the group.
            numerators = np.diff(
                (values.cumsum(axis=0, dtype=float) * denominator).round(), axis=0, prepend=0
            )
            values = np.where(denominator > 0, numerators / denominator.clip(min=1), values)
        decoded = _restore_scale_and_precision(values, variables, group.start >= schema.amount_count)
        columns |= {variable.name: column for variable, column in zip(variables, decoded, strict=True)}
    return columns


def _restore_scale_and_precision(
    scaled_values: np.ndarray, variables: Sequence[NumericVariable], are_shares: bool
) -> np.ndarray:
    """Undo the scaling of `scaled_values` (variables, rows), then round and clip each variable like its column."""
    values = scaled_values.astype(float)
    for column, variable in zip(values, variables, strict=True):
        if (variable.scale, variable.offset) != (1, 0):
            column[:] = column * variable.scale + variable.offset
        if len(exact_values := np.array(variable.allowed_values or variable.point_masses)):
            nearest = exact_values[np.searchsorted((exact_values[1:] + exact_values[:-1]) / 2, column)]
            tolerance = np.inf if variable.allowed_values else 1e-6 * np.abs(nearest - variable.offset)
            np.copyto(column, nearest, where=np.abs(column - nearest) <= tolerance)
        elif variable.decimals is not None:
            column.round(variable.decimals, out=column)
        column.clip(variable.low, variable.high, out=column)
    decimals = [variable.decimals for variable in variables if variable.decimals is not None]
    if are_shares and len(decimals) == len(variables):
        # Rounding changes the sum of the shares, so the residual is added to one share in each row. Among the shares
        # with the most decimals, the share with the largest margin to its bound is selected.
        residual = variables[0].scale - values.sum(axis=0)
        has_max_decimals = np.array(decimals)[:, None] == max(decimals)
        low, high = np.array([(variable.low, variable.high) for variable in variables]).T[..., None]
        margin = np.where(
            residual > 0, np.minimum(scaled_values * variables[0].scale, high - values), values - low
        )
        cell_indices = (margin * has_max_decimals).argmax(axis=0), np.arange(values.shape[1])
        values[cell_indices] = (values[cell_indices] + residual).round(max(decimals))
    return values
