"""Changes to a shopper between visits: the decay of satisfaction and the taste offset, and random taste jumps.

The taste offset is a temporary deviation from the shopper's base taste. A taste jump moves the offset towards one
randomly selected topic.
"""

import math

import numpy as np

from footfall.agents.state.parameters import KernelParameters
from footfall.agents.state.shopper_table import ShopperTable
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.rng import RandomStream, derive_key, draw_uniform, sample_categorical
from footfall.models.timing.hawkes import compute_decay_factor


@inline_kernel
def decay_state(
    parameters: KernelParameters, shopper_table: ShopperTable, row: int, start_time: float, end_time: float
) -> None:
    """Decay the shopper's satisfaction and taste offset, and apply the taste jumps, from `start_time` to `end_time`.

    Both times are in hours of operational time, which is time rescaled to remove seasonality.
    """
    state = shopper_table.state
    decay_hours = parameters.hawkes.decay_hours[-1]
    taste_offset = state.taste_offset[row]
    decay_factor = np.float32(compute_decay_factor(end_time - start_time, decay_hours))
    # Values up to 1e-18 are flushed to zero, because arithmetic on subnormal numbers is slow.
    state.scalars[row]["satisfaction"] *= (
        decay_factor if decay_factor * abs(state.scalars[row]["satisfaction"]) > 1e-18 else 0
    )
    for topic_index in range(len(taste_offset)):
        decayed_offset = taste_offset[topic_index] * decay_factor
        taste_offset[topic_index] = decayed_offset if decayed_offset > 1e-18 else np.float32(0)
    if parameters.response.taste_drift == 0:
        return
    # Each interval of `decay_hours` contains one jump. The jump's RNG key is derived from the interval index, so the
    # jump is identical in all arms. Jumps more than 10 intervals ago have decayed to a negligible size and are skipped.
    for interval in range(
        math.floor(max(start_time / decay_hours, end_time / decay_hours - 10)),
        math.floor(end_time / decay_hours) + 1,
    ):
        key = derive_key(shopper_table.traits.key[row], RandomStream.DRIFT, interval)
        jump_time = (interval + draw_uniform(key, RandomStream.OFFSET)) * decay_hours
        if start_time < jump_time <= end_time:
            jump_size = parameters.response.taste_drift * compute_decay_factor(
                end_time - jump_time, decay_hours
            )
            for topic_index in range(len(taste_offset)):
                taste_offset[topic_index] *= 1 - jump_size
            topic = sample_categorical(
                parameters.item_sampler.topic_prevalence, draw_uniform(key, RandomStream.TOPIC)
            )
            taste_offset[topic] += jump_size


def compute_tastes_at(
    parameters: KernelParameters, shopper_table: ShopperTable, rows: np.ndarray, operational_times: np.ndarray
) -> np.ndarray:
    """Return the tastes of the shoppers in `rows` at `operational_times`, with shape (len(rows), topics).

    `shopper_table` stores each taste as of the shopper's last update, and is not modified.
    """
    traits, state, recent_purchases = shopper_table
    taste_offset = state.taste_offset[rows]
    # Copy the selected rows of every column that `decay_state` reads or writes.
    scratch_table = ShopperTable(
        traits._replace(key=traits.key[rows]),
        state._replace(taste_offset=taste_offset, scalars=state.scalars[rows]),
        recent_purchases,
    )
    _decay_all_rows(parameters, scratch_table, state.last_update_time[rows], operational_times)
    return traits.base_taste[rows] * (1 - taste_offset.sum(axis=1, keepdims=True)) + taste_offset


@kernel
def _decay_all_rows(
    parameters: KernelParameters, shopper_table: ShopperTable, start_times: np.ndarray, end_times: np.ndarray
) -> None:
    for row in range(len(start_times)):
        decay_state(parameters, shopper_table, row, start_times[row], end_times[row])
