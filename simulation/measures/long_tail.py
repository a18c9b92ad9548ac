"""The definition of the long tail, which is the set of item slots with low expected sales.

The set does not depend on the simulated sales, so all arms are measured against the same set.
"""

import numpy as np

from footfall.agents.state.shopper_table import ShopperTable
from footfall.models.world.world import World

HEAD_FRACTION = 0.2  # fraction of the items that is not in the long tail
_MAX_SAMPLED_SHOPPERS = 10_000  # sample size for estimating the purchase rate of each category


def compute_long_tail_mask(world: World, shopper_table: ShopperTable) -> np.ndarray:
    """Return the mask of the item slots outside the head.

    The head is the `HEAD_FRACTION` of the items with the highest expected long-run sales without a recommender.
    """
    item_model = world.item_model
    category_by_slot = world.habit_sampler.slot_records["category"]
    occupancy = world.lifecycle.occupancy
    traits = shopper_table.traits
    sampled_rows = slice(_MAX_SAMPLED_SHOPPERS)
    base_rates = traits.rates.base_rates[sampled_rows]
    # The lead category of a visit is the category for which the shopper visits. Each visit has one line in that
    # category, and additional lines in the categories that co-occur with it.
    lead_rates = base_rates * (traits.mean_visit_rate[sampled_rows] / base_rates.sum(axis=1))[:, None]
    additional_line_rates = (
        np.einsum("rl,lc->rc", lead_rates, world.basket_model.category_cooccurrence)
        * traits.category_propensity[sampled_rows]
    )
    category_line_rates = (lead_rates + additional_line_rates).sum(axis=0)
    taste_weights = np.einsum("pk,k->p", item_model.topic_weights, item_model.topic_prevalence) * occupancy
    habit_sizes = np.diff(item_model.habit_offsets)
    expected_sales = np.zeros(len(occupancy))
    # The item of a line is drawn from a mixture of two components: the shopper's taste and the shopper's habit.
    for slot_weights, component_weights in (
        (taste_weights, item_model.novelty_weight),
        (taste_weights * item_model.habit_entry_probability, habit_sizes),
    ):
        category_totals = np.bincount(category_by_slot, slot_weights).clip(min=1e-300)
        component_rates = category_line_rates * component_weights / (item_model.novelty_weight + habit_sizes)
        expected_sales += slot_weights / category_totals[category_by_slot] * component_rates[category_by_slot]
    long_tail_mask = np.ones(len(occupancy), bool)
    head_count = round(HEAD_FRACTION * np.count_nonzero(occupancy))
    long_tail_mask[np.argpartition(-expected_sales, head_count)[:head_count]] = False
    return long_tail_mask
