"""The random key and the response assumptions of each replicate.

An assumption is a parameter of shopper behaviour that a purchase log does not determine, so it has a range of values.
"""

import numpy as np

from footfall.core.rng import RandomStream, derive_seed
from footfall.models.response_parameters import ASSUMPTIONS
from footfall.simulation.config.scenario import Scenario


def derive_replicate_key(scenario: Scenario, replicate_index: int) -> int:
    """Return the root key from which the random streams of one replicate are derived."""
    # Hash the seed first. Seeds are often small consecutive integers, which are not suitable as keys.
    scenario_key = derive_seed(scenario.seed, RandomStream.REPLICATE)
    return derive_seed(scenario_key, RandomStream.REPLICATE, replicate_index)


def get_assumption_ranges(scenario: Scenario) -> dict[str, tuple[float, float]]:
    """Return a mapping from assumption name to range (low, high). `scenario.response` overrides the default ranges."""
    overrides = {
        name: (value if isinstance(value, tuple) else (value, value))
        for name, value in scenario.response.items()
    }
    return {
        name: overrides.get(name, (assumption.low, assumption.high))
        for name, assumption in ASSUMPTIONS.items()
    }


def sample_assumptions(scenario: Scenario, replicate_index: int) -> dict[str, float]:
    """Sample every assumption uniformly from its range. If sampling is disabled, return the midpoints."""
    is_sampled = scenario.samples_assumptions
    seed = derive_seed(derive_replicate_key(scenario, replicate_index), RandomStream.ASSUMPTION)
    # Each assumption has a separate generator that is seeded with its name. Adding an assumption therefore does not
    # change the values that are sampled for the other assumptions.
    return {
        name: low
        + (high - low) * (np.random.default_rng([seed, *name.encode()]).random() if is_sampled else 0.5)
        for name, (low, high) in get_assumption_ranges(scenario).items()
    }
