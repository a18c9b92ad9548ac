"""Resimulation of a log, and the purchase statistics that compare the result with the log.

A resimulation retains the log's visits and the category of every line, and samples only the items.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import kernel
from footfall.core.rng import RandomStream, derive_key
from footfall.datasets.logs.log import PurchaseLog
from footfall.models.choice.complements import accumulate_complement_odds, sample_complement
from footfall.models.choice.item_lifecycle import ItemLifecycle
from footfall.models.choice.item_model import NO_ITEM, ItemChoiceModel
from footfall.models.choice.item_sampler import (
    ItemSampler,
    PreferenceTable,
    build_habit_sampler,
    get_preferences,
    initialize_habits,
    sample_candidate,
    sample_item_slot,
    update_habit,
)

_REPEAT_WINDOW_DAYS = 90  # length of the fixed windows within which a repurchase counts as a repeat


class VisitLines(NamedTuple):
    """Visits sorted by user and then by time. The lines of each visit are in random order."""

    line_offsets: np.ndarray  # (visits + 1,) offsets into the line arrays
    user: np.ndarray  # (visits,) index among the selected users
    day: np.ndarray  # (visits,) days since 1970-01-01
    category: np.ndarray  # (lines,)
    item: np.ndarray  # (lines,) the item that was bought in the log

    @classmethod
    def from_log(cls, log: PurchaseLog, users: np.ndarray, rng: np.random.Generator) -> "VisitLines":
        """Extract the visits of `users`, which must be in ascending order."""
        lines, visits = (table[table["user"].isin(users)] for table in (log.lines, log.visits))
        # The noise is below 1, so it shuffles the lines within each visit and preserves the order of the visits.
        lines = lines.iloc[np.argsort(lines["visit"] + 0.9 * rng.random(len(lines)))]
        return cls(
            line_offsets=np.r_[np.searchsorted(lines["visit"], visits.index), len(lines)],
            user=np.searchsorted(users, visits["user"]),
            day=visits["time"].to_numpy("datetime64[D]").astype(np.int64),
            category=lines["category"].to_numpy(np.int32, copy=True),
            item=lines["item"].to_numpy(np.int32, copy=True),
        )


class PurchaseStatistics(NamedTuple):
    """The statistics that the fit matches. All fields except `counts_by_user` have shape (items,)."""

    line_counts: np.ndarray
    buyer_counts: np.ndarray
    repeat_counts: np.ndarray  # lines whose user already bought the item in the same window
    log_repeat_sums: np.ndarray  # sum over lines of log(1 + the user's earlier lines of the item)
    counts_by_user: np.ndarray  # (users, 2) counts of first purchases (column 0) and repurchases (column 1)

    @classmethod
    def from_visit_lines(
        cls, visit_lines: VisitLines, line_items: np.ndarray, item_count: int
    ) -> "PurchaseStatistics":
        """Compute the statistics of `visit_lines` with the observed or simulated `line_items` (lines,)."""
        statistics = cls._make([*np.zeros((4, item_count)), np.zeros((visit_lines.user[-1] + 1, 2))])
        _accumulate_statistics(visit_lines, line_items, np.full((item_count, 3), -1), statistics)
        return statistics


def resimulate_items(
    item_model: ItemChoiceModel,
    lifecycle: ItemLifecycle,
    visit_lines: VisitLines,
    preference_table: PreferenceTable,
    key: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Reinitialise the habits in `preference_table` and sample an item for every line of `visit_lines`.

    Return the items (lines,) and the number of lines that each complement pair generated (items, MAX_COMPLEMENTS).
    """
    habit_sampler = build_habit_sampler(item_model, lifecycle.occupancy)
    initialize_habits(habit_sampler, preference_table, np.arange(len(preference_table.habit)) + (key << 32))
    item_sampler = ItemSampler.from_model(item_model)
    visit_months = visit_lines.day.astype("datetime64[D]").astype("datetime64[M]")
    outputs = np.empty(len(visit_lines.category), np.int32), np.zeros(item_model.complement_odds.shape)
    scratch = (
        np.empty(len(item_model.novelty_weight), np.float32),
        np.empty(np.diff(visit_lines.line_offsets).max(), np.int32),
    )
    for month in np.unique(visit_months):
        item_sampler.rebuild_alias_tables(lifecycle.compute_month_weights(month))
        visits = np.flatnonzero(visit_months == month)
        _sample_visit_items(item_sampler, preference_table, visit_lines, visits, key, outputs, scratch)
    return outputs


@kernel
def _sample_visit_items(
    item_sampler: ItemSampler,
    preference_table: PreferenceTable,
    visit_lines: VisitLines,
    visits: np.ndarray,
    key: int,
    outputs: tuple,
    scratch: tuple,
) -> None:
    """Sample the items of `visits` into `outputs`, and update the user's habit after each visit."""
    line_items, complement_line_counts = outputs
    category_odds, habit_updates = scratch
    for visit in visits:
        user = visit_lines.user[visit]
        start = visit_lines.line_offsets[visit]
        preferences = get_preferences(preference_table, user)
        category_odds[:] = 0
        for line in range(start, visit_lines.line_offsets[visit + 1]):
            category = visit_lines.category[line]
            basket = line_items[start:line]
            line_key = derive_key(key, RandomStream.LINE, line)
            anchor, k = sample_complement(item_sampler, category_odds, category, basket, line_key)
            if anchor >= 0:
                line_items[line] = item_sampler.slot_records[anchor]["complements"][k]
                habit_updates[line - start] = NO_ITEM
                complement_line_counts[anchor, k] += 1
            else:
                candidate_code = sample_candidate(item_sampler, preferences, category, line_key)
                line_items[line], habit_updates[line - start] = sample_item_slot(
                    item_sampler, preferences, category, candidate_code, basket, line_key
                )
            accumulate_complement_odds(item_sampler, line_items[line], category_odds)
        for line in range(start, visit_lines.line_offsets[visit + 1]):
            update_habit(
                item_sampler,
                preferences.habit,
                visit_lines.category[line],
                habit_updates[line - start],
                derive_key(key, RandomStream.LINE, line),
            )


@kernel
def _accumulate_statistics(
    visit_lines: VisitLines, line_items: np.ndarray, last_purchase: np.ndarray, statistics: PurchaseStatistics
) -> None:
    """Add every line to `statistics`.

    `last_purchase` (items, 3) is a scratch array initialised to -1. Its columns store each item's last buyer, the index
    of the repeat window of that purchase, and the buyer's number of lines of the item.
    """
    for visit in range(len(visit_lines.user)):
        user = visit_lines.user[visit]
        window = visit_lines.day[visit] // _REPEAT_WINDOW_DAYS
        for item in line_items[visit_lines.line_offsets[visit] : visit_lines.line_offsets[visit + 1]]:
            previous_count = last_purchase[item, 2] * (last_purchase[item, 0] == user)
            statistics.line_counts[item] += 1
            statistics.counts_by_user[user, int(previous_count > 0)] += 1
            statistics.buyer_counts[item] += previous_count == 0
            statistics.repeat_counts[item] += previous_count > 0 and last_purchase[item, 1] == window
            statistics.log_repeat_sums[item] += np.log1p(np.float32(previous_count))
            last_purchase[item, 0] = user
            last_purchase[item, 1] = window
            last_purchase[item, 2] = previous_count + 1
