"""The array representation of a table, on which the model is trained."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.models.population.schema.variables import ModelSchema


class EncodedTable(NamedTuple):
    """A table as arrays, with variables in schema order on the first axis and rows on the last."""

    values: np.ndarray  # (numeric variables, rows) float32 scaled values; NaN where missing.
    codes: np.ndarray  # (categorical variables, rows) level codes; -1 for a level that is not in the schema.
    present: np.ndarray  # (modalities, rows) True where the row has at least one value of the modality.

    @classmethod
    def from_table(cls, table: pd.DataFrame, schema: ModelSchema) -> "EncodedTable":
        values = np.empty((len(schema.numeric_variables), len(table)), np.float32)
        for i, numeric_variable in enumerate(schema.numeric_variables):
            values[i] = numeric_variable.get_scaled_values(table)
        codes = np.empty((len(schema.categorical_variables), len(table)), np.int32)
        for variable_codes, variable in zip(codes, schema.categorical_variables, strict=True):
            column = table[variable.name].astype(object)
            # Missing values get `missing_code`, and all rare levels get `missing_code + 1`.
            missing_code = len(variable.levels)
            indices = pd.Index([*variable.levels, *variable.rare_levels], dtype=object).get_indexer(column)
            variable_codes[:] = np.where(
                column.isna(), missing_code, np.where(indices >= missing_code, missing_code + 1, indices)
            )
        present = [
            table[schema.get_modality_columns(modality)].notna().any(axis=1)
            for modality in range(len(schema.modalities))
        ]
        return cls(values, codes, np.array(present, bool).reshape(len(present), len(table)))

    def select_rows(self, row_indices: np.ndarray) -> "EncodedTable":
        return EncodedTable._make(array[:, row_indices] for array in self)
