"""Baselines for the next-basket CNN: scikit-learn classifiers on the same features, and a rule based on cart events."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.common.bestsellers import BestsellerRanking
from footfall.models.recommenders.next_basket.base import (
    NextBasketRecommender,
    PairClassifier,
    PairRecommender,
)
from footfall.models.recommenders.next_basket.window_features import (
    FUNNEL_ACTIONS,
    extract_funnel_events,
    select_time_range,
)


class _SklearnClassifier:
    """Adapts a scikit-learn estimator to `PairClassifier` by flattening the windows. There is no warm start."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        self._estimator.fit(features.reshape(len(features), -1), labels)

    def predict_scores(self, features: np.ndarray) -> np.ndarray:
        estimator = self._estimator
        flat_features = features.reshape(len(features), -1)
        if isinstance(estimator, SVC):
            # Evaluate the decision function with matrix products. libsvm does not use them, and is much slower.
            support_vectors = estimator.support_vectors_.astype(np.float32)
            batches = np.array_split(flat_features, len(flat_features) // 1024 + 1)
            batch_scores = [
                rbf_kernel(batch, support_vectors, gamma=estimator.gamma) @ estimator.dual_coef_[0]
                for batch in batches
            ]
            return np.concatenate(batch_scores) + estimator.intercept_
        return (
            estimator.decision_function(flat_features)
            if hasattr(estimator, "decision_function")
            else estimator.predict_proba(flat_features)[:, 1]
        )


@dataclass(eq=False, kw_only=True)
class LogisticRecommender(NextBasketRecommender):
    """Classifies pairs by logistic regression."""

    c: float = 0.1  # inverse of the L2 penalty

    def __post_init__(self) -> None:
        super().__post_init__()
        check_scalar("c", self.c, 1e-6, 1000)

    def _create_classifiers(self) -> dict[str, PairClassifier]:
        return {"logistic": _SklearnClassifier(LogisticRegression(alpha=1 / self.c, max_iter=1000))}


@dataclass(eq=False, kw_only=True)
class SvmRecommender(NextBasketRecommender):
    """Classifies pairs with a support vector machine that has an RBF kernel."""

    samples: int = 5_000
    c: float = 1  # inverse of the regularisation strength
    gamma: float = 0.005  # coefficient of the RBF kernel

    def __post_init__(self) -> None:
        super().__post_init__()
        # The limit is lower than in the base class, because the training time is quadratic in `samples`.
        check_scalar("samples", self.samples, 1000, 100_000, integer=True)
        check_scalar("c", self.c, 1e-6, 1000)
        check_scalar("gamma", self.gamma, 1e-6, 100)

    def _create_classifiers(self) -> dict[str, PairClassifier]:
        return {"svm": _SklearnClassifier(SVC(C=self.c, gamma=self.gamma))}


@dataclass(eq=False, kw_only=True)
class RandomForestRecommender(NextBasketRecommender):
    """Classifies pairs with a random forest."""

    trees: int = 50
    features: float = 0.05  # fraction of the features that each split considers
    leaf: int = 10  # minimum number of samples per leaf

    def __post_init__(self) -> None:
        super().__post_init__()
        check_scalar("trees", self.trees, 1, 10_000, integer=True)
        check_scalar("features", self.features, 0.001, 1)
        check_scalar("leaf", self.leaf, 1, 10_000, integer=True)

    def _create_classifiers(self) -> dict[str, PairClassifier]:
        estimator = RandomForestClassifier(
            self.trees,
            criterion="entropy",
            max_features=float(self.features),
            min_samples_leaf=self.leaf,
            random_state=self.shop.seed % 2**32,
        )
        return {"forest": _SklearnClassifier(estimator)}


@dataclass(eq=False, kw_only=True)
class BoostingRecommender(NextBasketRecommender):
    """Classifies pairs with gradient-boosted trees."""

    trees: int = 100
    rate: float = 0.1  # learning rate
    depth: int = 3  # maximum tree depth

    def __post_init__(self) -> None:
        super().__post_init__()
        check_scalar("trees", self.trees, 1, 10_000, integer=True)
        check_scalar("rate", self.rate, 1e-4, 1)
        check_scalar("depth", self.depth, 1, 16, integer=True)

    def _create_classifiers(self) -> dict[str, PairClassifier]:
        estimator = HistGradientBoostingClassifier(
            learning_rate=self.rate,
            max_iter=self.trees,
            max_depth=self.depth,
            max_leaf_nodes=None,
            max_bins=32,
            early_stopping=False,
            random_state=self.shop.seed % 2**32,
        )
        return {"boosting": _SklearnClassifier(estimator)}


class LatestCartRecommender(PairRecommender):
    """Recommends the items that the user recently added to the cart and has not bought since.

    Only the cart events in the `hours` before the last fit are used. The most recently added item is ranked first.
    """

    def __init__(self, hours: float = 8) -> None:
        self._lookback = pd.Timedelta(hours=check_scalar("hours", hours, 0.25, 8_760))
        self.window = max(hours / 24, 7)  # The bestseller ranking uses at least one week of events.
        self._bestsellers = BestsellerRanking()

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._bestsellers.add_events(events, now, self.shop)
        funnel_events = select_time_range(extract_funnel_events(events), now - self._lookback, now)
        cart_step = FUNNEL_ACTIONS.index("cart")
        carts_and_purchases = funnel_events[funnel_events["step"] >= cart_step]
        latest_events = carts_and_purchases.sort_values(["time", "step"]).drop_duplicates("pair", keep="last")
        cart_events = latest_events[latest_events["step"] == cart_step]
        recency = (1 - (now - cart_events["time"]) / self._lookback).to_numpy(float)
        self._rank_pairs(cart_events["pair"].to_numpy(), recency)
