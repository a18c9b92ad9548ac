"""The NDCG and slate utility metrics, which score a sample of slates against the shoppers' true preferences.

The slates are sampled from the visits of the panel, which is a fixed sample of shoppers (see panel.py).
"""

import numpy as np

from footfall.agents.response.taste_drift import compute_tastes_at
from footfall.agents.state.basket_buffer import BasketBuffer
from footfall.agents.state.event_batch import EventBatch
from footfall.core.rng import RandomStream, draw_uniform_array
from footfall.models.choice.item_sampler import PreferenceTable
from footfall.simulation.measures.base import BuiltinMeasure, MeasureContext
from footfall.simulation.measures.ndcg import VisitSample, score_slates
from footfall.simulation.measures.series import MetricSeries, divide_or_nan, prepend_total
from footfall.simulation.plugins.measure import Day
from footfall.simulation.results.metric_registry import HIGHER_IS_BETTER, MetricSpec

METRIC_SPECS = {
    "judged_visits": MetricSpec(
        "Judged visits",
        "number of visits represented by the sample of slates scored for NDCG and slate utility",
        unit="number per day",
        report_group="Slates",
        scale_basis="visits",
    ),
    "ndcg": MetricSpec(
        "NDCG",
        "discounted gain of the slate relative to the ideal slate, under the shopper's current preferences; "
        "an empty slate scores 0",
        unit="0 to 1",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="judged_visits",
    ),
    "ndcg_initial": MetricSpec(
        "NDCG, initial",
        "discounted gain of the slate relative to the ideal slate, under the shopper's initial preferences; "
        "an empty slate scores 0",
        unit="0 to 1",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="judged_visits",
    ),
    "slate_utility": MetricSpec(
        "Slate utility",
        "mean appeal per slate position, under the shopper's current preferences; an empty slate scores 0",
        unit="0 to 1",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="judged_visits",
    ),
    "slate_utility_initial": MetricSpec(
        "Slate utility, initial",
        "mean appeal per slate position, under the shopper's initial preferences; an empty slate scores 0",
        unit="0 to 1",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="judged_visits",
    ),
}

# Slates are scored on every fifth day. Because 5 and 7 are coprime, the sampling days cover every weekday, and so also
# every number of days since the last weekly retraining.
SAMPLING_INTERVAL_DAYS = 5
# On a sampling day, one visit is scored per `ROWS_PER_SAMPLED_VISIT` shopper rows, but at least
# `MIN_SAMPLED_VISITS` and at most `MAX_SAMPLED_VISITS`. Each segment's sample is raised to `MIN_VISITS_PER_SEGMENT`.
ROWS_PER_SAMPLED_VISIT = 2_000
MIN_SAMPLED_VISITS = 16
MAX_SAMPLED_VISITS = 64
MIN_VISITS_PER_SEGMENT = 8
_METRIC_NAMES = ("ndcg", "slate_utility", "ndcg_initial", "slate_utility_initial")


class SlateQualitySampler(BuiltinMeasure):
    """A sampler of the panel's visits that scores their slates under current and under initial preferences.

    Preferences are copied at the start of the day, because a visit's slate changes the shopper's preferences. Slates
    are scored as soon as the market emits their events. Scoring them in `on_day_end` would be too late, because the
    catalogue and the shock modifiers have already been updated for the next day by then.
    """

    def __init__(self, context: MeasureContext) -> None:
        self._panel_state = context.panel_state
        self._score_bounds = context.reference_data.score_bounds
        market = context.market
        segment_sizes = np.bincount(market.segment_of_row, minlength=len(market.segments))
        visit_count = np.clip(
            segment_sizes.sum() / ROWS_PER_SAMPLED_VISIT, MIN_SAMPLED_VISITS, MAX_SAMPLED_VISITS
        )
        self._sample_sizes = np.maximum(
            np.rint(visit_count * segment_sizes / segment_sizes.sum()), MIN_VISITS_PER_SEGMENT
        )
        self._scratch = (
            BasketBuffer.allocate(market.parameters),
            np.empty(market.slate_size, np.int32),
            np.empty(market.slate_size),
        )
        modifiers = market.parameters.modifiers
        # A taste shock is stored in `DailyModifiers` as promoted slots. These empty values replace them when slates are
        # scored under the initial preferences.
        self._empty_promotions = {
            "promoted_slots": modifiers.promoted_slots[:0],
            "promotion_offsets": np.zeros_like(modifiers.promotion_offsets),
        }
        # The last axis contains the number of scored visits, followed by the sum of each metric.
        self._score_sums = np.zeros((context.day_count, len(segment_sizes), 1 + len(_METRIC_NAMES)))
        self._visit_times = np.empty(0)
        market.listeners.append(self._on_events)

    def on_day_start(self, day_index: int) -> None:
        """On a sampling day, select the visits to score among the panel's next visits, and copy the shoppers' state.

        The selection uses each visit's RNG key, so that the arms are scored on the same visits where possible.
        """
        if day_index % SAMPLING_INTERVAL_DAYS:
            self._visit_times = self._visit_times[:0]
            return
        panel_state = self._panel_state
        traits, state, _ = self._panel_state.market.shopper_table
        rows = panel_state.panel.rows
        panel_indices = np.flatnonzero(
            (state.next_visit_time[rows] < panel_state.market.env.now + 24) & state.will_visit[rows]
        )
        segments = panel_state.panel.segment[panel_indices]
        draws = draw_uniform_array(
            state.visit_key[rows[panel_indices]], RandomStream.IDENTIFIER, 1, start_index=1
        )[:, 0]
        rank_in_segment = np.arange(len(panel_indices)) - np.searchsorted(segments, segments)
        is_selected = rank_in_segment < self._sample_sizes[segments]
        panel_indices = panel_indices[np.lexsort((draws, segments))][is_selected]
        rows = rows[panel_indices]
        self._segments = segments[is_selected]

        self._visit_times = state.next_visit_time[rows]
        self._users = state.user[rows]
        self._visit_sample = VisitSample(
            traits.segment[rows],
            traits.category_propensity[rows],
            state.consumed_bits[rows],
            traits.key[rows],
        )
        tastes = compute_tastes_at(
            panel_state.market.parameters,
            panel_state.market.shopper_table,
            rows,
            state.next_visit_operational_time[rows],
        )
        # The third field of `PreferenceTable` is the cumulative taste, which is needed only to sample items. Scoring
        # never reads it, so `taste` is passed as a placeholder.
        self._preference_tables = [
            PreferenceTable(habit, taste, taste, traits.novelty_factor[rows])
            for habit, taste in (
                (state.habit[rows], tastes),
                (panel_state.initial_habit[panel_indices], panel_state.initial_taste[panel_indices]),
            )
        ]
        # The axes are preferences (current, initial), visit and score (NDCG, mean gain).
        self._scores = np.full((2, len(rows), 2), np.nan)

    def _on_events(self, events: EventBatch) -> None:
        """Score the slates of the selected visits that are in `events`."""
        if not len(self._visit_times):
            return
        times = events.visits["time"]
        parameters = self._panel_state.market.parameters
        visit_indices = np.searchsorted(times, self._visit_times).clip(max=len(times) - 1)
        is_matched = (times[visit_indices] == self._visit_times) & (
            events.visits["user"][visit_indices] == self._users
        )
        if is_matched.any():
            lead_categories = np.where(is_matched, events.visits["lead"][visit_indices], -1)
            slates = events.slates[visit_indices]
            initial_parameters = parameters._replace(
                modifiers=parameters.modifiers._replace(**self._empty_promotions)
            )
            for scoring_parameters, preference_table, scores in zip(
                (parameters, initial_parameters), self._preference_tables, self._scores, strict=True
            ):
                score_slates(
                    scoring_parameters,
                    self._score_bounds,
                    self._visit_sample,
                    preference_table,
                    lead_categories,
                    slates,
                    self._scratch,
                    scores,
                )

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Add the scores of the day's visits to the sums of their segments."""
        if not len(self._visit_times):
            return
        scores = np.hstack([np.ones((len(self._visit_times), 1)), *self._scores])
        is_scored = ~np.isnan(scores.sum(axis=1))
        np.add.at(self._score_sums[day_index], self._segments[is_scored], scores[is_scored])

    def get_series(self, previous_series: MetricSeries) -> MetricSeries:
        """Return the mean scores, with each segment weighted by its `visits` in `previous_series`.

        The metric `judged_visits` is the total weight: the number of visits that the scored sample represents.
        """
        is_segmented = bool(self._panel_state.market.segments)
        means = np.nan_to_num(divide_or_nan(self._score_sums, self._score_sums[..., :1]))
        # In a segmented market, the slice skips group 0, which is the population total.
        totals = prepend_total(means * previous_series["visits"][:, is_segmented:, None], is_segmented)
        represented_visits = totals[..., 0]
        return {"judged_visits": represented_visits} | {
            name: divide_or_nan(totals[..., index], represented_visits)
            for index, name in enumerate(_METRIC_NAMES, 1)
        }
