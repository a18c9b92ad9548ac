"""The base class of the autoencoder and siamese recommenders. Both score items by inner products of factors."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.common.cached_ranker import CachedRanker
from footfall.models.recommenders.common.inner_product_search import InnerProductIndex
from footfall.models.recommenders.common.item_vocabulary import ItemVocabulary
from footfall.models.recommenders.common.torch_trainer import TorchTrainer, is_deterministic_device


class NeuralFactorRecommender(CachedRanker):
    """Trains a network that produces user factors, and item factors for a vocabulary of at most `items` items.

    The first fit runs `steps` optimiser steps with `batch` users each. A later fit runs between `refresh` and `steps`
    steps, depending on the fraction of interactions that come from new users. Because training is measured in steps,
    its duration does not grow with the population.
    """

    def __init__(
        self,
        items: int,
        window: float,
        half_life: float,
        steps: int,
        refresh: int,
        batch: int,
        learning_rate: float,
        device: str,
    ) -> None:
        super().__init__(window)
        self._max_items = check_scalar("items", items, 1, 1_000_000, integer=True)
        self._half_life = check_scalar("half_life", half_life, 0.1, 36_500)
        self._initial_steps = check_scalar("steps", steps, 1, 10**7, integer=True)
        self._refresh_steps = check_scalar("refresh", refresh, 1, 10**7, integer=True)
        self._batch_size = check_scalar("batch", batch, 1, 4096, integer=True)
        self._learning_rate = check_scalar("learning_rate", learning_rate, 1e-6, 1)
        self._device = device
        self.repeatable = is_deterministic_device(device)
        self._item_index: InnerProductIndex | None = None

    @abstractmethod
    def _build_network(self) -> nn.Module: ...

    @abstractmethod
    def _compute_user_factors(self, users: np.ndarray) -> np.ndarray:
        """Return the factors of `users`, with shape (n, factors).

        The caller passes only users for whom `_is_known_user` is true. A user's factors must not depend on the other
        users in the batch.
        """

    @cached_property
    def _vocabulary(self) -> ItemVocabulary:
        return ItemVocabulary(min(self._max_items, len(self.shop.items)))

    @cached_property
    def _trainer(self) -> TorchTrainer:
        create_optimiser = partial(torch.optim.Adam, lr=self._learning_rate, fused=self.repeatable or None)
        return TorchTrainer(self._build_network, create_optimiser, self.shop.seed, self._device)

    def _train_network(self, interactions: csr_array, compute_loss: Callable[[np.ndarray], Tensor]) -> None:
        """Minimise `compute_loss(users)` over batches of the users who have entries in `interactions`."""
        self._is_known_user = np.diff(interactions.indptr) > 0
        users = np.flatnonzero(self._is_known_user)
        step_count = self._compute_iteration_count(interactions, self._initial_steps, self._refresh_steps)
        epochs = step_count / math.ceil(len(users) / self._batch_size)
        # A fit with few steps uses a lower learning rate. At the full rate, the fit would perturb the weights and end
        # before they converge again.
        peak_factor = min(1, math.sqrt(step_count / self._initial_steps))

        def compute_learning_rate_factor(progress: float) -> float:
            """Return `peak_factor` in the first half of the training, and decay linearly to 0 in the second half."""
            return peak_factor * min(1, 2 - 2 * progress)

        self._trainer.train(
            len(users),
            lambda rows: compute_loss(users[rows]),
            epochs,
            self._batch_size,
            compute_learning_rate_factor,
        )

    def _build_item_index(self, item_factors: np.ndarray) -> None:
        """Build the search index from `item_factors`, which has one row per vocabulary slot."""
        used_slots = self._vocabulary.used_indices
        self._item_index = InnerProductIndex.from_factors(
            self._vocabulary.items[used_slots], item_factors[used_slots], self.shop.available
        )

    def rank_items(self, users: np.ndarray, k: int) -> np.ndarray:
        rankings = np.full((len(users), k), -1, np.int32)
        if self._item_index is not None:
            has_factors = self._is_known_user[users]
            rankings[has_factors] = self._item_index.search_top_k(
                self._compute_user_factors(users[has_factors]), k
            )
        return rankings


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def apply_elu(values: np.ndarray) -> np.ndarray:
    """Apply the exponential linear unit (ELU) activation in NumPy."""
    return np.where(values > 0, values, np.expm1(np.minimum(values, 0)))
