"""A transformer encoder over monthly tokens, based on Genify's recommender of bank products."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import expit, logit
from torch import Tensor, nn

from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.models.recommenders.common.torch_trainer import TorchTrainer, is_deterministic_device
from footfall.models.recommenders.sequential.base import MonthlyRecommender
from footfall.models.recommenders.sequential.tokens import MonthlyTokens

_WARMUP_FRACTION = 0.1  # Fraction of the training steps during which the learning rate increases.
# Multiplier of the skip connection's output. The skip weights must reach larger values than the other weights, and
# the multiplier increases their effective learning rate.
_SKIP_CONNECTION_GAIN = 10


@dataclass(eq=False, kw_only=True)
class TransformerRecommender(MonthlyRecommender):
    """Predicts next month's holdings from the encoder's output for the latest month.

    If `direct` is true, the network has separate outputs for acquiring and for retaining a product, and a skip
    connection from a product's past holdings to its logit.
    """

    layers: int = 2  # number of encoder layers
    width: int = 42  # embedding dimension
    heads: int = 7  # number of attention heads
    feedforward: int = 128  # hidden size of the feedforward blocks
    dropout: float = 0
    direct: bool = True
    epochs: float = 4  # epochs of the first fit
    refresh: float = 1  # epochs of each later fit, which starts from the current weights
    batch: int = 128  # batch size
    rate: float = 0.003  # peak learning rate
    device: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, maximum in (("layers", 24), ("width", 1024), ("heads", 64), ("feedforward", 8192)):
            check_scalar(name, getattr(self, name), 1, maximum, integer=True)
        if self.width % self.heads:
            raise InputError(
                f"width must be a multiple of heads, got width={self.width} and heads={self.heads}."
            )
        if not isinstance(self.direct, bool):
            raise InputError(f"direct must be true or false, got {self.direct!r}.")
        check_scalar("dropout", self.dropout, 0, 0.9)
        check_scalar("epochs", self.epochs, 0.01, 10_000)
        check_scalar("refresh", self.refresh, 0.01, 10_000)
        check_scalar("batch", self.batch, 4, 65_536, integer=True)
        check_scalar("rate", self.rate, 1e-6, 1)
        self.repeatable = is_deterministic_device(self.device)
        self._trainer: TorchTrainer

    def embeddings(self, users: np.ndarray) -> np.ndarray:
        """Return the encoder's output for the latest month, shape (n, `width`), for n rows of `shop.users`."""
        if not self._sequence_length:
            raise InputError(
                "The transformer has no embeddings yet. Fit it on at least two months of purchases."
            )
        encode = self._trainer.network.encode
        batches = np.array_split(users, len(users) // 1024 + 1)
        return np.vstack(
            [
                self._trainer.predict(
                    encode, self._build_tokens(batch, self._holdings.month_count).to_dense()
                )
                for batch in batches
            ]
        )

    def _fit_model(self, tokens: MonthlyTokens, targets: csr_array, changed_mask: np.ndarray) -> None:
        sample_count, product_count = targets.shape
        if not hasattr(self, "_trainer"):
            build_network = partial(
                _TransformerNetwork, self, product_count, tokens.attributes.shape[1], tokens.calendar.shape[2]
            )
            self._trainer = TorchTrainer(
                build_network, partial(torch.optim.Adam, lr=self.rate), self.shop.seed, self.device
            )
        trainer = self._trainer
        latest_holdings = tokens.holdings[:, -product_count:] * self.direct
        retained_counts = (targets * latest_holdings).sum(axis=0)
        holder_counts = latest_holdings.sum(axis=0)
        # These are the smoothed probabilities of acquiring and of retaining each product.
        base_rates = [
            (targets.sum(axis=0) - retained_counts + 0.5) / (sample_count - holder_counts + 1),
            (retained_counts + 0.5) / (holder_counts + 1),
        ]
        trainer.network.reset_outputs(
            trainer.to_tensor(changed_mask), trainer.to_tensor(logit(base_rates).astype(np.float32))
        )

        def compute_loss(rows: np.ndarray) -> Tensor:
            logits = trainer.network(trainer.to_tensor(tokens.select_rows(rows).to_dense()))
            return nn.functional.binary_cross_entropy_with_logits(
                logits, trainer.to_tensor(targets[rows].toarray())
            )

        epochs = self.refresh if trainer.fit_count else self.epochs
        trainer.train(sample_count, compute_loss, epochs, self.batch, _compute_learning_rate_factor)

    def _predict_probabilities(self, tokens: MonthlyTokens) -> np.ndarray:
        return expit(self._trainer.predict(self._trainer.network, tokens.to_dense()).astype(float))


def _compute_learning_rate_factor(progress: float) -> float:
    """Return the multiplier at `progress` in [0, 1]: a linear warm-up to 1, followed by a linear decay to 0."""
    return min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))


class _TransformerNetwork(nn.Module):
    """Maps tokens of shape (n, months, features) to logits of shape (n, products)."""

    def __init__(
        self,
        settings: TransformerRecommender,
        product_count: int,
        attribute_count: int,
        calendar_feature_count: int,
    ) -> None:
        super().__init__()
        self.input_projection = nn.Linear(
            product_count + attribute_count + calendar_feature_count, settings.width
        )
        # With zero initial weights, a calendar month that never occurs in training has no effect.
        nn.init.zeros_(self.input_projection.weight[:, -calendar_feature_count:])
        self.position_embeddings = nn.Parameter(
            torch.randn(settings.months, settings.width) / math.sqrt(settings.width)
        )
        self.layers = nn.Sequential(*(_EncoderLayer(settings) for _ in range(settings.layers)))
        # Each product has two logits: one for acquiring the product and one for retaining it. The second logit is used
        # only if `settings.direct` is true.
        self.output_projection = nn.Linear(settings.width, 2 * product_count)
        self.skip_weights = nn.Parameter(torch.zeros(settings.months, 1), requires_grad=settings.direct)

    @torch.no_grad()
    def reset_outputs(self, changed_mask: Tensor, log_odds: Tensor) -> None:
        """Reset the outputs of the products in `changed_mask` to the constant `log_odds`, shape (2, products)."""
        output_mask = changed_mask.repeat(2)
        self.output_projection.weight[output_mask] = 0
        self.output_projection.bias[output_mask] = log_odds.flatten()[output_mask]

    def encode(self, tokens: Tensor) -> Tensor:
        """Return the encoder's output for the latest month, with shape (n, width)."""
        return self.layers(self.input_projection(tokens) + self.position_embeddings[-tokens.shape[1] :])[
            :, -1
        ]

    def forward(self, tokens: Tensor) -> Tensor:
        acquire_logits, retain_logits = self.output_projection(self.encode(tokens)).chunk(2, dim=1)
        if not self.skip_weights.requires_grad:
            return acquire_logits
        holdings = tokens[:, :, : retain_logits.shape[1]]
        skip_logits = (holdings * self.skip_weights[-tokens.shape[1] :]).sum(dim=1)
        return (
            torch.where(holdings[:, -1] > 0, retain_logits, acquire_logits)
            + _SKIP_CONNECTION_GAIN * skip_logits
        )


class _EncoderLayer(nn.Module):
    """A pre-norm transformer encoder layer with batch normalisation.

    `nn.TransformerEncoderLayer` is unsuitable, because in evaluation mode it treats any norm as a layer norm.
    """

    def __init__(self, settings: TransformerRecommender) -> None:
        super().__init__()
        width = settings.width
        self.dropout = nn.Dropout(settings.dropout)
        self.attention_norm = nn.BatchNorm1d(width)
        self.feedforward_norm = nn.BatchNorm1d(width)
        self.attention = nn.MultiheadAttention(width, settings.heads, settings.dropout, batch_first=True)
        self.feedforward = nn.Sequential(
            nn.Linear(width, settings.feedforward),
            nn.ReLU(),
            self.dropout,
            nn.Linear(settings.feedforward, width),
        )

    def forward(self, sequence: Tensor) -> Tensor:
        normalised = self.attention_norm(sequence.flatten(0, 1)).view_as(sequence)
        sequence = sequence + self.dropout(
            self.attention(normalised, normalised, normalised, need_weights=False)[0]
        )
        return sequence + self.dropout(
            self.feedforward(self.feedforward_norm(sequence.flatten(0, 1)).view_as(sequence))
        )
