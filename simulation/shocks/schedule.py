"""The schedule of daily modifiers and supply limits that results from combining a scenario's shocks.

If shocks overlap, their multipliers (such as `demand`) are multiplied, and their fractions (such as `checkout`) are
added, with an effective maximum of 1. The shocks are sorted before they are combined, so that their order in the
scenario does not affect the result.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.agents.state.parameters import (
    ADVERTISING_MODIFIER,
    DEMAND_MODIFIER,
    LIMITED_STOCK_MODIFIER,
    PRICE_MODIFIER,
    DailyModifiers,
)
from footfall.core.errors import InputError, format_suggestion
from footfall.models.timing.clock import DATE_INDEX_COUNT, to_date_index, to_hours
from footfall.models.world.world import World
from footfall.simulation.config.shocks import MAX_SHOCK_MULTIPLIER, Shock
from footfall.simulation.shocks.appeal_weights import AppealWeightSchedule
from footfall.simulation.shocks.launches import get_launch_shocks, make_launch_ids
from footfall.simulation.shocks.time_series import ShockSeries

# A shock with `replaces_peak` removes a seasonal traffic peak. It caps each day's seasonal factor at the median
# factor of a window that extends this many days before and after that day.
_PEAK_HALF_WINDOW_DAYS = 60


def get_target_slot_mask(world: World, shock: Shock, launch_shocks: Sequence[Shock]) -> np.ndarray:
    """Return a boolean mask, with shape (slots,), of the item slots that `shock` targets.

    `launch_shocks` is the result of `get_launch_shocks`, and is used only if `shock` launches items.
    """
    catalogue = world.catalogue
    slot_mask = catalogue["category"].isin(shock.categories or world.log_summary.categories).to_numpy()
    if (
        target_ids := make_launch_ids(catalogue["item"], launch_shocks, shock)
        if shock.launch
        else shock.items
    ):
        catalogue_ids = pd.Index(catalogue["item"].astype(str))
        for item_id in (item_id for item_id in map(str, target_ids) if item_id not in catalogue_ids):
            raise InputError(
                f"this world has no item '{item_id}'. {format_suggestion(item_id, catalogue_ids[:10_000])}"
            )
        if not (slot_mask := slot_mask & catalogue_ids.isin(list(map(str, target_ids)))).any():
            raise InputError(
                "none of these items is in the shock's categories. Specify only items or only categories."
            )
    return slot_mask


class ShockSchedule:
    """The combined effect of a scenario's shocks on each day of a run.

    `assumptions` maps the name of each response parameter, such as "elasticity", to its value in this replicate.
    `excluded_shock_indices` lists the shocks that a counterfactual run omits. In all methods, `day_index` is the number
    of days since `start_date`.
    """

    def __init__(
        self,
        world: World,
        shock_series: Sequence[ShockSeries],
        segment_names: Sequence[str],
        assumptions: Mapping[str, float],
        start_date: date,
        excluded_shock_indices: Sequence[int] = (),
    ) -> None:
        self._world = world
        self._assumptions = assumptions
        self._start_date = start_date
        shock_series = sorted(shock_series, key=lambda series: series.shock.model_dump_json())
        launch_shocks = get_launch_shocks(shock_series)
        self._shock_series = [
            series for series in shock_series if series.shock_index not in excluded_shock_indices
        ]
        self._segment_masks = [
            np.isin(segment_names or [""], series.shock.segments or segment_names or [""])
            for series in self._shock_series
        ]
        self._slot_masks = [
            get_target_slot_mask(world, series.shock, launch_shocks) for series in self._shock_series
        ]
        # If a launch shock is excluded, its items remain in the catalogue, but never become available.
        self._unlaunched_mask = np.zeros(len(world.catalogue), bool)
        for series in shock_series:
            if series.shock.launch and series.shock_index in excluded_shock_indices:
                self._unlaunched_mask |= get_target_slot_mask(world, series.shock, launch_shocks)

        # Item slots that every shock treats identically form a group. The first `category_count` groups are the
        # categories, and each shock that targets individual items moves its slots into new groups.
        self._category_by_slot = group_by_slot = world.catalogue["category"].cat.codes.to_numpy(np.int64)
        category_count = len(world.log_summary.categories)
        for series, slot_mask in zip(self._shock_series, self._slot_masks, strict=True):
            if series.shock.items or series.shock.launch:
                group_by_slot = group_by_slot.copy()
                group_by_slot[slot_mask] = (
                    max(category_count, group_by_slot.max() + 1)
                    + np.unique(group_by_slot[slot_mask], return_inverse=True)[1]
                )
        # An empty array means that the groups are the categories.
        self._group_by_slot = (
            group_by_slot.astype(np.int32) if group_by_slot.max() >= category_count else np.empty(0, np.int32)
        )
        self._target_groups = [np.unique(group_by_slot[slot_mask]) for slot_mask in self._slot_masks]
        group_count = max(category_count, group_by_slot.max() + 1)
        self._category_by_group = np.arange(group_count).clip(max=category_count - 1)
        self._category_by_group[group_by_slot] = self._category_by_slot
        self._is_group_used = np.bincount(group_by_slot, minlength=category_count) > 0

    def iter_updates(
        self, neutral_modifiers: DailyModifiers, weight_schedule: AppealWeightSchedule
    ) -> Iterator[ModifierUpdate]:
        """Yield an update for each day on which the modifiers or supply limits can change, in chronological order."""
        update_days = {max((day - self._start_date).days, 0) for day in weight_schedule.change_dates}
        for series in self._shock_series:
            daily_values = np.array([*series.values.values(), series.strength, series.age_days >= 0])
            # Two cases need an update even if the shock's values are constant. With `replaces_peak`, the traffic
            # multiplier changes daily. On the first day of each occurrence, the shock's stock is replenished.
            needs_update = (series.age_days >= 0) & bool(series.shock.replaces_peak) | (series.age_days == 0)
            has_changed = np.diff(daily_values, prepend=np.nan).any(axis=0)
            update_days |= set(np.flatnonzero(has_changed | needs_update).tolist())
        for day_index in sorted(update_days | ({0} if self._unlaunched_mask.any() else set())):
            day = self._start_date + timedelta(day_index)
            yield ModifierUpdate(
                float(to_hours(day)),
                self._compute_modifiers(
                    neutral_modifiers._replace(appeal_weights=weight_schedule.compute_weights(day)), day_index
                ),
                self._compute_supply_limits(day_index),
            )

    def _iter_active_shocks(self, day_index: int) -> Iterator[tuple[int, ShockSeries, dict[str, float]]]:
        """Yield `(series_index, series, values)` for each series that is active on `day_index`.

        `series_index` is the index in `self._shock_series`. `values` maps the name of each quantity to its value on
        that day. `values` also has the keys "strength" (the value of the curve) and "age" (the days since the
        occurrence started).
        """
        for series_index, series in enumerate(self._shock_series):
            # The last element of a series applies to all later days.
            if series.age_days[index := min(day_index, len(series.age_days) - 1)] >= 0:
                values = {name: daily_values[index] for name, daily_values in series.values.items()}
                yield (
                    series_index,
                    series,
                    values | {"strength": series.strength[index], "age": series.age_days[index]},
                )

    def _compute_modifiers(self, neutral_modifiers: DailyModifiers, day_index: int) -> DailyModifiers:
        """Return a copy of `neutral_modifiers` with all shocks that are active on `day_index` applied."""
        assumptions = self._assumptions
        segment_count = len(neutral_modifiers.traffic)
        traffic = neutral_modifiers.traffic.copy()
        hourly_traffic = neutral_modifiers.hourly_traffic[:, :24].copy()
        funnel = neutral_modifiers.funnel.copy()
        group_modifiers = np.tile(
            neutral_modifiers.item_group_modifiers[0, 0], (segment_count, len(self._category_by_group), 1)
        )
        promotion_fractions = {}
        weekday = (self._start_date + timedelta(day_index)).weekday()
        hour_factors = self._world.timing.week_factors.reshape(7, 24)[weekday]
        for series_index, series, values in self._iter_active_shocks(day_index):
            segment_mask = self._segment_masks[series_index]
            shock = series.shock
            traffic[segment_mask] *= (
                values.get("traffic", 1) * values.get("competition", 1) ** -assumptions["rivalry"]
            )
            if shock.hours and len(set(shock.hours)) > 1:
                hour_multipliers = (1 + (np.array(shock.hours) - 1) * values["strength"]).clip(min=0)
                unnormalized_traffic = hourly_traffic[segment_mask] * hour_multipliers
                # Normalise the multipliers, so that they redistribute the day's visits without changing the total.
                mean_multiplier = unnormalized_traffic @ hour_factors / hour_factors.sum()
                hourly_traffic[segment_mask] = (
                    unnormalized_traffic / np.maximum(mean_multiplier, 1 / MAX_SHOCK_MULTIPLIER)[:, None]
                )
            funnel[segment_mask, :-1] *= [values.get(name, 1) for name in ("click", "collect", "cart")]
            funnel[segment_mask, -1] += values.get("checkout", 0)

            target_index = np.ix_(segment_mask, self._target_groups[series_index])
            price = values.get("price", 1)
            advertising = values.get("advertising", 0)
            # If the shock sets `demand`, that value is the total change in demand. The effects of price, advertising
            # and economy on demand are then not applied in addition.
            demand_response = price ** -assumptions["elasticity"] * (
                1 + assumptions["advertising_lift"] * advertising
            )
            group_modifiers[..., DEMAND_MODIFIER][target_index] *= values.get(
                "demand", demand_response * values.get("economy", 1) ** assumptions["income_elasticity"]
            )
            group_modifiers[..., PRICE_MODIFIER][target_index] *= price
            group_modifiers[..., ADVERTISING_MODIFIER][target_index] += advertising
            group_modifiers[..., LIMITED_STOCK_MODIFIER][target_index] += shock.stock is not None
            if shock.launch or values.get("tastes", 0) > 0:
                promotion_fractions[series_index] = values.get("tastes")
        if peak_segment_masks := [
            self._segment_masks[series_index]
            for series_index, series, _ in self._iter_active_shocks(day_index)
            if series.shock.replaces_peak
        ]:
            traffic[np.any(peak_segment_masks, axis=0)] *= self._compute_peak_removal_factor(day_index)

        group_modifiers[..., DEMAND_MODIFIER] = group_modifiers[..., DEMAND_MODIFIER].clip(
            max=MAX_SHOCK_MULTIPLIER
        )
        max_demand = np.zeros_like(neutral_modifiers.max_demand)
        np.maximum.at(
            max_demand.T,
            self._category_by_group[self._is_group_used],
            group_modifiers[:, self._is_group_used, DEMAND_MODIFIER].T,
        )
        return neutral_modifiers._replace(
            traffic=traffic,
            hourly_traffic=np.c_[hourly_traffic, hourly_traffic.max(axis=1)],
            max_demand=max_demand,
            funnel=funnel,
            item_group_modifiers=group_modifiers,
            group_by_slot=self._group_by_slot,
            **self._compute_promotions(promotion_fractions, segment_count),
        )

    def _compute_promotions(
        self, promotion_fractions: dict[int, float | None], segment_count: int
    ) -> dict[str, np.ndarray]:
        """Return the fields of `DailyModifiers` that redirect a category's purchase lines to promoted items.

        `promotion_fractions` maps an index in `self._shock_series` to the fraction of lines that the shock redirects.
        The fraction is divided among the shock's items in proportion to their popularity. The fraction is None for a
        launch without `tastes`. The launched items then have the same mean sales as all items of their category.
        """
        item_model = self._world.item_model
        category_count = len(self._world.log_summary.categories)
        slots = np.flatnonzero(
            np.any([self._slot_masks[series_index] for series_index in promotion_fractions], axis=0)
            if promotion_fractions
            else []
        )
        slots = slots[np.argsort(self._category_by_slot[slots], kind="stable")]
        categories = self._category_by_slot[slots]
        probabilities = np.zeros((segment_count, len(slots)))
        for series_index, fraction in promotion_fractions.items():
            popularity = item_model.topic_weights[slots] @ item_model.topic_prevalence + 1e-30
            weights = popularity * self._slot_masks[series_index][slots]
            category_totals = np.bincount(categories, weights, category_count)[categories].clip(min=1e-300)
            default_fraction = (
                self._slot_masks[series_index].sum() / np.bincount(self._category_by_slot)[categories]
            )
            probabilities[self._segment_masks[series_index]] += (
                weights / category_totals * (default_fraction if fraction is None else fraction)
            )
        # Convert the probabilities in place to one CDF per category. If a category's sum exceeds 1, normalise it to 1.
        offsets = np.searchsorted(categories, np.arange(category_count + 1))
        for start, stop in pairwise(offsets):
            cumulative = probabilities[:, start:stop].cumsum(axis=1)
            probabilities[:, start:stop] = cumulative / np.maximum(cumulative[:, -1:], 1)
        return {
            "promoted_slots": slots.astype(np.int32),
            "promotion_offsets": offsets,
            "promotion_cdf": probabilities,
        }

    def _compute_supply_limits(self, day_index: int) -> SupplyLimits:
        unavailable_mask = self._unlaunched_mask.copy()
        deliveries = {}
        for series_index, series, values in self._iter_active_shocks(day_index):
            unavailable_mask |= self._slot_masks[series_index] & (values.get("available", 1) == 0)
            if series.shock.stock is not None:
                deliveries[series_index, day_index - int(values["age"])] = (
                    self._slot_masks[series_index],
                    series.shock.stock,
                )
        return SupplyLimits(unavailable_mask, deliveries)

    def _compute_peak_removal_factor(self, day_index: int) -> float:
        """Return the traffic multiplier that caps the day's seasonal factor at the median of the surrounding days."""
        year_factors = self._world.timing.year_factors
        date_index = int(to_date_index(to_hours(self._start_date) + 24 * day_index))
        window_offsets = np.arange(-_PEAK_HALF_WINDOW_DAYS, _PEAK_HALF_WINDOW_DAYS + 1)
        window_factors = year_factors[(date_index + window_offsets) % DATE_INDEX_COUNT]
        if year_factors[date_index] > 0:
            return min(1.0, float(np.median(window_factors[window_factors > 0]) / year_factors[date_index]))
        return 1.0


class SupplyLimits(NamedTuple):
    """The availability and stock limits that shocks impose on one day."""

    unavailable_mask: np.ndarray  # (slots,) True for item slots that are not on sale.
    # Maps (series index, day index on which the occurrence started) to (slot mask, units in stock per item).
    deliveries: dict[tuple[int, int], tuple[np.ndarray, int]]


class ModifierUpdate(NamedTuple):
    """The modifiers and supply limits that apply from `time` until the next update."""

    time: float  # The start of the day (00:00 local time), in hours since the simulation clock's epoch.
    modifiers: DailyModifiers
    supply_limits: SupplyLimits
