"""A counter-based random number generator, which gives the arms of a replicate common random numbers.

A draw is a pure function of a key, a `RandomStream` and an index, and never depends on the number of earlier draws.
Keys are hierarchical, and `derive_key` computes a child key from its parent. From the root down, the levels are the
seed, the replicate, the shopper, the candidate visit and the basket line.
"""

from enum import IntEnum

import numpy as np

from footfall.core.jit.decorators import inline_kernel, kernel


class RandomStream(IntEnum):
    """The purpose of a random draw.

    Changing a member's value changes the simulation results. Append new members, and never renumber existing ones.
    """

    REPLICATE = 1
    POPULATION = 2
    ASSUMPTION = 3
    TRAINING = 4
    SHOPPER = 5
    INITIAL_HABIT = 6
    LAYER = 7
    BLOCK = 8
    CANDIDATE = 9
    OFFSET = 10
    TRAFFIC = 11
    LEAD = 12
    COUNT = 13
    LINE = 14
    CATEGORY = 15
    DEMAND = 16
    ITEM = 17
    TOPIC = 18
    BUFFER_INDEX = 19
    PRICE = 20
    QUANTITY = 21
    SLATE_POSITION = 22
    EXAMINATION = 23
    ACCEPTANCE = 24
    REPLACEMENT = 25
    DISPLACEMENT = 26
    DISTRACTION = 27
    CARRYOVER = 28
    IDENTIFIER = 29
    RECOMMENDER = 30
    HOOKS = 31
    LIFETIME = 32
    ARRIVAL = 33
    OCCUPANCY = 34
    CATALOGUE = 35
    SEASON = 36
    HABIT_ENTRY = 37
    COMPLEMENT = 38
    APPEAL_NOISE = 39
    DRIFT = 40
    CHURN = 41
    CART = 42
    ITEM_VIEW = 43
    CANCELLATION = 44
    REFERRAL = 45
    BUDGET = 46
    NETWORK = 47
    PROMOTION = 48


@kernel
def derive_key(key: int, stream: int, index: int) -> int:
    """Return the child of `key` for `stream` and `index`, computed with the SplitMix64 mixing function."""
    # `stream` must be below 256, so that `index * 256 + stream` is unique. `+ 0` converts an enum member to an integer.
    z = np.uint64(key) + (np.uint64(index) * np.uint64(256) + np.uint64(stream + 0)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inline_kernel
def draw_uniform(key: int, stream: int, index: int = 0) -> float:
    """Return a uniform draw `u` from the open interval (0, 1), far enough below 1 that `int(u * n) < n`."""
    return ((derive_key(key, stream, index) & (2**48 - 1)) + 0.5) / 2**48


@inline_kernel
def sample_from_cdf(cumulative_weights: np.ndarray, u: float) -> int:
    """Return the index that the uniform draw `u` selects from `cumulative_weights`, which need not be normalised.

    The loop counts the entries up to the threshold instead of searching, which avoids branches.
    """
    # The factor `1 - 2**-23` keeps the threshold below the total weight after rounding to float32.
    threshold = np.float32(u * (1 - 2**-23)) * cumulative_weights[-1]
    index = 0
    for k in range(len(cumulative_weights) - 1):
        index += cumulative_weights[k] <= threshold
    return index


@kernel
def fill_uniform(keys: np.ndarray, stream: int, start_index: int, out: np.ndarray) -> None:
    """Fill `out[row, column]` with the uniform draw for `keys[row]`, `stream` and the index `start_index + column`."""
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = draw_uniform(keys[row], stream, start_index + column)


@kernel
def fill_keys(key: int, stream: int, out: np.ndarray) -> None:
    """Fill `out[index]` with the child of `key` for `stream` and `index`."""
    for index in range(len(out)):
        out[index] = derive_key(key, stream, index)


def draw_uniform_array(
    keys: np.ndarray, stream: RandomStream, draw_count: int, start_index: int = 0
) -> np.ndarray:
    """Return uniform draws of shape (len(keys), draw_count), for consecutive indices from `start_index`."""
    draws = np.empty((len(keys), draw_count))
    fill_uniform(keys, int(stream), start_index, draws)
    return draws


def derive_seed(key: int, stream: RandomStream, index: int = 0) -> int:
    """Return a non-negative child of `key`, which other libraries accept as a seed."""
    return derive_key(key, int(stream), index) & (2**63 - 1)


@inline_kernel
def sample_categorical(probabilities: np.ndarray, u: float) -> int:
    """Return the index that the uniform draw `u` selects from `probabilities`, which must sum to 1."""
    for k in range(len(probabilities) - 1):
        u -= probabilities[k]
        if u < 0:
            return k
    return len(probabilities) - 1
