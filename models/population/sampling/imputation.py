"""Imputation of missing modalities, which are groups of columns.

A latent vector is sampled from the posterior given a row's observed modalities, and is then decoded.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from footfall.core.errors import InputError, format_suggestion
from footfall.core.torch_runtime import deterministic_torch
from footfall.models.population.network.batches import build_modality_batches
from footfall.models.population.sampling.generator import DecodedBatch
from footfall.models.population.sampling.sampler import MAX_CHUNK_ROWS, TableSampler
from footfall.models.population.schema.column_codec import fill_cells, normalize_table
from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.schema.metadata import PopulationMetadata
from footfall.models.population.schema.variables import is_numeric_column

_PROBABILITY_DRAW_COUNT = 256  # Level probabilities are averaged over this many posterior draws per row.


def impute_modalities(sampler: TableSampler, table: pd.DataFrame, draw_count: int, seed: int) -> pd.DataFrame:
    """Return `draw_count` consecutive copies of each row of `table`, with its entirely missing modalities imputed."""
    encoded_frame = _validate_and_encode_table(sampler.metadata, table)
    batches = _sample_posterior_batches(sampler, encoded_frame, draw_count, seed)
    imputed = pd.concat(
        [sampler.to_typed_frame(sampler.decode_batch(batch, noise)) for batch, noise in batches],
        ignore_index=True,
    )
    row_indices = np.repeat(np.arange(len(table)), draw_count)
    repeated = table.iloc[row_indices].reset_index(drop=True)
    columns = dict(repeated.items())
    for names in sampler.metadata.layout.modalities.values():
        is_absent = encoded_frame[names].isna().all(axis=1).to_numpy()[row_indices]
        for name in names if is_absent.any() else ():
            columns[name] = (
                fill_cells(repeated[name], imputed[name][is_absent]) if name in repeated else imputed[name]
            )
    return pd.DataFrame(columns).set_axis(table.index[row_indices])


def predict_level_probabilities(
    sampler: TableSampler, table: pd.DataFrame, column: str, seed: int
) -> pd.DataFrame:
    """Return the probabilities (rows, levels) of the categorical `column`, given only the other modalities.

    If a missing value has positive probability, the result has a final column, labelled None, for that outcome.
    """
    metadata = sampler.metadata
    categorical_columns = [variable.name for variable in metadata.model_schema.categorical_variables]
    if column not in categorical_columns:
        raise InputError(
            f"'{column}' is not a categorical column (text, or numbers with few distinct values). "
            f"{format_suggestion(column, categorical_columns)}"
        )
    variable_index = categorical_columns.index(column)
    encoded_frame = _validate_and_encode_table(metadata, table)
    variable = metadata.model_schema.categorical_variables[variable_index]
    encoded_frame[list(metadata.layout.modalities.values())[variable.modality]] = np.nan
    batches = _sample_posterior_batches(sampler, encoded_frame, _PROBABILITY_DRAW_COUNT, seed)
    batch_means = [
        batch.level_probabilities[variable_index].unflatten(1, (-1, _PROBABILITY_DRAW_COUNT)).mean(2).T
        for batch, _ in batches
    ]
    common_probabilities, missing_probability, pooled_rare_probability = np.hsplit(
        torch.cat(batch_means).cpu().numpy().astype(float), np.arange(2) + len(variable.levels)
    )
    rare_probabilities = (
        pooled_rare_probability.sum(axis=1, keepdims=True)
        * variable.rare_counts
        / max(sum(variable.rare_counts), 1)
    )
    levels = pd.Index([*variable.levels, *variable.rare_levels, None], dtype=object)
    probabilities = pd.DataFrame(
        np.hstack([common_probabilities, rare_probabilities, missing_probability]), table.index, levels
    )
    return probabilities if missing_probability.any() else probabilities.iloc[:, :-1]


def _validate_and_encode_table(metadata: PopulationMetadata, table: pd.DataFrame) -> pd.DataFrame:
    """Validate `table` for imputation, and return its encoded form with all of the model's columns.

    `table` must contain either all or none of the columns of each modality.
    """
    table = normalize_table(table)
    layout = metadata.layout
    schema = metadata.model_schema
    if len(layout.modalities) < 2:
        raise InputError(
            "Imputation requires at least 2 modalities, but the model has one modality. Fit it again with the "
            "columns to impute as a separate modality: --modality person=age,income."
        )
    model_columns = [name for names in layout.modalities.values() for name in names]
    if table.columns.intersection(model_columns).empty:
        raise InputError(
            f"The table has none of the model's columns. {format_suggestion(table.columns[0], model_columns)}"
        )
    for modality, names in layout.modalities.items():
        absent_columns = [name for name in names if name not in table]
        if absent_columns and len(absent_columns) < len(names):
            raise InputError(
                f"The table has some columns of the modality '{modality}', but not '{absent_columns[0]}'. "
                "Add that column, or omit all columns of the modality."
            )
    encoded_frame = layout.encode_table(table.reindex(columns=model_columns))
    for name in (
        variable.name for spec in (schema, *layout.embedded_groups) for variable in spec.numeric_variables
    ):
        if (
            name in encoded_frame
            and not is_numeric_column(encoded_frame[name])
            and encoded_frame[name].notna().any()
        ):
            raise InputError(
                f"Column '{name}' must be numeric, as it was when the model was fitted. Convert the column."
            )
    for variable in schema.categorical_variables:
        if variable.name not in encoded_frame:  # The variable is an embedding dimension.
            continue
        levels = pd.Series([*variable.levels, *variable.rare_levels])
        if len(levels) and is_numeric_column(levels) and is_numeric_column(encoded_frame[variable.name]):
            encoded_frame[variable.name] = _round_to_levels(encoded_frame[variable.name], np.sort(levels))
        values = encoded_frame[variable.name].dropna().astype(object)
        for unseen_level in values[~values.isin(levels.tolist())].head(1):
            hint = format_suggestion(unseen_level, map(str, variable.levels))
            raise InputError(
                f"The level '{unseen_level}' of column '{variable.name}' did not occur in the training data. {hint}"
            )
    return encoded_frame


def _round_to_levels(column: pd.Series, sorted_levels: np.ndarray) -> pd.Series:
    """Replace each non-missing value of the numeric `column` with the nearest of `sorted_levels`."""
    midpoints = sorted_levels[1:] / 2 + sorted_levels[:-1] / 2
    nearest_indices = np.searchsorted(midpoints, column.to_numpy(float, na_value=np.nan))
    return column.astype(object).where(
        column.isna() | column.isin(sorted_levels), sorted_levels.astype(object)[nearest_indices]
    )


def _sample_posterior_batches(
    sampler: TableSampler, encoded_frame: pd.DataFrame, draw_count: int, seed: int
) -> Iterator[tuple[DecodedBatch, Any]]:
    """Decode `draw_count` consecutive posterior samples for each row of `encoded_frame`, in batches.

    Yield each batch together with the noise that `TableSampler.decode_batch` needs for the batch.
    """
    generator = sampler.generator
    rng = np.random.default_rng(seed)
    device = sampler.device
    network = generator.network
    schema = generator.schema
    for spec, embedding in zip(sampler.metadata.layout.embedded_groups, sampler.embeddings, strict=True):
        encoded_frame = embedding.compress_columns(encoded_frame, spec)
    rows_per_batch = max(1, MAX_CHUNK_ROWS // draw_count)
    for start in range(0, len(encoded_frame), rows_per_batch):
        encoded_table = EncodedTable.from_table(encoded_frame.iloc[start : start + rows_per_batch], schema)
        with deterministic_torch(), torch.no_grad():
            modality_batches = build_modality_batches(
                encoded_table, list(generator.transform.quantiles.cpu().numpy()), network
            )
            row_indices = torch.arange(encoded_table.present.shape[1], device=device).repeat_interleave(
                draw_count
            )
            mean, variance = network.compute_posterior(
                [batch.select_rows(row_indices) for batch in modality_batches], torch.ones((), device=device)
            )
            latent_noise = torch.from_numpy(rng.standard_normal(tuple(mean.shape), np.float32)).to(device)
            uniform_noise = rng.random((sampler.noise_dim, len(row_indices)), np.float32)
            generator_noise = torch.from_numpy(uniform_noise[network.latent_dim : generator.noise_dim]).to(
                device
            )
            observed_amounts = torch.from_numpy(encoded_table.values[: schema.amount_count]).to(device)[
                :, row_indices
            ]
            decoded_batch = generator.decode(
                mean + variance.sqrt() * latent_noise, generator_noise, observed_amounts=observed_amounts
            )
        yield decoded_batch, uniform_noise[generator.noise_dim :]
