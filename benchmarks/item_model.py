"""Held-out log-likelihood per grocery line, in nats, of the item choice model that the simulator samples from.

The model is fitted to the log before November 2017. The later lines are scored basket by basket, for the users and
items that occur in the training data.
"""

from datetime import date

import numpy as np
import pandas as pd

from footfall.core.arrays import count_pairs
from footfall.datasets.grocery import read_grocery
from footfall.models.choice.baskets import fit_basket_size_model
from footfall.models.choice.item_fitting import fit_item_model
from footfall.models.choice.item_lifecycle import fit_item_lifecycle
from footfall.models.choice.likelihood import compute_line_probabilities
from footfall.models.timing.clock import to_hours

CUTOFF_DATE = date(2017, 11, 1)

if __name__ == "__main__":
    training_log = read_grocery(until=CUTOFF_DATE)
    full_log = read_grocery()
    rng = np.random.default_rng(0)
    lifecycle = fit_item_lifecycle(training_log)
    item_model, tastes, novelty_factors = fit_item_model(training_log, lifecycle, rng)
    lines = full_log.lines.assign(
        time=full_log.visits["time"].to_numpy()[full_log.lines["visit"]],
        user=pd.Index(training_log.users["user"]).get_indexer(full_log.users["user"])[full_log.lines["user"]],
        item=pd.Index(training_log.items["item"]).get_indexer(full_log.items["item"])[full_log.lines["item"]],
    ).query("user >= 0 and item >= 0")
    # The log sorts the lines of a visit by item, so shuffle them within each visit.
    lines = lines.iloc[np.argsort(lines["visit"] + 0.9 * rng.random(len(lines)))]

    # A category's probability is its expected fraction of the shopper's lines over all visits. Each visit has one
    # line in its lead category and, on average, `lines_per_visit - 1` additional lines.
    _, lines_per_visit, additional_line_fractions = fit_basket_size_model(training_log)
    category_count = additional_line_fractions.shape[1]
    lead_counts = count_pairs(training_log.visits["user"], training_log.visits["lead"], category_count)
    # Add a prior of 5 visits that follow the overall distribution of lead categories.
    lead_counts += 5 * lead_counts.sum(axis=0) / lead_counts.sum()
    lead_probabilities = lead_counts / lead_counts.sum(axis=1, keepdims=True)
    expected_line_counts = lead_probabilities + additional_line_fractions * (lines_per_visit[:, None] - 1)
    category_probabilities = expected_line_counts / lines_per_visit[:, None]

    line_probabilities = compute_line_probabilities(
        item_model, lifecycle, to_hours(CUTOFF_DATE), tastes, novelty_factors, lines
    )
    line_probabilities *= category_probabilities[lines["user"], lines["category"], None]
    is_held_out = lines["time"] >= pd.Timestamp(CUTOFF_DATE)
    independent_nats, conditional_nats = np.log(line_probabilities[is_held_out]).mean(axis=0)
    print(
        f"each line independently {independent_nats:.3f}; given its basket's earlier lines {conditional_nats:.3f}"
    )
