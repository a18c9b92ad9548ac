"""`WorldValidator`, which simulates logs from a world and compares their statistics with those of a real log."""

import math
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from footfall.analysis.evaluation.temporal_split import TemporalSplit
from footfall.analysis.validation.histograms import (
    Histograms,
    HistogramSpec,
    average_histograms,
    compute_histograms,
)
from footfall.analysis.validation.reference_log import map_log_to_world
from footfall.analysis.validation.statistics import (
    VALIDATION_RECOMMENDERS,
    ValidationStatistic,
    build_statistics,
)
from footfall.datasets.logs.log import PurchaseLog
from footfall.models import recommenders
from footfall.models.world.world import World
from footfall.simulation.execution.synthetic_log import simulate_purchase_logs

# These verdict labels are stored in the result table.
MATCHES = "matches"
CLOSE = "close"
DIFFERS = "differs"
NOT_COMPARED = "not compared"
TOO_NOISY = f"{NOT_COMPARED} (too noisy)"

# The sampling error of a statistic is estimated as its distance between random halves of the users. Above this value,
# almost any world would match, so the statistic gets the verdict `TOO_NOISY`.
MAX_SAMPLING_NOISE = 0.8
# The match limit of a statistic is the larger of its tolerance and its sampling error. A distance above that limit gets
# the verdict `CLOSE` if it is at most `CLOSE_LIMIT_FACTOR` times the limit, and also exceeds the limit by at most
# `MAX_CLOSE_EXCESS`. The second condition matters for distances that are 1 minus a correlation: with a limit near 0.7,
# the factor alone would accept a distance of 1, which is a correlation of 0.
CLOSE_LIMIT_FACTOR = 1.5
MAX_CLOSE_EXCESS = 0.15
_RANDOM_SPLIT_COUNT = 6  # number of random splits into halves; the distance of a single split is too noisy
_DEFAULT_SHOPPER_COUNT = 10_000
_MAX_DEFAULT_LOGS = 10
_TEST_FRACTION = 1 / 6  # fraction of the period that is after the recommenders' training cutoff

# The histograms of the two halves of each random split of one log, indexed as [split][half].
SplitHalfHistograms = list[list[Histograms]]


class WorldValidator:
    """Compares logs simulated from `world` with the real `log`.

    `total_shopper_count` is the number of shoppers to simulate over all logs. If it exceeds the number of real users,
    several logs are simulated, each with as many shoppers as there are real users. If it is smaller, one log is
    simulated and the real users are subsampled to the same size.
    """

    def __init__(
        self, world: World, log: PurchaseLog, total_shopper_count: int | None = None, seed: int = 1
    ) -> None:
        self.world = world
        self.log_summary = log.log_summary
        self.seed = seed
        # A fitted world supplies the population size, because its user count also includes the customers who make no
        # purchase in the log's period.
        population_summary = log.log_summary if world.log_summary.is_declared else world.log_summary
        population_size = population_summary.counts["users"]
        total_shopper_count = total_shopper_count or population_size * min(
            math.ceil(_DEFAULT_SHOPPER_COUNT / population_size), _MAX_DEFAULT_LOGS
        )
        self.shopper_count = min(total_shopper_count, population_size)
        self.replicate_count = math.ceil(total_shopper_count / population_size)
        self.sample_fraction = self.shopper_count / population_size
        lines = map_log_to_world(log, world)
        user_count = len(log.users)
        sampled_user_count = max(2, round(user_count * self.sample_fraction))
        is_sampled = np.random.default_rng(seed).permutation(user_count) < sampled_user_count
        self.lines = lines[is_sampled[lines["user"]]]
        self.histogram_spec = HistogramSpec.from_log(self.lines, log.log_summary, world.log_summary)
        self.statistics = build_statistics(self.histogram_spec)
        self.start_date = date.fromisoformat(log.log_summary.first_day)
        self.cutoff_time = pd.Timestamp(self.start_date) + pd.Timedelta(
            days=round(log.log_summary.day_count * (1 - _TEST_FRACTION))
        )
        self.unknown_item_line_fraction = float((self.lines["item"] >= self.histogram_spec.item_count).mean())
        midpoint = self.start_date + timedelta(days=log.log_summary.day_count // 2)
        is_after_fit = not world.log_summary.is_declared and midpoint >= world.log_summary.next_day
        has_mostly_unknown_items = self.unknown_item_line_fraction > 0.5
        # Maps each value of `ValidationStatistic.required_data` to whether that data is unavailable.
        self.missing_data = {
            "hours": max(log.log_summary.resolution_seconds, world.log_summary.resolution_seconds) > 3600,
            "prices": not (log.log_summary.has_prices and world.log_summary.has_prices),
            "categories": (self.lines["category"] < 0).mean() > 0.5,
            "items": has_mostly_unknown_items,
            "pairs": has_mostly_unknown_items or not len(self.histogram_spec.strong_pairs),
            "seasons": has_mostly_unknown_items
            or is_after_fit
            or not len(self.histogram_spec.seasonal_items),
        }

    def simulate_logs(self) -> Iterator[pd.DataFrame]:
        """Yield the purchase lines of `replicate_count` simulated logs that cover the real log's period."""
        for replicate in range(self.replicate_count):
            yield from simulate_purchase_logs(
                self.world,
                self.start_date,
                self.log_summary.day_count,
                self.shopper_count,
                self.seed,
                replicate,
            )

    def measure_log(self, lines: pd.DataFrame, recalls: pd.DataFrame) -> Histograms:
        """Return the histograms of `lines`, with additional entries for the recall of each recommender.

        `recalls` has one row per test user and one column per recommender. The added entries are the sum of each
        column, and the row count under the key "scored users".
        """
        recall_sums = {name: np.asarray(recalls[name].sum()) for name in VALIDATION_RECOMMENDERS}
        return (
            compute_histograms(lines, self.histogram_spec)
            | recall_sums
            | {"scored users": np.asarray(float(len(recalls)))}
        )

    def run(
        self, report_progress: Callable[[float], None] = lambda fraction: None
    ) -> tuple[pd.DataFrame, Histograms, Histograms]:
        """Return the result table with one row per statistic, the real histograms and the mean simulated histograms.

        `report_progress` is called with the completed fraction of the work after each simulated log.
        """
        halves_per_log = []

        def measure_simulated_logs() -> Iterator[Histograms]:
            for completed_count, lines in enumerate(self.simulate_logs(), 1):
                recalls = self._compute_recalls(lines, self.world.log_summary.is_single_purchase)
                # In a small sample of real users, both halves can have the same value, for example a recall of 0. That
                # would underestimate the sampling error, so it is also estimated from the simulated logs.
                if self.sample_fraction < 1 and len(lines):
                    halves_per_log.append(list(self._measure_random_halves(lines, recalls)))
                yield self.measure_log(lines, recalls)
                report_progress(completed_count / (self.replicate_count + 1))

        simulated = average_histograms(measure_simulated_logs())
        real_recalls = self._compute_recalls(self.lines, self.log_summary.is_single_purchase)
        real = self.measure_log(self.lines, real_recalls)
        halves_per_log.append(list(self._measure_random_halves(self.lines, real_recalls)))
        rows = [
            self._build_result_row(statistic, real, simulated, halves_per_log)
            for statistic in self.statistics
        ]
        return pd.DataFrame(rows), real, simulated

    def _compute_recalls(self, lines: pd.DataFrame, is_single_purchase: bool) -> pd.DataFrame:
        """Train on the lines before `cutoff_time`, and return the recall per test user (row) and recommender."""
        split = TemporalSplit(lines, self.cutoff_time)
        shop = split.build_minimal_shop(is_single_purchase)
        recommender_by_name = {
            name: resolve_name(recommenders.RECOMMENDERS[name])() for name in VALIDATION_RECOMMENDERS
        }
        return pd.DataFrame(
            {
                name: split.compute_scores(split.fit_and_recommend(recommender, shop))["recall"]
                for name, recommender in recommender_by_name.items()
            }
        )

    def _measure_random_halves(
        self, lines: pd.DataFrame, recalls: pd.DataFrame
    ) -> Iterator[list[Histograms]]:
        """Yield the histograms of both halves for each of `_RANDOM_SPLIT_COUNT` random splits of the users.

        The recommenders are not retrained. Each half uses its users' rows of `recalls`.
        """
        rng = np.random.default_rng([self.seed, 1])
        users = lines["user"].unique()
        for _ in range(_RANDOM_SPLIT_COUNT):
            yield [
                self.measure_log(lines[lines["user"].isin(half)], recalls[recalls.index.isin(half)])
                for half in np.array_split(rng.permutation(users), 2)
            ]

    def _estimate_sampling_noise(
        self, statistic: ValidationStatistic, halves_per_log: list[SplitHalfHistograms]
    ) -> float:
        """Estimate the distance in `statistic` that sampling error alone would cause.

        For each log, the distance between two random halves of its users is averaged over the splits. The estimate is
        based on the largest of these averages.
        """
        distances = pd.DataFrame(
            [[statistic.compute_distance(*halves) for halves in splits] for splits in halves_per_log]
        )
        mean_distance = distances.mean(axis=1).max()
        if self.sample_fraction == 1 or statistic.distance_kind not in ("relative", "difference"):
            return mean_distance
        # The users were subsampled and the statistic is a scalar. Sampling error alone often causes a distance of
        # twice `mean_distance`, hence the factor 2. The square root accounts for the sampling error of both the real
        # and the simulated log. The result is about 3 standard errors of the difference between the two logs.
        return mean_distance * 2 * math.sqrt(2 - self.sample_fraction)

    def _build_result_row(
        self,
        statistic: ValidationStatistic,
        real: Histograms,
        simulated: Histograms,
        halves_per_log: list[SplitHalfHistograms],
    ) -> dict:
        """Return the row of the result table for `statistic`.

        The columns `log` and `simulated` are NaN if the statistic is not a scalar or has the verdict `NOT_COMPARED`.
        """
        values = [statistic.compute_value(histograms) for histograms in (real, simulated)]
        distance = sampling_noise = math.nan
        verdict = NOT_COMPARED
        # The real log's distance from itself is NaN if the statistic is undefined for that log.
        if not self.missing_data.get(statistic.required_data) and not math.isnan(
            statistic.compute_distance(real, real)
        ):
            distance = statistic.compute_distance(real, simulated)
            sampling_noise = self._estimate_sampling_noise(statistic, halves_per_log)
            match_limit = np.fmax(statistic.tolerance, sampling_noise)
            close_limit = min(CLOSE_LIMIT_FACTOR * match_limit, match_limit + MAX_CLOSE_EXCESS)
            verdict = MATCHES if distance <= match_limit else CLOSE if distance <= close_limit else DIFFERS
            verdict = TOO_NOISY if sampling_noise > MAX_SAMPLING_NOISE else verdict
        real_value, simulated_value = (
            math.nan if np.ndim(value) or verdict == NOT_COMPARED else float(value) for value in values
        )
        return {
            "statistic": statistic.name,
            "log": real_value,
            "simulated": simulated_value,
            "kind": statistic.distance_kind,
            "distance": distance,
            "halves": sampling_noise,
            "tolerance": statistic.tolerance,
            "verdict": verdict,
        }
