"""The calibrated transform from decoder outputs to scaled values and level probabilities.

A numeric variable is a share if it belongs to a group that sums to 1 in each row, and an amount otherwise. A weight is
the constant 1, an amount, or the product of two amounts. A tilt multiplies shares or probabilities by the exponential
of a linear function of the weights. The sharpness of a share group determines how strongly its largest shares are
increased when a row sums to less than 1.

Batches have their rows on the last axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from footfall.models.population.schema.variables import ModelSchema
from footfall.models.population.transforms.normal_scores import evaluate_curves

MAX_TILT = 4.0  # The exponent of a tilt is clamped to this magnitude.
MIN_DENOMINATOR = 1e-30


class OutputTransform(NamedTuple):
    """The parameters of the output transform, which `TransformFitter` calibrates.

    Each `*_tilts` field contains coefficients for `apply_exponential_tilt`, and each `*_curves` field contains results
    of `fit_curve`. In the shapes, "variables" counts the numeric variables and "levels" counts the codes of all
    categorical variables.
    """

    # (variables, 2, grid size) curves that map a raw decoder score to a normal score of the training data.
    score_curves: Tensor
    floor_scores: Tensor  # (variables,) from `compute_floor_scores`.
    quantiles: Tensor  # (variables, quantiles) from `compute_quantiles`.
    mixing_matrix: Tensor  # (amounts, amounts) multiplies the amounts' scores to adjust their correlations.
    # (variables, 2, grid size) curves that map a score to a scaled value. The resulting shares are not normalised.
    value_curves: Tensor
    bounds: Tensor  # (variables, 2) minimum and maximum scaled value.
    # (weights, 2) the two factors of each weight: index 0 is the constant 1, and index i + 1 is amount i.
    weight_factor_indices: Tensor
    amount_scales: Tensor  # (amounts,) divides each amount when the amount is a factor of a weight.
    share_sharpness: Tensor  # (variables, 1) constant within a share group, and unused for amounts.
    share_tilts: Tensor  # (variables, weights) zero for amounts.
    absence_tilts: Tensor  # (modalities, 2, weights)
    level_tilts: Tensor  # (levels, weights)
    is_level_observed: Tensor  # (levels, 1) True if the level occurs in the table.
    # (levels, levels) True for pairs that never co-occur, although they often would under independence.
    is_pair_exclusive: Tensor

    def compute_amounts(self, scores: Tensor) -> Tensor:
        """Map `scores` (variables, rows) to the scaled amounts (amounts, rows)."""
        amount_count = len(self.mixing_matrix)
        return evaluate_curves(self.value_curves[:amount_count], self.mixing_matrix @ scores[:amount_count])

    def compute_weights(self, amounts: Tensor) -> Tensor:
        """Return the tilt weights (weights, rows): the constant 1, selected `amounts` and their pairwise products."""
        factors = torch.cat([amounts.new_ones(1, amounts.shape[1]), amounts / self.amount_scales[:, None]])
        return factors[self.weight_factor_indices[:, 0]] * factors[self.weight_factor_indices[:, 1]]

    def compute_shares(self, scores: Tensor, weights: Tensor, group: slice) -> Tensor:
        """Map `scores` (variables, rows) to the shares of `group` (shares, rows), which sum to 1 in each row.

        Shares are decoded individually, so some rows have no large share and sum to less than 1. Dividing by the sum
        would make such rows too uniform. The difference from 1 is instead distributed in proportion to
        `share ** (1 + share_sharpness)`. The entire group is NaN where its first share is missing.
        """
        shares = evaluate_curves(self.value_curves[group], scores[group])
        nan_if_missing = 0 * shares[0]
        # In an all-zero row, the share with the largest mean is set to 1.
        is_all_zero = shares.nan_to_num_().sum(0) <= 0
        shares.index_add_(
            0, self.quantiles[group].clamp(min=0).sum(1).argmax(0, True), is_all_zero[None].float()
        )
        log_ratios = (shares / shares.amax(0).clamp_(min=MIN_DENOMINATOR)).clamp_(min=1e-3).log_()
        allocation = log_ratios.mul_(self.share_sharpness[group]).clamp_(min=-20).exp_().mul_(shares)
        shares.addcmul_(
            allocation, (1 - shares.sum(0)).clamp_(min=0) / allocation.sum(0).clamp_(min=MIN_DENOMINATOR)
        )
        return clamp_shares(
            apply_exponential_tilt(shares, self.share_tilts[group], weights), self.bounds[group]
        ).add_(nan_if_missing)

    def compute_level_probabilities(
        self, probabilities: Tensor, weights: Tensor, level_slice: slice, previous_levels: Tensor
    ) -> Tensor:
        """Apply the level constraints and the tilt to one variable's decoder `probabilities` (codes, rows).

        `level_slice` locates the variable's codes among all levels. `previous_levels` (levels, rows) is the
        one-hot encoding of the variables that are already sampled; only entries before `level_slice` are read.
        """
        conflict_counts = (
            self.is_pair_exclusive[level_slice, : level_slice.start].float()
            @ previous_levels[: level_slice.start]
        )
        # Each conflict with a previously sampled level multiplies the probability by exp(-25). The factor is not 0, so
        # that a level can still be sampled if all levels conflict.
        constraint_factors = (
            self.is_level_observed[level_slice] * (conflict_counts * -25).clamp_(min=-50).exp_()
        )
        return apply_exponential_tilt(
            (probabilities + 1e-7) * constraint_factors, self.level_tilts[level_slice], weights
        )


# The key of each `OutputTransform` field in population.safetensors. The keys are frozen.
TRANSFORM_KEY_BY_FIELD = {
    "score_curves": "casting.normal",
    "floor_scores": "casting.floors",
    "quantiles": "casting.quantiles",
    "mixing_matrix": "casting.mixing",
    "value_curves": "casting.curves",
    "bounds": "casting.bounds",
    "weight_factor_indices": "casting.factors",
    "amount_scales": "casting.scales",
    "share_sharpness": "casting.greed",
    "share_tilts": "casting.share_tilts",
    "absence_tilts": "casting.absence_tilts",
    "level_tilts": "casting.label_tilts",
    "is_level_observed": "casting.seen",
    "is_pair_exclusive": "casting.apart",
}


def get_share_slices(schema: ModelSchema) -> list[slice]:
    """Return the slice of each share group within the numeric variables."""
    return [slice(*bounds) for bounds in schema.share_ranges]


def get_level_slices(schema: ModelSchema) -> list[slice]:
    """Return the slice of each categorical variable within the concatenated codes of all variables."""
    level_slices = []
    start = 0
    for variable in schema.categorical_variables:
        level_slices.append(slice(start, start + variable.code_count))
        start += variable.code_count
    return level_slices


def apply_exponential_tilt(proportions: Tensor, coefficients: Tensor, weights: Tensor) -> Tensor:
    """Multiply `proportions` by exp(`coefficients` @ `weights`), and normalise each row to a sum of 1.

    `proportions` (components, rows) contains shares or probabilities. `coefficients` has shape (components, weights),
    and `weights` has shape (weights, rows).
    """
    tilted = (coefficients @ weights).clamp_(-MAX_TILT, MAX_TILT).exp_().mul_(proportions)
    return tilted.div_(tilted.sum(0).clamp_(min=MIN_DENOMINATOR))


def clamp_shares(shares: Tensor, bounds: Tensor) -> Tensor:
    """Clamp `shares` (shares, rows) to `bounds` (shares, 2), and restore each row's sum to 1.

    A share that is 0 remains 0, unless the sum cannot be restored otherwise.
    """
    low = bounds[:, :1]
    high = bounds[:, 1:]
    shares = shares.clamp(low, high)

    def adjust_shares(capacity: Tensor, sign: int) -> None:
        """Remove a row's excess (`sign` -1) or fill its deficit (`sign` 1) in proportion to `capacity`."""
        discrepancy = sign * (1 - shares.sum(0))
        shares.addcmul_(
            capacity, (discrepancy / capacity.sum(0).clamp_(min=MIN_DENOMINATOR)).clamp_(0, 1), value=sign
        )

    adjust_shares(shares - low, -1)
    adjust_shares(torch.minimum(high - shares, shares), 1)  # This pass leaves zeros unchanged.
    adjust_shares((high - shares) * (shares.sum(0) < 1 - 1e-6), 1)
    return shares.clamp_(low, high)
