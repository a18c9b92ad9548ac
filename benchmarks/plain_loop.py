"""The speed baseline: a closed-loop simulation that uses only Mesa, SimPy and NumPy, with one process per shopper.

The model has 12 categories, Hawkes visits with daily seasonality, 32 topics over 1,000 items, slates of 10 items from
a popularity recommender that is retrained daily, a logit choice, taste drift, and one organic purchase per visit. Only
the event loop is timed.

    python benchmarks/plain_loop.py SHOPPERS DAYS
"""

import json
import math
import sys
import time

import mesa
import numpy as np
import simpy

ITEM_COUNT = 1000
CATEGORY_COUNT = 12
TOPIC_COUNT = 32
SLATE_SIZE = 10
DECAY_HOURS = 1.0


class Shopper(mesa.Agent):
    """A shopper whose visits follow a multivariate Hawkes process. Rates are in visits per hour."""

    def __init__(self, market):
        super().__init__(market)
        self.base_rates = market.rng.gamma(1, 0.17 / 24 / CATEGORY_COUNT, CATEGORY_COUNT)
        self.taste = market.rng.dirichlet(np.ones(TOPIC_COUNT))
        self.excitation = np.zeros(CATEGORY_COUNT)

    def run_process(self):
        """Sample and simulate visits by thinning, as a SimPy process."""
        market = self.model
        rng = self.model.rng
        max_base_rate = self.base_rates.sum() * market.week_factors.max()
        while True:
            intensity_bound = max_base_rate + self.excitation.sum()
            gap_hours = rng.exponential(1 / intensity_bound)
            yield market.env.timeout(gap_hours)
            self.excitation *= math.exp(-gap_hours / DECAY_HOURS)
            intensity = self.base_rates * market.week_factors[int(market.env.now) % 168] + self.excitation
            lead_category = intensity.cumsum().searchsorted(rng.random() * intensity_bound)
            if lead_category < CATEGORY_COUNT:
                self.simulate_visit(lead_category)

    def simulate_visit(self, lead_category):
        """Buy one item organically and at most one item from the slate, and record the visit."""
        market = self.model
        rng = self.model.rng
        slate = self.model.slate
        cumulative_odds = (
            market.topic_weights[slate] @ self.taste * market.examination_probabilities * 20
        ).cumsum()
        # A position of `SLATE_SIZE` means that no slate item is chosen.
        position = cumulative_odds.searchsorted(rng.random() * (1 + cumulative_odds[-1]))
        topic = min(self.taste.cumsum().searchsorted(rng.random()), TOPIC_COUNT - 1)
        item = min(market.item_cdf_by_topic[topic].searchsorted(rng.random()), ITEM_COUNT - 1)
        market.sales[item] += 1
        if position < SLATE_SIZE:
            market.sales[slate[position]] += 1
            target_taste = market.topic_weights[slate[position]] * self.taste
            self.taste += 0.02 * (target_taste / target_taste.sum() - self.taste)
        self.excitation += market.excitation_jumps[lead_category]
        market.visits.append((market.env.now, self.unique_id, lead_category, item, slate, position))


class Market(mesa.Model):
    """The catalogue, the popularity recommender and the SimPy environment, whose time unit is one hour."""

    def __init__(self, shopper_count):
        super().__init__(rng=0)
        self.env = simpy.Environment()
        self.visits = []
        self.sales = np.zeros(ITEM_COUNT)
        self.week_factors = 1 + 0.9 * np.sin(2 * np.pi * np.arange(168) / 24)
        self.topic_weights = np.ascontiguousarray(self.rng.dirichlet(np.full(ITEM_COUNT, 0.3), TOPIC_COUNT).T)
        self.item_cdf_by_topic = self.topic_weights.T.cumsum(axis=1)
        self.examination_probabilities = 1 / np.log2(2 + np.arange(SLATE_SIZE))
        self.excitation_jumps = (0.01 + 0.1 * np.eye(CATEGORY_COUNT)) / DECAY_HOURS
        self.env.process(self.retrain_recommender())
        for _ in range(shopper_count):
            self.env.process(Shopper(self).run_process())

    def retrain_recommender(self):
        """Set the slate to the best-selling items every 24 hours, as a SimPy process."""
        while True:
            self.slate = np.argsort(-self.sales)[:SLATE_SIZE]
            yield self.env.timeout(24)


if __name__ == "__main__":
    market = Market(int(sys.argv[1]))
    start_time = time.process_time()
    market.env.run(24 * int(sys.argv[2]))
    print(json.dumps({"visits_per_cpu_s": round(len(market.visits) / (time.process_time() - start_time))}))
