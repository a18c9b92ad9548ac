"""Calibration of the output transform to the table's marginals, correlations and weighted means.

A VAE matches these statistics only approximately, but a simulator multiplies columns (visits x basket size x
category share), which compounds small errors in the tails. Calibration therefore decodes one large synthetic
sample, and at each decoding stage adjusts the output transform until the sample matches the table.

output_transform.py defines the terms amount, share, weight, tilt and sharpness.
"""

from itertools import combinations

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.schema.variables import ModelSchema
from footfall.models.population.transforms.normal_scores import (
    CURVE_GRID_SIZE,
    compute_floor_scores,
    compute_quantiles,
    compute_score_intervals,
    fit_curve,
    sort_numeric_columns,
)
from footfall.models.population.transforms.output_transform import (
    MIN_DENOMINATOR,
    OutputTransform,
    apply_exponential_tilt,
    get_level_slices,
    get_share_slices,
)
from footfall.models.population.transforms.tilt_solver import LEVEL_HUBER_THRESHOLD, TiltSolver

FIT_ITERATION_COUNT = 8
# At most this many amounts are used as weights. The amounts with the largest coefficients of variation are selected,
# because weighting by such an amount can change a mean the most.
MAX_WEIGHT_AMOUNTS = 4
# Ridge penalties on tilt coefficients, in equivalent numbers of rows. The penalty for shares is small, because their
# weighted means must match closely: a simulation multiplies shares by amounts such as the visit rate.
SHARE_RIDGE = 1.0
LEVEL_RIDGE = 5.0
# The search range of a share group's sharpness, and the number of synthetic rows on which each value is evaluated.
SHARPNESS_RANGE = (-0.5, 16.0)
SHARPNESS_DRAW_COUNT = 4096
# Two levels are mutually exclusive if they never co-occur, although independence predicts at least this many rows.
_MIN_EXPECTED_COOCCURRENCES = 7
# An amount is excluded from the mixing matrix if at least this fraction of the rows has its most frequent value. Mixing
# would change which rows have that value.
_MAX_MODE_FRACTION = 0.2


class TransformFitter:
    """Fits `transform` in place while `RowGenerator.decode` generates the calibration sample.

    `decode` calls each public method just before using the fields that the method fits. Tensor arguments have
    the synthetic rows on the last axis, and `present` marks the synthetic rows that have the modality.
    """

    def __init__(self, encoded_table: EncodedTable, schema: ModelSchema, device: torch.device) -> None:
        self._encoded_table = encoded_table
        self._schema = schema
        self._device = device
        self._sorted_columns = sort_numeric_columns(encoded_table, schema)
        initial_transform = _create_initial_transform(encoded_table, schema, self._sorted_columns)
        self.transform = OutputTransform(*(tensor.to(device) for tensor in initial_transform))
        self._real_values = torch.tensor(encoded_table.values, device=device)
        self._real_weights = self.transform.compute_weights(self._real_values[: schema.amount_count])

    def fit_score_curve(self, variable_index: int, raw_scores: Tensor, present: Tensor) -> None:
        """Fit the curve that maps the decoder's `raw_scores` to the normal scores of the real values."""
        sorted_values = self._sorted_columns[variable_index]
        self.transform.score_curves[variable_index] = fit_curve(
            _select_present(raw_scores, present), compute_score_intervals(sorted_values, sorted_values)[1]
        )

    def fit_numeric_values(self, scores: Tensor, present: Tensor) -> None:
        """Fit the value curves, the mixing matrix, and the sharpness and tilt of each share group.

        `scores` has shape (numeric variables, rows), and `present` has shape (modalities, rows).
        """
        transform = self.transform
        schema = self._schema
        for i, variable in enumerate(schema.numeric_variables):
            transform.value_curves[i] = fit_curve(
                _select_present(scores[i], present[variable.modality]), self._sorted_columns[i]
            )
        self._fit_mixing_matrix(scores)
        weights = transform.compute_weights(transform.compute_amounts(scores))
        for group in get_share_slices(schema):
            real_mask = ~self._real_values[group.start].isnan()
            synthetic_mask = (
                present[schema.numeric_variables[group.start].modality]
                & ~transform.compute_shares(scores, weights, group)[0].isnan()
            )
            if real_mask.any() and synthetic_mask.any():
                real_shares = self._real_values[group][:, real_mask]
                solver = TiltSolver(
                    real_proportions=real_shares,
                    real_weights=self._real_weights[:, real_mask],
                    weights=weights[:, synthetic_mask],
                    row_multiplicities=torch.ones_like(weights[0, synthetic_mask]),
                    ridge=SHARE_RIDGE,
                )
                _fit_share_group(transform, group, real_shares, scores[:, synthetic_mask], solver)

    def fit_absence_tilt(self, modality: int, probabilities: Tensor, weights: Tensor) -> None:
        """Fit the tilt of the `probabilities` (2, rows) that `modality` is present and absent."""
        real_present = torch.tensor(self._encoded_table.present[modality], device=self._device)
        solver = TiltSolver(
            real_proportions=torch.stack([real_present, ~real_present]).float(),
            real_weights=self._real_weights,
            weights=weights,
            row_multiplicities=torch.ones_like(weights[0]),
            ridge=SHARE_RIDGE,
        )
        for _ in range(FIT_ITERATION_COUNT):
            coefficients = self.transform.absence_tilts[modality]
            solver.apply_newton_step(
                coefficients, apply_exponential_tilt(probabilities, coefficients, weights)
            )

    def fit_level_tilt(
        self,
        variable_index: int,
        probabilities: Tensor,
        weights: Tensor,
        previous_levels: Tensor,
        present: Tensor,
    ) -> None:
        """Fit the tilt of the decoder's `probabilities` (codes, rows) for one categorical variable.

        `previous_levels` is as in `OutputTransform.compute_level_probabilities`.
        """
        variable = self._schema.categorical_variables[variable_index]
        level_slice = get_level_slices(self._schema)[variable_index]
        real_present = self._encoded_table.present[variable.modality]
        if real_present.any():
            real_codes = self._encoded_table.codes[variable_index, real_present]
            one_hot = real_codes == np.arange(variable.code_count)[:, None]
            solver = TiltSolver(
                real_proportions=torch.tensor(one_hot, dtype=torch.float32, device=self._device),
                real_weights=self._real_weights[:, torch.tensor(real_present, device=self._device)],
                weights=weights,
                row_multiplicities=present.float(),
                ridge=LEVEL_RIDGE,
                huber_threshold=LEVEL_HUBER_THRESHOLD,
            )
            untilted = self.transform.compute_level_probabilities(
                probabilities, weights, level_slice, previous_levels
            )
            coefficients = self.transform.level_tilts[level_slice]
            for _ in range(FIT_ITERATION_COUNT):
                solver.apply_newton_step(
                    coefficients, apply_exponential_tilt(untilted, coefficients, weights)
                )

    def _fit_mixing_matrix(self, scores: Tensor) -> None:
        """Fit the linear map of `scores` under which the synthetic amounts have the real amounts' correlations.

        Only amounts without missing values and without a large point mass are mixed.
        """
        transform = self.transform
        mixed_indices = [
            i
            for i, sorted_values in enumerate(self._sorted_columns[: self._schema.amount_count])
            if not self._real_values[i].isnan().any()
            and np.unique(sorted_values, return_counts=True)[1].max()
            < _MAX_MODE_FRACTION * len(sorted_values)
        ]
        if len(mixed_indices) < 2:
            return
        index_tensor = torch.tensor(mixed_indices, device=self._device)
        input_scores = scores[mixed_indices]
        target_correlations = _compute_correlations(self._real_values[index_tensor])
        mixing_matrix = torch.eye(len(mixed_indices), device=self._device)
        max_eigenvalue = float(np.linalg.eigvalsh(_compute_correlations(input_scores).cpu().numpy())[-1])
        # Correlations from few rows are dominated by sampling error, so a small table gets a smaller step.
        row_count = self._real_values.shape[1]
        step_size = row_count / (row_count + 10) / max_eigenvalue
        for _ in range(FIT_ITERATION_COUNT):
            residual = target_correlations - _compute_correlations(
                transform.compute_amounts(scores)[index_tensor]
            )
            mixing_matrix += step_size * residual.fill_diagonal_(0) @ mixing_matrix
            mixing_matrix /= (mixing_matrix @ input_scores).std(1, keepdim=True)
            transform.mixing_matrix[index_tensor[:, None], index_tensor] = mixing_matrix
            for i, mixed_scores in zip(mixed_indices, mixing_matrix @ input_scores, strict=True):
                transform.value_curves[i] = fit_curve(mixed_scores, self._sorted_columns[i])


def _select_present(scores: Tensor, present: Tensor) -> Tensor:
    """Return the `scores` of the `present` rows, or all scores if no row is present."""
    return scores[present] if present.any() else scores


def _create_initial_transform(
    encoded_table: EncodedTable, schema: ModelSchema, sorted_columns: list[np.ndarray]
) -> OutputTransform:
    """Return an uncalibrated transform: the table's statistics are set, and the curves and tilts are zero."""
    amounts = encoded_table.values[: schema.amount_count].astype(float)
    # An amount can serve as a weight if it is non-negative, never missing and not constant.
    eligible_indices = np.flatnonzero(
        (amounts >= 0).all(axis=1) & (amounts.max(axis=1) > amounts.min(axis=1))
    )
    amount_scales = np.ones(schema.amount_count)
    amount_scales[eligible_indices] = amounts[eligible_indices].mean(axis=1)
    variation_coefficients = amounts[eligible_indices].std(axis=1) / amount_scales[eligible_indices]
    factor_indices = (
        eligible_indices[np.argsort(-variation_coefficients, kind="stable")[:MAX_WEIGHT_AMOUNTS]] + 1
    )
    factor_pairs = [(0, 0), *combinations([0, *factor_indices.tolist()], 2)]
    numeric_count = len(schema.numeric_variables)
    is_level_observed, is_pair_exclusive = _compute_level_constraints(encoded_table, schema)
    bounds = [
        (
            (variable.low - variable.offset) / variable.scale,
            (variable.high - variable.offset) / variable.scale,
        )
        for variable in schema.numeric_variables
    ]
    return OutputTransform(
        score_curves=torch.zeros(numeric_count, 2, CURVE_GRID_SIZE),
        floor_scores=torch.tensor(compute_floor_scores(sorted_columns)),
        quantiles=torch.tensor(compute_quantiles(sorted_columns)),
        mixing_matrix=torch.eye(schema.amount_count),
        value_curves=torch.zeros(numeric_count, 2, CURVE_GRID_SIZE),
        bounds=torch.tensor(bounds).reshape(-1, 2),
        weight_factor_indices=torch.tensor(factor_pairs),
        amount_scales=torch.tensor(amount_scales, dtype=torch.float32),
        share_sharpness=torch.zeros(numeric_count, 1),
        share_tilts=torch.zeros(numeric_count, len(factor_pairs)),
        absence_tilts=torch.zeros(len(schema.modalities), 2, len(factor_pairs)),
        level_tilts=torch.zeros(len(is_level_observed), len(factor_pairs)),
        is_level_observed=torch.tensor(is_level_observed[:, None]),
        is_pair_exclusive=torch.tensor(is_pair_exclusive),
    )


def _compute_level_constraints(
    encoded_table: EncodedTable, schema: ModelSchema
) -> tuple[np.ndarray, np.ndarray]:
    """Return which levels occur in the table (levels,), and which pairs are mutually exclusive (levels, levels)."""
    from scipy.sparse import csr_array

    level_slices = get_level_slices(schema)
    variable_indices, row_indices = np.nonzero(
        encoded_table.present[[variable.modality for variable in schema.categorical_variables]]
    )
    code_counts = np.array([level_slice.stop - level_slice.start for level_slice in level_slices], int)
    variable_by_level = np.repeat(np.arange(len(level_slices)), code_counts)
    level_offsets = code_counts.cumsum() - code_counts
    level_indices = level_offsets[variable_indices] + encoded_table.codes[variable_indices, row_indices]
    one_hot = csr_array(
        (np.ones(len(row_indices), np.float32), (level_indices, row_indices)),
        (len(variable_by_level), encoded_table.codes.shape[1]),
    )
    pair_counts = (one_hot @ one_hot.T).toarray()
    membership = np.eye(len(level_slices), dtype=np.float32)[variable_by_level]
    # Entry (level, variable) counts the rows that have the level and in which the variable's modality is present.
    marginal_counts = pair_counts @ membership
    total_counts = np.maximum(membership.T @ marginal_counts, 1)[np.ix_(variable_by_level, variable_by_level)]
    expected_counts = (
        marginal_counts[:, variable_by_level] * marginal_counts[:, variable_by_level].T / total_counts
    )
    is_pair_exclusive = (
        (pair_counts == 0)
        & (expected_counts >= _MIN_EXPECTED_COOCCURRENCES)
        & (variable_by_level[:, None] != variable_by_level)
    )
    return pair_counts.diagonal() > 0, is_pair_exclusive


def _compute_correlations(values: Tensor) -> Tensor:
    """Return the correlation matrix of `values` (variables, rows), with zeros for a constant variable."""
    centred = values - values.mean(1, keepdim=True)
    return torch.corrcoef(
        centred / centred.abs().amax(1, keepdim=True).clamp(min=MIN_DENOMINATOR)
    ).nan_to_num()


def _fit_share_group(
    transform: OutputTransform, group: slice, real_shares: Tensor, scores: Tensor, solver: TiltSolver
) -> None:
    """Fit the sharpness and then the tilt of the share group `group`.

    The sharpness is chosen so that the synthetic shares have the same concentration as `real_shares`. The concentration
    is the sum of the squared shares, averaged over the rows.
    """
    target_concentration = float(real_shares.square().sum(0).mean())
    sample_scores = scores[:, :SHARPNESS_DRAW_COUNT]
    sample_weights = solver.weights[:, :SHARPNESS_DRAW_COUNT]

    def compute_concentration_error(sharpness: float) -> float:
        transform.share_sharpness[group] = float(sharpness)
        shares = transform.compute_shares(sample_scores, sample_weights, group)
        return abs(float(shares.square().sum(0).mean()) - target_concentration)

    optimum = minimize_scalar(
        compute_concentration_error, bounds=SHARPNESS_RANGE, method="bounded", options={"xatol": 0.1}
    )
    transform.share_sharpness[group] = float(optimum.x)
    for _ in range(FIT_ITERATION_COUNT):
        solver.apply_newton_step(
            transform.share_tilts[group], transform.compute_shares(scores, solver.weights, group)
        )
