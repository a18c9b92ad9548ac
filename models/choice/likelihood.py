"""The probabilities that the item choice model assigns to observed lines.

The computation mirrors `sample_complement` and `sample_item_slot` step by step.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.rng import RandomStream, derive_key
from footfall.models.choice.complements import accumulate_complement_odds
from footfall.models.choice.item_lifecycle import RELAUNCH_PROBABILITY, ItemLifecycle
from footfall.models.choice.item_model import MAX_COMPLEMENTS, ItemChoiceModel
from footfall.models.choice.item_sampler import (
    ItemSampler,
    Preferences,
    PreferenceTable,
    build_habit_sampler,
    compute_taste_probability,
    count_occurrences,
    get_habit_slice,
    get_preferences,
    initialize_habits,
    update_habit_from_purchase,
)
from footfall.models.timing.clock import to_hours


class _ScoredLines(NamedTuple):
    """Observed lines grouped by visit, with the accumulators of their probabilities."""

    line_offsets: np.ndarray  # (visits + 1,)
    user: np.ndarray  # (visits,)
    slot: np.ndarray  # (lines,)
    # (lines, 2) Column 0 ignores the basket's earlier lines, and column 1 conditions on them.
    probabilities: np.ndarray


def compute_line_probabilities(
    item_model: ItemChoiceModel,
    lifecycle: ItemLifecycle,
    training_end: float,
    tastes: np.ndarray,
    novelty_factors: np.ndarray,
    lines: pd.DataFrame,
    particle_count: int = 64,
) -> np.ndarray:
    """Return the probability of each line's item within its category, with shape (lines, 2).

    Column 0 treats the line as the first of its basket, and column 1 conditions on the basket's earlier lines.

    `lines` has the columns visit, user, item and time. It is sorted by visit, and each user's visits are in time
    order. `training_end` is the local time at which the model's training log ends. A month is scored only if its
    midpoint is after `training_end`. The lines of earlier months only update the habits, and their probability is 0.

    Habits are not observed, so `particle_count` habits are sampled per user and updated with the user's earlier visits.
    Each probability is the mean over these habits.
    """
    line_offsets = np.flatnonzero(np.diff(lines["visit"], prepend=-1, append=-1))
    visit_months = lines["time"].to_numpy("datetime64[M]")[line_offsets[:-1]]
    scored_lines = _ScoredLines(
        line_offsets=line_offsets,
        user=lines["user"].to_numpy()[line_offsets[:-1]],
        slot=lines["item"].to_numpy(np.int32),
        probabilities=np.zeros((len(lines), 2)),
    )
    preference_table = PreferenceTable.allocate(
        item_model, tastes.repeat(particle_count, axis=0), novelty_factors.repeat(particle_count)
    )
    habit_sampler = build_habit_sampler(item_model, lifecycle.occupancy)
    initialize_habits(habit_sampler, preference_table, np.arange(len(preference_table.habit)))
    item_sampler = ItemSampler.from_model(item_model)
    for month in np.unique(visit_months):
        # Which slots are occupied after the training log is unknown, so each slot is weighted by its probability of
        # being on sale in the middle of the month (360 hours after its start). That probability converges to the steady
        # state over time.
        horizon_hours = max(to_hours(month) + 360 - training_end, 0)
        steady_state_weight = -np.expm1(
            -horizon_hours / lifecycle.mean_lifetime
            - horizon_hours / np.maximum(lifecycle.mean_vacancy_hours, 1)
        )
        on_sale_probability = np.where(
            lifecycle.retirement_time < np.inf,
            RELAUNCH_PROBABILITY * steady_state_weight * lifecycle.occupancy,
            1 - steady_state_weight * (1 - lifecycle.occupancy),
        )
        item_sampler.rebuild_alias_tables(
            lifecycle.monthly_factors[:, month.astype(int) % 12] * on_sale_probability
            if horizon_hours
            else lifecycle.compute_month_weights(month)
        )
        _accumulate_line_probabilities(
            item_sampler,
            preference_table,
            particle_count,
            scored_lines,
            np.flatnonzero(visit_months == month),
            horizon_hours > 0,
            np.empty(len(item_model.novelty_weight), np.float32),
        )
    return scored_lines.probabilities / particle_count


@inline_kernel
def _compute_attempt_probability(item_sampler: ItemSampler, preferences: Preferences, slot: int) -> float:
    """Return the probability that one attempt of `sample_item_slot` yields `slot`."""
    record = item_sampler.slot_records[slot]
    habit = preferences.habit[get_habit_slice(item_sampler, record["category"])]
    taste_mass = item_sampler.novelty_weight[record["category"]] * preferences.novelty_factor
    total_mass = len(habit) + taste_mass
    # A habit item that is out of season is replaced by an item sampled by taste.
    for habit_slot in habit:
        taste_mass += 1 - min(item_sampler.slot_records[habit_slot]["weight"], 1)
    return (
        count_occurrences(habit, slot) * min(record["weight"], 1)
        + taste_mass * compute_taste_probability(item_sampler, preferences, slot)
    ) / total_mass


@kernel
def _accumulate_line_probabilities(
    item_sampler: ItemSampler,
    preference_table: PreferenceTable,
    particle_count: int,
    lines: _ScoredLines,
    visits: np.ndarray,
    should_score: bool,
    category_odds: np.ndarray,
) -> None:
    """Process `visits` for every particle: add to `lines.probabilities` if `should_score`, then update the habit.

    `category_odds` (categories,) is a scratch array.
    """
    for visit in visits:
        user = lines.user[visit]
        start, stop = lines.line_offsets[visit], lines.line_offsets[visit + 1]
        for particle in range(particle_count):
            preferences = get_preferences(preference_table, user * particle_count + particle)
            category_odds[:] = 0
            for line in range(start, stop if should_score else start):
                slot = lines.slot[line]
                basket = lines.slot[start:line]
                category = item_sampler.slot_records[slot]["category"]
                attempt_probability = _compute_attempt_probability(item_sampler, preferences, slot)
                # Odds of the complements that equal `slot`.
                matching_odds = 0.0
                # Odds of the complements that are already in the basket. If such a complement is sampled, the line is
                # sampled from habit or by taste instead.
                duplicate_odds = 0.0
                for anchor in basket:
                    record = item_sampler.slot_records[anchor]
                    for k in range(MAX_COMPLEMENTS):
                        complement = record["complements"][k]
                        if complement >= 0 and record["complement_categories"][k] == category:
                            duplicate_odds += record["complement_odds"][k] * (
                                count_occurrences(basket, complement) > 0
                            )
                            matching_odds += record["complement_odds"][k] * (
                                complement == slot and count_occurrences(basket, complement) == 0
                            )
                lines.probabilities[line, 0] += attempt_probability
                lines.probabilities[line, 1] += (
                    matching_odds + (1 + duplicate_odds) * attempt_probability
                ) / (1 + category_odds[category])
                accumulate_complement_odds(item_sampler, slot, category_odds)
            for line in range(start, stop):
                update_habit_from_purchase(
                    item_sampler, preferences, lines.slot[line], derive_key(particle, RandomStream.LINE, line)
                )
