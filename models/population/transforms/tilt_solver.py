"""A regularised Newton solver for the coefficients of an exponential tilt (see `apply_exponential_tilt`)."""

import torch
from torch import Tensor

from footfall.models.population.transforms.output_transform import MIN_DENOMINATOR

# Categorical levels are numerous and individually rare, so a residual within one standard error is mostly sampling
# error. Ignoring such residuals would lose weak associations, so they are fitted, but with the strong ridge penalty
# HUBER_RIDGE. The threshold is in standard errors, and the penalty is in equivalent numbers of rows.
LEVEL_HUBER_THRESHOLD = 1.0
HUBER_RIDGE = 95.0
_IRLS_ITERATION_COUNT = 12


class TiltSolver:
    """Solves for the tilt under which synthetic proportions have the same weighted means as real proportions.

    Proportions are shares or probabilities of shape (components, rows). `real_weights` and the synthetic
    `weights` have shape (weights, rows), and weight 0 is the constant 1. Each synthetic row contributes in
    proportion to its entry in `row_multiplicities`.

    `ridge` is the L2 penalty on the coefficients, in equivalent numbers of rows. The portion of a residual
    within `huber_threshold` standard errors is also subject to `HUBER_RIDGE`, which amounts to a Huber penalty
    on the coefficients.
    """

    def __init__(
        self,
        real_proportions: Tensor,
        real_weights: Tensor,
        weights: Tensor,
        row_multiplicities: Tensor,
        ridge: float,
        huber_threshold: float = 0,
    ) -> None:
        real_row_count = real_proportions.shape[1]
        real_totals = real_weights.sum(1)
        self.weights = weights * (real_totals > 0)[:, None]
        self._averaging_weights = (
            self.weights * row_multiplicities / row_multiplicities.sum().clamp(min=MIN_DENOMINATOR)
        )
        real_means = real_proportions @ real_weights.T / real_totals.clamp(min=MIN_DENOMINATOR)
        self._target_moments = real_means * self._averaging_weights.sum(1)
        self._weight_products = (self._averaging_weights[:, None] * self.weights).flatten(0, 1)
        self._ridge = torch.full_like(real_totals, ridge / real_row_count)
        self._ridge[0] = 0.01 / real_row_count  # The unweighted means must always match.
        # Once the unweighted means match, a residual is a difference of covariances. The constant weight has
        # zero variance, and therefore a zero threshold.
        variances = real_proportions.var(1, correction=0)[:, None] * real_weights.var(1, correction=0)
        self._huber_thresholds = huber_threshold * (variances / real_row_count).sqrt().cpu().double()
        self._max_huber_ridge = HUBER_RIDGE / real_row_count

    def apply_newton_step(self, coefficients: Tensor, proportions: Tensor) -> None:
        """Update `coefficients` (components, weights) in place, given the tilted `proportions` that they produce."""
        weight_count = len(self.weights)
        residual = self._target_moments - proportions @ self._averaging_weights.T - self._ridge * coefficients
        # Each component is solved separately. The upper bound on the curvature allows for the coupling between
        # components through their fixed sum.
        curvature_bound = torch.minimum(proportions, 2 * proportions * (1 - proportions))
        hessian = (
            (curvature_bound @ self._weight_products.T).reshape(-1, weight_count, weight_count).cpu().double()
        )
        hessian += self._ridge.diag().cpu()
        residual = residual.cpu().double()
        current_coefficients = coefficients.cpu().double()
        step = torch.linalg.solve(hessian, residual)
        # The Huber penalty is applied as an iteratively reweighted ridge penalty.
        for _ in range(_IRLS_ITERATION_COUNT if self._huber_thresholds.any() else 0):
            magnitudes = (current_coefficients + step).abs().clamp(min=1e-6)
            huber_ridge = (self._huber_thresholds / magnitudes).clamp(max=self._max_huber_ridge)
            step = torch.linalg.solve(
                hessian + huber_ridge.diag_embed(), residual - huber_ridge * current_coefficients
            )
        step = step.float().to(coefficients.device)
        # The step is damped so that the root mean square change of the tilt's exponent is at most 1.
        rms_change = ((step @ self._averaging_weights) * (step @ self.weights)).sum(1, keepdim=True).sqrt()
        coefficients += step / rms_change.clamp(min=1)
