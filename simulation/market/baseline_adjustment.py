"""Estimation of organic demand, which is the demand without a recommender.

A log that was recorded under a baseline recommender already includes the visits and lines that the recommender caused.
The fitted rates are scaled so that simulating the same recommender does not count its effect twice.
"""

from collections.abc import Callable, Iterator

import numpy as np

from footfall.agents.state.event_batch import BUY
from footfall.agents.state.parameters import OrganicScale
from footfall.core.errors import InputError
from footfall.simulation.market.model import Market

MIN_PILOT_DAYS = 90
_MAX_LINE_SCALE = 2.0
# This pseudo-count shrinks the correction of a category with few lines towards the mean correction of all categories.
_PRIOR_LINE_COUNT = 30
# A category's scale cannot be negative, so purchases from slates alone may exceed the category's target. This is the
# maximum tolerated excess, as a fraction of the target lines of all categories.
_MAX_EXCESS_FRACTION = 0.05


def estimate_organic_scale(
    run_pilot: Callable[[OrganicScale | None], Iterator[Market]], day_count: int, category_count: int
) -> OrganicScale:
    """Estimate the factors by which to scale the rate of visits and the planned lines of each category.

    With these factors, a simulation with the baseline recommender has the same totals as an unscaled simulation without
    a recommender.

    The estimate uses three pilot runs with common random numbers. `run_pilot(None)` runs without the recommender and
    gives the targets. Two further runs use the recommender and the current estimate, and each refines the estimate.
    `run_pilot` must yield its market after each of `day_count` days. Only the second half of the days is counted.
    """

    def count_visits_and_lines(organic_scale: OrganicScale | None) -> tuple[int, np.ndarray]:
        visit_count = 1  # Starting at 1 prevents a division by zero.
        line_counts = np.zeros(category_count)
        for day_index, market in enumerate(run_pilot(organic_scale)):
            if day_index >= day_count // 2:
                events = market.yesterday._events
                category_by_item = market.shop.items["category"].cat.codes.to_numpy()
                visit_count += len(events.visits)
                purchased_items = events.lines["item"][events.lines["action"] == BUY]
                line_counts += np.bincount(category_by_item[purchased_items], minlength=category_count)
        return visit_count, line_counts

    target_visits, target_lines = count_visits_and_lines(None)
    scale = OrganicScale(1.0, np.ones(category_count))
    for _ in range(2):
        pilot_visits, pilot_lines = count_visits_and_lines(scale)
        # The number of lines that slates add is not proportional to the number of planned lines. The correction
        # is therefore additive: the excess lines, as a fraction of the target lines, are subtracted from the scale.
        excess_lines = pilot_lines * target_visits / pilot_visits - target_lines
        prior_excess_lines = _PRIOR_LINE_COUNT * excess_lines.sum() / (target_lines.sum() + 1)
        unclipped_line_scale = scale.lines - (excess_lines + prior_excess_lines) / (
            target_lines + _PRIOR_LINE_COUNT
        )
        scale = OrganicScale(
            scale.visits * target_visits / pilot_visits, unclipped_line_scale.clip(0, _MAX_LINE_SCALE)
        )
    residual_lines = (scale.lines - unclipped_line_scale).clip(min=0) @ (target_lines + _PRIOR_LINE_COUNT)
    if residual_lines > _MAX_EXCESS_FRACTION * target_lines.sum() + _PRIOR_LINE_COUNT:
        raise InputError(
            "In some categories, purchases from the baseline's slates alone would exceed the world's sales, by "
            f"{residual_lines / (target_lines.sum() + 1):.0%} of all lines. Lower response.take, or estimate it with "
            "`footfall calibrate`."
        )
    return scale
