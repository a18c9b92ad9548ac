"""Inference of each customer's base rate and churn time: a Pareto/NBD model with excitation and mixture priors.

Base rates follow a mixture of gamma distributions, which accommodates the few customers with very high rates. Each
customer belongs to one of a few classes, and each class churns permanently at a constant hazard. Excitation is the
temporary increase of the visit rate after a visit, and the visits that it causes are called offspring. All times are
operational hours (see clock.py).
"""

import math
from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel, kernel

_MIN_MEAN_LIFETIME_HOURS = 5 * 24  # mean customer lifetime in the class with the highest hazard
_COMPONENT_SHAPE = 6.0  # shape parameter of the gamma components
_COMPONENT_MEAN_RATIO = 2.0  # ratio between the means of adjacent components
_NARROW_COMPONENT_SHAPE = 300.0
# The churn time is discretised into intervals with these edges, as fractions of the time after the last visit.
_CHURN_INTERVAL_EDGES = np.r_[0, np.geomspace(0.002, 1, 13)]


def build_hazard_grid(log_duration_hours: float) -> np.ndarray:
    """Return the churn hazard per hour of each customer class, in ascending order.

    The first hazard is 0. The others double from one class to the next, up to `1 / _MIN_MEAN_LIFETIME_HOURS`. The
    longest finite mean lifetime is at most four times `log_duration_hours`, because the log cannot identify lower
    hazards.
    """
    exponents = np.arange(np.log2(4 * log_duration_hours / _MIN_MEAN_LIFETIME_HOURS))[::-1]
    return np.r_[0, 0.5**exponents / _MIN_MEAN_LIFETIME_HOURS]


class ParetoNbdStatistics(NamedTuple):
    """The sufficient statistics, one row per customer."""

    cohort: np.ndarray  # index of the cohort; each cohort has separate mixture weights
    immigrant_count: np.ndarray  # number of visits attributed to the base rate
    active_hours: np.ndarray  # from the start of observation to the last visit
    inactive_hours: np.ndarray  # from the last visit to the end of observation
    pending_offspring: np.ndarray  # (customers, decays) expected offspring visits after the last visit


class ParetoNbdPriors(NamedTuple):
    """The population's distributions of base rates and churn hazards."""

    component_means: np.ndarray  # (components,) means of the gamma components
    component_shapes: np.ndarray  # (components,)
    component_weights: np.ndarray  # (cohorts, components)
    churn_hazards: np.ndarray  # (hazards,)
    hazard_probabilities: np.ndarray  # (cohorts, hazards)

    @classmethod
    def from_rates(cls, approximate_rates: np.ndarray, churn_hazards: np.ndarray) -> "ParetoNbdPriors":
        """Create priors with uniform weights, whose components cover the range of `approximate_rates`."""
        median_rate = np.median(approximate_rates)
        rate_range = np.array([approximate_rates.min() / 8, approximate_rates.max()])
        min_exponent, max_exponent = np.log(rate_range / median_rate) / np.log(_COMPONENT_MEAN_RATIO)
        means = median_rate * _COMPONENT_MEAN_RATIO ** np.arange(
            np.floor(min_exponent), np.ceil(max_exponent) + 1
        )
        # The last component is narrow, for shops whose customers have similar rates. Its mean is fitted as well.
        shapes = np.r_[np.full(len(means), _COMPONENT_SHAPE), _NARROW_COMPONENT_SHAPE]
        means = np.r_[means, median_rate]
        component_weights, hazard_probabilities = (
            np.full((2, len(support)), 1 / len(support)) for support in (means, churn_hazards)
        )
        return cls(means, shapes, component_weights, churn_hazards, hazard_probabilities)


class ParetoNbdPosterior(NamedTuple):
    """The posterior summaries, one row per customer. "Alive" means not churned by the end of observation."""

    rate: np.ndarray  # mean of the total base rate
    rate_second_moment: np.ndarray
    alive_probability: np.ndarray
    rate_if_alive: np.ndarray
    expected_alive_hours: np.ndarray  # from the last visit until churn or the end of observation
    log_marginal_likelihood: np.ndarray
    # (customers, decays) Fraction of `pending_offspring` that would occur after churn or the end of observation.
    censored_fraction: np.ndarray
    component_probabilities: np.ndarray  # (customers, components)
    hazard_probabilities: np.ndarray  # (customers, hazards)
    hazard_probabilities_if_alive: np.ndarray  # (customers, hazards)


def run_pareto_nbd_step(
    statistics: ParetoNbdStatistics, priors: ParetoNbdPriors, decay_hours: np.ndarray
) -> tuple[ParetoNbdPosterior, ParetoNbdPriors]:
    """Run one expectation-maximisation step. Return the posterior under `priors` and the updated priors."""
    user_count = len(statistics.active_hours)
    component_count = len(priors.component_means)
    hazard_count = len(priors.churn_hazards)
    column_counts = len(decay_hours), component_count, hazard_count, hazard_count
    posterior = ParetoNbdPosterior(
        *np.zeros((6, user_count)), *(np.zeros((user_count, column_count)) for column_count in column_counts)
    )
    _compute_posterior(
        statistics,
        priors,
        decay_hours,
        posterior,
        np.empty(component_count),
        np.empty(component_count),
        np.empty(hazard_count),
    )
    component_means = priors.component_means.copy()
    narrow_probabilities = posterior.component_probabilities[:, -1] + 1e-9
    component_means[-1] = (narrow_probabilities @ statistics.immigrant_count + 1e-9) / (
        narrow_probabilities @ (statistics.active_hours + posterior.expected_alive_hours) + 1e-9
    )
    component_weights = _update_mixture_weights(
        priors.component_weights, posterior.component_probabilities, statistics.cohort
    )
    hazard_probabilities = _update_mixture_weights(
        priors.hazard_probabilities, posterior.hazard_probabilities, statistics.cohort
    )
    return posterior, priors._replace(
        component_means=component_means,
        component_weights=component_weights,
        hazard_probabilities=hazard_probabilities,
    )


def _update_mixture_weights(prior: np.ndarray, posterior: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    """Return the updated weights `prior` (cohorts, components), given `posterior` (customers, components).

    Several EM steps reuse the same likelihoods, because each step is cheap and changes the weights only slightly.
    """
    likelihoods = posterior / prior[cohort]
    cohort_indicators = np.eye(len(prior))[cohort].T
    for _ in range(8):
        posterior = likelihoods * prior[cohort]
        posterior /= posterior.sum(axis=1, keepdims=True)
        # The pseudo-counts shrink a small cohort toward the mean over all customers.
        counts = cohort_indicators @ posterior + 2 * posterior.mean(axis=0) + 1e-9
        prior = counts / counts.sum(axis=1, keepdims=True)
    return prior


@inline_kernel
def _compute_count_log_likelihood(
    priors: ParetoNbdPriors, component: int, visit_count: float, exposure_hours: float
) -> float:
    """Return the log-likelihood of `visit_count` visits in `exposure_hours` under a gamma `component`.

    The log-gamma terms are omitted because they do not depend on `exposure_hours`.
    """
    prior_hours = priors.component_shapes[component] / priors.component_means[component]
    shape_term = -priors.component_shapes[component] * math.log1p(exposure_hours / prior_hours)
    return shape_term - visit_count * math.log(prior_hours + exposure_hours)


@kernel
def _compute_posterior(
    statistics: ParetoNbdStatistics,
    priors: ParetoNbdPriors,
    decay_hours: np.ndarray,
    posterior: ParetoNbdPosterior,
    log_gamma_terms: np.ndarray,
    component_masses: np.ndarray,
    hazard_masses: np.ndarray,
) -> None:
    """Fill the zero-initialised `posterior` by summing over churn intervals, gamma components and hazards.

    `log_gamma_terms` (components,), `component_masses` (components,) and `hazard_masses` (hazards,) are scratch arrays.
    """
    for user in range(len(statistics.active_hours)):
        visit_count = statistics.immigrant_count[user]
        active_hours = statistics.active_hours[user]
        inactive_hours = statistics.inactive_hours[user]
        cohort = statistics.cohort[user]
        log_scale = -np.inf  # subtracted from the log-likelihoods so that their exponentials do not underflow
        for i in range(len(component_masses)):
            log_gamma_terms[i] = math.lgamma(priors.component_shapes[i] + visit_count) - math.lgamma(
                priors.component_shapes[i]
            )
            min_exposure_hours = active_hours + inactive_hours * (len(hazard_masses) == 1)
            log_scale = max(
                log_scale,
                log_gamma_terms[i]
                + _compute_count_log_likelihood(priors, i, visit_count, min_exposure_hours),
            )

        total_mass = 0.0
        rate_if_alive = 0.0
        # Outcome j means that the customer churns in interval j. The last outcome, `alive_outcome`, means that the
        # customer has not churned by the end of observation.
        alive_outcome = len(_CHURN_INTERVAL_EDGES) - 1
        for j in range(0 if len(hazard_masses) > 1 else alive_outcome, alive_outcome + 1):
            alive_hours = (
                inactive_hours
                if j == alive_outcome
                else inactive_hours * (_CHURN_INTERVAL_EDGES[j] + _CHURN_INTERVAL_EDGES[j + 1]) / 2
            )
            no_offspring_log_probability = 0.0
            for k in range(len(decay_hours)):
                no_offspring_log_probability += statistics.pending_offspring[user, k] * math.expm1(
                    -alive_hours / decay_hours[k]
                )
            component_total = 0.0
            hazard_total = 0.0
            for i in range(len(component_masses)):
                log_likelihood = (
                    log_gamma_terms[i]
                    + _compute_count_log_likelihood(priors, i, visit_count, active_hours + alive_hours)
                    - log_scale
                    + no_offspring_log_probability
                )
                component_masses[i] = priors.component_weights[cohort, i] * math.exp(
                    max(log_likelihood, -600.0)
                )
                component_total += component_masses[i]
            for hazard_index in range(len(hazard_masses)):
                hazard = priors.churn_hazards[hazard_index]
                hazard_masses[hazard_index] = priors.hazard_probabilities[cohort, hazard_index] * math.exp(
                    -min(hazard * (active_hours + inactive_hours * _CHURN_INTERVAL_EDGES[j]), 80.0)
                )
                if j < alive_outcome:
                    hazard_masses[hazard_index] *= -math.expm1(
                        -hazard * inactive_hours * (_CHURN_INTERVAL_EDGES[j + 1] - _CHURN_INTERVAL_EDGES[j])
                    )
                hazard_total += hazard_masses[hazard_index]

            outcome_mass = component_total * hazard_total
            total_mass += outcome_mass
            posterior.expected_alive_hours[user] += outcome_mass * alive_hours
            for k in range(len(decay_hours)):
                posterior.censored_fraction[user, k] += outcome_mass * math.exp(-alive_hours / decay_hours[k])
            for i in range(len(component_masses)):
                shape = priors.component_shapes[i] + visit_count
                rate = shape / (
                    priors.component_shapes[i] / priors.component_means[i] + active_hours + alive_hours
                )
                posterior.component_probabilities[user, i] += component_masses[i] * hazard_total
                posterior.rate[user] += component_masses[i] * hazard_total * rate
                posterior.rate_second_moment[user] += (
                    component_masses[i] * hazard_total * rate * rate * (1 + 1 / shape)
                )
                rate_if_alive += component_masses[i] / component_total * rate * (j == alive_outcome)
            # `hazard_probabilities_if_alive` and `alive_probability` are overwritten for each outcome. Their final
            # values are therefore those of the last outcome, `alive_outcome`.
            for hazard_index in range(len(hazard_masses)):
                posterior.hazard_probabilities[user, hazard_index] += (
                    hazard_masses[hazard_index] * component_total
                )
                posterior.hazard_probabilities_if_alive[user, hazard_index] = hazard_masses[
                    hazard_index
                ] / max(hazard_total, 1e-300)
            posterior.alive_probability[user] = outcome_mass

        posterior.rate_if_alive[user] = rate_if_alive
        posterior.log_marginal_likelihood[user] = math.log(total_mass) + log_scale
        for column in (
            posterior.rate,
            posterior.rate_second_moment,
            posterior.alive_probability,
            posterior.expected_alive_hours,
        ):
            column[user] /= total_mass
        for table in (
            posterior.censored_fraction,
            posterior.component_probabilities,
            posterior.hazard_probabilities,
        ):
            for k in range(table.shape[1]):
                table[user, k] /= total_mass
