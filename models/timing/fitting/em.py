"""Expectation-maximisation (EM) of the timing model's penalised likelihood.

The E-step attributes each visit fractionally to the base rate (as an immigrant) and to earlier visits (as their
offspring). The M-step sets each parameter to its attributed visits divided by its exposure, so all parameters remain
non-negative.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import dot
from footfall.models.timing.clock import CALENDAR_BIN_COUNT, OperationalClock
from footfall.models.timing.fitting.calendar_factors import fit_calendar_factors
from footfall.models.timing.fitting.pareto_nbd import (
    ParetoNbdPosterior,
    ParetoNbdPriors,
    ParetoNbdStatistics,
    run_pareto_nbd_step,
)
from footfall.models.timing.hawkes import MIN_SLOW_DECAY_HOURS, compute_decay_factor, get_time_of_week_factor
from footfall.models.timing.model import TimingModel
from footfall.models.timing.options import TimingOptions
from footfall.models.timing.visit_log import VisitLog

# Upper limit on the spectral radius of the branching matrix, summed over the decays. The process is unstable at 1.
_MAX_SPECTRAL_RADIUS = 0.9
_CONVERGENCE_TOLERANCE = 2e-4  # relative change per iteration at which the fit stops


class _VisitSequences(NamedTuple):
    """The visits of all users in the form that the E-step reads."""

    offsets: np.ndarray  # (users + 1,)
    # (users,) If True, observation starts at the user's first visit, and that visit is not scored.
    starts_at_first_visit: np.ndarray
    gap_hours: np.ndarray  # (visits,) operational hours since the user's previous visit
    lead: np.ndarray  # (visits,)
    calendar_bin: np.ndarray  # (visits,)
    base_responsibility: np.ndarray  # (visits,) fraction that the previous E-step attributed to the base rate


class _EStepParameters(NamedTuple):
    """The current parameter estimates in the form that the E-step reads."""

    group: np.ndarray
    base_rates: np.ndarray
    time_of_week_factors: np.ndarray
    rate_concentration: np.ndarray  # (users,) gamma shape parameter of the posterior of the total base rate
    category_concentration: np.ndarray  # (users, categories) Dirichlet parameters of the lead categories
    calendar_factors: np.ndarray
    decay_hours: np.ndarray
    branching_by_target: np.ndarray  # (groups, target categories, decays, source categories)


class _EStepStatistics(NamedTuple):
    """The sufficient statistics that the E-step accumulates."""

    # (users, categories) Visits attributed to the base rates.
    immigrants_by_user: np.ndarray
    # (groups, CALENDAR_BIN_COUNT, categories) The same visits by calendar bin.
    immigrants_by_bin: np.ndarray
    # This array has the shape of `branching_by_target`. The elementwise product of the two arrays is the number of
    # visits attributed to excitation from earlier visits.
    offspring_weights: np.ndarray
    # (users, decays, categories) Visit counts by lead category. Each visit is weighted by its exponential decay up to
    # the user's last visit, divided by the decay's time constant.
    decayed_visit_counts: np.ndarray


class TimingEstimator:
    """The state of an EM fit to `visits`.

    The argument `timing` contains the initial values of the parameters that all users have in common.
    """

    def __init__(
        self,
        visits: VisitLog,
        timing: TimingModel,
        clock: OperationalClock,
        time_of_week_factors: np.ndarray,
        options: TimingOptions,
        priors: ParetoNbdPriors | None = None,
    ) -> None:
        self.timing = timing
        self.time_of_week_factors = time_of_week_factors
        self._clock = clock
        self._options = options
        user_count = len(visits.start)
        has_visits = visits.visit_counts > 0
        first_visit, last_visit = (
            np.clip(rows, 0, len(visits.time) - 1) for rows in (visits.offsets[:-1], visits.offsets[1:] - 1)
        )
        self.starts_at_first_visit = has_visits & ~visits.has_known_start & options.turnover
        # This is the local time at which the observation of each user starts.
        self.start_time = np.where(self.starts_at_first_visit, visits.time[first_visit], visits.start)
        self.group = np.searchsorted(
            timing.group_bounds, 24 * visits.visit_counts / np.maximum(visits.end - visits.start, 1)
        )
        self._sequences = _VisitSequences(
            offsets=visits.offsets,
            starts_at_first_visit=self.starts_at_first_visit,
            gap_hours=np.empty(len(visits.time), "f4"),
            lead=visits.lead,
            calendar_bin=np.empty(len(visits.time), "i2"),
            base_responsibility=np.zeros(len(visits.time), "f4"),
        )
        self.lead_counts = np.zeros((user_count, visits.category_count))
        _prepare_sequences(clock, visits.time, self._sequences, self.lead_counts)
        self._first_visit_leads = (
            np.eye(visits.category_count)[visits.lead[first_visit]] * self.starts_at_first_visit[:, None]
        )

        self._operational_start = clock.to_operational_time(self.start_time)
        operational_end = clock.to_operational_time(visits.end)
        self._operational_last_visit = np.where(
            has_visits,
            clock.to_operational_time(np.where(has_visits, visits.time[last_visit], self.start_time)),
            self._operational_start,
        )
        self.inactive_hours = operational_end - self._operational_last_visit
        # Cohort 0 contains the users whose observation starts in the first fifth of the log. These users may have been
        # customers for years. Cohort 1 contains the other users, most of whom are new customers.
        self.cohort = (self._operational_start > 0.2 * clock.operational_times[-1]).astype(np.int8)
        approximate_rates = (visits.visit_counts + 1.0) / (
            operational_end - self._operational_start + 0.2 * clock.operational_times[-1]
        )
        self.priors = priors or ParetoNbdPriors.from_rates(approximate_rates, timing.churn_hazards)
        self.posterior: ParetoNbdPosterior
        self.decayed_visit_counts = np.zeros(
            (user_count, len(timing.decay_hours), visits.category_count), np.float32
        )
        self._expected_alive_hours = self.inactive_hours
        self._censored_fraction = np.exp(-self.inactive_hours[:, None] / timing.decay_hours)
        self._prior_concentration = 5.0
        self._iteration_count = 0
        self._previous_log_step = np.zeros_like(timing.branching)
        self._step_multiplier = np.ones_like(timing.branching)
        self.rate_concentration = np.full(user_count, np.inf)
        self._category_concentration = np.full_like(self.lead_counts, np.inf)

        immigrant_fraction = 1 - timing.branching.sum(axis=(1, 3)).mean(axis=1).clip(max=_MAX_SPECTRAL_RADIUS)
        self._immigrant_counts = (self.lead_counts - self._first_visit_leads) * immigrant_fraction[
            self.group, None
        ]
        self.base_rates = np.ones_like(self.lead_counts)
        self._update_base_rates(self._compute_exposure(), self._sum_by_group(self._immigrant_counts))
        # Infinite concentrations disable the leave-one-out correction in the first E-step.
        self.rate_concentration = np.full(user_count, np.inf)
        self._category_concentration = np.full_like(self.lead_counts, np.inf)

    def run_iterations(self, max_iterations: int) -> "TimingEstimator":
        """Iterate until the parameters converge or `max_iterations` is reached, and return `self`."""
        log_branching_totals = []
        for iteration in range(max_iterations):
            previous = self.timing.branching, self.base_rates.mean(axis=0), self.priors.hazard_probabilities
            self._run_iteration()
            current = self.timing.branching, self.base_rates.mean(axis=0), self.priors.hazard_probabilities
            if all(
                np.linalg.norm(new_value - old_value) <= _CONVERGENCE_TOLERANCE * np.linalg.norm(new_value)
                for new_value, old_value in zip(current, previous, strict=True)
            ):
                break
            log_branching_totals.append(np.log(self.timing.branching.sum(axis=(0, 2, 3)) + 1e-12))
            # Extrapolate after every fifth iteration, provided that at least two iterations remain.
            if iteration % 5 == 4 and iteration < max_iterations - 2:
                self._extrapolate_branching(*np.diff(log_branching_totals[-3:], axis=0))
        return self

    def _extrapolate_branching(self, previous_step: np.ndarray, latest_step: np.ndarray) -> None:
        """Apply Aitken extrapolation, given the last two changes (decays,) of the log of the total branching.

        EM converges slowly without extrapolation, because slow excitation and per-user base rates are nearly
        confounded.
        """
        ratio = np.clip(latest_step / np.where(previous_step == 0, np.inf, previous_step), 0, 0.97)
        log_multiplier = np.clip(latest_step * ratio / (1 - ratio), -1, 0.3)
        self._set_branching(self.timing.branching * np.exp(log_multiplier)[:, None, None])

    def _set_branching(self, branching: np.ndarray) -> None:
        """Store `branching`, scaled down for each group whose spectral radius exceeds `_MAX_SPECTRAL_RADIUS`."""
        spectral_radius = np.abs(np.linalg.eigvals(branching.sum(axis=1))).max(axis=1)
        branching = branching / np.maximum(spectral_radius / _MAX_SPECTRAL_RADIUS, 1)[:, None, None, None]
        self.timing = self.timing._replace(branching=np.ascontiguousarray(branching))

    def compute_statistics(self) -> ParetoNbdStatistics:
        """Return the per-user inputs of the Pareto/NBD step under the current estimates."""
        offspring_factors = self.timing.branching.sum(axis=3) * self.timing.decay_hours[:, None]
        pending_offspring = (self.decayed_visit_counts * offspring_factors[self.group]).sum(axis=2)
        return ParetoNbdStatistics(
            cohort=self.cohort,
            immigrant_count=self._immigrant_counts.sum(axis=1),
            active_hours=self._operational_last_visit - self._operational_start,
            inactive_hours=self.inactive_hours,
            pending_offspring=pending_offspring,
        )

    def _run_iteration(self) -> None:
        """Run one E-step, and then update the calendar factors, the base rates and the branching matrices."""
        timing = self.timing
        options = self._options
        branching_by_target = np.ascontiguousarray(timing.branching.transpose(0, 3, 1, 2), np.float32)
        parameters = _EStepParameters(
            group=self.group,
            base_rates=self.base_rates,
            time_of_week_factors=self.time_of_week_factors,
            rate_concentration=self.rate_concentration,
            category_concentration=self._category_concentration,
            calendar_factors=timing.calendar_factors,
            decay_hours=timing.decay_hours,
            branching_by_target=branching_by_target,
        )
        statistics = _EStepStatistics(
            immigrants_by_user=np.zeros_like(self.base_rates),
            immigrants_by_bin=np.zeros(timing.calendar_factors.shape),
            offspring_weights=np.zeros(branching_by_target.shape),
            decayed_visit_counts=self.decayed_visit_counts,
        )
        _run_e_step(self._sequences, parameters, statistics)
        self._immigrant_counts = statistics.immigrants_by_user
        self._iteration_count += 1

        exposure = self._compute_exposure()
        calendar_factors = [
            fit_calendar_factors(
                options.calendar, options.solver, group_counts, group_exposure, timing.week_factors
            )
            for group_counts, group_exposure in zip(statistics.immigrants_by_bin, exposure, strict=True)
        ]
        self.timing = timing._replace(calendar_factors=np.array(calendar_factors, np.float32, order="C"))
        self._update_base_rates(exposure, statistics.immigrants_by_bin.sum(axis=1))

        offspring_counts = (statistics.offspring_weights * branching_by_target).transpose(0, 2, 3, 1)
        censored_counts = (
            self.decayed_visit_counts * (self._censored_fraction * timing.decay_hours)[:, :, None]
        )
        source_exposure = np.maximum(self._sum_by_group(self.lead_counts[:, None] - censored_counts), 1e-3)[
            ..., None
        ]
        # With the L2 penalty, the optimum is the positive root of a quadratic equation.
        discriminant = source_exposure**2 + 8 * options.penalty * offspring_counts
        self._update_branching(2 * offspring_counts / (source_exposure + np.sqrt(discriminant)))

    def _update_branching(self, m_step_branching: np.ndarray) -> None:
        """Set the branching matrices to `m_step_branching`, with over-relaxation of the small entries.

        EM converges slowly for entries whose optimum is zero. An entry is small if it is below 5% of the largest entry
        of its matrix. The step multiplier of a small entry grows by a factor of 1.5, up to 20, in each iteration in
        which the entry changes in the same direction as before.
        """
        log_step = np.log((m_step_branching + 1e-12) / (self.timing.branching + 1e-12))
        is_small = m_step_branching < 0.05 * m_step_branching.max(axis=(2, 3), keepdims=True)
        self._step_multiplier = np.where(
            is_small & (log_step * self._previous_log_step > 0),
            np.minimum(1.5 * self._step_multiplier, 20),
            1.0,
        )
        self._previous_log_step = log_step
        self._set_branching(
            m_step_branching * np.exp(np.clip((self._step_multiplier - 1) * log_step, -0.5, 0.5))
        )

    def _sum_by_group(self, user_values: np.ndarray) -> np.ndarray:
        return np.stack(
            [user_values[self.group == group].sum(axis=0) for group in range(len(self.timing.branching))]
        )

    def _compute_exposure(self) -> np.ndarray:
        """Return the expected immigrants if all calendar factors were 1, with shape (groups, bins, categories)."""
        clock = self._clock
        group_count, _, category_count = self.timing.calendar_factors.shape
        alive_end = self._operational_last_visit + self._expected_alive_hours
        boundary_hours = [
            np.searchsorted(clock.operational_times, time)
            for time in (self._operational_start, alive_end - 1e-9)
        ]
        exposure = np.empty((group_count, CALENDAR_BIN_COUNT, category_count))
        for group, category in np.ndindex(group_count, category_count):
            base_rates = self.base_rates[:, category] * (self.group == group)
            starting_rate, ending_rate = (
                np.bincount(hours, base_rates, len(clock.operational_times) + 1) for hours in boundary_hours
            )
            total_rate = np.cumsum(starting_rate - ending_rate)[: len(clock.calendar_bins)].clip(min=0)
            exposure[group, :, category] = np.bincount(
                clock.calendar_bins, total_rate * np.diff(clock.operational_times), CALENDAR_BIN_COUNT
            )
        # Multiply the exposure by the mean hour factors of each category's buyers. Otherwise the category's calendar
        # factors would count the buyers' preferred hours a second time.
        if self.time_of_week_factors.shape[1]:
            expected_immigrants = self.base_rates * (alive_end - self._operational_start + 1e-9)[:, None]
            shop_hour_fractions = self.timing.week_factors.reshape(7, 24).mean(axis=0) / 24
            hour_factors = self.time_of_week_factors[:, :24]
            normalized_factors = hour_factors / (hour_factors @ shop_hour_fractions)[:, None]
            mean_factors = normalized_factors.T @ expected_immigrants / expected_immigrants.sum(axis=0)
            exposure *= mean_factors[np.arange(CALENDAR_BIN_COUNT) % 24]
        return exposure

    def _update_base_rates(self, exposure: np.ndarray, group_immigrant_counts: np.ndarray) -> None:
        """Update `base_rates` per user if `options.rates` is "own", and per activity group otherwise.

        Only the update per group uses `exposure` and `group_immigrant_counts` (groups, categories).
        """
        if self._options.rates != "own":
            expected_counts = (exposure * self.timing.calendar_factors).sum(axis=1)
            self.base_rates *= ((group_immigrant_counts + 1e-6) / (expected_counts + 1e-12))[self.group]
            return
        self.posterior, self.priors = run_pareto_nbd_step(
            self.compute_statistics(), self.priors, self.timing.decay_hours
        )
        posterior = self.posterior
        category_counts = self._immigrant_counts + self._first_visit_leads
        self._expected_alive_hours = posterior.expected_alive_hours
        self._censored_fraction = posterior.censored_fraction
        population_fractions = (category_counts.sum(axis=0) + 0.1) / (category_counts.sum(axis=0) + 0.1).sum()
        # To save time, the prior concentration is refitted only every tenth iteration, on at most 3000 users.
        if self._iteration_count % 10 == 0:
            sampled_counts = category_counts[:: 1 + len(category_counts) // 3000]
            self._prior_concentration = _fit_prior_concentration(sampled_counts, population_fractions)
        self._category_concentration = category_counts + self._prior_concentration * population_fractions
        rate_variance = posterior.rate_second_moment - posterior.rate**2
        self.rate_concentration = np.maximum(posterior.rate**2 / rate_variance, 1.5)
        self.base_rates = (
            posterior.rate[:, None]
            * self._category_concentration
            / self._category_concentration.sum(axis=1, keepdims=True)
        )


def _fit_prior_concentration(counts: np.ndarray, prior_mean: np.ndarray) -> float:
    """Return the concentration that maximises the Dirichlet-multinomial likelihood of `counts` (users, categories)."""

    def compute_negative_log_likelihood(log_concentration: float) -> float:
        concentration = np.exp(log_concentration)
        category_terms = gammaln(counts + concentration * prior_mean) - gammaln(concentration * prior_mean)
        user_terms = gammaln(counts.sum(axis=1) + concentration) - gammaln(concentration)
        return user_terms.sum() - category_terms.sum()

    optimum = minimize_scalar(
        compute_negative_log_likelihood, bounds=(-1, 9), method="bounded", options={"xatol": 0.05}
    )
    return float(np.exp(optimum.x))


@kernel
def _prepare_sequences(
    clock: OperationalClock, local_times: np.ndarray, sequences: _VisitSequences, lead_counts: np.ndarray
) -> None:
    """Fill the gaps and calendar bins of `sequences`, and add each visit to `lead_counts` (users, categories)."""
    for user in range(len(lead_counts)):
        previous_time = -np.inf
        for visit in range(sequences.offsets[user], sequences.offsets[user + 1]):
            hour = min(int(local_times[visit] - clock.start), len(clock.calendar_bins) - 1)
            operational_time = clock.operational_times[hour] + (local_times[visit] - clock.start - hour) * (
                clock.operational_times[hour + 1] - clock.operational_times[hour]
            )
            sequences.gap_hours[visit] = operational_time - previous_time
            sequences.calendar_bin[visit] = clock.calendar_bins[hour]
            previous_time = operational_time
            lead_counts[user, sequences.lead[visit]] += 1


@inline_kernel
def _compute_leave_one_out_rate(
    parameters: _EStepParameters, user: int, lead: int, responsibility: float, total_concentration: float
) -> float:
    """Return the base rate of `user` for `lead`, estimated without one visit's `responsibility`.

    `responsibility` is the fraction of the visit that the previous E-step attributed to the base rate. Without this
    correction, a visit would increase the base rate that is then used to attribute the same visit.
    """
    return (
        parameters.base_rates[user, lead]
        * (1 - responsibility / parameters.rate_concentration[user])
        * max(1 - responsibility / parameters.category_concentration[user, lead], 1e-6)
        / max(1 - responsibility / total_concentration, 1e-6)
    )


@kernel
def _run_e_step(
    sequences: _VisitSequences, parameters: _EStepParameters, statistics: _EStepStatistics
) -> None:
    """Attribute every visit to the base rate and to earlier visits, and accumulate the result in `statistics`."""
    decay_hours = parameters.decay_hours
    for user in range(len(parameters.group)):
        group = parameters.group[user]
        decayed_counts = statistics.decayed_visit_counts[user]
        total_concentration = 0.0
        for weight in parameters.category_concentration[user]:
            total_concentration += weight
        for visit in range(sequences.offsets[user], sequences.offsets[user + 1]):
            lead = sequences.lead[visit]
            calendar_bin = sequences.calendar_bin[visit]
            time_of_week_factor = get_time_of_week_factor(parameters.time_of_week_factors[user], calendar_bin)
            base_intensity = (
                time_of_week_factor
                * parameters.calendar_factors[group, calendar_bin, lead]
                * _compute_leave_one_out_rate(
                    parameters, user, lead, sequences.base_responsibility[visit], total_concentration
                )
            )
            intensity = base_intensity + 1e-30
            for k in range(len(decay_hours)):
                decay_factor = np.float32(compute_decay_factor(sequences.gap_hours[visit], decay_hours[k]))
                source_counts = decayed_counts[k]
                for source in range(len(source_counts)):
                    decayed = source_counts[source] * decay_factor
                    source_counts[source] = decayed if decayed > np.float32(1e-18) else np.float32(0)
                intensity += dot(source_counts, parameters.branching_by_target[group, lead, k]) * (
                    time_of_week_factor if decay_hours[k] >= MIN_SLOW_DECAY_HOURS else 1.0
                )
            # If observation starts at the user's first visit, that visit is not scored and has weight 0.
            normalizer = (
                0.0
                if sequences.starts_at_first_visit[user] and visit == sequences.offsets[user]
                else 1 / intensity
            )
            sequences.base_responsibility[visit] = base_intensity * normalizer
            statistics.immigrants_by_user[user, lead] += base_intensity * normalizer
            statistics.immigrants_by_bin[group, calendar_bin, lead] += base_intensity * normalizer
            for k in range(len(decay_hours)):
                weight = normalizer * (time_of_week_factor if decay_hours[k] >= MIN_SLOW_DECAY_HOURS else 1.0)
                source_counts = decayed_counts[k]
                offspring_weights = statistics.offspring_weights[group, lead, k]
                for source in range(len(source_counts)):
                    offspring_weights[source] += weight * source_counts[source]
                source_counts[lead] += 1 / decay_hours[k]
