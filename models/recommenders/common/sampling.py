"""A kernel that samples slates uniformly without replacement."""

import numpy as np

from footfall.core.jit.decorators import kernel


@kernel
def sample_without_replacement(permutation: np.ndarray, uniforms: np.ndarray, samples: np.ndarray) -> None:
    """Fill each row of `samples` with distinct indices in [0, len(`permutation`)) by a partial Fisher-Yates shuffle.

    `uniforms` contains random numbers in [0, 1) and has the shape of `samples`. `permutation` is a scratch array. It
    must be the identity permutation, and is restored after each row.
    """
    for row in range(len(samples)):
        for position in range(samples.shape[1]):
            index = position + int(uniforms[row, position] * (len(permutation) - position))
            samples[row, position] = permutation[index]
            permutation[index] = permutation[position]
        for position in range(samples.shape[1]):
            index = position + int(uniforms[row, position] * (len(permutation) - position))
            permutation[index] = index
