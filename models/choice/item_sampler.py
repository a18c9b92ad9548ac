"""Kernels that sample items from the item choice model, compute choice probabilities and update habits.

Sampling has two steps. `sample_candidate` returns a candidate code and prefetches the memory that the code refers to,
and `resolve_slot` converts the code into an item slot. A code >= 0 is a slot from the habit. A negative code is
`~(topic << 32 | slot)` and addresses an entry of the alias tables. item_model.py defines habits, tastes and topics.
Each `key` parameter is a key of the counter-based random number generator.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import dot3, prefetch_cache_line
from footfall.core.rng import RandomStream, derive_key, draw_uniform, sample_from_cdf
from footfall.models.choice.alias_tables import ALIAS_ENTRY_DTYPE, build_alias_tables
from footfall.models.choice.consumed_set import ConsumedSet, is_consumed
from footfall.models.choice.item_model import MAX_COMPLEMENTS, NO_ITEM, ItemChoiceModel

MAX_DUPLICATE_ATTEMPTS = 4  # attempts to sample an item that is not yet in the basket
_MAX_SAMPLING_ATTEMPTS = 32
# A record contains all the data of one slot that sampling reads. The record's size is exactly one CPU cache line.
_SLOT_RECORD_DTYPE = np.dtype(
    [
        ("item", "i4"),  # catalogue row of the item that occupies the slot, or -1 if the slot is vacant
        ("weight", "f4"),  # multiplier of the slot's topic weights in the current month
        ("habit_entry_probability", "f4"),
        ("category", "i4"),
        ("complements", "i4", MAX_COMPLEMENTS),
        ("complement_odds", "f4", MAX_COMPLEMENTS),
        ("complement_categories", "i4", MAX_COMPLEMENTS),
    ]
)


def _allocate_slot_records(slot_count: int) -> np.ndarray:
    """Return `slot_count` uninitialised records that are aligned to cache lines."""
    record_bytes = _SLOT_RECORD_DTYPE.itemsize
    buffer = np.empty((slot_count + 1) * record_bytes, np.uint8)
    padding_bytes = -buffer.ctypes.data % record_bytes
    return buffer[padding_bytes:][: slot_count * record_bytes].view(_SLOT_RECORD_DTYPE)


class ItemSampler(NamedTuple):
    """The tables for sampling the items that are currently on sale.

    The first five fields are the fields of the same name in `ItemChoiceModel`, which documents them.
    """

    slot_offsets: np.ndarray
    habit_offsets: np.ndarray
    novelty_weight: np.ndarray
    topic_weights: np.ndarray
    topic_prevalence: np.ndarray
    slot_records: np.ndarray  # (slots,) of _SLOT_RECORD_DTYPE
    slot_by_item: np.ndarray  # (items,) slot of each item in the catalogue
    topic_normalizers: np.ndarray  # (categories, topics) factors that make the weighted topics sum to one
    alias_tables: np.ndarray  # (topics * slots,) of ALIAS_ENTRY_DTYPE

    @classmethod
    def from_model(cls, item_model: ItemChoiceModel, slot_weights: np.ndarray | None = None) -> "ItemSampler":
        """Create a sampler in which slot i is occupied by item i.

        If `slot_weights` is None, `rebuild_alias_tables` must be called before sampling.
        """
        category_sizes = np.diff(item_model.slot_offsets)
        slot_count, topic_count = item_model.topic_weights.shape
        records = _allocate_slot_records(slot_count)
        records["item"] = np.arange(slot_count)
        records["category"] = np.r_[
            np.repeat(np.arange(len(category_sizes)), category_sizes), item_model.launched_categories
        ]
        records["habit_entry_probability"] = item_model.habit_entry_probability
        records["complements"] = item_model.complements
        records["complement_odds"] = item_model.complement_odds
        records["complement_categories"] = records["category"][item_model.complements]
        item_sampler = cls(
            slot_offsets=item_model.slot_offsets,
            habit_offsets=item_model.habit_offsets,
            novelty_weight=item_model.novelty_weight,
            topic_weights=item_model.topic_weights,
            topic_prevalence=item_model.topic_prevalence,
            slot_records=records,
            slot_by_item=records["item"].copy(),
            topic_normalizers=np.empty((len(category_sizes), topic_count), np.float32),
            alias_tables=np.empty(topic_count * slot_count, ALIAS_ENTRY_DTYPE),
        )
        if slot_weights is not None:
            item_sampler.rebuild_alias_tables(slot_weights)
        return item_sampler

    def copy(self) -> "ItemSampler":
        """Return a sampler with a copy of `slot_records`. All other arrays are shared."""
        records = _allocate_slot_records(len(self.slot_records))
        records[:] = self.slot_records
        return self._replace(slot_records=records)

    def rebuild_alias_tables(self, slot_weights: np.ndarray) -> None:
        """Store `slot_weights` (slots,) and recompute `alias_tables` and `topic_normalizers` in place."""
        self.slot_records["weight"] = slot_weights
        build_alias_tables(
            self.topic_weights,
            slot_weights.astype(np.float32),
            self.slot_offsets,
            self.topic_normalizers,
            self.alias_tables.reshape(-1, len(slot_weights)),
        )


class Preferences(NamedTuple):
    """One shopper's preferences during a visit."""

    habit: np.ndarray  # (habit entries,) item slots
    taste: np.ndarray  # (topics,) probabilities that sum to one
    taste_cdf: np.ndarray  # cumulative sum of `taste`
    novelty_factor: float  # multiplier of the model's `novelty_weight`


class PreferenceTable(NamedTuple):
    """The fields of `Preferences` with one row per shopper."""

    habit: np.ndarray
    taste: np.ndarray
    taste_cdf: np.ndarray
    novelty_factor: np.ndarray

    @classmethod
    def allocate(
        cls, item_model: "ItemChoiceModel | ItemSampler", tastes: np.ndarray, novelty_factors: np.ndarray
    ) -> "PreferenceTable":
        """Create a table with uninitialised habits, which `initialize_habits` can fill."""
        habits = np.empty((len(tastes), item_model.habit_offsets[-1]), np.int32)
        return cls(habits, tastes, tastes.cumsum(axis=1), novelty_factors)


@inline_kernel
def get_preferences(table: PreferenceTable, row: int) -> Preferences:
    return Preferences(table.habit[row], table.taste[row], table.taste_cdf[row], table.novelty_factor[row])


@inline_kernel
def get_habit_slice(item_sampler: ItemSampler, category: int) -> slice:
    """Return the slice of the habit array that belongs to `category`."""
    return slice(item_sampler.habit_offsets[category], item_sampler.habit_offsets[category + 1])


@inline_kernel
def _sample_taste_candidate(
    item_sampler: ItemSampler, preferences: Preferences, category: int, key: int
) -> int:
    """Return the candidate code of a topic sampled by taste and a uniformly sampled alias entry of `category`."""
    start = item_sampler.slot_offsets[category]
    slot_count = item_sampler.slot_offsets[category + 1] - item_sampler.slot_offsets[category]
    topic = sample_from_cdf(preferences.taste_cdf, draw_uniform(key, RandomStream.TOPIC))
    return ~(topic << 32 | start + int(draw_uniform(key, RandomStream.ITEM) * slot_count))


@inline_kernel
def _get_alias_index(item_sampler: ItemSampler, candidate_code: int) -> int:
    """Return the index into `alias_tables` that a negative `candidate_code` addresses."""
    return (~candidate_code >> 32) * len(item_sampler.slot_records) + (~candidate_code & 0xFFFFFFFF)


@inline_kernel
def _sample_urn_candidate(
    item_sampler: ItemSampler, preferences: Preferences, category: int, entry_count: int, key: int
) -> int:
    """Sample a candidate code from the first `entry_count` habit entries of `category`, or else by taste."""
    entry = int(
        draw_uniform(key, RandomStream.BUFFER_INDEX)
        * (entry_count + item_sampler.novelty_weight[category] * preferences.novelty_factor)
    )
    if entry < entry_count:
        return preferences.habit[item_sampler.habit_offsets[category] + entry]
    candidate_code = _sample_taste_candidate(item_sampler, preferences, category, key)
    prefetch_cache_line(item_sampler.alias_tables, _get_alias_index(item_sampler, candidate_code))
    return candidate_code


@inline_kernel
def sample_candidate(item_sampler: ItemSampler, preferences: Preferences, category: int, key: int) -> int:
    """Sample the candidate code of a line of `category`, from habit or by taste.

    The alias entry of a taste candidate is prefetched, so that the memory loads of a basket's lines overlap.
    """
    entry_count = item_sampler.habit_offsets[category + 1] - item_sampler.habit_offsets[category]
    return _sample_urn_candidate(item_sampler, preferences, category, entry_count, key)


@inline_kernel
def resolve_slot(item_sampler: ItemSampler, candidate_code: int, key: int) -> int:
    """Convert `candidate_code` into an item slot, completing the alias draw if the code is negative."""
    if candidate_code >= 0:
        return candidate_code
    entry = item_sampler.alias_tables[_get_alias_index(item_sampler, candidate_code)]
    return (
        ~candidate_code & 0xFFFFFFFF
        if draw_uniform(key, RandomStream.ITEM, 2) < entry["threshold"]
        else entry["alias"]
    )


@inline_kernel
def count_occurrences(items: np.ndarray, item: int) -> int:
    count = np.int32(0)
    for j in range(len(items)):
        count = np.int32(count + (items[j] == np.int32(item)))
    return count  # type: ignore[return-value]


@inline_kernel
def sample_item_slot(
    item_sampler: ItemSampler,
    preferences: Preferences,
    category: int,
    candidate_code: int,
    basket: np.ndarray,
    key: int,
) -> tuple[int, int]:
    """Sample a slot of `category` that is on sale, starting from `candidate_code`.

    Return two slots: the sampled slot, and the slot to write into the habit. Either can be `NO_ITEM`. A slot that is
    already in `basket` is returned only when the attempts are exhausted. The habit update always comes from the first
    candidate, even if that candidate is not on sale or is a duplicate. Otherwise habits would drift from their steady
    state.
    """
    selected_slot = NO_ITEM
    habit_update = NO_ITEM
    on_sale_count = 0
    for attempt in range(_MAX_SAMPLING_ATTEMPTS):
        slot = resolve_slot(item_sampler, candidate_code, key)
        # A habit item that is out of season is replaced by an item sampled by taste.
        if (
            candidate_code >= 0
            and draw_uniform(key, RandomStream.SEASON) >= item_sampler.slot_records[slot]["weight"]
        ):
            slot = resolve_slot(
                item_sampler, _sample_taste_candidate(item_sampler, preferences, category, key), key
            )
        record = item_sampler.slot_records[slot]
        if attempt == 0:
            habit_update = (
                candidate_code
                if candidate_code >= 0
                else slot
                if draw_uniform(key, RandomStream.HABIT_ENTRY) < record["habit_entry_probability"]
                else NO_ITEM
            )
        if record["item"] >= 0:
            selected_slot = slot
            on_sale_count = on_sale_count + 1
            if on_sale_count == MAX_DUPLICATE_ATTEMPTS or count_occurrences(basket, slot) == 0:
                break
        key = derive_key(key, RandomStream.ITEM, 1)
        candidate_code = sample_candidate(item_sampler, preferences, category, key)
    return selected_slot, habit_update


@inline_kernel
def sample_unconsumed_slot(
    item_sampler: ItemSampler,
    preferences: Preferences,
    consumed: ConsumedSet,
    category: int,
    basket: np.ndarray,
    key: int,
) -> int:
    """Sample a slot of `category` that is on sale and in neither `consumed` nor `basket`, or return `NO_ITEM`.

    The slot is sampled by taste. After `_MAX_SAMPLING_ATTEMPTS` failures, all slots are scanned from a random offset.
    """
    start = item_sampler.slot_offsets[category]
    slot_count = item_sampler.slot_offsets[category + 1] - item_sampler.slot_offsets[category]
    scan_offset = int(draw_uniform(key, RandomStream.OFFSET) * slot_count)
    for attempt in range(_MAX_SAMPLING_ATTEMPTS + slot_count):
        if attempt < _MAX_SAMPLING_ATTEMPTS:
            attempt_key = derive_key(key, RandomStream.ITEM, attempt) if attempt else key
            candidate_code = _sample_taste_candidate(item_sampler, preferences, category, attempt_key)
            slot = resolve_slot(item_sampler, candidate_code, attempt_key)
        else:
            slot = start + (scan_offset + attempt) % slot_count
        item = item_sampler.slot_records[slot]["item"]
        if item >= 0 and not is_consumed(consumed, item) and count_occurrences(basket, slot) == 0:
            return slot
    return NO_ITEM


@inline_kernel
def compute_taste_probability(item_sampler: ItemSampler, preferences: Preferences, slot: int) -> float:
    """Return the probability that sampling by taste within the category of `slot` yields `slot`."""
    record = item_sampler.slot_records[slot]
    return record["weight"] * dot3(
        preferences.taste,
        item_sampler.topic_weights[slot],
        item_sampler.topic_normalizers[record["category"]],
    )


@inline_kernel
def compute_choice_probability(item_sampler: ItemSampler, preferences: Preferences, slot: int) -> float:
    """Return the probability that the first candidate for a line in the category of `slot` resolves to `slot`."""
    category = item_sampler.slot_records[slot]["category"]
    habit = preferences.habit[get_habit_slice(item_sampler, category)]
    novelty_weight = item_sampler.novelty_weight[category] * preferences.novelty_factor
    return (
        count_occurrences(habit, slot)
        + novelty_weight * compute_taste_probability(item_sampler, preferences, slot)
    ) / (len(habit) + novelty_weight)


@inline_kernel
def update_habit(item_sampler: ItemSampler, habit: np.ndarray, category: int, slot: int, key: int) -> None:
    """Overwrite a random entry of `category` in `habit` with `slot`, unless `slot` is negative."""
    start = item_sampler.habit_offsets[category]
    entry_count = item_sampler.habit_offsets[category + 1] - item_sampler.habit_offsets[category]
    if entry_count > 0 and slot >= 0:
        habit[start + int(draw_uniform(key, RandomStream.BUFFER_INDEX, 1) * entry_count)] = slot


@inline_kernel
def update_habit_from_purchase(
    item_sampler: ItemSampler, preferences: Preferences, slot: int, key: int
) -> None:
    """Update the habit for an observed purchase of `slot` in the same way as for a simulated purchase.

    A line from habit always enters the habit, and a line from taste enters with the habit entry probability. The
    source of an observed line is unknown, so the two cases are weighted by their posterior probabilities.
    """
    record = item_sampler.slot_records[slot]
    habit_mass = count_occurrences(preferences.habit[get_habit_slice(item_sampler, record["category"])], slot)
    taste_mass = (
        item_sampler.novelty_weight[record["category"]]
        * preferences.novelty_factor
        * compute_taste_probability(item_sampler, preferences, slot)
    )
    entry_mass = habit_mass + taste_mass * record["habit_entry_probability"]
    if draw_uniform(key, RandomStream.HABIT_ENTRY) * (habit_mass + taste_mass) <= entry_mass:
        update_habit(item_sampler, preferences.habit, record["category"], slot, key)


@kernel
def initialize_habits(
    habit_sampler: ItemSampler, preference_table: PreferenceTable, keys: np.ndarray
) -> None:
    """Fill the habits in `preference_table` from a Pólya urn, which is their steady-state distribution.

    `habit_sampler` must come from `build_habit_sampler`. `keys` contains one generator key per row.
    """
    for row, key in enumerate(keys):
        preferences = get_preferences(preference_table, row)
        for category in range(len(habit_sampler.novelty_weight)):
            start, stop = habit_sampler.habit_offsets[category], habit_sampler.habit_offsets[category + 1]
            # The first pass only prefetches the alias entries that the second pass reads.
            for entry in range(start, stop):
                preferences.habit[entry] = 0
                _sample_urn_candidate(
                    habit_sampler,
                    preferences,
                    category,
                    entry - start,
                    derive_key(key, RandomStream.INITIAL_HABIT, entry),
                )
            for entry in range(start, stop):
                entry_key = derive_key(key, RandomStream.INITIAL_HABIT, entry)
                candidate_code = _sample_urn_candidate(
                    habit_sampler, preferences, category, entry - start, entry_key
                )
                preferences.habit[entry] = resolve_slot(habit_sampler, candidate_code, entry_key)


def build_habit_sampler(item_model: ItemChoiceModel, slot_weights: np.ndarray) -> ItemSampler:
    """Build the sampler with which `initialize_habits` fills habits.

    The sampler multiplies each slot's long-run weight in `slot_weights` (slots,) by the slot's habit entry probability.
    It therefore samples items by taste, conditional on their entering the habit.
    """
    habit_sampler = ItemSampler.from_model(item_model, slot_weights * item_model.habit_entry_probability)
    category_totals = np.add.reduceat(
        item_model.topic_weights * slot_weights[:, None].astype(np.float32), item_model.slot_offsets[:-1]
    )
    topic_entry_probability = 1 / np.maximum(habit_sampler.topic_normalizers * category_totals, 1e-30)
    mean_entry_probability = topic_entry_probability.clip(max=1) @ item_model.topic_prevalence
    return habit_sampler._replace(
        novelty_weight=np.maximum(item_model.novelty_weight * mean_entry_probability, 1e-9)
    )
