"""The next-basket CNN of Li, Lian, Xu, Wang and Lin (2017), and its fusion with two baseline classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.models.recommenders.common.torch_trainer import TorchTrainer, is_deterministic_device
from footfall.models.recommenders.next_basket.base import NextBasketRecommender, PairClassifier
from footfall.models.recommenders.next_basket.baselines import BoostingRecommender, LogisticRecommender


@dataclass(eq=False, kw_only=True)
class BasketCnnRecommender(NextBasketRecommender):
    """Classifies pairs with a one-dimensional convolutional network over the feature windows."""

    lengths: Sequence[int] = (1, 2, 3)  # kernel size of each convolutional branch, in windows
    filters: int = 32  # output channels per branch
    pool: int = 3  # downsampling factor of the max pooling
    dropout: float = 0.5
    epochs: float = 10  # epochs of the first fit
    refresh: float = 2  # epochs of each later fit, which starts from the current weights
    batch: int = 64  # batch size
    device: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.lengths, list | tuple) or not 1 <= len(self.lengths) <= 16:
            raise InputError(
                f"lengths must be a list of 1 to 16 window counts, such as [1, 2, 3], got {self.lengths!r}."
            )
        for length in self.lengths:
            check_scalar("each of lengths", length, 1, self.windows, integer=True)
        check_scalar("filters", self.filters, 1, 1024, integer=True)
        check_scalar("pool", self.pool, 1, 48, integer=True)
        check_scalar("dropout", self.dropout, 0, 0.9)
        check_scalar("epochs", self.epochs, 0.01, 10_000)
        check_scalar("refresh", self.refresh, 0.01, 10_000)
        check_scalar("batch", self.batch, 1, 65_536, integer=True)
        self.repeatable = is_deterministic_device(self.device)

    def _create_classifiers(self) -> dict[str, PairClassifier]:
        return {"basket-cnn": _CnnClassifier(self)}


@dataclass(eq=False, kw_only=True)
class FusionRecommender(BasketCnnRecommender, LogisticRecommender, BoostingRecommender):
    """Predicts a purchase if the CNN does, or if both logistic regression and gradient boosting do.

    The three margins are comparable because all are log-odds.
    """

    def _create_classifiers(self) -> dict[str, PairClassifier]:
        return (
            BasketCnnRecommender._create_classifiers(self)
            | LogisticRecommender._create_classifiers(self)
            | BoostingRecommender._create_classifiers(self)
        )

    def _combine_margins(self, margins: pd.DataFrame) -> np.ndarray:
        return np.maximum(
            margins["basket-cnn"], np.minimum(margins["logistic"], margins["boosting"])
        ).to_numpy()


class _CnnClassifier:
    """Adapts `_BasketCnnNetwork` to `PairClassifier`. The network is created in the first fit."""

    def __init__(self, settings: BasketCnnRecommender) -> None:
        self._settings = settings
        self._trainer: TorchTrainer

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        settings = self._settings
        if not hasattr(self, "_trainer"):
            build_network = partial(_BasketCnnNetwork, settings, features.mean(axis=(0, 2))[:, None])
            self._trainer = TorchTrainer(
                build_network, torch.optim.Adadelta, settings.shop.seed, settings.device
            )
        trainer = self._trainer
        targets = labels.astype(np.float32)

        def compute_loss(rows: np.ndarray) -> Tensor:
            logits = trainer.network(trainer.to_tensor(features[rows]))
            return nn.functional.binary_cross_entropy_with_logits(logits, trainer.to_tensor(targets[rows]))

        epochs = settings.refresh if trainer.fit_count else settings.epochs
        # The learning rate decays to zero, which keeps the outputs stable between fits. A decision threshold that was
        # selected for one fit therefore remains valid after the next fit.
        trainer.train(len(labels), compute_loss, epochs, settings.batch, lambda progress: 1 - progress)

    def predict_scores(self, features: np.ndarray) -> np.ndarray:
        return self._trainer.predict(self._trainer.network, features, chunk_size=256)


class _BasketCnnNetwork(nn.Module):
    """Maps features of shape (samples, features, windows) to one logit per sample.

    `feature_means`, shape (features, 1), is subtracted from the input.
    """

    def __init__(self, settings: BasketCnnRecommender, feature_means: np.ndarray) -> None:
        super().__init__()
        self.feature_means = nn.Buffer(torch.as_tensor(feature_means))
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(len(feature_means), settings.filters, kernel_size),
                nn.ReLU(),
                # The output length is the convolution's output length divided by `pool`, rounded up.
                nn.AdaptiveMaxPool1d(-(-(settings.windows - kernel_size + 1) // settings.pool)),
                nn.Flatten(),
            )
            for kernel_size in settings.lengths
        )
        pooled_feature_count = self._compute_pooled_features(
            torch.zeros(1, len(feature_means), settings.windows)
        ).shape[1]
        self.output_head = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(pooled_feature_count, 1))

    def _compute_pooled_features(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.branches], dim=1)

    def forward(self, features: Tensor) -> Tensor:
        return self.output_head(self._compute_pooled_features(features - self.feature_means))[:, 0]
