"""Updates of a shopper's satisfaction with slates, and of the shopper's list of skipped slate items.

Satisfaction affects the visit rate and the churn probability.
"""

from footfall.agents.state.parameters import KernelParameters
from footfall.agents.state.shopper_table import ShopperTable
from footfall.core.jit.decorators import inline_kernel
from footfall.core.rng import RandomStream, draw_uniform

SATISFACTION_SMOOTHING = 0.2  # The weight of the latest visit in the exponential moving average.


@inline_kernel
def update_satisfaction(
    parameters: KernelParameters, shopper_table: ShopperTable, row: int, examined_count: int, utility: float
) -> None:
    """Update the shopper's satisfaction after a visit, then sample whether dissatisfaction causes churn.

    `utility` is the total utility of the `examined_count` slate items that the shopper examined. Churn sets the
    row's user to -1.
    """
    scalars = shopper_table.state.scalars[row]
    response = parameters.response
    if examined_count > 0:
        scalars["satisfaction"] += SATISFACTION_SMOOTHING * (
            min(utility / examined_count, 1) - response.expectation - scalars["satisfaction"]
        )
    if (
        draw_uniform(shopper_table.state.visit_key[row], RandomStream.CHURN)
        < -response.leaving * scalars["satisfaction"]
    ):
        shopper_table.state.user[row] = -1


@inline_kernel
def record_skipped_item(shopper_table: ShopperTable, row: int, slot: int, key: int) -> None:
    """Store `slot` as examined but not accepted, overwriting a random entry of the shopper's `skipped_items`."""
    skipped_items = shopper_table.state.skipped_items[row]
    skipped_items[int(draw_uniform(key, RandomStream.BUFFER_INDEX, 2) * len(skipped_items))] = slot
