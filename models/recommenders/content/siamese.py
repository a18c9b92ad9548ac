"""A two-tower network over user and item features, trained to score positive items above sampled negatives."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array, hstack
from torch import Tensor, nn
from torch.nn import functional

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.common.attribute_features import build_tfidf_matrix
from footfall.models.recommenders.common.interaction_matrix import build_interaction_matrix, normalize_rows
from footfall.models.recommenders.common.neural_factors import NeuralFactorRecommender, apply_elu, to_numpy

# Maximum number of TF-IDF terms. It applies separately to item attributes and user attributes.
_MAX_TERMS = 500
_POSITIVES_PER_USER = 8  # Positive items sampled per user in a training step.
# Probability of masking a user's interactions in a training step, so that the network learns to handle new users.
_HISTORY_DROPOUT_PROBABILITY = 0.1
_NEGATIVE_POOL_SIZE = 256  # Items sampled per step, from which each user's negatives are drawn.


class _Tower(nn.Module):
    """A network with one hidden layer over sparse features.

    The first `len(vocabulary.items)` input columns correspond to the items in the recommender's `ItemVocabulary`. The
    remaining columns are attribute terms.
    """

    def __init__(self, feature_count: int, hidden_size: int, factor_count: int) -> None:
        super().__init__()
        self.input_weights = nn.Parameter(torch.randn(feature_count, hidden_size) * 0.05)
        self.output_layer = nn.Linear(hidden_size, factor_count)

    def forward(self, features: csr_array) -> Tensor:
        column_indices, offsets, values = (
            torch.as_tensor(array, device=self.input_weights.device)
            for array in (
                features.indices.astype(np.int64),
                features.indptr[:-1].astype(np.int64),
                features.data,
            )
        )
        pre_activations = functional.embedding_bag(
            column_indices, self.input_weights, offsets, mode="sum", per_sample_weights=values
        )
        return self.output_layer(functional.elu(pre_activations))

    def compute_hidden(self, features: csr_array) -> np.ndarray:
        """Return the hidden activations.

        They are computed with SciPy instead of PyTorch, so that a row's rounding errors do not depend on the batch
        size.
        """
        return apply_elu(features @ to_numpy(self.input_weights))


class SiameseRecommender(NeuralFactorRecommender):
    """Scores an item by the inner product of the outputs of a user tower and an item tower.

    `items` is the number of items that can be recommended; the items with the highest total interaction weight are
    selected. An item's features are its one-hot encoded id and its attributes. A user's features are the user's
    attributes and the features of the items that the user interacted with, so a new user requires no training. The loss
    compares each positive item (an item that the user interacted with) with `negatives` randomly sampled items.
    """

    def __init__(
        self,
        hidden: int = 128,
        factors: int = 128,
        items: int = 1000,
        negatives: int = 256,
        window: float = 180,
        half_life: float = 60,
        steps: int = 400,
        refresh: int = 20,
        batch: int = 64,
        learning_rate: float = 0.005,
        device: str = "auto",
    ) -> None:
        super().__init__(items, window, half_life, steps, refresh, batch, learning_rate, device)
        self._hidden_size = check_scalar("hidden", hidden, 1, 4096, integer=True)
        self._factor_count = check_scalar("factors", factors, 1, 512, integer=True)
        self._negative_count = check_scalar("negatives", negatives, 1, _NEGATIVE_POOL_SIZE, integer=True)

    @cached_property
    def _item_terms(self) -> csr_array:
        return build_tfidf_matrix(self.shop.items.drop(columns="item"), _MAX_TERMS)

    @cached_property
    def _user_terms(self) -> csr_array:
        return build_tfidf_matrix(self.shop.users.drop(columns="user"), _MAX_TERMS)

    def _build_network(self) -> nn.Module:
        item_feature_count = len(self._vocabulary.items) + self._item_terms.shape[1]
        feature_counts = {"user": item_feature_count + self._user_terms.shape[1], "item": item_feature_count}
        return nn.ModuleDict(
            {
                name: _Tower(count, self._hidden_size, self._factor_count)
                for name, count in feature_counts.items()
            }
        )

    def _fit_model(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        interactions = build_interaction_matrix(events, now, self.shop, self._half_life)
        self._item_index = None
        if not interactions.nnz:
            return
        towers = self._trainer.network
        changed_slots = self._trainer.to_tensor(self._vocabulary.update(interactions))
        if self._trainer.fit_count:
            towers["user"].input_weights.data[changed_slots] = 0
            towers["item"].input_weights.data[changed_slots] = 0
        selection_matrix = self._vocabulary.build_selection_matrix(interactions.shape[1])
        self._positives = normalize_rows(interactions @ selection_matrix).sorted_indices()
        self._item_features = hstack([selection_matrix, self._item_terms], format="csr")[
            self._vocabulary.items
        ]
        # The interaction weights are multiplied by 3, because row normalisation makes them small for a user with many
        # items. The user attributes are multiplied by 0.3, because they are less informative than the interactions.
        feature_blocks = (
            self._positives * np.float32(3),
            normalize_rows(interactions @ self._item_terms),
            self._user_terms * 0.3,
        )
        self._user_features = hstack(feature_blocks, format="csr", dtype=np.float32)
        self._train_network(self._positives, self._compute_loss)
        self._is_known_user = np.diff(self._user_features.indptr) > 0

        output_layers = {
            name: (to_numpy(tower.output_layer.weight), to_numpy(tower.output_layer.bias))
            for name, tower in towers.items()
        }
        item_factors = towers["item"].compute_hidden(self._item_features) @ output_layers["item"][0].T
        # `_item_index` returns only items with a positive score. Subtracting the mean preserves every ranking, and
        # makes the score of every above-average item positive.
        item_factors -= item_factors[self._vocabulary.used_indices].mean(axis=0)
        # The output layer of the user tower is linear, so it can be multiplied into the item factors.
        self._build_item_index(item_factors @ np.column_stack(output_layers["user"]))

    def _compute_loss(self, users: np.ndarray) -> Tensor:
        """Return the mean of log(1 + sum over negatives of exp(negative score - positive score)) for `users`.

        With one negative, this is the logistic loss of a (user, positive, negative) triplet.
        """
        rng = self._trainer.rng
        to_tensor = self._trainer.to_tensor
        towers = self._trainer.network
        positives = self._positives[users]
        negative_pool = rng.choice(self._vocabulary.used_indices, _NEGATIVE_POOL_SIZE)

        # Sample each user's positives in proportion to their interaction weights.
        cumulative_weights = np.r_[0, positives.data.cumsum(dtype=float)]
        starts = positives.indptr[:-1, None]
        stops = positives.indptr[1:, None]
        sampled_entries = cumulative_weights.searchsorted(
            rng.uniform(
                cumulative_weights[starts], cumulative_weights[stops], (len(users), _POSITIVES_PER_USER)
            ),
            "right",
        )
        positive_slots = positives.indices[(sampled_entries - 1).clip(starts, stops - 1)]
        negative_indices = rng.integers(_NEGATIVE_POOL_SIZE, size=(len(users), self._negative_count))
        is_false_negative = np.take_along_axis(positives[:, negative_pool].toarray() > 0, negative_indices, 1)
        features = self._user_features[users]
        dropout_mask = np.repeat(
            rng.random(len(users)) < _HISTORY_DROPOUT_PROBABILITY, np.diff(features.indptr)
        )
        features.data[dropout_mask & (features.indices < self._item_features.shape[1])] = 0

        user_factors = towers["user"](features)
        item_factors = towers["item"](self._item_features[np.r_[negative_pool, positive_slots.ravel()]])
        positive_scores = (
            item_factors[_NEGATIVE_POOL_SIZE:].view(len(users), _POSITIVES_PER_USER, -1)
            * user_factors[:, None]
        ).sum(2)
        # A sampled negative that the user interacted with gets the score -1e4, which removes it from the loss.
        negative_scores = (
            (user_factors @ item_factors[:_NEGATIVE_POOL_SIZE].T)
            .gather(1, to_tensor(negative_indices))
            .masked_fill(to_tensor(is_false_negative), -1e4)
        )
        return functional.softplus(negative_scores.logsumexp(1, keepdim=True) - positive_scores).mean()

    def _compute_user_factors(self, users: np.ndarray) -> np.ndarray:
        activations = self._trainer.network["user"].compute_hidden(self._user_features[users])
        return np.column_stack([activations, np.ones(len(users), np.float32)])
