"""The schedule of item launches and retirements, and the set of items that is available at a market's current time.

An item slot is a catalogue position that contains at most one item at a time. When the item is retired, the slot is
vacant until the same item is relaunched or a new item (a successor) is launched. The simulation kernels sample slots,
whereas recommenders and events refer to items.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.rng import RandomStream, draw_uniform_array, fill_keys
from footfall.models.choice.item_lifecycle import RELAUNCH_PROBABILITY, ItemLifecycle
from footfall.models.choice.item_sampler import ItemSampler
from footfall.models.timing.clock import to_datetime64, to_hours
from footfall.models.world.world import World


class CatalogueSchedule(NamedTuple):
    """All launches and retirements, sorted by time, with one array element per event.

    In `shop.items`, the successor items follow the items of the world's catalogue, in order of launch.
    """

    time: np.ndarray  # local hours, always a midnight
    slot: np.ndarray
    item: np.ndarray  # index in `shop.items` of the launched item; -1 for a retirement

    @classmethod
    def sample(
        cls, lifecycle: ItemLifecycle, log_end_time: float, end_time: float, key: int
    ) -> CatalogueSchedule:
        """Return the events of `lifecycle`, plus events sampled from `log_end_time` to 31 days after `end_time`.

        Sampled lifetimes and vacancies are exponentially distributed, so the catalogue size is stationary. Times are
        local hours, and `key` is the replicate's RNG key.
        """
        # The alias tables for sampling items are built once per month from all events of that month. Sampling 31 extra
        # days completes the last month, so that its tables do not depend on `end_time`.
        end_time += 24 * 31
        slot_keys = np.empty(len(lifecycle.mean_lifetime), np.int64)
        fill_keys(key, int(RandomStream.CATALOGUE), slot_keys)
        launched_slots = np.flatnonzero(lifecycle.launch_time > -np.inf)
        retired_slots = np.flatnonzero(lifecycle.retirement_time < np.inf)
        event_chunks = [
            (lifecycle.launch_time[launched_slots], launched_slots, launched_slots),
            (lifecycle.retirement_time[retired_slots], retired_slots, np.full(len(retired_slots), -1)),
        ]
        slots = np.flatnonzero(lifecycle.mean_lifetime < np.inf)
        is_occupied = lifecycle.retirement_time[slots] == np.inf
        time = np.maximum(lifecycle.launch_time[slots], log_end_time)
        while len(slots):
            mean_hours = np.where(
                is_occupied, lifecycle.mean_lifetime[slots], lifecycle.mean_vacancy_hours[slots]
            )
            draws = draw_uniform_array(
                slot_keys[slots], RandomStream.LIFETIME, 2, start_index=2 * len(event_chunks)
            )
            time = time + 24 * np.ceil(-mean_hours * np.log(draws[:, 0]) / 24)
            # `len(slot_keys)` is a placeholder for the row of a successor. The final rows are assigned after the events
            # have been sorted by time.
            item = np.where(
                is_occupied, -1, np.where(draws[:, 1] < RELAUNCH_PROBABILITY, slots, len(slot_keys))
            )
            slots, is_occupied, time, item = (
                column[time < end_time] for column in (slots, ~is_occupied, time, item)
            )
            event_chunks.append((time, slots, item))
        time, slot, item = map(np.concatenate, zip(*event_chunks, strict=True))
        order = np.lexsort((slot, time))
        time, slot, item = time[order], slot[order], item[order]
        item[item == len(slot_keys)] += np.arange(np.count_nonzero(item == len(slot_keys)))
        return cls(time, slot, item)

    def compute_slot_by_item(self, slot_count: int) -> np.ndarray:
        """Return the slot of every item row: the `slot_count` original items, followed by their successors."""
        return np.r_[:slot_count, self.slot[self.item >= slot_count]].astype(np.int32)


class CatalogueState:
    """The current catalogue of one market.

    `available` is a boolean mask with one element per item row. Updates modify `available` and `item_sampler` in place.
    """

    def __init__(self, world: World, schedule: CatalogueSchedule, now: float) -> None:
        self._seasonal_factors = world.lifecycle.monthly_factors
        self._schedule = schedule
        self.habit_sampler = world.habit_sampler
        self._applied_change_count = 0
        self._unavailable_mask = np.zeros(len(self._seasonal_factors), bool)
        self._item_by_slot = np.where(
            world.lifecycle.launch_time > -np.inf, -1, np.arange(len(self._seasonal_factors))
        )
        self.is_dynamic = bool(len(schedule.time) or (self._seasonal_factors != 1).any())
        self._month_end = -np.inf if self.is_dynamic else np.inf
        item_sampler = (
            ItemSampler.from_model(world.item_model) if self.is_dynamic else world.item_sampler.copy()
        )
        self.item_sampler = item_sampler._replace(
            slot_by_item=schedule.compute_slot_by_item(len(self._seasonal_factors))
        )
        self.available = np.zeros(len(self.item_sampler.slot_by_item), bool)
        self._update_availability()
        self.advance_to(now)

    def set_unavailable(self, slot_mask: np.ndarray) -> None:
        """Make the slots in `slot_mask` unavailable. `slot_mask` replaces the mask of the previous call."""
        if (slot_mask != self._unavailable_mask).any():
            self._unavailable_mask = slot_mask
            self.is_dynamic = True
            self._update_availability()

    def _update_availability(self, slots: np.ndarray | slice = slice(None)) -> None:
        """Write the current item of each of `slots` to `item_sampler` and `available`."""
        previous_items = self.item_sampler.slot_records["item"][slots]
        self.available[previous_items[previous_items >= 0]] = False
        current_items = np.where(self._unavailable_mask[slots], -1, self._item_by_slot[slots])
        self.item_sampler.slot_records["item"][slots] = current_items
        self.available[current_items[current_items >= 0]] = True

    def advance_to(self, now: float) -> None:
        """Apply all launches and retirements up to local time `now`.

        If a new month has started, also rebuild the alias tables from which `item_sampler` samples slots.
        """
        time, slot, item = self._schedule
        pending = slice(self._applied_change_count, int(np.searchsorted(time, now, "right")))
        if pending.stop > pending.start:
            # Only the latest pending event of each slot has an effect.
            latest_indices = pending.stop - 1 - np.unique(slot[pending][::-1], return_index=True)[1]
            self._item_by_slot[slot[latest_indices]] = item[latest_indices]
            self._applied_change_count = pending.stop
            self._update_availability(slot[latest_indices])
        if now >= self._month_end:
            month = to_datetime64(now).astype("datetime64[M]")
            self._month_end = float(to_hours(month + np.timedelta64(1, "M")))
            # Alias tables are expensive to build, so they include every slot that is occupied at any time of the
            # month. The sampler rejects draws of slots that are currently vacant.
            is_included = self._item_by_slot >= 0
            start, stop = np.searchsorted(time, [to_hours(month) + 1, self._month_end])
            is_included[slot[start:stop]] = True
            self.item_sampler.rebuild_alias_tables(
                self._seasonal_factors[:, month.astype(int) % 12] * is_included
            )
