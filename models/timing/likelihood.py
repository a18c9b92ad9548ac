"""Goodness of fit of the timing model: the exact log-likelihood of visits and their time-rescaled gaps."""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import CensoredData, ecdf

from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import dot, sum_float32
from footfall.models.timing.clock import find_hour_index
from footfall.models.timing.customer_state import CustomerState
from footfall.models.timing.hawkes import (
    MIN_SLOW_DECAY_HOURS,
    HawkesProcess,
    HawkesScratch,
    ShopperRates,
    add_excitation,
    compute_decay_factor,
    compute_intensities,
    copy_matrix,
    decay_excitation,
    get_time_of_week_factor,
)
from footfall.models.timing.visit_log import VisitLog


class LikelihoodTerms(NamedTuple):
    """The result of evaluating the model on a visit log.

    A gap is the interval between consecutive visits of a user. A rescaled gap is the negative logarithm of the
    probability that no visit occurs during the gap.
    """

    log_likelihood: np.ndarray  # (users,) in nats, with intensities measured per operational hour
    rescaled_gaps: np.ndarray  # (visits,) rescaled gap before each visit
    censored_gaps: np.ndarray  # (users,) rescaled gap from the last visit to the end of observation
    excitation: np.ndarray  # (visits, decays, categories) immediately after each visit


class _OperationalVisitLog(NamedTuple):
    """The arrays of a `VisitLog`, with `time`, `start` and `end` in operational time."""

    offsets: np.ndarray
    time: np.ndarray
    start: np.ndarray
    end: np.ndarray
    lead: np.ndarray


def compute_likelihood_terms(
    process: HawkesProcess, churn_hazards: np.ndarray, state: CustomerState, visits: VisitLog
) -> LikelihoodTerms:
    """Evaluate the model on `visits`, from `state.time` to `visits.end`.

    The intensity is integrated exactly, one local hour at a time.
    """
    clock = process.clock
    user_count = len(visits.start)
    visit_count = len(visits.time)
    time, start, end = map(clock.to_operational_time, (visits.time, state.time, visits.end))
    operational_visits = _OperationalVisitLog(visits.offsets, time, start, end, visits.lead)
    scratch = HawkesScratch.allocate(process)
    terms = LikelihoodTerms(
        log_likelihood=np.zeros(user_count),
        rescaled_gaps=np.empty(visit_count),
        censored_gaps=np.empty(user_count),
        excitation=np.empty((visit_count, *scratch.excitation.shape), "f4"),
    )
    _accumulate_likelihood_terms(
        process, churn_hazards, state, operational_visits, scratch, np.empty(len(churn_hazards)), terms
    )
    return terms


def compute_mean_log_likelihood(
    process: HawkesProcess, churn_hazards: np.ndarray, state: CustomerState, visits: VisitLog
) -> float:
    """Return the log-likelihood of the visits' times and lead categories, in nats per visit.

    Intensities are converted to visits per local hour, so that models with different clocks are comparable.
    """
    # This is the derivative of operational time with respect to local time at each visit.
    jacobians = np.diff(process.clock.operational_times)[process.clock.get_hour_index(visits.time)]
    terms = compute_likelihood_terms(process, churn_hazards, state, visits)
    return (terms.log_likelihood.sum() + np.log(jacobians + 1e-12).sum()) / len(jacobians)


def summarize_residuals(terms: LikelihoodTerms) -> dict[str, float]:
    """Compare the rescaled gaps with the unit exponential distribution that a correct model would give.

    The end of the log censors long gaps more often than short gaps, so the complete gaps alone are biased low. The
    Kaplan-Meier estimate includes the censored gaps. The keys of the result are stored in world.json.
    """
    survival = ecdf(CensoredData(uncensored=terms.rescaled_gaps, right=terms.censored_gaps)).sf
    grid = np.linspace(0, 4, 401)
    grid = grid[grid <= np.quantile(np.r_[terms.rescaled_gaps, terms.censored_gaps], 0.99)]
    return {
        # The Kolmogorov-Smirnov statistic, and its critical value at the 5% level.
        "distance": float(np.abs(survival.evaluate(grid) - np.exp(-grid)).max()),
        "by_chance": 1.36 / math.sqrt(max(len(terms.rescaled_gaps), 1)),
        # The estimated mean gap, which is 1 for a correct model.
        "mean": float(
            (terms.rescaled_gaps.sum() + terms.censored_gaps.sum()) / max(len(terms.rescaled_gaps), 1)
        ),
        # The numbers of complete gaps and of censored gaps.
        "gaps": len(terms.rescaled_gaps),
        "cut_gaps": len(terms.censored_gaps),
    }


@kernel
def _accumulate_likelihood_terms(
    process: HawkesProcess,
    churn_hazards: np.ndarray,
    state: CustomerState,
    visits: _OperationalVisitLog,
    scratch: HawkesScratch,
    alive_by_hazard: np.ndarray,
    terms: LikelihoodTerms,
) -> None:
    """Fill `terms` from each user's visits and the censored gap after the last visit.

    `alive_by_hazard` (hazards,) is a scratch array for the joint probability of being alive and having each hazard.
    """
    rates = state.rates
    excitation = scratch.excitation
    for user in range(len(visits.start)):
        copy_matrix(excitation, state.excitation[user])
        gap_start = visits.start[user]
        prior_churn_probability = 1 - state.alive_probability[user]
        for i in range(len(churn_hazards)):
            alive_by_hazard[i] = state.alive_probability[user] * state.hazard_probabilities[user, i]
        for visit in range(visits.offsets[user], visits.offsets[user + 1] + 1):
            is_visit = visit < visits.offsets[user + 1]
            gap_end = max(visits.time[visit] if is_visit else visits.end[user], gap_start)
            integral, churn_probability = _integrate_intensity(
                process, churn_hazards, rates, user, gap_start, gap_end, scratch, alive_by_hazard
            )
            alive_probability = 1e-300
            for i in range(len(churn_hazards)):
                alive_probability += alive_by_hazard[i]
            rescaled_gap = (
                -math.log(
                    prior_churn_probability + churn_probability + alive_probability * math.exp(-integral)
                )
                if prior_churn_probability + churn_probability > 0
                else integral
            )
            if not is_visit:
                terms.censored_gaps[user] = rescaled_gap
                terms.log_likelihood[user] -= rescaled_gap
                break
            decay_excitation(process.decay_hours, excitation, gap_end - gap_start)
            compute_intensities(
                process,
                rates,
                user,
                excitation,
                min(gap_end, process.clock.operational_times[-1] - 1e-9),
                scratch.by_category,
            )
            terms.rescaled_gaps[visit] = rescaled_gap
            terms.log_likelihood[user] += (
                math.log(alive_probability) + math.log(scratch.by_category[visits.lead[visit]]) - integral
            )
            add_excitation(process, rates.group[user], excitation, visits.lead[visit])
            copy_matrix(terms.excitation[visit], excitation)
            gap_start = gap_end
            # A visit proves that the customer has not churned.
            prior_churn_probability = 0.0
            for i in range(len(churn_hazards)):
                alive_by_hazard[i] /= alive_probability


@inline_kernel
def _integrate_intensity(
    process: HawkesProcess,
    churn_hazards: np.ndarray,
    rates: ShopperRates,
    user: int,
    time: float,
    end_time: float,
    scratch: HawkesScratch,
    alive_by_hazard: np.ndarray,
) -> tuple[float, float]:
    """Integrate the intensity of `user` from `time` to `end_time`, both in operational time.

    Return the integral and the probability of churning in the interval before any visit. The probability of churning
    is subtracted from `alive_by_hazard` in place. `scratch.excitation` must contain the excitation at `time`.
    """
    clock = process.clock
    excitation_totals = scratch.by_decay
    decay_hours = process.decay_hours
    for k in range(len(excitation_totals)):
        excitation_totals[k] = sum_float32(scratch.excitation[k])
    integral = 0.0
    churn_probability = 0.0
    hour = find_hour_index(clock, time) if time < end_time else 0
    while time < end_time:
        calendar_bin = clock.calendar_bins[hour]
        duration = min(end_time, clock.operational_times[hour + 1]) - time
        time_of_week_factor = get_time_of_week_factor(rates.time_of_week_factors[user], calendar_bin)
        integral += (
            time_of_week_factor
            * dot(rates.base_rates[user], process.calendar_factors[rates.group[user], calendar_bin])
            * duration
        )
        for k in range(len(excitation_totals)):
            if excitation_totals[k] > 1e-15:
                decrease = excitation_totals[k] * (1 - compute_decay_factor(duration, decay_hours[k]))
                integral += (
                    decrease
                    * decay_hours[k]
                    * (time_of_week_factor if decay_hours[k] >= MIN_SLOW_DECAY_HOURS else 1.0)
                )
                excitation_totals[k] -= decrease
        hour += 1
        time = clock.operational_times[hour]
        if hour % 24 == 0 and time <= end_time and churn_hazards[-1] > 0:  # customers churn at midnight
            day_duration = clock.operational_times[hour] - clock.operational_times[hour - 24]
            no_visit_probability = math.exp(-integral)
            for i in range(len(churn_hazards)):
                churned_mass = -alive_by_hazard[i] * math.expm1(-churn_hazards[i] * day_duration)
                alive_by_hazard[i] -= churned_mass
                churn_probability += churned_mass * no_visit_probability
    return integral, churn_probability
