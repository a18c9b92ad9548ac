"""Steps and resets per CPU second of the Gymnasium environments, and the revenue of a policy trained in them."""

import argparse
from contextlib import closing
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

import footfall

RESET_COUNT = 500
STEP_COUNT = 2000


class LinearPolicy(footfall.Policy):
    """Selects the option with the highest predicted reward. `weights` has shape (features, options)."""

    options = ("none", "random", "popular", "buy-again")

    def __init__(self, weights: list[list[float]] | None = None) -> None:
        self.weights = np.array(weights)

    def act(self, observations: np.ndarray) -> np.ndarray:
        return (observations[:, :, None] * self.weights).sum(axis=1).argmax(axis=1)


def time_single_env(scenario: dict) -> None:
    """Print the resets and steps per CPU second of `ShopEnv`."""
    with footfall.ShopEnv(scenario) as env:
        env.reset(seed=0)
        env.step(2)
        start_time = process_time()
        for _ in range(RESET_COUNT):
            env.reset()
        print(f"single: {RESET_COUNT / (process_time() - start_time):,.0f} resets per second")
        start_time = process_time()
        for step_index in range(STEP_COUNT):
            _, _, terminated, truncated, _ = env.step(step_index % 3)
            if terminated or truncated:
                env.reset()
        print(f"single: {STEP_COUNT / (process_time() - start_time):,.0f} steps per second")


def train_linear_policy(scenario: dict, env_count: int, step_count: int) -> list[list[float]]:
    """Return the weights of a `LinearPolicy`, and print the steps per CPU second of `ShopVectorEnv`.

    The training data comes from random actions. For each option, the reward is regressed on the observation.
    """
    start_time = process_time()
    with closing(footfall.ShopVectorEnv(env_count, scenario, LinearPolicy)) as envs:
        print(f"setup: {process_time() - start_time:.1f} s")
        observations, _ = envs.reset(seed=0)
        transitions = []
        # After an episode ends, the next step only resets that environment, so its transition is excluded.
        is_done = np.zeros(env_count, bool)
        envs.action_space.seed(0)
        start_time = process_time()
        for _ in range(step_count):
            actions = envs.action_space.sample()
            next_observations, rewards, terminated, truncated, _ = envs.step(actions)
            transitions.append((observations[~is_done], actions[~is_done], rewards[~is_done]))
            observations = next_observations
            is_done = terminated | truncated
    observations, actions, rewards = map(np.concatenate, zip(*transitions, strict=True))
    print(
        f"{env_count:,} environments: {len(observations) / (process_time() - start_time):,.0f} steps per second"
    )
    weights_by_action = [
        np.linalg.lstsq(observations[actions == action], rewards[actions == action], rcond=1e-3)[0]
        for action in range(len(LinearPolicy.options))
    ]
    return np.column_stack(weights_by_action).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world", default="grocery")
    scenario = {"world": parser.parse_args().world, "assumptions": "fixed"}
    time_single_env(scenario)
    trained_arm = {
        "name": "trained",
        "kind": f"{__file__}:LinearPolicy",
        "params": {"weights": train_linear_policy(scenario, env_count=1000, step_count=500)},
    }
    arms = [*LinearPolicy.options, trained_arm, "ucb", "thompson", "timed-offers"]
    with TemporaryDirectory() as directory:
        study = footfall.run(scenario | {"recommenders": arms, "replicates": 3}, directory, jobs=1, threads=1)
        print(study.comparisons.query("metric == 'revenue'").to_string())


if __name__ == "__main__":
    main()
