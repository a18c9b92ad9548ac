"""Inference of each impression's appeal components, and of the probability that its item was in the purchase plan.

The purchase plan contains the items that the user would buy in a visit without any recommendation. Both the plan and
the appeal depend on state that a log does not record, so the results are averaged over `_PARTICLE_COUNT` particles per
user. A particle is one Monte Carlo sample of the user's habit and of a visit's lead category, which is the category of
the visit's first planned line.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from footfall.agents.response.appeal import compute_angular_similarity, compute_learned_appeal
from footfall.agents.state.parameters import KernelParameters
from footfall.analysis.calibration.impressions import ImpressionLog
from footfall.core.jit.decorators import kernel
from footfall.core.rng import RandomStream, derive_key, draw_uniform
from footfall.models.choice.item_sampler import (
    ItemSampler,
    Preferences,
    PreferenceTable,
    compute_choice_probability,
    initialize_habits,
    update_habit_from_purchase,
)
from footfall.models.timing.clock import to_hours
from footfall.models.world.world import World

_PARTICLE_COUNT = 16
_FOLD_COUNT = 5
_EM_ITERATION_COUNT = 40
# A user's taste is a distribution over topics, with a Dirichlet prior. This is the prior's mean pseudo-count per topic.
_TOPIC_PRIOR = 0.2
# A user's category distribution is smoothed towards the population mean, which is weighted as this many visits.
_PRIOR_VISIT_COUNT = 3


class _ParticleInputs(NamedTuple):
    """The input arrays of `_run_particles`, and its output array `impression_sums`."""

    user: np.ndarray  # (visits,) user index
    impression_offsets: np.ndarray  # (visits + 1,) index of each visit's first impression
    line_offsets: np.ndarray  # (visits + 1,) index of each visit's first purchased line
    impression_slots: np.ndarray  # (impressions,) item slots
    purchased_slots: np.ndarray  # (lines,) item slots
    habit_update_probability: np.ndarray  # (lines,) probability that the purchase updated the habit
    tastes: np.ndarray  # (folds, users, topics); a visit uses the fold `visit % _FOLD_COUNT`
    category_fractions: np.ndarray  # (particles, categories) expected fraction of a visit's lines
    expected_line_counts: np.ndarray  # (particles,) expected lines per visit
    # (impressions, 3) sums over particles of p, p * prior appeal and p * learned appeal, where p is the probability
    # that the item is not in the purchase plan
    impression_sums: np.ndarray


def infer_latent_state(
    world: World, log: ImpressionLog, assumptions: Mapping[str, float], planned_probability: np.ndarray
) -> pd.DataFrame:
    """Return a table with one row per impression and the columns `planned`, `prior` and `learned`.

    `planned` is the probability that the item was in the purchase plan. `prior` and `learned` are the means of the
    appeal components with these names, conditional on the item not being planned.

    `planned_probability` has one element per row of `log.lines`. It is the probability that the purchase was planned
    rather than caused by a slate.
    """
    impressions = log.impressions
    lines = log.lines
    visits = (
        pd.concat([table[["visit", "user", "time"]] for table in (impressions, lines)])
        .groupby("visit")
        .first()
    )
    user_count = int(visits["user"].max()) + 1
    # Cross-fitting: the visits are divided into folds, and the taste used for a visit is estimated from the other folds
    # only. Otherwise, a purchased item would leak into the taste estimate, and the similarity between the item and its
    # buyer's taste would be overestimated.
    line_folds = visits.index.get_indexer(pd.Index(lines["visit"])) % _FOLD_COUNT
    topic_counts = np.array(
        [
            _estimate_topic_counts(world, lines, planned_probability * (line_folds != fold), user_count)
            for fold in range(_FOLD_COUNT)
        ]
    )
    # Normalising the Dirichlet parameters gives the posterior mean. The world was also fitted to posterior means.
    tastes = topic_counts.astype(np.float32)
    tastes /= tastes.sum(axis=2, keepdims=True)
    preference_table = PreferenceTable.allocate(
        world.item_model,
        tastes[0].repeat(_PARTICLE_COUNT, axis=0),
        np.ones(user_count * _PARTICLE_COUNT, np.float32),
    )
    initialize_habits(world.habit_sampler, preference_table, np.arange(len(preference_table.habit)))
    expected_lines = _compute_expected_lines(world, lines, planned_probability, user_count)
    inputs = _ParticleInputs(
        user=visits["user"].to_numpy(np.int64, copy=True),
        impression_offsets=np.r_[np.searchsorted(impressions["visit"], visits.index), len(impressions)],
        line_offsets=np.r_[np.searchsorted(lines["visit"], visits.index), len(lines)],
        impression_slots=impressions["slot"].to_numpy(np.int32, copy=True),
        purchased_slots=lines["slot"].to_numpy(np.int32, copy=True),
        habit_update_probability=planned_probability
        + (1 - planned_probability) * assumptions["habit_carryover"],
        tastes=tastes,
        category_fractions=(expected_lines / expected_lines.sum(axis=1, keepdims=True)).astype(np.float32),
        expected_line_counts=expected_lines.sum(axis=1),
        impression_sums=np.zeros((len(impressions), 3)),
    )
    start_hours = float(to_hours(world.log_summary.next_day))
    parameters = KernelParameters.from_world(
        world, ItemSampler.from_model(world.item_model), assumptions, 1, start_hours, start_hours + 24
    )
    for month, month_visits in pd.Series(visits.index).groupby(_get_months(visits)).indices.items():
        month = np.datetime64(month, "M")
        slot_weights = world.lifecycle.compute_month_weights(month)
        # An item that was shown or bought in this month was available, regardless of its lifecycle in the world.
        for table in (impressions, lines):
            slots = table["slot"].to_numpy()[_get_months(table) == month]
            slot_weights[slots] = world.lifecycle.monthly_factors[slots, month.astype(int) % 12]
        parameters.item_sampler.rebuild_alias_tables(slot_weights)
        _run_particles(parameters, preference_table, inputs, month_visits)
    unplanned_sums, prior_sums, learned_sums = inputs.impression_sums.T.clip(min=1e-9)
    return pd.DataFrame(
        {
            "planned": 1 - unplanned_sums / _PARTICLE_COUNT,
            "prior": prior_sums / unplanned_sums,
            "learned": learned_sums / unplanned_sums,
        }
    )


def _get_months(table: pd.DataFrame) -> np.ndarray:
    return table["time"].to_numpy("datetime64[M]")


def _estimate_topic_counts(
    world: World, lines: pd.DataFrame, line_weights: np.ndarray, user_count: int
) -> np.ndarray:
    """Return the parameters of the Dirichlet posterior of each user's taste, with shape (users, topics).

    The parameters are estimated by expectation-maximisation, with the world's topics held fixed.
    """
    item_sampler = world.item_sampler
    pairs = lines.assign(count=line_weights).groupby(["user", "slot"], as_index=False)["count"].sum()
    user, slot, count = (pairs[name].to_numpy() for name in pairs)
    category = item_sampler.slot_records["category"][slot]
    novelty_probability = (
        item_sampler.novelty_weight / (item_sampler.novelty_weight + np.diff(item_sampler.habit_offsets))
    )[category]
    # Repeat purchases are down-weighted, because a purchase from habit gives no new information about taste.
    count = np.minimum(count, 1) + (count - 1).clip(min=0) * novelty_probability
    pair_counts_by_user = csr_array((count, (user, np.arange(len(user)))), shape=(user_count, len(user)))
    likelihoods = item_sampler.topic_weights[slot] * item_sampler.topic_normalizers[category] + 1e-30
    prior = _TOPIC_PRIOR * len(item_sampler.topic_prevalence) * item_sampler.topic_prevalence.astype(float)
    topic_counts = np.tile(prior, (user_count, 1))
    for _ in range(_EM_ITERATION_COUNT):
        responsibilities = topic_counts[user] * likelihoods
        topic_counts = prior + pair_counts_by_user @ (
            responsibilities / responsibilities.sum(axis=1, keepdims=True)
        )
    return topic_counts


def _compute_expected_lines(
    world: World, lines: pd.DataFrame, line_weights: np.ndarray, user_count: int
) -> np.ndarray:
    """Return the expected number of planned lines per visit, with shape (particles, categories).

    The lead categories of a user's particles are a stratified sample of the user's lead category distribution.
    """
    user = lines["user"].to_numpy()
    category = world.item_sampler.slot_records["category"][lines["slot"]]
    category_count = len(world.log_summary.categories)
    visit = pd.factorize(lines["visit"])[0]
    line_counts, lead_counts = np.zeros((2, user_count, category_count))
    np.add.at(line_counts, (user, category), line_weights)
    # The log does not record which line determined the visit's lead category. Each line therefore adds its fraction of
    # the visit's total line weight to the count of its category.
    np.add.at(
        lead_counts, (user, category), line_weights / np.bincount(visit, line_weights).clip(min=1)[visit]
    )
    visit_counts = lead_counts.sum(axis=1, keepdims=True)
    lead_probabilities, non_lead_lines_per_visit = (
        (counts + _PRIOR_VISIT_COUNT * counts.sum(axis=0) / visit_counts.sum())
        / (visit_counts + _PRIOR_VISIT_COUNT)
        for counts in (lead_counts, (line_counts - lead_counts).clip(min=0))
    )
    quantiles = (np.arange(_PARTICLE_COUNT)[:, None] + 0.5) / _PARTICLE_COUNT
    lead_category = (lead_probabilities.cumsum(axis=1)[:, None, :-1] < quantiles).sum(axis=2)
    expected_non_lead_lines = (
        world.basket_model.category_cooccurrence[lead_category]
        * world.basket_model.compute_category_propensities(lead_probabilities, non_lead_lines_per_visit)[
            :, None
        ]
    )
    return (expected_non_lead_lines + np.eye(category_count)[lead_category]).reshape(-1, category_count)


@kernel
def _run_particles(
    parameters: KernelParameters,
    preference_table: PreferenceTable,
    inputs: _ParticleInputs,
    visits: np.ndarray,
) -> None:
    """Replay `visits` in order for each particle of the visit's user.

    Each visit's impressions are added to `inputs.impression_sums`. Its purchases then update the particle's habit.
    """
    for visit in visits:
        for particle in range(
            inputs.user[visit] * _PARTICLE_COUNT, (inputs.user[visit] + 1) * _PARTICLE_COUNT
        ):
            taste = inputs.tastes[visit % _FOLD_COUNT, inputs.user[visit]]
            category_fractions = inputs.category_fractions[particle]
            preferences = Preferences(
                preference_table.habit[particle],
                taste,
                preference_table.taste_cdf[particle],
                preference_table.novelty_factor[particle],
            )
            for row in range(inputs.impression_offsets[visit], inputs.impression_offsets[visit + 1]):
                slot = inputs.impression_slots[row]
                expected_lines = (
                    inputs.expected_line_counts[particle]
                    * category_fractions[parameters.item_sampler.slot_records[slot]["category"]]
                )
                unplanned_probability = math.exp(
                    -expected_lines * compute_choice_probability(parameters.item_sampler, preferences, slot)
                )
                inputs.impression_sums[row, 0] += unplanned_probability
                inputs.impression_sums[row, 1] += unplanned_probability * compute_angular_similarity(
                    parameters, preferences, slot
                )
                inputs.impression_sums[row, 2] += unplanned_probability * compute_learned_appeal(
                    parameters, 0, preferences, category_fractions, slot
                )
            for line in range(inputs.line_offsets[visit], inputs.line_offsets[visit + 1]):
                rng_key = derive_key(particle, RandomStream.LINE, line)
                if draw_uniform(rng_key, RandomStream.CARRYOVER) < inputs.habit_update_probability[line]:
                    update_habit_from_purchase(
                        parameters.item_sampler, preferences, inputs.purchased_slots[line], rng_key
                    )
