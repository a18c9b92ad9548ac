"""A denoising autoencoder with one hidden layer, trained to reconstruct a user's row of the interaction matrix."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.common.interaction_matrix import build_interaction_matrix, normalize_rows
from footfall.models.recommenders.common.neural_factors import NeuralFactorRecommender, apply_elu, to_numpy

_ROW_NORM = 10  # L2 norm of an input row, chosen so that its entries are close to 1.


class _AutoencoderNetwork(nn.Module):
    def __init__(self, slot_count: int, hidden_size: int) -> None:
        super().__init__()
        self.encoder = nn.Linear(slot_count, hidden_size)
        self.decoder = nn.Linear(hidden_size, slot_count)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.decoder(functional.elu(self.encoder(inputs)))

    @torch.no_grad()
    def reset_item_weights(self, slots: Tensor) -> None:
        self.encoder.weight[:, slots] = self.decoder.weight[slots] = self.decoder.bias[slots] = 0


class AutoencoderRecommender(NeuralFactorRecommender):
    """Ranks items by their reconstructed interaction weight.

    `items` is the size of the input layer, which covers the items with the highest total interaction weight. In
    training, each input entry is zeroed with probability `dropout`. The network has no per-user parameters, so a new
    user requires no training.
    """

    def __init__(
        self,
        hidden: int = 256,
        items: int = 2000,
        dropout: float = 0.3,
        window: float = 180,
        half_life: float = 60,
        steps: int = 300,
        refresh: int = 20,
        batch: int = 64,
        learning_rate: float = 0.003,
        device: str = "auto",
    ) -> None:
        super().__init__(items, window, half_life, steps, refresh, batch, learning_rate, device)
        self._hidden_size = check_scalar("hidden", hidden, 1, 4096, integer=True)
        self._dropout = check_scalar("dropout", dropout, 0, 0.95)

    def _build_network(self) -> nn.Module:
        return _AutoencoderNetwork(len(self._vocabulary.items), self._hidden_size)

    def _fit_model(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        interactions = build_interaction_matrix(events, now, self.shop, self._half_life)
        self._item_index = None
        if not interactions.nnz:
            return
        network = self._trainer.network
        changed_slots = self._vocabulary.update(interactions)
        if self._trainer.fit_count:
            network.reset_item_weights(self._trainer.to_tensor(changed_slots))
        selection_matrix = self._vocabulary.build_selection_matrix(interactions.shape[1])
        self._interactions = normalize_rows(interactions @ selection_matrix) * np.float32(_ROW_NORM)
        self._train_network(self._interactions, self._compute_loss)
        self._encoder_parameters = to_numpy(network.encoder.weight).T.copy(), to_numpy(network.encoder.bias)
        self._build_item_index(
            np.column_stack([to_numpy(network.decoder.weight), to_numpy(network.decoder.bias)])
        )

    def _compute_loss(self, users: np.ndarray) -> Tensor:
        inputs = self._interactions[users]
        targets = self._trainer.to_tensor(inputs.toarray())
        inputs.data *= (self._trainer.rng.random(inputs.nnz) >= self._dropout) / (1 - self._dropout)
        return functional.mse_loss(self._trainer.network(self._trainer.to_tensor(inputs.toarray())), targets)

    def _compute_user_factors(self, users: np.ndarray) -> np.ndarray:
        weights, bias = self._encoder_parameters
        return np.column_stack(
            [apply_elu(self._interactions[users] @ weights + bias), np.ones(len(users), np.float32)]
        )
