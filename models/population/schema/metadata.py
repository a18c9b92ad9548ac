"""The contents of population.json: the table layout, the model schema and the assessment report."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field

from footfall.core.errors import InputError, format_suggestion
from footfall.models.population.schema.column_codec import ColumnCodec
from footfall.models.population.schema.column_roles import find_id_columns, find_share_groups
from footfall.models.population.schema.domain import ColumnDomain
from footfall.models.population.schema.modalities import check_layout, complete_modalities
from footfall.models.population.schema.stored_model import StoredModel
from footfall.models.population.schema.variables import (
    CategoricalVariable,
    EmbeddingSpec,
    ModelSchema,
    NumericVariable,
    infer_numeric_fields,
    is_numeric_column,
)

MAX_INPUT_COLUMNS = 20_000


class TableLayout(StoredModel, frozen=True):
    """The columns of the user's table and their grouping.

    The network's input omits the id columns, and replaces each of the `embedded_groups` with its embedding.
    """

    columns: list[ColumnCodec]
    modalities: dict[str, list[str]]
    share_groups: Annotated[list[list[str]], Field(alias="shares")]
    embedded_groups: Annotated[list[EmbeddingSpec], Field(alias="compressed")]

    @classmethod
    def from_table(
        cls,
        table: pd.DataFrame,
        modalities: Mapping[str, Sequence[str]],
        shares: Sequence[Sequence[str]] | None,
        ids: Sequence[str] | None,
        embedding_dim: int | None,
    ) -> "TableLayout":
        """Validate the declared `modalities`, `shares` and `ids`, and infer whatever is not declared.

        If a modality has more than `embedding_dim` numeric columns, those columns are compressed into an embedding with
        `embedding_dim` dimensions.
        """
        if len(table.columns) > MAX_INPUT_COLUMNS:
            raise InputError(
                f"The table has {len(table.columns):,} columns, and the limit is {MAX_INPUT_COLUMNS:,}. "
                "Drop some columns."
            )
        ids = [ids] if isinstance(ids, str) else ids
        for name in set(ids or ()) - set(table):
            raise InputError(
                f"The table has no column '{name}' to use as an id. {format_suggestion(name, table)}"
            )
        declared_columns = {column for members in modalities.values() for column in members}
        if ids is None:
            ids = [name for name in find_id_columns(table) if name not in declared_columns]
        codecs = [ColumnCodec.from_series(table[name], name in ids) for name in table]
        encoded_frame = _encode_columns(table, codecs)
        if encoded_frame.empty:
            raise InputError(
                f"Every column is an id ({', '.join(ids)}), so there is nothing to learn. "
                "Add columns that are not ids."
            )
        share_groups = [
            list(group)
            for group in (find_share_groups(encoded_frame) if shares is None else shares)
            if len(group)
        ]
        if shares is None:  # Discard the detected groups that conflict with the declared modalities.
            modality_by_column = {column: name for name, members in modalities.items() for column in members}
            share_groups = [
                group
                for group in share_groups
                if len({modality_by_column.get(column) for column in group}) == 1
            ]
        check_layout(encoded_frame, modalities, share_groups)
        all_modalities = complete_modalities(encoded_frame, modalities, share_groups)
        embedded_groups = []
        for modality, (name, members) in enumerate(all_modalities.items()):
            numeric_columns = [column for column in members if is_numeric_column(encoded_frame[column])]
            if (
                embedding_dim
                and len(numeric_columns) > embedding_dim
                and encoded_frame[numeric_columns].notna().any(axis=None)
            ):
                modality_shares = [group for group in share_groups if group[0] in numeric_columns]
                amount_columns = sorted(
                    set(numeric_columns).difference(*modality_shares), key=encoded_frame.columns.get_loc
                )
                numeric_fields = infer_numeric_fields(
                    encoded_frame, amount_columns, modality_shares, dict.fromkeys(numeric_columns, modality)
                )
                # The NUL separator avoids collisions with the names of the user's columns.
                dimension_names = [f"{name}\0{k}" for k in range(embedding_dim)]
                embedded_groups.append(EmbeddingSpec(dimension_names=dimension_names, **numeric_fields))
        return cls(
            columns=codecs,
            modalities=all_modalities,
            share_groups=share_groups,
            embedded_groups=embedded_groups,
        )

    def encode_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Drop the id columns of `table`, and apply `ColumnCodec.encode` to the other columns."""
        return _encode_columns(table, self.columns)

    def get_model_groups(self) -> tuple[dict[str, list[str]], list[list[str]]]:
        """Return the modalities and share groups after embedding dimensions replace the embedded columns."""
        embedded_columns = {
            variable.name for spec in self.embedded_groups for variable in spec.numeric_variables
        }
        modality_columns = [
            [column for column in members if column not in embedded_columns]
            for members in self.modalities.values()
        ]
        for spec in self.embedded_groups:
            modality_columns[spec.numeric_variables[0].modality] += spec.dimension_names
        share_groups = [group for group in self.share_groups if group[0] not in embedded_columns]
        return dict(zip(self.modalities, modality_columns, strict=True)), share_groups


class PopulationMetadata(StoredModel, frozen=True):
    """Everything that defines a fitted population except its arrays."""

    format: Literal["footfall-population"] = "footfall-population"
    version: int = 1
    layout: TableLayout
    model_schema: Annotated[ModelSchema, Field(alias="modelled")]
    model_kind: Annotated[str, Field(alias="model")]  # "mvae" or "memvae".
    report: dict[str, Any] = Field(default_factory=dict)

    def get_domains(self) -> dict[str, ColumnDomain]:
        """Return a mapping from column name to domain, for every column that is not an id."""
        embedded_variables = [
            variable for spec in self.layout.embedded_groups for variable in spec.numeric_variables
        ]
        variables: list[NumericVariable | CategoricalVariable] = [
            *self.model_schema.numeric_variables,
            *self.model_schema.categorical_variables,
            *embedded_variables,
        ]
        variable_by_name = {variable.name: variable for variable in variables}
        return {
            codec.name: codec.get_domain(variable_by_name[codec.name])
            for codec in self.layout.columns
            if codec.name in variable_by_name
        }


def _encode_columns(table: pd.DataFrame, codecs: list[ColumnCodec]) -> pd.DataFrame:
    return pd.DataFrame(
        {codec.name: codec.encode(table[codec.name]) for codec in codecs if codec.first_id is None},
        copy=False,
    )
