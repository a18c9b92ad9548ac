"""Episodes for reinforcement learning. An episode is the sequence of visits of one shopper in a warmed-up market.

Shoppers affect each other only through market-wide events, such as the updates at midnight, and an episode has none of
these. The market's clock therefore stays at the start time, and the visits of each environment's shopper are simulated
independently.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from footfall.agents.state.event_batch import BUY, EventBatch
from footfall.agents.state.slate_batch import SlateBatch
from footfall.core.errors import InputError
from footfall.models.recommenders.base import Recommender, Request, Shop, Slates
from footfall.models.world.world import World
from footfall.simulation.config.scenario import Arm
from footfall.simulation.market.replicate import Replicate, sample_profiles
from footfall.simulation.planning.plan import Plan, RecommenderRequirements, ResolvedArm
from footfall.simulation.rl.policy import Policy, validate_actions

# No study reaches this replicate index, so training uses different shoppers and random numbers than any study.
TRAINING_REPLICATE = 2**40
# The lowest `_SALT_BITS` bits of a shopper's RNG key are also used as the hash salt of the shopper's `ConsumedSet` (see
# models/choice/consumed_set.py). These bits must be preserved when the key is resampled.
_SALT_BITS = 15
_MAX_SAMPLING_ATTEMPTS = 10_000


@dataclass(frozen=True)
class Outcome:
    """The result of a batch of visits, which is passed to the reward function. Arrays have one element per visit."""

    actions: np.ndarray
    shop: Shop
    _events: EventBatch

    @property
    def users(self) -> np.ndarray:
        """The user of each visit, as a row index of `shop.users`."""
        return self._events.visits["user"]

    @property
    def revenue(self) -> np.ndarray:
        """The amount paid in each visit."""
        lines = self._events.lines
        return self._sum_over_purchases(lines["price"].astype(float) * lines["quantity"])

    @property
    def purchases(self) -> np.ndarray:
        """The number of lines purchased in each visit."""
        return self._sum_over_purchases(1.0)

    @property
    def taken(self) -> np.ndarray:
        """The number of slate items accepted in each visit, including items that were in the purchase plan."""
        return self._events.visits["taken"].astype(float)

    @property
    def events(self) -> pd.DataFrame:
        """A table with one row per event of the visits, including impressions."""
        return self._events.to_frame(include_impressions=True)

    def _sum_over_purchases(self, values: Any) -> np.ndarray:
        """Sum `values` (a scalar, or one value per line) over the purchased lines of each visit."""
        visits = self._events.visits
        lines = self._events.lines
        visit_by_line = np.repeat(np.arange(len(visits)), visits["lines"])
        return np.bincount(visit_by_line, np.where(lines["action"] == BUY, values, 0), len(visits))


RewardFunction = Callable[[Outcome], Any]


class _ExternalPolicyAdapter(Recommender):
    """A recommender that wraps a policy and uses externally supplied actions instead of calling `Policy.act`.

    If `actions` is None, `recommend` stores the policy's observations in `observations` and returns empty slates.
    """

    retrain = "never"

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.window = policy.window
        self.past = policy.past
        self.impressions = policy.impressions
        self.needs_days = policy.needs_days
        self.actions: np.ndarray | None = None

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._policy.shop = self.shop
        self._policy.fit(events, now)

    def recommend(self, request: Request) -> np.ndarray | Slates:
        if self.actions is not None:
            return self._policy.recommend_with_actions(request, self.actions)
        self.observations = np.asarray(self._policy.observe(request), np.float32)
        low, high = self._policy.bounds
        if (
            self.observations.shape[:1] != (len(request),)
            or not ((self.observations >= low) & (self.observations <= high)).all()
        ):
            raise InputError(
                f"observe must return one row per visit, with all values within the bounds {low} to {high}."
            )
        return np.empty((len(request), 0), np.int32)


class EpisodeBatch:
    """A batch of `env_count` environments, each with one shopper who is about to visit.

    Call `reset_all` with a seeded generator before the first `step`. `observations` contains the current observation
    of each environment.
    """

    def __init__(
        self, world: World, plan: Plan, policy: Policy, env_count: int, reward_function: RewardFunction
    ) -> None:
        self._policy_adapter = _ExternalPolicyAdapter(policy)
        self._reward_function = reward_function
        self._option_count = len(policy.options)
        if policy.needs_days > plan.scenario.warmup.days:
            raise InputError(
                f"The policy's options require a purchase history: warmup.days must be >= {policy.needs_days}, "
                f"got {plan.scenario.warmup.days}."
            )
        arm = Arm(name="policy", kind=type(policy).__name__)
        plan = plan.replace_arms(
            [ResolvedArm(arm, RecommenderRequirements.from_recommender(self._policy_adapter))]
        )
        replicate = Replicate(
            world, plan, TRAINING_REPLICATE, sample_profiles(world, plan, TRAINING_REPLICATE)
        )
        self.market = market = replicate.fork(arm, take_ownership=True, recommender=self._policy_adapter)
        self._initial_shoppers = market.shopper_table.copy(policy.past)
        self._present_rows = np.flatnonzero(market.shopper_table.state.user >= 0)
        if env_count > len(self._present_rows):
            raise InputError(
                f"{env_count:,} environments require one shopper each, but only {len(self._present_rows):,} shoppers "
                "are present. Increase population.size."
            )
        self._end_time = market.env.now + 24 * plan.scenario.days
        self._operational_time_bounds = market.parameters.hawkes.clock.to_operational_time(
            np.array([market.env.now, self._end_time])
        )
        self._env_indices = np.arange(env_count)
        self._churn_times = np.empty(env_count)  # in operational time
        self.reset_all(np.random.default_rng(0))

    def reset_all(self, rng: np.random.Generator) -> None:
        """Start a new episode in every environment."""
        # For i < env_count, element i is the shopper row of environment i. The remaining elements are the rows that no
        # environment uses.
        self._shopper_rows = self._present_rows.copy()
        self._sample_shoppers(self._env_indices, rng)
        self.observations = self._compute_observations(self._env_indices)

    def reset_envs(self, env_indices: np.ndarray, rng: np.random.Generator) -> None:
        """Start a new episode in each environment of `env_indices`."""
        self._sample_shoppers(env_indices, rng)
        self.observations[env_indices] = self._compute_observations(env_indices)

    def step(self, env_indices: np.ndarray, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Simulate one visit in each environment of `env_indices`, with the slate that its action selects.

        Return the rewards, the terminated mask (the shopper has churned) and the truncated mask (the next visit is
        after the scenario's end), each with the shape of `env_indices`.
        """
        market = self.market
        rows = self._shopper_rows[env_indices]
        self._policy_adapter.actions = actions = validate_actions(
            actions, len(env_indices), self._option_count
        )
        users = market.shopper_table.state.user[rows]
        market.executor.run_visits(market.request_slates(rows))
        events = market.executor.drain_events()
        # Reorder the visits to match `env_indices`.
        user_order = np.argsort(events.visits["user"])
        events = events.take(user_order[np.searchsorted(events.visits["user"], users, sorter=user_order)])
        rewards = np.asarray(self._reward_function(Outcome(actions, market.shop, events)), float)
        if rewards.shape != env_indices.shape or not np.isfinite(rewards).all():
            raise InputError(
                f"reward must return a finite number for each visit, shape ({len(env_indices)},)."
            )
        is_terminated, is_truncated = self._advance_to_next_visit(env_indices)
        if len(active_indices := env_indices[~is_terminated & ~is_truncated]):
            self.observations[active_indices] = self._compute_observations(active_indices)
        return rewards, is_terminated, is_truncated

    def _sample_shoppers(self, env_indices: np.ndarray, rng: np.random.Generator) -> None:
        """Assign a shopper to each of `env_indices`, and resample until every shopper has a visit in the episode.

        Shoppers are sampled without replacement from those that no other environment uses. A sampled shopper is reset
        to the state at the end of the warm-up, and gets a new RNG key and a new churn time.
        """
        shopper_table = self.market.shopper_table
        env_count = len(self._env_indices)
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            # The candidates are the current shoppers of `env_indices`, followed by the unassigned shoppers.
            candidate_count = len(env_indices) + len(self._shopper_rows) - env_count
            selection = rng.choice(candidate_count, len(env_indices), replace=False)
            unassigned_indices = selection[selection >= len(env_indices)] - len(env_indices) + env_count
            replaced_indices = np.delete(env_indices, selection[selection < len(env_indices)])
            self._shopper_rows[replaced_indices], self._shopper_rows[unassigned_indices] = (
                self._shopper_rows[unassigned_indices],
                self._shopper_rows[replaced_indices],
            )
            rows = self._shopper_rows[env_indices]
            for column, initial_column in zip(
                (*shopper_table.state, *shopper_table.recent_purchases),
                (*self._initial_shoppers.state, *self._initial_shoppers.recent_purchases),
                strict=True,
            ):
                column[rows] = initial_column[rows]
            high_bits = rng.integers(2 ** (63 - _SALT_BITS), size=len(rows)) << _SALT_BITS
            shopper_table.traits.key[rows] = high_bits + shopper_table.traits.key[rows] % 2**_SALT_BITS
            churn_hazard = np.maximum(shopper_table.traits.churn_hazard[rows], 1e-30)
            self._churn_times[env_indices] = (
                self._operational_time_bounds[0] + rng.exponential(size=len(rows)) / churn_hazard
            )
            self.market.executor.schedule_visits(rows, self.market.env.now)
            is_terminated, is_truncated = self._advance_to_next_visit(env_indices)
            env_indices = env_indices[is_terminated | is_truncated]
            if not len(env_indices):
                return
        raise InputError(
            f"No shopper with a visit during the episode was found in {_MAX_SAMPLING_ATTEMPTS:,} sampling attempts. "
            "Increase days or population.size."
        )

    def _advance_to_next_visit(self, env_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance each shopper to the next visit that takes place, and return the terminated and truncated masks.

        A scheduled visit whose `will_visit` flag is false does not take place, and is skipped.
        """
        state = self.market.shopper_table.state
        rows = self._shopper_rows[env_indices]
        while len(
            skipped_rows := rows[~state.will_visit[rows] & (state.next_visit_time[rows] < self._end_time)]
        ):
            self.market.executor.run_visits(SlateBatch.empty(skipped_rows, self.market.slate_size))
        horizon = np.minimum(state.next_visit_operational_time[rows], self._operational_time_bounds[1])
        is_terminated = (state.user[rows] < 0) | (self._churn_times[env_indices] < horizon)
        return is_terminated, ~is_terminated & (state.next_visit_time[rows] >= self._end_time)

    def _compute_observations(self, env_indices: np.ndarray) -> np.ndarray:
        self._policy_adapter.actions = None
        self.market.recommenders[0].get_slates(self._shopper_rows[env_indices])
        return self._policy_adapter.observations.copy()

    @property
    def users(self) -> np.ndarray:
        """The user of each environment, as a row index of `shop.users`."""
        return self._initial_shoppers.state.user[self._shopper_rows[self._env_indices]]
