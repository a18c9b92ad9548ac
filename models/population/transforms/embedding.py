"""Dimensionality reduction for wide modalities: principal components of the numeric columns' normal scores."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor

from footfall.models.population.schema.table_decoder import decode_numeric_columns
from footfall.models.population.schema.variables import EmbeddingSpec
from footfall.models.population.transforms.normal_scores import (
    compute_quantiles,
    compute_score_intervals,
    evaluate_curves,
    fit_curve,
    sort_missing_first,
)
from footfall.models.population.transforms.output_transform import clamp_shares

_CURVE_GRID_SIZE = 256
_CURVE_DRAW_COUNT = 8192


class PcaEmbedding(NamedTuple):
    """A fitted projection of the columns of one `EmbeddingSpec` onto their principal components."""

    quantiles: Tensor  # (columns, quantiles) quantiles of each column's scaled values.
    score_mean: Tensor  # (columns,)
    components: Tensor  # (columns, dimensions) principal axes of the standardised scores.
    residual_std: Tensor  # (columns,) standard deviation that the components leave unexplained.
    score_std: Tensor  # (columns,)
    # (columns, 2, _CURVE_GRID_SIZE) curves that map a reconstructed score to a scaled value.
    value_curves: Tensor

    @classmethod
    def fit(cls, table: pd.DataFrame, spec: EmbeddingSpec, rng: np.random.Generator) -> "PcaEmbedding":
        """Fit the embedding on the rows of `table` that have a value in at least one column of `spec`."""
        from sklearn.utils.extmath import randomized_svd

        values = _get_scaled_values(table, spec)
        values = values[:, ~np.isnan(values).all(axis=0)]
        sorted_columns = [sort_missing_first(column) for column in values]
        quantiles = compute_quantiles(sorted_columns)
        scores = _compute_normal_scores(values, quantiles)
        score_mean = scores.mean(axis=1)
        score_std = scores.std(axis=1).clip(min=1e-3)
        scores = (scores - score_mean[:, None]) / score_std[:, None]
        # With fewer rows than dimensions, the surplus components remain zero.
        components = np.zeros((len(values), len(spec.dimension_names)), np.float32)
        singular_vectors = randomized_svd(
            scores, len(spec.dimension_names), random_state=int(rng.integers(2**32))
        )[0]
        components[:, : singular_vectors.shape[1]] = singular_vectors
        coordinates = components.T @ scores
        covariance = np.atleast_2d(np.cov(coordinates, bias=True))
        explained_variance = np.einsum("cd,de,ce->c", components, covariance, components, optimize=True)
        residual_std = np.sqrt((1 - explained_variance).clip(min=1e-4))
        sampled_coordinates = coordinates[:, rng.integers(coordinates.shape[1], size=_CURVE_DRAW_COUNT)]
        value_curves = [
            fit_curve(
                torch.tensor(
                    loadings @ sampled_coordinates + noise_std * rng.standard_normal(_CURVE_DRAW_COUNT)
                ),
                sorted_values,
                _CURVE_GRID_SIZE,
            )
            for loadings, noise_std, sorted_values in zip(
                components, residual_std, sorted_columns, strict=True
            )
        ]
        tensors = (
            torch.tensor(array, dtype=torch.float32)
            for array in (quantiles, score_mean, components, residual_std, score_std)
        )
        return cls._make([*tensors, torch.stack(value_curves)])

    def compress_columns(self, table: pd.DataFrame, spec: EmbeddingSpec) -> pd.DataFrame:
        """Return `table` with the columns of `spec` replaced by their embedding coordinates.

        The coordinates are NaN in a row in which all columns of `spec` are missing.
        """
        values = _get_scaled_values(table, spec)
        scores = torch.tensor(_compute_normal_scores(values, self.quantiles.numpy())).T
        scores = (scores - self.score_mean) / self.score_std
        coordinates = np.where(
            np.isnan(values).all(axis=0)[:, None], np.nan, (scores @ self.components).numpy()
        )
        other_columns = table.drop(columns=[variable.name for variable in spec.numeric_variables])
        return pd.concat(
            [other_columns, pd.DataFrame(coordinates, table.index, spec.dimension_names)], axis=1
        )

    def reconstruct_columns(
        self, coordinates: np.ndarray, uniform_noise: np.ndarray, spec: EmbeddingSpec
    ) -> dict[str, np.ndarray]:
        """Reconstruct the columns of `spec` from `coordinates` (dimensions, rows).

        Return a mapping from column name to values. `uniform_noise` (columns, rows) supplies the residual variation
        that the components do not explain.
        """
        scores = self.components @ torch.tensor(np.nan_to_num(coordinates), dtype=torch.float32)
        scores += self.residual_std[:, None] * torch.from_numpy(ndtri(uniform_noise.clip(min=1e-7)))
        values = evaluate_curves(self.value_curves, scores).numpy()
        values[:, np.isnan(coordinates[0])] = np.nan
        for start, stop in spec.share_ranges:
            # The second term makes the entire group NaN where its first share is NaN.
            shares = np.nan_to_num(values[start:stop]) + 0 * values[start]
            # In an all-zero row, the share with the largest mean is set to 1.
            shares[self.quantiles[start:stop].clamp(min=0).sum(1).argmax()] += shares.sum(axis=0) == 0
            bounds = torch.tensor(
                [
                    (variable.low / variable.scale, variable.high / variable.scale)
                    for variable in spec.numeric_variables[start:stop]
                ]
            )
            values[start:stop] = clamp_shares(torch.from_numpy(shares / shares.sum(axis=0)), bounds).numpy()
        return decode_numeric_columns(values, spec)


# The key of each `PcaEmbedding` field in population.safetensors, after the prefix "embedding.K.". The keys are frozen.
EMBEDDING_KEY_BY_FIELD = {
    "quantiles": "quantiles",
    "score_mean": "mean",
    "components": "axes",
    "residual_std": "rest",
    "score_std": "spread",
    "value_curves": "curves",
}


def _get_scaled_values(table: pd.DataFrame, spec: EmbeddingSpec) -> np.ndarray:
    return np.array([variable.get_scaled_values(table) for variable in spec.numeric_variables], np.float32)


def _compute_normal_scores(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return the mid-rank normal scores of `values` (columns, rows) relative to each column's `quantiles`."""
    return np.array(
        [compute_score_intervals(*pair)[1] for pair in zip(values, quantiles, strict=True)], np.float32
    )
