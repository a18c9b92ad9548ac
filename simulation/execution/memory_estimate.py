"""Estimates of a study's peak memory and daily event counts. benchmarks/memory.py measures the actual memory."""

import math
from typing import Any

import numpy as np

from footfall.datasets.logs.summary import LogSummary
from footfall.models.choice.consumed_set import compute_bitset_bytes
from footfall.simulation.config.scenario import DAYS_PER_MONTH
from footfall.simulation.planning.plan import Plan, RecommenderRequirements
from footfall.simulation.results.metric_registry import get_counterfactual_metrics
from footfall.simulation.shocks.time_series import compute_daily_upper_bound

BYTES_PER_GIB = 2**30
_PROCESS_BASE_BYTES = 0.4 * BYTES_PER_GIB  # for the libraries and the world
_BYTES_PER_LINK = 500  # per edge of the social network in a NetworkX graph
_BYTES_PER_METRIC_ROW = 200  # memory per row of the metrics table during the comparison of the arms
_METRIC_ROWS_PER_DAY = 32
# If shoppers are segmented by an attribute, the number of segments is unknown until the shoppers are sampled.
_ASSUMED_SEGMENT_COUNT = 8


def estimate_memory_bytes(plan: Plan, log_summary: LogSummary) -> tuple[float, float]:
    """Return two estimates in bytes: the fixed memory of the study, and the additional memory of each job.

    A job is a process that executes runs. The numeric literals below are approximate sizes in bytes, unless a comment
    says otherwise.
    """
    scenario = plan.scenario
    category_count = len(log_summary.categories)
    # Each arm and each of its counterfactual runs is a fork of the warm-up state.
    fork_count = len(scenario.recommenders) * (1 + len(plan.counterfactuals))
    warmup_days = scenario.warmup.days

    # The following sizes are per shopper row.
    profile_bytes = 8 * category_count + 330
    state_bytes = (
        (
            compute_bitset_bytes(log_summary.counts["items"]) + 2_000
            if log_summary.is_single_purchase
            else 1_700
        )
        + 30 * category_count
        + 12 * plan.past_line_count
    )
    agent_bytes = 2_000.0 if scenario.stepping == "process" or scenario.population.shopper else 600
    # A study with one run samples the profiles in the process that uses them. With several runs, the main process sends
    # them to the workers. The estimate then adds three copies in the main process and three copies in each worker.
    are_profiles_copied = scenario.replicates * len(scenario.recommenders) > 1
    # At most two shopper states exist at a time: that of the warm-up and that of the current fork.
    shopper_bytes = (
        (1 + 3 * are_profiles_copied) * profile_bytes + state_bytes * min(fork_count, 2) + agent_bytes
    )
    # Each new customer needs memory for an id and for the recommenders' latent factors. The monthly churn fraction is
    # converted to a daily rate, which is assumed to be at least 0.002.
    daily_churn_rate = max(-math.log1p(-(scenario.population.churn_per_month or 0)) / 30, 0.002)
    shopper_bytes += 300 * daily_churn_rate * (warmup_days + scenario.days)

    traffic_bounds, demand_bounds = (
        compute_daily_upper_bound(plan.shock_series, quantity, log_summary.categories, scenario.days)
        for quantity in ("traffic", "demand")
    )

    def estimate_day_bytes(traffic_multiplier: Any, demand_multiplier: Any, bytes_per_line: int) -> Any:
        """Return the bytes of one day's events. The multipliers are scalars, or arrays with one value per day."""
        visit_count, line_count = estimate_daily_counts(plan, log_summary)
        return traffic_multiplier * (
            visit_count * (32 + 8 * scenario.slate) + line_count * demand_multiplier * bytes_per_line
        )

    def estimate_interval_bytes(day_count: float, bytes_per_line: int) -> float:
        """Return an upper estimate of the bytes of the events in an interval of `day_count` days.

        The estimate is the bytes of `day_count` days without shocks, plus the extra bytes on the `day_count` days on
        which shocks add the most events.
        """
        unshocked_day_bytes = estimate_day_bytes(1, 1, bytes_per_line)
        shock_bytes = estimate_day_bytes(traffic_bounds, demand_bounds, bytes_per_line) - unshocked_day_bytes
        largest_shock_bytes = np.sort(shock_bytes)[::-1][: math.ceil(min(day_count, scenario.days))]
        return day_count * unshocked_day_bytes + largest_shock_bytes.clip(min=0).sum()

    def estimate_training_days(requirements: RecommenderRequirements) -> float:
        """Return the maximum number of days of events that one call of the recommender's `fit` receives."""
        initial_days = min(
            requirements.window_days, warmup_days, 1 if requirements.fits_in_chunks else math.inf
        )
        if requirements.retrain_hours == math.inf:
            return initial_days
        if requirements.incremental:
            return max(initial_days, min(requirements.retrain_hours / 24, scenario.days))
        return min(requirements.window_days, warmup_days + scenario.days)

    training_days = max(map(estimate_training_days, plan.requirements.values()))
    # The three terms are the stored warm-up events (16 bytes per line), the training data of a recommender (90 bytes
    # per line) and the events of the current day (150 bytes per line).
    event_bytes = (
        min(plan.window_days, warmup_days) * estimate_day_bytes(1, 1, 16)
        + estimate_interval_bytes(training_days, 90)
        + estimate_interval_bytes(1, 150)
    )
    is_segmented_by_attribute = isinstance(scenario.population.segments, str)
    segment_count = (
        len(scenario.population.segment_mixture) or _ASSUMED_SEGMENT_COUNT * is_segmented_by_attribute
    )
    daily_row_count = _METRIC_ROWS_PER_DAY * (1 + segment_count) + len(get_counterfactual_metrics()) * len(
        plan.counterfactuals
    )
    metric_bytes = (
        _BYTES_PER_METRIC_ROW
        * daily_row_count
        * scenario.days
        * len(scenario.recommenders)
        * scenario.replicates
    )
    return (
        _PROCESS_BASE_BYTES + 3 * are_profiles_copied * profile_bytes * plan.row_count + metric_bytes,
        _PROCESS_BASE_BYTES
        + shopper_bytes * plan.row_count
        + event_bytes
        + _BYTES_PER_LINK * plan.max_link_count,
    )


def estimate_daily_counts(plan: Plan, log_summary: LogSummary) -> tuple[float, float]:
    """Return the expected numbers of visits and lines on a day without shocks.

    If the funnel is enabled, the counts include browsing visits and the click, collect and cart actions.
    """
    config = plan.scenario.population
    visit_count = plan.row_count * (
        config.visits_per_month / DAYS_PER_MONTH
        if config.visits_per_month
        else log_summary.compute_daily_rate("visits")
    )
    line_count = visit_count * (
        config.lines_per_visit or log_summary.counts["lines"] / log_summary.counts["visits"]
    )
    funnel_rates = log_summary.funnel_rates if plan.scenario.funnel else {}
    actions_per_line = 1 + sum(funnel_rates.get(action, 0) for action in ("click", "collect", "cart"))
    return visit_count * funnel_rates.get("visits", 1), line_count * actions_per_line
