"""Maximum-likelihood estimation of the appeal weights and the attention parameters from a log with impressions.

docs/calibration.md describes the model.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, approx_fprime, minimize
from scipy.special import expit, logit

from footfall.agents.response.appeal import SATURATION_DISCOUNT
from footfall.analysis.calibration.impressions import ImpressionLog
from footfall.analysis.calibration.latent_state import infer_latent_state
from footfall.analysis.calibration.result import Calibration, round_significant_digits
from footfall.models.response_parameters import APPEAL_COMPONENTS, ASSUMPTIONS
from footfall.models.world.world import World

# The first round estimates the probability that each purchase attributed to a slate was in the purchase plan. The
# second round repeats the fit with these probabilities.
_FIT_ROUND_COUNT = 2
# This margin is subtracted from the upper bounds of `attention` and `position_bias`. With `attention` equal to 1, the
# first slate position is always seen, so an organic purchase of its item would have a likelihood of 0.
_BOUND_MARGIN = 1e-6
_MAX_ITERATIONS = 500
_LOG_LIKELIHOOD_TOLERANCE = 1e-8  # The optimiser stops at a relative improvement below this value.
_MIN_STANDARD_DEVIATION = 1e-3  # An appeal component with a lower standard deviation is treated as constant.
_MIN_LIKELIHOOD = 1e-12  # This floor bounds the influence of an outcome that the model considers impossible.


class _ImpressionLikelihood:
    """The likelihood of the impressions' outcomes as a function of the parameter vector `theta`.

    A parameter is identified if it can be estimated from `log`. `theta` contains, in order:

    1. One coefficient per identified appeal component. It is the component's normalised weight times `take`, the
       probability that a seen, unplanned item with appeal 1 is accepted.
    2. The intercept and the slope of a linear correction to the log-odds that an item was planned.
    3. `attention` and `position_bias`, if they are identified. They determine the probability that an item is seen.

    `latent_state` is the result of `infer_latent_state`.
    """

    def __init__(
        self, log: ImpressionLog, latent_state: pd.DataFrame, assumptions: Mapping[str, float]
    ) -> None:
        impressions = log.impressions
        self._assumptions = assumptions
        self._has_attribution = log.has_attribution
        discount = impressions["discount"].to_numpy()
        # The `spontaneous` component is uniform noise, so it is replaced by its mean of 0.5.
        components = latent_state[["prior", "learned"]].assign(
            spontaneous=0.5, imperative=np.minimum(discount / SATURATION_DISCOUNT, 1)
        )
        self.unidentified_reasons = _find_unidentified_parameters(log, components)
        self._free_components = [name for name in components if name not in self.unidentified_reasons]
        # The remaining components keep their weights from the scenario. The estimated weights are normalised to sum to
        # 1, so `_total_weight` is 1 plus the sum of the fixed weights.
        fixed_weights = {
            name: assumptions[name] for name in APPEAL_COMPONENTS if name not in self._free_components
        }
        fixed_appeal = sum(
            weight * components[name] for name, weight in fixed_weights.items() if name in components
        )
        self._total_weight = 1 + sum(fixed_weights.values())
        self._design_matrix = components[self._free_components].add(fixed_appeal, axis=0).to_numpy()
        self._design_matrix = self._design_matrix * (1 - discount[:, None]) ** -assumptions["elasticity"]
        self._planned_log_odds = logit(latent_state["planned"].to_numpy().clip(1e-7, 1 - 1e-7))
        self._log_position = np.log(impressions["position"].to_numpy())
        self._has_response = impressions["has_response"].to_numpy()
        self._bought_organically = impressions["bought_organically"].to_numpy() & ~self._has_response

        # Each value is (initial value, lower bound, upper bound).
        parameter_specs = dict.fromkeys(self._free_components, (0.05, 1e-6, 1.0)) | {
            "intercept": (0, -20, 20),
            "slope": (1, 0, 5),
        }
        for name, initial_value in (("attention", 0.5), ("position_bias", 1.0)):
            if name not in self.unidentified_reasons:
                parameter_specs[name] = (initial_value, 1e-3, ASSUMPTIONS[name].maximum - _BOUND_MARGIN)
        self._parameter_names = list(parameter_specs)
        self.initial_theta, self.lower_bounds, self.upper_bounds = np.array(
            list(parameter_specs.values()), float
        ).T

    def _compute_stage_probabilities(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the probabilities that each shown item is planned, is seen, and is accepted if seen."""
        parameters = {**self._assumptions, **dict(zip(self._parameter_names, theta, strict=True))}
        p_planned = expit(parameters["intercept"] + parameters["slope"] * self._planned_log_odds)
        p_seen = parameters["attention"] * np.exp(-parameters["position_bias"] * self._log_position)
        p_accepted = np.minimum(self._design_matrix @ theta[: len(self._free_components)], 1)
        return p_planned, p_seen, p_accepted

    def _combine_stages(
        self, p_planned: np.ndarray, p_seen: np.ndarray, p_accepted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        p_planned_response = p_planned * p_seen if self._has_attribution else p_planned
        return p_planned_response, (1 - p_planned) * p_seen * p_accepted

    def compute_response_probabilities(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of two mutually exclusive responses, each with shape (impressions,).

        In the first, the item was planned and is attributed to the slate. In the second, the item was not planned and
        the slate causes the response.
        """
        return self._combine_stages(*self._compute_stage_probabilities(theta))

    def evaluate_log_likelihood(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the total log-likelihood, and each impression's score with shape (parameters, impressions).

        A score is the gradient of one impression's log-likelihood with respect to `theta`.
        """
        p_planned, p_seen, p_accepted = self._compute_stage_probabilities(theta)
        p_planned_response, p_incremental = self._combine_stages(p_planned, p_seen, p_accepted)
        has_response = self._has_response.astype(float)
        is_organic = self._bought_organically.astype(float)
        is_ignored = 1 - has_response - is_organic
        likelihoods = (
            has_response * (p_planned_response + p_incremental)
            + is_organic * (p_planned - p_planned_response)
            + is_ignored * (1 - p_planned - p_incremental)
        ).clip(min=_MIN_LIKELIHOOD)

        # Chain rule: `d_x` is the derivative of each impression's log-likelihood with respect to x.
        d_likelihood = (likelihoods > _MIN_LIKELIHOOD) / likelihoods
        d_planned_response = (has_response - is_organic) * d_likelihood
        d_incremental = (has_response - is_ignored) * d_likelihood
        d_planned = (
            (is_organic - is_ignored) * d_likelihood
            + d_planned_response * (p_seen if self._has_attribution else 1)
            - d_incremental * p_seen * p_accepted
        )
        d_log_odds = d_planned * p_planned * (1 - p_planned)
        d_log_seen = (
            d_incremental * p_incremental + self._has_attribution * d_planned_response * p_planned_response
        )
        d_accepted = d_incremental * (1 - p_planned) * p_seen * (p_accepted < 1)
        scores = [*(self._design_matrix.T * d_accepted), d_log_odds, d_log_odds * self._planned_log_odds]
        if "attention" in self._parameter_names:
            scores.append(d_log_seen / theta[self._parameter_names.index("attention")])
        if "position_bias" in self._parameter_names:
            scores.append(-d_log_seen * self._log_position)
        return float(np.log(likelihoods).sum()), np.array(scores)

    def to_response_parameters(self, theta: np.ndarray) -> pd.Series:
        """Convert `theta` to a scenario's `response` keys, with the free appeal weights normalised to sum to 1."""
        response = pd.Series(theta, self._parameter_names).drop(["intercept", "slope"])
        response["take"] = response[self._free_components].sum() * self._total_weight
        response[self._free_components] /= response[self._free_components].sum()
        return response


def _find_unidentified_parameters(log: ImpressionLog, components: pd.DataFrame) -> dict[str, str]:
    """Return a mapping from each `response` key that cannot be estimated from `log` to the reason."""
    component_reasons = {
        "prior": "all shown items are equally similar to their users' tastes",
        "learned": "all shown items are equally likely to be bought",
        "imperative": "the impressions have no coupons, or all have the same discount",
    }
    reasons = {
        name: reason
        for name, reason in component_reasons.items()
        if components[name].std() < _MIN_STANDARD_DEVIATION
    }
    if log.impressions["position"].nunique() == 1:
        reasons |= dict.fromkeys(["attention", "position_bias"], "all impressions have the same position")
    elif not log.has_attribution or not log.impressions["bought_organically"].any():
        reasons["attention"] = "the log does not identify organic purchases of shown items"
    return reasons


def estimate_response_parameters(
    world: World, log: ImpressionLog, assumptions: Mapping[str, float]
) -> Calibration:
    """Estimate the `response` parameters that `log` identifies, with standard errors.

    All other parameters are fixed at their values in `assumptions`.
    """
    impression_rows = log.lines["impression_row"].to_numpy()
    # A purchase that is not attributed to a slate was certainly planned. The others start with a probability of 0.5.
    planned_probability = np.where(impression_rows >= 0, 0.5, 1.0)
    for _ in range(_FIT_ROUND_COUNT):
        model = _ImpressionLikelihood(
            log, infer_latent_state(world, log, assumptions, planned_probability), assumptions
        )
        theta, has_converged = _maximise_likelihood(model)
        p_planned_response, p_incremental = model.compute_response_probabilities(theta)
        p_planned_given_response = p_planned_response / (p_planned_response + p_incremental + 1e-30)
        planned_probability = np.where(impression_rows >= 0, p_planned_given_response[impression_rows], 1.0)

    # The impressions of one user depend on the same latent state, so the standard errors are clustered by user.
    scores = model.evaluate_log_likelihood(theta)[1].T
    user_scores = pd.DataFrame(scores).groupby(log.impressions["user"]).sum().to_numpy()
    user_influences = (
        approx_fprime(theta, model.to_response_parameters) @ np.linalg.pinv(scores.T @ scores) @ user_scores.T
    )
    standard_errors = np.linalg.norm(user_influences, axis=1)
    estimates = model.to_response_parameters(theta)
    notes = list(log.notes)
    if not has_converged:
        notes.append(
            "The optimiser did not converge, so the estimates and their standard errors may be inaccurate."
        )
    if estimates["take"] > 1:
        notes.append(
            f"The estimate of take is {estimates['take']:.3g}, above the maximum of 1. Lower pickiness."
        )
    return Calibration(
        response={
            str(name): round_significant_digits(round(min(value, ASSUMPTIONS[str(name)].maximum), 5))
            for name, value in estimates.items()
        },
        reached={"click_rate": float((p_planned_response + p_incremental).mean())},
        errors=dict(zip(estimates.index, map(round_significant_digits, standard_errors), strict=True)),
        left_out=model.unidentified_reasons,
        notes=notes,
    )


def _maximise_likelihood(model: _ImpressionLikelihood) -> tuple[np.ndarray, bool]:
    """Return the `theta` that maximises the likelihood within the model's bounds, and whether the search converged."""
    # The optimiser starts from an identity Hessian, so it needs fewer iterations if each parameter is scaled by
    # the square root of its Fisher information. Adding 1 keeps the scale of an uninformative parameter positive.
    _, initial_scores = model.evaluate_log_likelihood(model.initial_theta)
    scale = 1 + np.linalg.norm(initial_scores, axis=1)

    def compute_loss_and_gradient(scaled_theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_likelihood, scores = model.evaluate_log_likelihood(scaled_theta / scale)
        return -log_likelihood, -scores.sum(axis=1) / scale

    result = minimize(
        compute_loss_and_gradient,
        model.initial_theta * scale,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(model.lower_bounds * scale, model.upper_bounds * scale),
        options={"ftol": _LOG_LIKELIHOOD_TOLERANCE, "maxiter": _MAX_ITERATIONS},
    )
    return result.x / scale, bool(result.success)
