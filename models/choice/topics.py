"""A topic model of which items users like within each category, fitted by collapsed variational Bayes (CVB0)."""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import kernel
from footfall.core.jit.intrinsics import sum_float32
from footfall.datasets.logs.log import PurchaseLog

_MAX_TOPICS = 32
_USERS_PER_TOPIC = 20
_ITERATION_COUNT = 60
_USER_PRIOR = 0.2  # Dirichlet pseudo-count per user and topic
_POPULARITY_PRIOR = 0.25  # pseudo-count per item and topic, as a fraction of the item's mean count per topic


class _UserItemPairs(NamedTuple):
    """The distinct pairs of a user and an item that the user liked, one row per pair."""

    user: np.ndarray
    item: np.ndarray
    category: np.ndarray
    responsibilities: np.ndarray  # (pairs, topics) posterior probability of each topic


class _TopicCounts(NamedTuple):
    """The expected topic counts per user, per item and per category, with one column per topic.

    Each count is a prior pseudo-count plus the sum of the corresponding responsibilities.
    """

    user: np.ndarray
    item: np.ndarray
    category: np.ndarray


def fit_topics(
    log: PurchaseLog, slot_offsets: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the topic model. Return the unnormalised topic weights (items, topics) and the tastes (users, topics)."""
    user_count = len(log.users)
    item_count = len(log.items)
    topic_count = int(np.clip(min(user_count // _USERS_PER_TOPIC, item_count), 1, _MAX_TOPICS))
    category = log.items["category"].cat.codes.to_numpy(np.int64)
    pair_codes = log.lines["user"].to_numpy(np.int64) * item_count + log.lines["item"].to_numpy()
    pair_codes = np.sort(pair_codes[log.lines["liked"].to_numpy()])
    user, item = np.divmod(pair_codes[np.diff(pair_codes, prepend=-1) > 0], item_count)
    responsibilities = rng.standard_exponential((len(user), topic_count), np.float32)
    responsibilities /= responsibilities.sum(axis=1, keepdims=True)

    # The lower bound gives a positive weight to an item that was bought but never liked.
    users_per_item = np.bincount(item, minlength=item_count).clip(min=1)
    item_prior = np.repeat(users_per_item[:, None] * _POPULARITY_PRIOR / topic_count, topic_count, axis=1)
    user_prior = np.full((user_count, topic_count), _USER_PRIOR)
    category_prior = np.add.reduceat(item_prior, slot_offsets[:-1])
    counts = _TopicCounts(*(prior.astype(np.float32) for prior in (user_prior, item_prior, category_prior)))
    pairs = _UserItemPairs(user, item, category[item], responsibilities)
    _run_cvb0(pairs, counts, np.empty(topic_count, np.float32))
    tastes = np.maximum(counts.user, _USER_PRIOR)
    tastes /= tastes.sum(axis=1, keepdims=True)

    return np.maximum(counts.item, item_prior).astype(np.float32), tastes


def scale_topics_to_sales(
    topic_weights: np.ndarray, slot_offsets: np.ndarray, topic_demand: np.ndarray, target_lines: np.ndarray
) -> np.ndarray:
    """Rescale `topic_weights` (items, topics) so that the items sell in proportion to `target_lines` (items,).

    Topics are fitted to distinct user-item pairs, so they do not reproduce the items' sales. This function corrects the
    weights by iterative proportional fitting. `topic_demand` (categories, topics) contains the number of lines that
    each topic generates in each category.
    """
    scaled_weights = np.empty_like(topic_weights)
    for start, stop, demand in zip(
        slot_offsets, slot_offsets[1:], topic_demand.astype(np.float32), strict=False
    ):
        weights = topic_weights[start:stop]
        topic_factors = np.ones(len(demand), np.float32)
        for _ in range(10):
            item_factors = (target_lines[start:stop] / (weights @ (topic_factors * demand))).astype(
                np.float32
            )
            topic_factors = 1 / (item_factors @ weights)
        scaled_weights[start:stop] = weights * item_factors[:, None] * topic_factors
    return scaled_weights


@kernel
def _run_cvb0(pairs: _UserItemPairs, counts: _TopicCounts, scratch: np.ndarray) -> None:
    """Update `pairs.responsibilities` and `counts` in place. `counts` must initially contain only the priors.

    `scratch` (topics,) is a work array. It first stores a pair's unnormalised responsibilities, and then the difference
    between the new and the old responsibilities.
    """
    for iteration in range(_ITERATION_COUNT + 1):
        for pair in range(len(pairs.user)):
            responsibilities = pairs.responsibilities[pair]
            user_counts = counts.user[pairs.user[pair]]
            item_counts = counts.item[pairs.item[pair]]
            category_counts = counts.category[pairs.category[pair]]
            if iteration == 0:  # the first iteration only adds the initial responsibilities to the counts
                for k in range(len(responsibilities)):
                    scratch[k] = responsibilities[k]
            else:
                for k in range(len(responsibilities)):
                    weight = (
                        (user_counts[k] - responsibilities[k])
                        * (item_counts[k] - responsibilities[k])
                        / (category_counts[k] - responsibilities[k])
                    )
                    scratch[k] = max(weight, np.float32(1e-20))
                normalizer = np.float32(1) / sum_float32(scratch)
                for k in range(len(responsibilities)):
                    new_responsibility = scratch[k] * normalizer
                    scratch[k] = new_responsibility - responsibilities[k]
                    responsibilities[k] = new_responsibility
            for count_row in (user_counts, item_counts, category_counts):
                for k in range(len(responsibilities)):
                    count_row[k] += scratch[k]
