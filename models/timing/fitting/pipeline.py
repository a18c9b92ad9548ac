"""The steps that fit the timing model: shop seasonality, user seasonality, decay selection and the joint EM fit."""

from dataclasses import dataclass, replace

import numpy as np

from footfall.models.timing.clock import (
    CALENDAR_BIN_COUNT,
    DATE_INDEX_COUNT,
    HOURS_PER_WEEK,
    OperationalClock,
)
from footfall.models.timing.customer_state import CustomerState
from footfall.models.timing.fitting.em import TimingEstimator
from footfall.models.timing.fitting.pareto_nbd import ParetoNbdPriors, build_hazard_grid, run_pareto_nbd_step
from footfall.models.timing.fitting.seasonality import ShopSeasonality, fit_shop_seasonality
from footfall.models.timing.fitting.user_seasonality import fit_user_seasonality
from footfall.models.timing.hawkes import ShopperRates
from footfall.models.timing.likelihood import compute_likelihood_terms, summarize_residuals
from footfall.models.timing.model import TimingModel
from footfall.models.timing.options import TimingOptions
from footfall.models.timing.visit_log import VisitLog

_CANDIDATE_DECAY_HOURS = (0.05, 0.25, 1.0, 6.0, 24.0, 168.0, 720.0, 2160.0)
_MAX_SELECTED_DECAYS = 4
_MAX_ITERATIONS = 100
# The parameters that all users have in common are first fitted to a sample of about this many visits, and then to the
# full log.
_SAMPLE_VISIT_COUNT = 250_000
# Limit on visits times iterations in the fit to the full log. At least 15 iterations are allowed regardless.
_MAX_VISIT_EVALUATIONS = 100_000_000
_MAX_USER_HOURS = 10_000_000  # limit on the observed hours over which a likelihood is integrated


@dataclass(frozen=True, eq=False)
class TimingFit:
    """The fitted timing model with the estimates for each user of the log."""

    timing: TimingModel
    customer_state: CustomerState  # at the end of the log
    base_rates: np.ndarray  # (users, categories) base rates before churn
    hazard_probabilities: np.ndarray  # (users, hazards) posterior probability of each churn hazard
    hour_fractions: np.ndarray  # (users, 24) fractions of visits by hour; no columns if not user-specific
    # (users, 7) fractions of visits by weekday; no columns if not user-specific.
    weekday_fractions: np.ndarray
    residuals: dict[str, float]  # the result of `summarize_residuals`
    operational_hours: float  # length of the log in operational time


def fit_timing_model(visits: VisitLog, options: TimingOptions) -> TimingFit:
    """Fit the common and per-user timing parameters to `visits`, and compute the residual diagnostics."""
    seasonality = (
        fit_shop_seasonality(visits)
        if options.calendar == "clock"
        else ShopSeasonality(np.ones(HOURS_PER_WEEK), np.ones(DATE_INDEX_COUNT), ())
    )
    clock = OperationalClock.from_seasonality(
        seasonality.week_factors,
        seasonality.year_factors,
        visits.start.min(),
        visits.end.max(),
        seasonality.missing_days,
    )
    hour_fractions = weekday_fractions = np.empty((len(visits.start), 0))
    if options.own_rhythm:
        hour_fractions, weekday_fractions = fit_user_seasonality(visits, seasonality.week_factors)
    decay_hours = (
        _select_decay_hours(visits, seasonality, clock, options) if options.decays is None else options.decays
    )
    timing = _build_initial_model(visits, seasonality, decay_hours, options)
    time_of_week_factors = timing.compute_time_of_week_factors(hour_fractions, weekday_fractions)

    sampled_users = visits.sample_users(_SAMPLE_VISIT_COUNT)
    estimator = TimingEstimator(
        visits.select_users(sampled_users), timing, clock, time_of_week_factors[sampled_users], options
    ).run_iterations(_MAX_ITERATIONS)
    if options.turnover and not _has_significant_churn(estimator):
        estimator = TimingEstimator(
            visits.select_users(sampled_users),
            estimator.timing._replace(churn_hazards=np.zeros(1)),
            clock,
            time_of_week_factors[sampled_users],
            options,
        ).run_iterations(_MAX_ITERATIONS)
    if len(sampled_users) < len(visits.start):
        estimator = TimingEstimator(visits, estimator.timing, clock, time_of_week_factors, options)
        # The priors are updated first, because a Pareto/NBD step is cheaper than a full EM iteration.
        for _ in range(10 if options.rates == "own" else 0):
            estimator.priors = run_pareto_nbd_step(
                estimator.compute_statistics(), estimator.priors, estimator.timing.decay_hours
            )[1]
        estimator.run_iterations(int(np.clip(_MAX_VISIT_EVALUATIONS / len(visits.time), 15, _MAX_ITERATIONS)))

    base_rates = estimator.base_rates * (
        _compute_xi_factors(estimator, visits) if options.rates == "xi" else 1
    )
    state = _build_customer_state(estimator, visits, base_rates, options)
    hazard_probabilities = (
        estimator.posterior.hazard_probabilities if options.rates == "own" else state.hazard_probabilities
    )
    residuals = _compute_sample_residuals(estimator, visits, base_rates, seasonality)
    return TimingFit(
        timing=estimator.timing,
        customer_state=state,
        base_rates=base_rates,
        hazard_probabilities=hazard_probabilities,
        hour_fractions=hour_fractions,
        weekday_fractions=weekday_fractions,
        residuals=residuals,
        operational_hours=float(clock.operational_times[-1]),
    )


def _build_initial_model(
    visits: VisitLog, seasonality: ShopSeasonality, decay_hours: tuple[float, ...], options: TimingOptions
) -> TimingModel:
    """Build the starting point of EM: activity groups by quantile, weak excitation and constant calendar factors."""
    visits_per_day = 24 * visits.visit_counts / np.maximum(visits.end - visits.start, 1)
    category_count = visits.category_count
    quantiles = np.arange(1, options.groups) / options.groups
    group_bounds = np.unique(np.quantile(visits_per_day, quantiles, method="lower"))
    group_bounds = group_bounds[group_bounds < visits_per_day.max()] * (1 + 1e-6)
    group_count = len(group_bounds) + 1
    branching_matrix = 0.1 / max(len(decay_hours), 1) * (np.eye(category_count) + 1 / category_count)
    churn_hazards = (
        build_hazard_grid(visits.end.max() - visits.start.min()) if options.turnover else np.zeros(1)
    )
    return TimingModel(
        week_factors=seasonality.week_factors,
        year_factors=seasonality.year_factors,
        calendar_factors=np.ones((group_count, CALENDAR_BIN_COUNT, category_count), np.float32),
        decay_hours=np.array(decay_hours, float),
        branching=np.tile(branching_matrix, (group_count, len(decay_hours), 1, 1)),
        group_bounds=group_bounds,
        churn_hazards=churn_hazards,
        mean_vacancy_hours=0.0,
        active_fraction=1.0,
    )


def _select_decay_hours(
    visits: VisitLog, seasonality: ShopSeasonality, clock: OperationalClock, options: TimingOptions
) -> tuple[float, ...]:
    """Select the excitation's time constants by forward selection, with the last fifth of the log held out.

    Each step adds the candidate with the highest held-out log-likelihood, until the gain is no longer significant.
    Categories and user seasonality are ignored to make the many fits fast.
    """
    sample = visits.select_users(visits.sample_users(60_000, _MAX_USER_HOURS))
    sample = replace(sample, lead=np.zeros_like(sample.lead), category_count=1)
    training, held_out = sample.split_at_time(clock.start + 0.8 * (clock.end - clock.start))
    options = replace(options, calendar="flat", solver="likelihood", groups=1)
    if min(len(training.start), len(held_out.time)) < 2:
        return ()

    def evaluate_decays(
        decay_hours: tuple[float, ...], priors: ParetoNbdPriors | None, max_iterations: int
    ) -> tuple[np.ndarray, ParetoNbdPriors]:
        """Fit a model with `decay_hours`. Return the held-out log-likelihood of each user and the fitted priors."""
        timing = _build_initial_model(training, seasonality, decay_hours, options)
        estimator = TimingEstimator(
            training, timing, clock, np.empty((len(training.start), 0), "f4"), options, priors
        ).run_iterations(max_iterations)
        process = estimator.timing.build_process(clock.start, clock.end, seasonality.missing_days)
        state = _build_customer_state(estimator, training, estimator.base_rates, options)
        terms = compute_likelihood_terms(process, timing.churn_hazards, state, held_out)
        return terms.log_likelihood, estimator.priors

    selected: tuple[float, ...] = ()
    baseline_scores, priors = evaluate_decays(selected, None, 40)
    # A log with daily resolution cannot identify a time constant below one day. A time constant must also be short
    # enough for its decay to be observable within the log.
    candidates = [
        decay
        for decay in _CANDIDATE_DECAY_HOURS
        if 24 * visits.has_daily_resolution <= decay <= (clock.end - clock.start) / 3
    ]
    while candidates and len(selected) < _MAX_SELECTED_DECAYS:
        trials = {decay: evaluate_decays((*selected, decay), priors, 13) for decay in candidates}
        baseline_scores = evaluate_decays(selected, priors, 13)[0]
        best_decay = max(candidates, key=lambda decay: trials[decay][0].sum())
        gains = trials[best_decay][0] - baseline_scores
        # The total gain is significant if it is at least 3 nats and at least two standard errors.
        if gains.sum() < max(3, 2 * np.sqrt(len(gains)) * gains.std()):
            break
        selected = (*selected, best_decay)
        priors = trials[best_decay][1]
        candidates = [
            decay
            for decay in candidates
            if decay != best_decay and (trials[decay][0] - baseline_scores).sum() > 0
        ]
    return tuple(sorted(selected))


def _has_significant_churn(estimator: TimingEstimator) -> bool:
    """Return whether churn raises the log marginal likelihood by more than 6 nats over a model without churn."""
    statistics = estimator.compute_statistics()
    priors = estimator.priors._replace(churn_hazards=np.zeros(1), hazard_probabilities=np.ones((2, 1)))
    for _ in range(30):
        null_posterior, priors = run_pareto_nbd_step(statistics, priors, estimator.timing.decay_hours)
    return (
        estimator.posterior.log_marginal_likelihood.sum() - null_posterior.log_marginal_likelihood.sum() > 6
    )


def _compute_xi_factors(estimator: TimingEstimator, visits: VisitLog) -> np.ndarray:
    """Return the ratio of each user's visit rate to the rate of the user's group, with shape (users, categories).

    These ratios are the factors of the option `rates="xi"`. A pseudo-count of half a visit, distributed like the
    group's visits, keeps every ratio positive.
    """
    observed_hours = np.maximum(visits.end - visits.start, 1)[:, None]
    group_indicators = np.eye(len(estimator.timing.branching))[estimator.group]
    group_rates = group_indicators @ (
        (group_indicators.T @ estimator.lead_counts + 1e-6) / (group_indicators.T @ observed_hours + 1e-9)
    )
    counts = estimator.lead_counts + 0.5 * group_rates / group_rates.sum(axis=1, keepdims=True)
    return counts * estimator.lead_counts.sum() / counts.sum() / observed_hours / group_rates


def _build_customer_state(
    estimator: TimingEstimator, visits: VisitLog, base_rates: np.ndarray, options: TimingOptions
) -> CustomerState:
    """Build the users' state at `visits.end`, with rates and hazards conditional on not having churned."""
    timing = estimator.timing
    user_count = len(base_rates)
    alive_probability = np.ones(user_count)
    hazard_probabilities = np.ones((user_count, 1))
    if options.rates == "own":
        posterior = estimator.posterior
        alive_probability = posterior.alive_probability
        hazard_probabilities = posterior.hazard_probabilities_if_alive
        base_rates = base_rates * (posterior.rate_if_alive / posterior.rate)[:, None]
    decayed_counts = (
        estimator.decayed_visit_counts
        * np.exp(-estimator.inactive_hours[:, None] / timing.decay_hours)[:, :, None]
    )
    excitation = np.empty_like(estimator.decayed_visit_counts)
    for group, branching in enumerate(timing.branching):
        rows = estimator.group == group
        excitation[rows] = np.einsum("ukc,kcd->ukd", decayed_counts[rows], branching)
    rates = ShopperRates.create(
        estimator.group, base_rates, estimator.time_of_week_factors, 1.5 * base_rates.sum(axis=1)
    )
    return CustomerState(rates, visits.end, excitation, alive_probability, hazard_probabilities)


def _compute_sample_residuals(
    estimator: TimingEstimator, visits: VisitLog, base_rates: np.ndarray, seasonality: ShopSeasonality
) -> dict[str, float]:
    """Return the goodness-of-fit statistics of `summarize_residuals` for a sample of users.

    Each user's visits are evaluated from the start of that user's observation.
    """
    users = visits.sample_users(_SAMPLE_VISIT_COUNT, _MAX_USER_HOURS)
    timing = estimator.timing
    sample = visits.select_users(users)
    starts_at_first_visit = estimator.starts_at_first_visit[users]
    group = estimator.group[users]
    # A first visit that starts the observation is not scored, and only contributes its excitation.
    first_visits = sample.offsets[:-1][starts_at_first_visit]
    excitation = np.zeros((len(users), *estimator.decayed_visit_counts.shape[1:]), np.float32)
    excitation[starts_at_first_visit] = (
        timing.branching[group[starts_at_first_visit], :, sample.lead[first_visits]]
        / timing.decay_hours[:, None]
    )
    offsets = sample.offsets - np.r_[0, np.cumsum(starts_at_first_visit)]
    scored_visits = replace(
        sample,
        offsets=offsets,
        time=np.delete(sample.time, first_visits),
        lead=np.delete(sample.lead, first_visits),
    )
    # The rates are sampled from their posterior, because point estimates from the same gaps would make the rescaled
    # gaps appear too regular.
    concentration = estimator.rate_concentration[users].clip(max=1e12)
    base_rates = base_rates[users] * np.random.default_rng(0).gamma(concentration, 1 / concentration)[:, None]
    rates = ShopperRates.create(
        group, base_rates, estimator.time_of_week_factors[users], base_rates.sum(axis=1)
    )
    hazard_probabilities = estimator.priors.hazard_probabilities[estimator.cohort[users]]
    state = CustomerState(
        rates, estimator.start_time[users], excitation, np.ones(len(users)), hazard_probabilities
    )
    process = timing.build_process(visits.start.min(), visits.end.max(), seasonality.missing_days)
    return summarize_residuals(compute_likelihood_terms(process, timing.churn_hazards, state, scored_visits))
