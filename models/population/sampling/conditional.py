"""Conditional sampling from any generator that maps uniform noise to rows.

Probable conditions use rejection sampling. Improbable conditions use subset simulation, which repeats three steps:
select the rows nearest to the conditions, replicate their noise, and run Markov chains on that noise without
exceeding the distance of the selected rows.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from footfall.core.errors import InputError
from footfall.models.population.sampling.condition_distance import (
    CONSTRAINT_DISTANCE,
    EXACT_VALUE_DISTANCE,
    ConditionDistance,
)
from footfall.models.population.sampling.conditions import ColumnConditions
from footfall.models.population.sampling.mcmc import MarkovChains, is_within_limits, normal_to_uniform

RowFunction = Callable[[np.ndarray], pd.DataFrame]

PROPOSAL_CHUNK_ROWS = 8192
# From this acceptance rate, rejection sampling is faster than subset simulation.
MIN_REJECTION_ACCEPTANCE = 0.03
# The target distance from exact values, in normal scores. It corresponds to about one percentile on each side.
EXACT_TOLERANCE = 0.03
# The largest acceptable distance. Many simultaneous exact values cannot all be matched within EXACT_TOLERANCE.
MAX_EXACT_TOLERANCE = 0.6
SUBSET_QUANTILE = 0.2  # Each level of subset simulation selects this fraction of the chains.
MAX_SUBSET_LEVELS = 30
STEPS_PER_LEVEL = 4
# This limits both the attempts to collect seed states for one level and the number of consecutive empty chunks.
MAX_ATTEMPTS = 6
MIN_SEED_STATES = 100  # The collection of seed states stops at this count.
STEPS_PER_CHUNK = 12
# Matching rows are rejected as model error if their probability is below RARE_PROBABILITY and also below
# MIN_INDEPENDENCE_RATIO times the probability that independent conditions would have.
RARE_PROBABILITY = 1e-3
MIN_INDEPENDENCE_RATIO = 0.01
# The probability assumed for a condition that no pilot row satisfies. A low value avoids false rejections.
_MIN_MARGINAL_PROBABILITY = 0.01 / PROPOSAL_CHUNK_ROWS


def sample_conditional(
    generate_rows: RowFunction,
    noise_dim: int,
    conditions: ColumnConditions,
    seed: int,
    share_groups: Sequence[Sequence[str]] = (),
) -> Iterator[pd.DataFrame]:
    """Yield an infinite sequence of non-empty tables, of varying length, whose rows satisfy `conditions`.

    `generate_rows` takes float32 uniform noise of shape (noise_dim, rows). The columns of each of the
    `share_groups` have a constant sum. Raise `InputError` if the conditions are infeasible or too improbable.
    """
    rng = np.random.default_rng(seed)
    pilot_states = rng.standard_normal((noise_dim, PROPOSAL_CHUNK_ROWS), np.float32)
    pilot_sample = generate_rows(normal_to_uniform(pilot_states))
    condition_distance = ConditionDistance(conditions, share_groups, pilot_sample)
    pilot_distances = condition_distance.compute_distances(pilot_sample)
    limits = np.array([0, EXACT_TOLERANCE])

    def compute_state_distances(states: np.ndarray) -> np.ndarray:
        return condition_distance.compute_distances(generate_rows(normal_to_uniform(states)))

    if is_within_limits(pilot_distances, limits).mean() >= MIN_REJECTION_ACCEPTANCE:
        tables = _stream_independent_rows(generate_rows, noise_dim, rng, pilot_sample)
    else:
        chains = MarkovChains(pilot_states, pilot_distances, compute_state_distances, rng)
        if (
            _tighten_limit(chains, CONSTRAINT_DISTANCE, 0) > 0
            or _tighten_limit(chains, EXACT_VALUE_DISTANCE, EXACT_TOLERANCE) > MAX_EXACT_TOLERANCE
        ):
            raise _make_infeasible_error(conditions)
        chains.run_steps(STEPS_PER_CHUNK)  # This burn-in decorrelates the chains that share a seed state.
        tables = _stream_chain_rows(generate_rows, chains)
        limits = chains.limits
        independent_probability = (
            condition_distance.estimate_marginal_probabilities(pilot_sample, limits[EXACT_VALUE_DISTANCE])
            .clip(min=_MIN_MARGINAL_PROBABILITY)
            .prod()
        )
        min_probability = min(RARE_PROBABILITY, MIN_INDEPENDENCE_RATIO * independent_probability)
        # Each condition may legitimately fix up to two noise coordinates. If more coordinates are degenerate, all
        # chains produce variants of a single row.
        if chains.subset_probability < min_probability or chains.count_degenerate_coordinates() > 2 * len(
            conditions
        ):
            raise _make_infeasible_error(conditions)

    empty_chunk_count = 0
    for table in tables:
        is_accepted = is_within_limits(condition_distance.compute_distances(table), limits)
        chunk = condition_distance.apply_exact_values(table[is_accepted])
        empty_chunk_count = 0 if len(chunk) else empty_chunk_count + 1
        if empty_chunk_count == MAX_ATTEMPTS:
            raise _make_infeasible_error(conditions)
        if len(chunk):
            yield chunk


def _stream_independent_rows(
    generate_rows: RowFunction, noise_dim: int, rng: np.random.Generator, pilot_sample: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    yield pilot_sample
    while True:
        yield generate_rows(rng.random((noise_dim, PROPOSAL_CHUNK_ROWS), np.float32))


def _stream_chain_rows(generate_rows: RowFunction, chains: MarkovChains) -> Iterator[pd.DataFrame]:
    """Yield, after every `STEPS_PER_CHUNK` steps, the rows of the `chains` whose state has changed."""
    while True:
        has_changed = chains.run_steps(STEPS_PER_CHUNK)
        yield generate_rows(normal_to_uniform(chains.states))[has_changed]


def _tighten_limit(chains: MarkovChains, distance_index: int, target_limit: float) -> float:
    """Lower `chains.limits[distance_index]` toward `target_limit` by subset simulation. Return the final limit."""
    for _ in range(MAX_SUBSET_LEVELS):
        max_distance = chains.distances[distance_index].max()
        if max_distance <= target_limit:
            chains.limits[distance_index] = target_limit
            break
        limit = max(
            np.quantile(chains.distances[distance_index], SUBSET_QUANTILE, method="lower"), target_limit
        )
        # If the quantile is tied with the maximum, require a strictly smaller distance.
        if limit == max_distance:
            limit = np.nextafter(max_distance, 0)
        seed_states, seed_distances, seed_fraction = _collect_seed_states(chains, distance_index, limit)
        if not seed_states.size:
            break
        chains.resample_states(seed_states, seed_distances)
        chains.limits[distance_index] = limit
        chains.subset_probability *= seed_fraction
        chains.run_steps(STEPS_PER_LEVEL)
    return chains.limits[distance_index]


def _collect_seed_states(
    chains: MarkovChains, distance_index: int, limit: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the states within `limit`, their distances, and the mean fraction of the chains within `limit`.

    While there are fewer than `MIN_SEED_STATES` states, advance `chains` and collect again, up to `MAX_ATTEMPTS` times.
    """
    state_blocks = []
    distance_blocks = []
    fractions = []
    for _ in range(MAX_ATTEMPTS):
        is_within_limit = chains.distances[distance_index] <= limit
        fractions.append(is_within_limit.mean())
        state_blocks.append(chains.states[:, is_within_limit])
        distance_blocks.append(chains.distances[:, is_within_limit])
        if sum(block.shape[1] for block in state_blocks) >= MIN_SEED_STATES:
            break
        chains.run_steps(STEPS_PER_LEVEL)
    return np.hstack(state_blocks), np.hstack(distance_blocks), float(np.mean(fractions))


def _make_infeasible_error(conditions: ColumnConditions) -> InputError:
    listing = ", ".join(f"{condition.column}={condition.text}" for condition in conditions[:8])
    suffix = f" and {len(conditions) - 8} more" if len(conditions) > 8 else ""
    return InputError(
        f"Found no row with {listing}{suffix}: according to the data, that is impossible, or too rare to sample. "
        "Widen or remove a condition."
    )
