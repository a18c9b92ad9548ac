"""The Gymnasium environments. See docs/reinforcement-learning.md."""

from copy import deepcopy
from operator import attrgetter
from typing import Any

import numpy as np

from footfall.api.studies import ScenarioOverrides, ScenarioSource
from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError, format_suggestion, make_missing_extra_error
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.rl.episodes import EpisodeBatch, RewardFunction
from footfall.simulation.rl.policy import Policy
from footfall.studies.episode_factory import create_episode_batch

try:
    import gymnasium
    from gymnasium.spaces import Box, Discrete
    from gymnasium.vector import AutoresetMode, VectorEnv
    from gymnasium.vector.utils import batch_space
except ImportError as error:
    raise make_missing_extra_error("A Gymnasium environment", "gym") from error

_REWARD_NAMES = ("revenue", "purchases", "taken")


class ShopEnv(gymnasium.Env):
    """An environment in which an episode simulates one shopper, and a step simulates one visit.

    An action is an index into `policy.options`. `reward` is "revenue", "purchases", "taken" (the number of accepted
    slate items) or a function of an `Outcome`. An episode terminates if the shopper churns, and is truncated at the end
    of the scenario. `scenario` and `set` have the same meaning as in `footfall.run`.
    """

    def __init__(
        self,
        scenario: ScenarioSource = None,
        policy: Policy | type[Policy] = Policy,
        reward: str | RewardFunction = "revenue",
        set: ScenarioOverrides = (),
    ) -> None:
        self._episodes, self.observation_space, self.action_space = _create_episodes(
            scenario, set, policy, reward, 1
        )
        self._needs_reset = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.reset_all(self.np_random)
        self._needs_reset = False
        return self._episodes.observations[0].copy(), {"user": int(self._episodes.users[0])}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._needs_reset:
            raise InputError("No episode is in progress. Call reset() first.")
        rewards, terminated, truncated = self._episodes.step(np.arange(1), np.ravel(action))
        self._needs_reset = terminated[0] or truncated[0]
        info = {"user": int(self._episodes.users[0])}
        return (
            self._episodes.observations[0].copy(),
            float(rewards[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            info,
        )

    def close(self) -> None:
        self._episodes.market.close()


class ShopVectorEnv(VectorEnv):
    """A vectorised `ShopEnv` that simulates `num_envs` shoppers of one market in each kernel call.

    An episode that has ended is reset on the next step.
    """

    def __init__(
        self,
        num_envs: int = 1,
        scenario: ScenarioSource = None,
        policy: Policy | type[Policy] = Policy,
        reward: str | RewardFunction = "revenue",
        set: ScenarioOverrides = (),
    ) -> None:
        self.num_envs = check_scalar("num_envs", num_envs, 1, 10**9, integer=True)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self._episodes, observation_space, action_space = _create_episodes(
            scenario, set, policy, reward, num_envs
        )
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, num_envs)
        self.action_space = batch_space(action_space, num_envs)
        self._needs_reset: np.ndarray | None = None  # one flag per environment; None until the first `reset`

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise InputError("reset takes no options, because ended episodes are reset automatically.")
        super().reset(seed=seed)
        self._episodes.reset_all(self.np_random)
        self._needs_reset = np.zeros(self.num_envs, bool)
        return self._episodes.observations.copy(), self._build_info()

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._needs_reset is None:
            raise InputError("No episode is in progress. Call reset() first.")
        if np.shape(actions) != (self.num_envs,):
            raise InputError(f"actions must have the shape ({self.num_envs},), got {np.shape(actions)}.")
        rewards = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        if len(active_envs := np.flatnonzero(~self._needs_reset)):
            rewards[active_envs], terminated[active_envs], truncated[active_envs] = self._episodes.step(
                active_envs, np.asarray(actions)[active_envs]
            )
        if self._needs_reset.any():
            self._episodes.reset_envs(np.flatnonzero(self._needs_reset), self.np_random)
        self._needs_reset = terminated | truncated
        return self._episodes.observations.copy(), rewards, terminated, truncated, self._build_info()

    def _build_info(self) -> dict[str, Any]:
        # By Gymnasium's convention, "_user" marks the environments for which "user" is valid.
        return {"user": self._episodes.users, "_user": np.ones(self.num_envs, bool)}

    def close_extras(self, **kwargs: Any) -> None:
        self._episodes.market.close()


def _create_episodes(
    scenario: ScenarioSource, overrides: ScenarioOverrides, policy: Any, reward: Any, env_count: int
) -> tuple[EpisodeBatch, Box, Discrete]:
    """Validate the arguments, and return the episodes with the observation and action spaces of one environment."""
    if not callable(reward) and reward not in _REWARD_NAMES:
        raise InputError(
            f"Unknown reward '{reward}'. {format_suggestion(reward, _REWARD_NAMES)} Or pass a function."
        )
    policy = policy() if isinstance(policy, type) and issubclass(policy, Policy) else deepcopy(policy)
    if not isinstance(policy, Policy):
        raise InputError("policy must be a subclass of footfall.Policy, or an instance of one.")
    reward_function = reward if callable(reward) else attrgetter(reward)
    episodes = create_episode_batch(load_scenario(scenario, overrides), policy, reward_function, env_count)
    observation_space = Box(*policy.bounds, episodes.observations.shape[1:], np.float32)
    return episodes, observation_space, Discrete(len(policy.options))
