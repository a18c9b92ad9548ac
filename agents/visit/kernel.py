"""The kernels that simulate a visit and schedule the next one.

Both stepping modes of the market use these kernels: `batch` mode passes many shoppers per call, and `process` mode
passes one. A visit's lead category is the category that triggers the visit. Operational time is time rescaled to remove
seasonality.
"""

import numpy as np

from footfall.agents.response.funnel import (
    add_cart_lines,
    expire_cart_items,
    fill_lines_from_cart,
    simulate_browsing,
)
from footfall.agents.response.satisfaction import update_satisfaction
from footfall.agents.response.slate_response import (
    apply_carryover,
    apply_slate_response,
    drop_displaced_lines,
)
from footfall.agents.response.taste_drift import decay_state
from footfall.agents.state.basket_buffer import BasketBuffer
from footfall.agents.state.event_batch import SHOPPER_VISIT
from footfall.agents.state.event_buffer import EventBuffer, has_capacity
from footfall.agents.state.parameters import KernelParameters, compute_rate_multipliers
from footfall.agents.state.shopper_table import ShopperTable, prefetch_shopper
from footfall.agents.state.slate_batch import SlateBatch
from footfall.agents.visit.basket import (
    build_purchase_plan,
    compute_category_fractions,
    sample_line_candidates,
)
from footfall.agents.visit.payment import record_purchases
from footfall.agents.visit.subscriptions import cancel_expired_products
from footfall.agents.visit.word_of_mouth import apply_referrals
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import sum_float32
from footfall.core.rng import RandomStream, derive_key, draw_uniform
from footfall.models.choice.item_sampler import Preferences, update_habit
from footfall.models.timing.clock import to_local_time
from footfall.models.timing.hawkes import (
    ThinningQuery,
    add_excitation,
    compute_intensities,
    decay_excitation,
    sample_lead_from_intensities,
    sample_next_visit,
)

_compute_rate_multipliers = inline_kernel(compute_rate_multipliers)


@kernel
def simulate_visits(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    slate_batch: SlateBatch,
    basket: BasketBuffer,
    event_buffer: EventBuffer,
    start: int,
    stop: int,
) -> int:
    """Simulate the due visits of `slate_batch.rows[start:stop]`, and schedule each shopper's next visit.

    Return the index of the first unprocessed entry, which is less than `stop` if `event_buffer` ran out of
    capacity.
    """
    state = shopper_table.state
    previous_row = -1
    while start < stop and has_capacity(event_buffer, basket.max_actions):
        row = slate_batch.rows[start]
        prefetch_shopper(shopper_table, slate_batch.rows[min(start + 1, stop - 1)])
        lead_category = _advance_shopper_state(parameters, shopper_table, row, basket)
        preferences = load_preferences(shopper_table, row, basket)
        candidate_count = (
            sample_line_candidates(parameters, shopper_table, row, preferences, lead_category, basket)
            if state.has_purchase_plan[row]
            else 0
        )
        # Schedule the previous shopper's next visit here, to overlap that work with the memory prefetches that
        # `sample_line_candidates` has just started.
        if previous_row >= 0:
            _schedule_next_visit(
                parameters,
                shopper_table,
                previous_row,
                state.next_visit_operational_time[previous_row],
                basket.decay_scratch,
            )
        if state.will_visit[row]:
            _simulate_visit(
                parameters,
                shopper_table,
                slate_batch,
                start,
                preferences,
                lead_category,
                candidate_count,
                basket,
                event_buffer,
            )
        previous_row = row
        start = start + 1
    if previous_row >= 0:
        _schedule_next_visit(
            parameters,
            shopper_table,
            previous_row,
            state.next_visit_operational_time[previous_row],
            basket.decay_scratch,
        )
    return start


@inline_kernel
def _simulate_visit(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    slate_batch: SlateBatch,
    batch_index: int,
    preferences: Preferences,
    lead_category: int,
    candidate_count: int,
    basket: BasketBuffer,
    event_buffer: EventBuffer,
) -> None:
    """Simulate one visit, from the `candidate_count` line candidates in `basket` to the records in `event_buffer`."""
    row = slate_batch.rows[batch_index]
    initial_action_count = event_buffer.used_counts[1]
    cancel_expired_products(parameters, shopper_table, row, event_buffer)
    planned_count = build_purchase_plan(parameters, shopper_table, row, preferences, candidate_count, basket)
    drop_displaced_lines(shopper_table.state.displaced_line_counts[row], basket, planned_count)
    fill_lines_from_cart(parameters, shopper_table, row, basket, planned_count)
    planned_count = add_cart_lines(parameters, shopper_table, row, basket, planned_count)
    apply_referrals(parameters, shopper_table, row, basket, planned_count)
    compute_category_fractions(
        parameters, shopper_table.traits.category_propensity[row], lead_category, basket
    )
    line_count = apply_slate_response(
        parameters, shopper_table, slate_batch, batch_index, preferences, basket, planned_count, event_buffer
    )
    simulate_browsing(parameters, shopper_table, row, preferences, basket, event_buffer)
    # The shopper's habit (a list of past purchases) is updated from the purchase plan, not from the final basket. A
    # slate therefore affects the habit only through the parameter `habit_carryover`.
    for line in range(planned_count):
        update_habit(
            parameters.item_sampler,
            preferences.habit,
            basket.category[line],
            basket.habit_update[line],
            basket.key[line],
        )
    apply_carryover(parameters, shopper_table, row, basket, planned_count, line_count)
    record_purchases(parameters, shopper_table, row, basket, line_count, event_buffer)
    _write_visit_record(
        parameters,
        shopper_table,
        slate_batch,
        batch_index,
        lead_category,
        event_buffer.used_counts[1] - initial_action_count,
        event_buffer,
    )


@kernel
def schedule_next_visits(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    rows: np.ndarray,
    now: float,
    basket: BasketBuffer,
) -> None:
    """Sample the next visit after the operational time `now` for each shopper in `rows`.

    The market calls this when shoppers join and whenever the traffic multipliers change.
    """
    for row in rows:
        _schedule_next_visit(parameters, shopper_table, row, now, basket.decay_scratch)


@inline_kernel
def _advance_shopper_state(
    parameters: KernelParameters, shopper_table: ShopperTable, row: int, basket: BasketBuffer
) -> int:
    """Advance the shopper's state to the time of the due visit, and return the visit's lead category."""
    state = shopper_table.state
    lead_category = sample_lead_category(parameters, shopper_table, row, state.excitation[row], basket)
    previous_update_time = state.last_update_time[row]
    state.last_update_time[row] = state.next_visit_operational_time[row]
    decay_state(parameters, shopper_table, row, previous_update_time, state.last_update_time[row])
    expire_cart_items(shopper_table, row, state.last_update_time[row] - previous_update_time)
    # Only visits that would also occur without shocks add excitation. Otherwise, self-excitation would amplify a shock.
    # A traffic multiplier < 1 would reduce the visit rate by more than specified, and a multiplier > 1 could make the
    # visit rate grow without bound.
    if state.is_baseline_visit[row]:
        add_excitation(
            parameters.hawkes, shopper_table.traits.rates.group[row], state.excitation[row], lead_category
        )
    return lead_category


@inline_kernel
def sample_lead_category(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    excitation: np.ndarray,
    basket: BasketBuffer,
) -> int:
    """Decay `excitation` in place to the time of the shopper's due visit, and sample that visit's lead category."""
    visit_time = shopper_table.state.next_visit_operational_time[row]
    decay_excitation(
        parameters.hawkes.decay_hours, excitation, visit_time - shopper_table.state.last_update_time[row]
    )
    compute_intensities(
        parameters.hawkes, shopper_table.traits.rates, row, excitation, visit_time, basket.category_weights
    )
    return sample_lead_from_intensities(basket.category_weights, shopper_table.state.visit_key[row])


@inline_kernel
def load_preferences(shopper_table: ShopperTable, row: int, basket: BasketBuffer) -> Preferences:
    """Return the shopper's current preferences. The taste arrays are views of `basket.topic_scratch`."""
    base_taste = shopper_table.traits.base_taste[row]
    taste_offset = shopper_table.state.taste_offset[row]
    taste = basket.topic_scratch[0]
    taste_cdf = basket.topic_scratch[1]
    base_weight = np.float32(1) - sum_float32(taste_offset)
    cumulative_weight = np.float32(0)
    for topic in range(len(taste)):
        taste[topic] = base_weight * base_taste[topic] + taste_offset[topic]
        cumulative_weight += taste[topic]
        taste_cdf[topic] = cumulative_weight
    return Preferences(
        shopper_table.state.habit[row], taste, taste_cdf, shopper_table.traits.novelty_factor[row]
    )


@inline_kernel
def _write_visit_record(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    slate_batch: SlateBatch,
    batch_index: int,
    lead_category: int,
    action_count: int,
    event_buffer: EventBuffer,
) -> None:
    """Update the shopper's satisfaction, then complete the visit's record and copy its slate to `event_buffer`."""
    row = slate_batch.rows[batch_index]
    visit_index = event_buffer.used_counts[0]
    visit_record = event_buffer.visits[visit_index]
    visit_record["kind"] = SHOPPER_VISIT
    visit_record["time"] = shopper_table.state.next_visit_time[row]
    visit_record["user"] = shopper_table.state.user[row]
    visit_record["lead"] = lead_category
    update_satisfaction(parameters, shopper_table, row, visit_record["seen"], visit_record["utility"])
    visit_record["lines"] = action_count
    visit_record["satisfaction"] = shopper_table.state.scalars[row]["satisfaction"]
    visit_record["visit"] = derive_key(shopper_table.state.visit_key[row], RandomStream.IDENTIFIER, 0) & (
        2**63 - 1
    )
    for position_index in range(slate_batch.slates.shape[1]):
        event_buffer.slates[visit_index, position_index] = slate_batch.slates[batch_index, position_index]
        event_buffer.propensities[visit_index, position_index] = slate_batch.propensities[
            batch_index, position_index
        ]
    event_buffer.used_counts[0] += 1


@inline_kernel
def _schedule_next_visit(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    start_time: float,
    decay_scratch: np.ndarray,
) -> None:
    """Sample the shopper's next visit after the operational time `start_time`, and store it in the shopper's state."""
    state = shopper_table.state
    traits = shopper_table.traits
    if state.user[row] < 0:
        state.next_visit_time[row] = np.inf
        return
    # Visits are sampled by thinning. Each candidate visit has a random `intensity_ratio`, and is accepted if that ratio
    # is below the traffic multiplier. The visits under a higher multiplier are therefore a superset of the visits under
    # a lower one.
    purchase_multiplier, visit_multiplier = _compute_rate_multipliers(
        parameters, traits.segment[row], state.scalars[row]["satisfaction"]
    )
    hourly_traffic = parameters.modifiers.hourly_traffic[traits.segment[row]]
    # `hourly_traffic[24]` is the maximum of the 24 hourly multipliers.
    query = ThinningQuery(
        state.last_update_time[row],
        start_time,
        traits.key[row],
        max(visit_multiplier * hourly_traffic[24] - 1, 0.0),
        traits.churn_hazard[row],
    )
    visit_time, visit_key, intensity_ratio = sample_next_visit(
        parameters.hawkes, traits.rates, row, state.excitation[row], query, decay_scratch
    )
    # A new user's first visit has a predetermined time.
    if start_time < state.first_visit_time[row] < visit_time:
        visit_time = state.first_visit_time[row]
        visit_key = derive_key(traits.key[row], RandomStream.ARRIVAL, int(state.first_visit_time[row] * 1e6))
        intensity_ratio = draw_uniform(visit_key, RandomStream.TRAFFIC)
    state.next_visit_time[row] = to_local_time(parameters.hawkes.clock, visit_time)
    state.next_visit_operational_time[row] = visit_time
    state.visit_key[row] = visit_key
    state.is_baseline_visit[row] = intensity_ratio < 1
    hour_multiplier = (
        hourly_traffic[int(state.next_visit_time[row]) % 24] if state.next_visit_time[row] < np.inf else 0.0
    )
    state.will_visit[row] = intensity_ratio < visit_multiplier * hour_multiplier
    state.has_purchase_plan[row] = intensity_ratio < purchase_multiplier * hour_multiplier
