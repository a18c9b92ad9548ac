"""The parameters of the model that chooses an item within a category.

A line is a complement of an item in the basket, an item from the shopper's habit, or an item sampled by taste.

A habit is a fixed-size buffer of item slots per category. Every line from habit overwrites a random entry, and a line
from taste does so with the item's habit entry probability. Old purchases therefore lose influence, and memory use is
bounded. An additional purchase changes only one entry, so the habits in two arms of an experiment remain similar. All
entries are equally likely to be overwritten, which gives habits a closed-form steady state. A taste is a mixture of
topics, and a topic is a distribution over the items of each category.

Kernels identify items by their slots (see item_lifecycle.py). The cost of sampling an item does not depend on the size
of the catalogue.
"""

from typing import NamedTuple

import numpy as np

MAX_COMPLEMENTS = 4  # per item
NO_ITEM = -1


class ItemChoiceModel(NamedTuple):
    """The item choice parameters that all shoppers have in common."""

    # Category c has the item slots `slot_offsets[c]:slot_offsets[c + 1]`.
    slot_offsets: np.ndarray
    # Category c has the entries `habit_offsets[c]:habit_offsets[c + 1]` of a shopper's habit.
    habit_offsets: np.ndarray
    # (categories,) With n habit entries, the odds that a line comes from taste are `novelty_weight : n`.
    novelty_weight: np.ndarray
    # (slots, topics) Proportional to the slot's probability within its category under each topic.
    topic_weights: np.ndarray
    # (topics,) The mean taste of the population.
    topic_prevalence: np.ndarray
    # (slots,) Probability that a line from taste enters the habit.
    habit_entry_probability: np.ndarray
    # (slots, MAX_COMPLEMENTS) The slots of the complements, padded with NO_ITEM.
    complements: np.ndarray
    # (slots, MAX_COMPLEMENTS) Odds that a later line in the complement's category is that complement.
    complement_odds: np.ndarray
    # The category of each slot from `slot_offsets[-1]` on. These slots contain items that a shock launches. They lie
    # outside the categories' slot ranges, so they are never sampled by taste.
    launched_categories: np.ndarray

    @classmethod
    def from_topics(
        cls,
        slot_offsets: np.ndarray,
        habit_offsets: np.ndarray,
        novelty_weight: np.ndarray,
        topic_weights: np.ndarray,
        topic_prevalence: np.ndarray,
    ) -> "ItemChoiceModel":
        """Create a model without complements in which every line enters the habit."""
        complement_shape = len(topic_weights), MAX_COMPLEMENTS
        return cls(
            slot_offsets=slot_offsets,
            habit_offsets=habit_offsets,
            novelty_weight=novelty_weight,
            topic_weights=topic_weights.astype(np.float32),
            topic_prevalence=topic_prevalence.astype(np.float32),
            habit_entry_probability=np.ones(len(topic_weights), np.float32),
            complements=np.full(complement_shape, NO_ITEM, np.int32),
            complement_odds=np.zeros(complement_shape, np.float32),
            launched_categories=np.empty(0, int),
        )
