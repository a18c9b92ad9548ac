"""Markov chain Monte Carlo on the input noise of a row generator.

The chains only accept noise for which the generated row is within given distances of the sampling conditions.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

CHAIN_COUNT = 4096
TARGET_ACCEPTANCE_RATE = 0.35  # The step sizes are adapted toward this fraction of accepted proposals.
_UNIFORM_EPSILON = np.float32(2**-24)


def normal_to_uniform(normal_noise: np.ndarray) -> np.ndarray:
    """Map standard normal noise to uniform noise in the open interval (0, 1)."""
    return ndtr(normal_noise).clip(_UNIFORM_EPSILON, 1 - _UNIFORM_EPSILON)


def is_within_limits(distances: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose `distances` (distance kinds, rows) are all at most their `limits`."""
    return np.asarray((distances <= limits[:, None]).all(axis=0))


class MarkovChains:
    """Parallel Markov chains whose `states` (noise dimensions, chains) are standard normal noise.

    `compute_distances` maps states to `distances` (distance kinds, chains). The preconditioned Crank-Nicolson
    proposal leaves the standard normal distribution invariant, so rejecting the proposals that exceed `limits`
    samples exactly that distribution, truncated to the limits.
    """

    def __init__(
        self,
        states: np.ndarray,
        distances: np.ndarray,
        compute_distances: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self.states = states
        self.distances = distances
        self.limits = np.full(len(distances), np.inf)
        # The estimated probability that independent noise is within `limits`. The caller updates both `limits` and
        # `subset_probability`.
        self.subset_probability = 1.0
        self._compute_distances = compute_distances
        self._rng = rng
        # There is one step size per coordinate. A step size of 1 resamples the coordinate independently.
        self._step_sizes = np.full((len(states), 1), 0.7, np.float32)

    def resample_states(self, states: np.ndarray, distances: np.ndarray) -> None:
        """Restart `CHAIN_COUNT` chains from `states`, using each state about equally often, in random order."""
        indices = self._rng.permutation(np.resize(self._rng.permutation(states.shape[1]), CHAIN_COUNT))
        self.states = states.take(indices, axis=1)
        self.distances = distances.take(indices, axis=1)

    def run_steps(self, step_count: int) -> np.ndarray:
        """Advance all chains by `step_count` steps, and return a mask of the chains whose state changed."""
        return np.any([self._run_step() for _ in range(step_count)], axis=0)

    def count_degenerate_coordinates(self) -> int:
        """Return the number of coordinates with both a near-zero step size and a low variance across chains."""
        return int(((self._step_sizes[:, 0] < 0.005) & (self.states.std(axis=1) < 0.5)).sum())

    def _run_step(self) -> np.ndarray:
        """Propose a change to a random half of each chain's coordinates. Return a mask of the changed chains."""
        update_mask = self._rng.integers(0, 2, self.states.shape, bool)
        step_sizes = self._step_sizes * update_mask
        innovations = self._rng.standard_normal(self.states.shape, np.float32)
        proposals = np.sqrt(1 - step_sizes**2) * self.states + step_sizes * innovations
        distances = self._compute_distances(proposals)
        is_accepted = is_within_limits(distances, self.limits)
        self.states = np.where(is_accepted, proposals, self.states)
        self.distances = np.where(is_accepted, distances, self.distances)
        self._adapt_step_sizes(update_mask, is_accepted)
        return is_accepted & update_mask.any(axis=0)

    def _adapt_step_sizes(self, update_mask: np.ndarray, is_accepted: np.ndarray) -> None:
        """Reduce the step sizes of the coordinates that cause rejections, and increase the others toward 1."""
        accepted_updates = update_mask[:, is_accepted].sum(axis=1, keepdims=True)
        # The cost of a coordinate measures how much updating it lowers the acceptance rate. The cost is `log(a / b)`,
        # where `a` counts the accepted proposals that leave the coordinate unchanged and `b` counts those that update
        # it. Both counts include a pseudo-count of 10.
        cost = np.log((is_accepted.sum() - accepted_updates + 10) / (accepted_updates + 10))
        # A total cost of 2 is divided among the coordinates whose step size is below 1.
        target_cost = max(2 / max(int((self._step_sizes < 1).sum()), 2), 0.06)
        log_factor = 2 * (is_accepted.mean() - TARGET_ACCEPTANCE_RATE) + 0.5 * (1 - cost / target_cost).clip(
            -1, 1
        )
        self._step_sizes = (self._step_sizes * np.exp(log_factor)).clip(1e-3, 1).astype(np.float32)
