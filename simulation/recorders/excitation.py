"""The recorder of the Hawkes branching ratios between categories, averaged over the shoppers of one market.

Visits follow a Hawkes process, in which each visit can cause further visits. A branching ratio is the expected number
of visits that one visit causes directly.
"""

from typing import Self

import numpy as np
import pandas as pd

from footfall.agents.state.shopper_table import ShopperTable
from footfall.models.world.world import World
from footfall.simulation.plugins.measure import Day
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.results.file_names import EXCITATION_FILE
from footfall.simulation.results.tables import ResultTables

_MAX_SAMPLED_SHOPPERS = 10_000
_MAX_CATEGORIES = 40


class ExcitationRecorder(Recorder):
    """The recorder of the branching ratios of the first replicate's initial shoppers.

    `compute_excitation_table` describes the table.
    """

    output_files = (EXCITATION_FILE,)

    def __init__(self, world: World, shopper_table: ShopperTable) -> None:
        self._table = compute_excitation_table(world, shopper_table)

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        return cls(run.world, run.market.shopper_table) if run.replicate.index == 0 else None

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Do nothing, because the table depends only on the initial state."""

    def get_tables(self) -> ResultTables:
        return {EXCITATION_FILE: self._table}


def compute_excitation_table(world: World, shopper_table: ShopperTable) -> pd.DataFrame:
    """Return one row for each ordered pair among the `_MAX_CATEGORIES` most frequent lead categories.

    The lead category of a visit is the category for which the shopper visits. The column `visits` is the expected
    number of visits with lead category `target` that are caused directly by one visit with lead category `source`. The
    column `share` is the fraction of all visits whose lead category is `source`.

    Shoppers are divided into activity groups by visit rate, and each group has a separate branching matrix. The
    matrices are averaged, with each group weighted by its rate of visits with lead category `source`.
    """
    timing = world.timing
    traits = shopper_table.traits
    rows = np.flatnonzero(shopper_table.state.user >= 0)
    rows = rows[:: 1 + len(rows) // _MAX_SAMPLED_SHOPPERS] if len(rows) else np.arange(1)
    activity_groups = traits.rates.group[rows]
    group_rates = np.zeros((len(timing.branching), traits.rates.base_rates.shape[1]))  # (groups, categories)
    np.add.at(
        group_rates,
        activity_groups,
        timing.compute_cluster_rates(
            traits.rates.base_rates[rows], activity_groups, traits.churn_hazard[rows]
        ),
    )
    category_rates = group_rates.sum(axis=0)
    mean_branching = np.einsum("gs,gkst->st", group_rates / category_rates, timing.branching)
    top_categories = np.argsort(-category_rates, kind="stable")[:_MAX_CATEGORIES]
    sources = top_categories.repeat(len(top_categories))
    targets = np.tile(top_categories, len(top_categories))
    category_names = pd.Index(world.log_summary.categories).astype(str)
    return pd.DataFrame(
        {
            "source": category_names[sources],
            "target": category_names[targets],
            "visits": mean_branching[sources, targets],
            "share": category_rates[sources] / category_rates.sum(),
        }
    )
