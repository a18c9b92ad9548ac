"""The order of launch shocks, and the ids of the items that they add to the catalogue."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from footfall.simulation.config.shocks import Shock
from footfall.simulation.shocks.time_series import ShockSeries


def get_launch_shocks(shock_series: Sequence[ShockSeries]) -> list[Shock]:
    """Return the shocks that launch items, in a canonical order that is independent of the scenario's order."""
    return sorted((series.shock for series in shock_series if series.shock.launch), key=Shock.model_dump_json)


def make_launch_ids(existing_ids: pd.Series, launch_shocks: Sequence[Shock], shock: Shock) -> list[Any]:
    """Return the ids of the items that `shock` launches. `launch_shocks` is the result of `get_launch_shocks`.

    Launched items are numbered from 1 across all `launch_shocks`. Item n has the id "launch-n", or -1,000,000 - n if
    `existing_ids` are integers. The ids are negative because the ids above the largest existing id are assigned to
    the items that replace retired items.
    """
    earlier_shocks = takewhile(lambda other_shock: other_shock is not shock, launch_shocks)
    earlier_item_count = sum(other_shock.launch or 0 for other_shock in earlier_shocks)
    numbers = earlier_item_count + np.arange(1, 1 + (shock.launch or 0))
    if existing_ids.dtype.kind in "iu":
        return (-1_000_000 - numbers).tolist()
    return [f"launch-{number}" for number in numbers]
