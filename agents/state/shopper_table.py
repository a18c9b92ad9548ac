"""`ShopperTable`, the traits and state of all shoppers as a struct of arrays with one row per shopper.

Times are in hours. Local time is the shop's clock time, and operational time is time rescaled to remove seasonality.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from footfall.agents.state.parameters import CART_CAPACITY
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import prefetch_cache_line, prefetch_row
from footfall.core.rng import RandomStream, fill_keys
from footfall.models.choice.consumed_set import ConsumedSet, compute_bitset_bytes, is_consumed, mark_consumed
from footfall.models.choice.item_sampler import ItemSampler, PreferenceTable, initialize_habits
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.timing.hawkes import ShopperRates
from footfall.models.timing.steady_state import compute_steady_state_rates
from footfall.models.world.world import World

# Unrelated per-shopper scalars, packed into one record for cache locality.
SCALAR_STATE_DTYPE = np.dtype(
    [
        # The operational time at which the shopper's subscriptions were last checked for cancellation. This check runs
        # on every visit; see visit/subscriptions.py.
        ("last_cancellation_check", "f8"),
        ("satisfaction", "f4"),  # In the range [-1, 1].
        # The extra spending that the shopper has yet to offset by dropping planned lines.
        ("budget_deficit", "f4"),
        ("shared_item_slot", "i4"),  # The slot of an item bought today, to be shared by word of mouth, or -1.
    ],
    align=True,
)
# One entry of a shopper's cart. "slot" is the item's slot, or -1 if the entry is unused. "position" is the 1-based
# slate position from which the item was added, or 0 if the item did not come from a slate.
CART_ENTRY_DTYPE = np.dtype([("slot", "i4"), ("position", "i4")])
_MAX_SKIPPED_ITEMS = 16
_MAX_REFERRED_ITEMS = 4


class ShopperTraits(NamedTuple):
    """The constant columns of the shopper table, which the arms of a replicate share.

    The shapes in the comments are per row.
    """

    key: np.ndarray  # The shopper's RNG key.
    segment: np.ndarray
    rates: ShopperRates
    churn_hazard: np.ndarray  # The churn rate per operational hour.
    mean_visit_rate: np.ndarray  # The mean number of visits per hour, until the shopper churns.
    # (categories,) The shopper's multiplier of the expected number of additional lines in each category; see
    # models/choice/baskets.py.
    category_propensity: np.ndarray
    # The shopper's multiplier of the expected number of extra units in a line, where extra units are `quantity - 1`.
    quantity_factor: np.ndarray
    novelty_factor: np.ndarray  # The shopper's multiplier of the item model's `novelty_weight`.
    base_taste: np.ndarray  # (topics,) The long-run taste, to which the current taste reverts.


class ShopperState(NamedTuple):
    """The mutable columns of the shopper table. Each arm starts from a copy of the state after the warm-up.

    The shapes in the comments are per row.
    """

    # The index in `shop.users` of the user assigned to this table row, or -1 if no user is assigned.
    user: np.ndarray
    first_visit_time: np.ndarray  # The operational time of a new user's first visit.
    next_visit_time: np.ndarray  # The local time of the next visit.
    next_visit_operational_time: np.ndarray
    visit_key: np.ndarray  # The RNG key of the next visit.
    # True if the next visit would also occur without shocks. Only such visits add excitation.
    is_baseline_visit: np.ndarray
    will_visit: np.ndarray  # False if the next visit is suppressed, for example by a shock.
    has_purchase_plan: np.ndarray  # False if the next visit is for browsing only.
    # The operational time up to which `excitation` and `taste_offset` have decayed.
    last_update_time: np.ndarray
    # (decays + 1, categories) The intensity that earlier visits add to the Hawkes process; see models/timing/hawkes.py.
    # The last entry along the first axis is the intensity that purchases from slates add.
    excitation: np.ndarray
    # The item slots of the past purchases that form the shopper's habit, grouped by category. The shopper can buy
    # these items again; see models/choice/item_sampler.py.
    habit: np.ndarray
    # (topics,) The current taste is `base_taste * (1 - taste_offset.sum()) + taste_offset`.
    taste_offset: np.ndarray
    # (categories,) The number of future planned lines to drop, because purchases from slates have displaced them.
    displaced_line_counts: np.ndarray
    consumed_bits: np.ndarray  # The bit set of consumed items; see models/choice/consumed_set.py.
    scalars: np.ndarray  # A record of SCALAR_STATE_DTYPE.
    # (_MAX_SKIPPED_ITEMS,) The slots of slate items examined but not accepted, with -1 for an unused entry.
    skipped_items: np.ndarray
    # (CART_CAPACITY,) Records of CART_ENTRY_DTYPE. The length is 0 if the world has no purchase funnel.
    cart: np.ndarray
    # (_MAX_REFERRED_ITEMS,) The slots of the items that neighbours have referred, with -1 for an unused entry. The
    # length is 0 if the market has no social network.
    referred_items: np.ndarray


class PurchaseRingBuffer(NamedTuple):
    """A ring buffer per shopper of the most recent purchases, which are included in recommender requests."""

    items: np.ndarray  # (shoppers, capacity) Rows of `shop.items`.
    times: np.ndarray  # (shoppers, capacity) Local times in hours.
    write_count: np.ndarray  # (shoppers,) The total number of purchases written, including overwritten ones.


class ShopperTable(NamedTuple):
    """All per-shopper arrays. After a user churns, that user's row can be assigned to a new user."""

    traits: ShopperTraits
    state: ShopperState
    recent_purchases: PurchaseRingBuffer

    @classmethod
    def create(
        cls,
        world: World,
        item_count: int,
        profiles: ShopperProfiles,
        key: int,
        purchase_capacity: int,
        segment_by_row: np.ndarray,
        has_network: bool = False,
        thread_count: int = 1,
    ) -> "ShopperTable":
        """Create one shopper per profile, in the steady state at operational time 0. No visits are scheduled yet.

        Each shopper's RNG key is derived from `key`. `purchase_capacity` is the number of recent purchases stored per
        shopper. `has_network` allocates the columns for word of mouth.
        """
        row_count = len(profiles.quantity_factor)
        timing = world.timing
        shopper_rates, churn_hazard, steady_state_rates = compute_steady_state_rates(timing, profiles)
        mean_visit_rate = steady_state_rates.sum(axis=1)
        additional_lines = profiles.category_fractions * (profiles.basket_lines[:, None] - 1)
        category_propensity = world.basket_model.compute_category_propensities(
            steady_state_rates / mean_visit_rate[:, None], additional_lines
        )
        traits = ShopperTraits(
            key=np.empty(row_count, np.int64),
            segment=segment_by_row,
            rates=shopper_rates,
            churn_hazard=churn_hazard,
            mean_visit_rate=mean_visit_rate,
            category_propensity=category_propensity,
            quantity_factor=profiles.quantity_factor,
            novelty_factor=profiles.novelty_factor,
            base_taste=profiles.taste,
        )
        fill_keys(key, int(RandomStream.SHOPPER), traits.key)
        state = ShopperState(
            user=np.empty(row_count, np.int32),
            first_visit_time=np.empty(row_count),
            next_visit_time=np.full(row_count, np.inf),
            next_visit_operational_time=np.full(row_count, np.inf),
            visit_key=np.zeros(row_count, np.int64),
            is_baseline_visit=np.zeros(row_count, bool),
            will_visit=np.zeros(row_count, bool),
            has_purchase_plan=np.zeros(row_count, bool),
            last_update_time=np.empty(row_count),
            excitation=np.empty(
                (row_count, len(timing.decay_hours) + 1, steady_state_rates.shape[1]), np.float32
            ),
            habit=np.empty((row_count, world.item_model.habit_offsets[-1]), np.int32),
            taste_offset=np.empty_like(profiles.taste),
            displaced_line_counts=np.empty(steady_state_rates.shape, np.int16),
            consumed_bits=np.empty(
                (row_count, compute_bitset_bytes(item_count) * world.log_summary.is_single_purchase), np.uint8
            ),
            scalars=np.empty(row_count, SCALAR_STATE_DTYPE),
            skipped_items=np.empty((row_count, _MAX_SKIPPED_ITEMS), np.int32),
            cart=np.empty(
                (row_count, CART_CAPACITY * bool(world.log_summary.funnel_rates)), CART_ENTRY_DTYPE
            ),
            referred_items=np.empty((row_count, _MAX_REFERRED_ITEMS * has_network), np.int32),
        )
        shopper_table = cls(traits, state, _allocate_ring_buffer(row_count, purchase_capacity))
        shopper_table.reset_rows(
            world.habit_sampler, np.arange(row_count), np.arange(row_count), 0.0, -np.inf, thread_count
        )
        # Set the excitation to its steady-state mean. Churn limits the length of a shopper's history, which
        # reduces the excitation that slowly decaying components accumulate.
        for group, decay_index in np.ndindex(timing.branching.shape[:2]):
            is_in_group = shopper_rates.group == group
            effective_rates = steady_state_rates[is_in_group] / (
                1 + churn_hazard[is_in_group, None] * timing.decay_hours[decay_index]
            ).astype(np.float32)
            state.excitation[is_in_group, decay_index] = effective_rates @ timing.branching[
                group, decay_index
            ].astype(np.float32)
        return shopper_table

    def reset_rows(
        self,
        habit_sampler: ItemSampler,
        rows: np.ndarray,
        users: np.ndarray,
        now: float,
        first_visit_time: Any,
        thread_count: int = 1,
    ) -> None:
        """Assign `rows` to the new `users`, with no purchase history and newly sampled habits.

        `now` and `first_visit_time` (a scalar, or one value per row) are operational times.
        """
        state = self.state
        state.user[rows] = users
        state.last_update_time[rows] = now
        state.first_visit_time[rows] = first_visit_time
        for column in (
            state.excitation,
            state.taste_offset,
            state.displaced_line_counts,
            state.consumed_bits,
            self.recent_purchases.write_count,
        ):
            column[rows] = 0
        state.scalars[rows] = (now, 0, 0, -1)
        state.cart[rows] = (-1, 0)
        state.skipped_items[rows] = -1
        state.referred_items[rows] = -1

        def initialize_chunk_habits(chunk_rows: np.ndarray) -> None:
            preference_table = PreferenceTable.allocate(
                habit_sampler, self.traits.base_taste[chunk_rows], self.traits.novelty_factor[chunk_rows]
            )
            initialize_habits(habit_sampler, preference_table, self.traits.key[chunk_rows] + int(now))
            state.habit[chunk_rows] = preference_table.habit

        with ThreadPoolExecutor(thread_count) as pool:
            map_function = pool.map if thread_count > 1 else map
            list(map_function(initialize_chunk_habits, np.array_split(rows, 1 + len(rows) // 4_000)))

    def get_preferences(self) -> PreferenceTable:
        """Return the preferences of all shoppers, with the base taste instead of the current taste."""
        return PreferenceTable(
            self.state.habit,
            self.traits.base_taste,
            self.traits.base_taste.cumsum(axis=1),
            self.traits.novelty_factor,
        )

    def copy(self, purchase_capacity: int) -> "ShopperTable":
        """Return a table with a copy of the mutable state. The constant traits are shared.

        If `purchase_capacity` is 0, the copy stores no recent purchases, which saves time and memory in an arm that
        does not read them. Any other value copies the ring buffer with its existing capacity.
        """
        recent_purchases = (
            PurchaseRingBuffer(*map(np.copy, self.recent_purchases))
            if purchase_capacity
            else _allocate_ring_buffer(len(self.state.next_visit_time), 0)
        )
        return ShopperTable(self.traits, ShopperState(*map(np.copy, self.state)), recent_purchases)


def _allocate_ring_buffer(row_count: int, capacity: int) -> PurchaseRingBuffer:
    return PurchaseRingBuffer(
        np.empty((row_count, capacity), np.int32),
        np.empty((row_count, capacity)),
        np.zeros(row_count, np.int64),
    )


@inline_kernel
def get_consumed_set(shopper_table: ShopperTable, row: int) -> ConsumedSet:
    return ConsumedSet(shopper_table.state.consumed_bits[row], shopper_table.traits.key[row])


@inline_kernel
def record_purchase(shopper_table: ShopperTable, row: int, item: int, time: float) -> None:
    """Mark `item` as consumed by the shopper in `row`, and append the purchase at local `time` to the ring buffer."""
    mark_consumed(get_consumed_set(shopper_table, row), item)
    ring_buffer = shopper_table.recent_purchases
    if ring_buffer.items.shape[1] > 0:
        index = ring_buffer.write_count[row] % ring_buffer.items.shape[1]
        ring_buffer.items[row, index] = item
        ring_buffer.times[row, index] = time
        ring_buffer.write_count[row] += 1


@inline_kernel
def prefetch_shopper(shopper_table: ShopperTable, row: int) -> None:
    """Start loading the data that a visit reads for the shopper in `row` into the CPU cache."""
    traits = shopper_table.traits
    state = shopper_table.state
    for array in (
        traits.rates.base_rates,
        traits.rates.time_of_week_factors,
        traits.category_propensity,
        traits.base_taste,
        state.taste_offset,
    ):
        prefetch_row(array, row)
    prefetch_row(state.excitation, row)
    prefetch_row(state.displaced_line_counts, row)
    prefetch_row(state.scalars, row)
    prefetch_row(state.skipped_items, row)
    prefetch_row(state.habit, row)
    for column in (
        state.first_visit_time,
        state.next_visit_time,
        state.next_visit_operational_time,
        state.last_update_time,
        traits.churn_hazard,
        traits.rates.layer_height,
    ):
        prefetch_cache_line(column, row)
    prefetch_cache_line(state.visit_key, row)
    prefetch_cache_line(traits.key, row)


@kernel
def copy_recent_purchases(
    ring_buffer: PurchaseRingBuffer,
    rows: np.ndarray,
    request_times: np.ndarray,
    items: np.ndarray,
    ages: np.ndarray,
) -> None:
    """Fill `items` and `ages` with the recent purchases of the shoppers in `rows`, newest first.

    Both outputs have shape (len(rows), purchase count). Ages are in days before the local `request_times`. Unused
    entries are set to item -1 and an infinite age.
    """
    for j in range(len(rows)):
        row = rows[j]
        capacity = ring_buffer.items.shape[1]
        index = ring_buffer.write_count[row] % capacity
        for recency_rank in range(items.shape[1]):
            index = (index or capacity) - 1  # Move to the previous entry, wrapping around at 0.
            has_entry = recency_rank < ring_buffer.write_count[row]
            items[j, recency_rank] = ring_buffer.items[row, index] if has_entry else -1
            ages[j, recency_rank] = (
                (request_times[j] - ring_buffer.times[row, index]) * (1 / 24) if has_entry else np.inf
            )


@kernel
def filter_unconsumed(
    shopper_table: ShopperTable, rows: np.ndarray, candidates: np.ndarray, slates: np.ndarray
) -> None:
    """Fill `slates[j]` with the first items of `candidates[j]` that the shopper in `rows[j]` has not consumed.

    The caller must initialise `slates` to -1.
    """
    for j, row in enumerate(rows):
        item_count = 0
        for item in candidates[j]:
            if item_count == slates.shape[1]:
                break
            if item >= 0 and not is_consumed(get_consumed_set(shopper_table, row), item):
                slates[j, item_count] = item
                item_count += 1
