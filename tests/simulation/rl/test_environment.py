"""Tests of the Gymnasium environments, and of policies that run as the arms of a study."""

import sys
from contextlib import closing

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import footfall
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.plugins.loader import make_recommender
from support.factories import PLUGINS_PATH, collect_events
from support.recommender_inputs import NOW, make_purchase_events, make_request

ENV_ID = "footfall.gym:Footfall-v0"


class LinearPolicy(footfall.Policy):
    """A policy that selects the option with the highest linear score. `weights` has shape (features, options)."""

    options = ("none", "random", "buy-again")

    def __init__(self, weights=()):
        self.weights = np.array(weights)

    def act(self, observations):
        return (observations[:, :, None] * self.weights).sum(axis=1).argmax(axis=1)


class FixedOptionPolicy(footfall.Policy):
    """A policy that always selects `option` (action 1), and records each user's latest observation."""

    def __init__(self, option="popular"):
        self.options = ["none", option]
        self.observation_by_user = {}

    def observe(self, request):
        observations = super().observe(request)
        self.observation_by_user |= dict(zip(request.users, observations, strict=True))
        return observations

    def act(self, observations):
        return np.ones(len(observations), int)


def simulate_arm_totals(scenario, arm, day_count, replicate=0):
    """Return the visit count and the revenue of `arm` over `day_count` days."""
    with closing(
        footfall.open_market(scenario | {"recommenders": [arm]}, None, replicate, threads=1)
    ) as market:
        events = collect_events(market, day_count)
    return {
        "visits": events.visits.size,
        "revenue": np.nansum(events.lines["price"] * events.lines["quantity"]),
    }


def test_environment_passes_gymnasium_checker(scenario):
    with gymnasium.make(ENV_ID, scenario=scenario) as env:
        check_env(env.unwrapped)


def test_trained_linear_policy_earns_more_revenue_than_random_arm(scenario):
    with closing(gymnasium.make_vec(ENV_ID, 100, scenario=scenario, policy=LinearPolicy)) as envs:
        observations, _ = envs.reset(seed=0)
        envs.action_space.seed(0)
        transitions = []
        # After an episode ends, the next step only resets that environment. Such steps are excluded from training.
        is_active = np.ones(100, bool)
        for _ in range(150):
            actions = envs.action_space.sample()
            next_observations, rewards, terminated, truncated, _ = envs.step(actions)
            transitions.append((observations[is_active], actions[is_active], rewards[is_active]))
            observations = next_observations
            is_active = ~(terminated | truncated)
    observations, actions, rewards = map(np.concatenate, zip(*transitions, strict=True))
    weights = np.column_stack(
        [
            np.linalg.lstsq(observations[actions == action], rewards[actions == action], 1e-3)[0]
            for action in range(3)
        ]
    )

    trained_arm = {"kind": LinearPolicy, "params": {"weights": weights.tolist()}}
    for replicate in range(3):
        trained_totals = simulate_arm_totals(scenario, trained_arm, 10, replicate)
        random_totals = simulate_arm_totals(scenario, "random", 10, replicate)
        assert trained_totals["revenue"] > random_totals["revenue"]


def test_episodes_match_market_visits_and_revenue(scenario):
    scenario |= {"population": {"size": 3000}, "output": {}}
    with closing(footfall.ShopVectorEnv(2500, scenario, FixedOptionPolicy("buy-again"))) as envs:
        envs.reset(seed=1)
        is_first_episode = np.ones(2500, bool)
        episode_visit_count = 0
        episode_revenue = 0
        while is_first_episode.any():
            _, rewards, terminated, truncated, _ = envs.step(np.ones(2500, int))
            episode_visit_count += is_first_episode.sum()
            episode_revenue += rewards[is_first_episode].sum()
            is_first_episode &= ~(terminated | truncated)

    market = footfall.open_market(scenario | {"recommenders": ["buy-again"]}, threads=1)
    daily_events = []
    for _ in range(10):
        market.step()
        daily_events.append(market.yesterday.events)
    events = pd.concat(daily_events)
    market_visit_count = events["visit"].nunique()
    market_revenue = (events["price"] * events["quantity"]).sum()
    assert episode_visit_count / 2500 == pytest.approx(
        market_visit_count / events["user"].nunique(), rel=0.08
    )
    assert episode_revenue / episode_visit_count == pytest.approx(
        market_revenue / market_visit_count, rel=0.04
    )


def test_policy_arm_receives_same_observation_as_environment(scenario):
    with footfall.ShopEnv(scenario, FixedOptionPolicy) as env:
        expected_observation, info = env.reset(seed=3)
        # The policy runs in the market that `env` uses, so it serves the same shopper with the same random numbers.
        market = env._episodes.market
        policy = FixedOptionPolicy()
        market.add_recommender("arm", policy, np.inf, market.recommenders[0]._event_window)
        visit_time = market.shopper_table.state.next_visit_time[env._episodes._shopper_rows[0]]
        market.advance(visit_time - market.env.now + 1e-6)
    assert np.array_equal(policy.observation_by_user[info["user"]], expected_observation)


def test_default_observation_matches_manual_calculation():
    policy = footfall.Policy()
    items = pd.DataFrame({"item": range(4), "category": list("bbaa"), "price": np.expm1([4, 3, 2, 1])})
    policy.shop = footfall.Shop(items, pd.DataFrame({"user": [0]}), 0, np.ones(4, bool))
    policy.fit(make_purchase_events(0, [1]), NOW)
    actual = policy.observe(make_request([0], past_items=[0, 1, 3, -1], past_ages=[30, 30, 60, np.inf]))
    # The features are recency, visit frequency, purchase volume, mean price, the sines and the cosines of the daily and
    # weekly phases, and the fraction of each category. See docs/reinforcement-learning.md.
    assert actual[0] == pytest.approx([7 / 37, 0.75 / 5.75, 0.0125, 0.72, 0, 0, 1, 1, 0.2, 0.8], abs=1e-6)
    actual_without_history = policy.observe(make_request([0], past_items=[-1], past_ages=[np.inf]))
    assert actual_without_history.tolist() == [[0] * 6 + [1, 1, 0, 0]]


@pytest.mark.parametrize(
    "option", [{"kind": "ucb", "retrain": "2d"}, {"kind": "timed-offers", "retrain": "1d"}]
)
def test_policy_with_fixed_option_matches_running_that_option_directly(scenario, option):
    policy_arm = {"kind": FixedOptionPolicy, "params": {"option": option}}
    expected = simulate_arm_totals(scenario, option, 5)
    assert simulate_arm_totals(scenario, policy_arm, 5) == expected
    assert simulate_arm_totals(scenario, "none", 5) != expected


def test_training_and_study_use_different_shoppers_and_random_keys(scenario):
    with footfall.ShopEnv(scenario) as env:
        training_traits = env._episodes.market.shopper_table.traits
    for replicate in (0, 1, 9_999):
        study_traits = footfall.open_market(scenario, "none", replicate, threads=1).shopper_table.traits
        assert not np.isin(training_traits.key, study_traits.key).any()
        assert (training_traits.mean_visit_rate != study_traits.mean_visit_rate).mean() > 0.9


def test_seed_reproduces_episodes_and_custom_reward_is_per_user(scenario):
    def compute_reward(outcome):
        """Check `outcome.revenue` against the events, and return a reward that encodes the user and the action."""
        purchases = outcome.events.query("action == 'buy'")
        spend_by_user = (purchases["price"] * purchases["quantity"]).groupby(purchases["user"]).sum()
        assert spend_by_user.reindex(outcome.users, fill_value=0).tolist() == pytest.approx(
            outcome.revenue.tolist()
        )
        return outcome.users + outcome.actions / 10

    def collect_observations(envs, seed):
        _, info = envs.reset(seed=seed)
        actions = np.arange(30) % 3
        needs_reset = np.zeros(30, bool)
        observation_history = []
        for _ in range(12):
            observations, rewards, terminated, truncated, next_info = envs.step(actions)
            assert np.array_equal(rewards, (info["user"] + actions / 10) * ~needs_reset)
            assert len(set(next_info["user"])) == 30
            assert observations in envs.observation_space
            info = next_info
            needs_reset = terminated | truncated
            observation_history.append(observations)
        return np.array(observation_history)

    with closing(footfall.ShopVectorEnv(30, scenario, reward=compute_reward)) as envs:
        seed_1_observations = collect_observations(envs, seed=1)
        seed_2_observations = collect_observations(envs, seed=2)
        assert np.array_equal(seed_1_observations, collect_observations(envs, seed=1))
        assert not np.array_equal(seed_1_observations, seed_2_observations)


def test_episodes_terminate_at_scenario_churn_rate(scenario):
    population = {"size": 1000, "churn_per_month": 0.5, "visits_per_month": 300}
    overrides = {"population": population, "days": 5, "warmup": {"days": 0}}
    with closing(footfall.ShopVectorEnv(900, scenario | overrides)) as envs:
        envs.reset(seed=0)
        is_first_episode = np.ones(900, bool)
        churn_count = 0
        while is_first_episode.any():
            _, _, terminated, truncated, _ = envs.step(np.zeros(900, int))
            churn_count += (terminated & is_first_episode).sum()
            is_first_episode &= ~(terminated | truncated)
    # Half of the shoppers churn per month of 30.4 days, and an episode lasts at most 5 days.
    assert churn_count / 900 == pytest.approx(1 - 0.5 ** (5 / 30.4), abs=0.035)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reward": "revenu"}, "Did you mean 'revenue'"),
        ({"num_envs": 151}, "Increase population.size"),
        ({"set": {"network": "small-world"}}, "Train with set="),
        (
            {"policy": FixedOptionPolicy({"kind": "popular", "explore": 2})},
            "explore must be a number from 0 to 1",
        ),
        ({"policy": FixedOptionPolicy(f"{PLUGINS_PATH}:Missing")}, "has no class Missing"),
    ],
)
def test_invalid_environment_arguments_are_rejected(scenario, arguments, message):
    with pytest.raises(footfall.InputError, match=message):
        footfall.ShopVectorEnv(scenario=scenario, **arguments)


def test_option_file_is_relative_to_policy_and_stored_in_plan(scenario, tmp_path):
    policy_path = tmp_path / "policy.py"
    option_path = tmp_path / "option.py"
    policy_path.write_text(
        "import footfall\nclass CustomPolicy(footfall.Policy): options = ['option.py:CustomRecommender']"
    )
    plans = []
    for past_line_count in (200, 300):
        option_path.write_text(
            "import footfall\n"
            "class CustomRecommender(footfall.Recommender):\n"
            f"    past = {past_line_count}\n"
            "    def recommend(self, request): ...\n"
        )
        plans.append(
            make_plan(load_scenario(scenario | {"recommenders": [f"{policy_path}:CustomPolicy"]}))[0]
        )
    assert plans[0].fingerprint != plans[1].fingerprint
    policy_path.unlink()
    option_path.unlink()
    policies = [make_recommender(plan.scenario.recommenders[0], plan.plugin_sources) for plan in plans]
    assert [policy.past for policy in policies] == [200, 300]


def test_invalid_action_and_oracle_option_are_rejected(scenario):
    with footfall.ShopEnv(scenario, FixedOptionPolicy("oracle")) as env:
        env.reset(seed=0)
        for action, message in (
            (2, "from 0 to 1"),
            (0.5, "must be integers"),
            (1, "only to the built-in oracle"),
        ):
            with pytest.raises(footfall.InputError, match=message):
                env.step(action)


def test_missing_gymnasium_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "footfall.api.environments", raising=False)
    monkeypatch.delitem(vars(footfall), "ShopEnv", raising=False)  # The lazy loader caches imported names.
    with pytest.raises(footfall.InputError, match="pip install"):
        footfall.ShopEnv()
