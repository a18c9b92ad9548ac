"""Resumable training of the MVAE on random subsets of the modalities."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from footfall.models.population.network.autoregressive import MadeDecoder
from footfall.models.population.network.mvae import MVAE, ModalityBatch

# The number of training steps is 13 * sqrt(row count), clipped to this range.
MIN_STEPS = 60
MAX_STEPS = 1000
# Progress is the completed fraction of the training steps.
SELECTION_PROGRESS = 0.2  # The model kind is selected at this progress.
ASSESSMENT_PROGRESS = 0.85  # The model is assessed on the held-out rows at this progress.
# The learning rate is a piecewise linear function of progress. The first list contains the progress values of the
# knots, and the second list contains their learning rates.
_LEARNING_RATE_SCHEDULE = (
    [0, 0.05, 0.35, ASSESSMENT_PROGRESS, 1],
    [0, 0.012, 0.012, 0.002, 0.0004],
)
# This fraction of the rows in a batch uses all modalities. The other rows use a random subset.
_ALL_MODALITIES_FRACTION = 0.75
_EVIDENCE_DRAW_COUNT = 8


class MvaeTrainer:
    """Trains one `network`. `row_count` determines the step count, the batch size and the regularisation."""

    def __init__(self, network: MVAE, row_count: int, seed: int) -> None:
        self.network = network
        device = next(network.parameters()).device
        self._rng = torch.Generator(device).manual_seed(seed)
        self._batch_size = int(np.clip(row_count // 8, 64, 256 if device.type == "cpu" else 2048))
        self._total_steps = int(np.clip(13 * math.sqrt(row_count), MIN_STEPS, MAX_STEPS))
        self._completed_steps = 0
        self._optimiser = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.99), weight_decay=min(200 / row_count, 1), fused=True
        )
        # An L1 penalty on the decoders' input weights removes spurious dependencies, which limits the
        # memorisation of individual rows.
        decoders = [module for module in network.modules() if isinstance(module, MadeDecoder)]
        self._penalised_weights = [
            layer.weight for decoder in decoders for layer in (decoder.hidden_layer, decoder.skip_layer)
        ]
        self._l1_penalty = min(10 / math.sqrt(row_count), 0.5)

    @torch.enable_grad()
    def train_until(self, batches: list[ModalityBatch], row_indices: Tensor, target_progress: float) -> None:
        """Train on the `row_indices` of `batches` until the fraction `target_progress` of all steps is complete."""
        rng = self._rng
        batch_size = self._batch_size
        device = row_indices.device
        while self._completed_steps < target_progress * self._total_steps:
            self._completed_steps += 1
            progress = self._completed_steps / self._total_steps
            learning_rate = float(np.interp(progress, *_LEARNING_RATE_SCHEDULE))
            self._optimiser.param_groups[0]["lr"] = learning_rate
            batch_rows = row_indices[
                torch.randint(len(row_indices), (batch_size,), generator=rng, device=device)
            ]
            mask_draws = torch.rand(1 + len(batches), batch_size, generator=rng, device=device)
            modality_mask = ((mask_draws[:1] < _ALL_MODALITIES_FRACTION) | (mask_draws[1:] < 0.5)).float()
            noise = torch.randn(batch_size, self.network.latent_dim, generator=rng, device=device)
            # Autoregressive decoders can ignore the latent. KL annealing counteracts this posterior collapse.
            kl_weight = min(0.1 + progress / SELECTION_PROGRESS, 1)
            self._optimiser.zero_grad()
            self.network.compute_loss(
                [batch.select_rows(batch_rows) for batch in batches], modality_mask, noise, kl_weight
            ).backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 10.0)
            self._optimiser.step()
            for weight in self._penalised_weights:
                weight.data = softshrink(weight.data, learning_rate * self._l1_penalty)

    @torch.no_grad()
    def estimate_log_likelihood(self, batches: list[ModalityBatch], row_indices: Tensor) -> float:
        """Estimate the mean log-likelihood of the `row_indices` of `batches` by importance sampling."""
        shape = _EVIDENCE_DRAW_COUNT, len(row_indices), self.network.latent_dim
        noise = torch.randn(shape, generator=self._rng, device=row_indices.device)
        return float(
            self.network.estimate_log_evidence([batch.select_rows(row_indices) for batch in batches], noise)
        )
