"""Base classes of the recommenders that predict which recently active user-item pairs are purchased next.

The features of a pair are computed from the events in consecutive time windows. Its label is whether the user buys the
item in the following interval, which is called the label period. A pair is packed into one int64.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.bestsellers import BestsellerRanking
from footfall.models.recommenders.next_basket.window_features import (
    WindowFeatures,
    extract_funnel_events,
    get_purchased_pairs,
    select_time_range,
    unpack_pairs,
)

_SCORING_BATCH_SIZE = 8192  # Maximum number of pairs whose features are in memory during scoring.
# Lower bound on the expected number of negative (not purchased) pairs sampled per period. It applies to small shops,
# for which the fraction `negatives` would give too few samples.
_MIN_NEGATIVES = 200


class PairClassifier(Protocol):
    """A binary classifier of user-item pairs.

    `features` has shape (samples, features, windows), and is scaled to approximately [0, 1].
    """

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None: ...

    def predict_scores(self, features: np.ndarray) -> np.ndarray: ...


class _PeriodSamples(NamedTuple):
    """The training samples of one label period."""

    features: np.ndarray  # (samples, features, windows)
    labels: np.ndarray  # (samples,) True if the pair was purchased in the period
    weights: np.ndarray  # (samples,) inverse of the sampling probability
    # number of pairs purchased in the period, including those that were not candidates
    purchased_pair_count: int


class PairRecommender(Recommender):
    """Ranks each user's candidate items during `fit`, and pads short slates with bestsellers.

    The table `pairs` has the columns `user`, `item`, `score` and `picked` (true if a purchase is predicted).
    """

    retrain = "1d"
    past = 0
    _bestsellers: BestsellerRanking

    def _rank_pairs(self, pairs: np.ndarray, scores: np.ndarray) -> None:
        """Store the packed `pairs` with their `scores`, sorted by user and then by descending score."""
        users, items = unpack_pairs(pairs)
        table = pd.DataFrame({"user": users, "item": items, "score": scores, "picked": scores >= 0})
        self.pairs = table.take(np.lexsort((items, -scores, users))).reset_index(drop=True)
        self._pair_users, self._pair_items = (self.pairs[name].to_numpy() for name in ("user", "item"))

    def recommend(self, request: Request) -> Slates:
        slates = np.full((len(request), self.get_candidate_count(request)), -1, np.int32)
        starts, stops = (np.searchsorted(self._pair_users, request.users, side) for side in ("left", "right"))
        # Concatenate the users' slices of `_pair_items`. `rows` contains the request row of each item.
        rows = np.arange(len(request)).repeat(stops - starts)
        items = self._pair_items[(stops - (stops - starts).cumsum())[rows] + np.arange(len(rows))]
        is_available = self.shop.available[items]
        rows = rows[is_available]
        items = items[is_available]
        positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
        is_in_slate = positions < slates.shape[1]
        slates[rows[is_in_slate], positions[is_in_slate]] = items[is_in_slate]
        return self._bestsellers.complete_slates(slates, request)


@dataclass(eq=False, kw_only=True)
class NextBasketRecommender(PairRecommender):
    """Trains classifiers to predict whether a pair is purchased in the next period of `horizon` days.

    A pair's score is its margin, which is the classifier's output minus a decision threshold. The threshold is the one
    that had the best F1 score in earlier periods. After a fit, the table `margins` has one row per candidate pair and
    one column per classifier.
    """

    windows: int = 9  # number of feature windows
    hours: float = 8  # length of a feature window
    horizon: float = 1  # length of a label period in days
    label_days: int = 5  # number of label periods to train on
    negatives: float = 0.05  # fraction of the negative pairs that is sampled
    candidates: int = 20  # maximum number of candidate pairs per user
    samples: int = 20_000  # upper bound on the expected number of training samples

    def __post_init__(self) -> None:
        check_scalar("windows", self.windows, 1, 48, integer=True)
        check_scalar("label_days", self.label_days, 1, 365, integer=True)
        check_scalar("negatives", self.negatives, 1e-4, 1)
        check_scalar("candidates", self.candidates, 1, 10**6, integer=True)
        check_scalar("samples", self.samples, 1000, 10**6, integer=True)
        self._window_length = pd.Timedelta(hours=check_scalar("hours", self.hours, 0.25, 744))
        self._period_length = pd.Timedelta(days=check_scalar("horizon", self.horizon, 0.01, 31))
        self.needs_days = self.windows * self.hours / 24 + self.horizon
        self.window = self.needs_days + (self.label_days - 1) * self.horizon
        self._bestsellers = BestsellerRanking()
        self._feature_scale = np.empty(0)
        self._classifiers: dict[str, PairClassifier] = {}
        self._samples_by_period: dict[pd.Timestamp, _PeriodSamples] = {}
        # Maps the start of each period that has not ended to the scores that were predicted for that period.
        self._pending_forecasts: dict[pd.Timestamp, pd.DataFrame] = {}
        # Each entry contains the scores, the labels and the purchased pair count of a period that has ended.
        self._labelled_forecasts: list[tuple[pd.DataFrame, np.ndarray, int]] = []

    @abstractmethod
    def _create_classifiers(self) -> dict[str, PairClassifier]: ...

    def _combine_margins(self, margins: pd.DataFrame) -> np.ndarray:
        """Return one score per row of `margins`. The default is the margin of the first classifier."""
        return margins.to_numpy()[:, 0]

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._bestsellers.add_events(events, now, self.shop)
        funnel_events = extract_funnel_events(events)
        self._update_thresholds(funnel_events, now)
        period_starts = [now - lag * self._period_length for lag in range(1, self.label_days + 1)]
        self._samples_by_period = {
            start: self._samples_by_period.get(start) or self._sample_period(funnel_events, start)
            for start in period_starts
        }
        features, labels, weights = (
            np.concatenate([period[i] for period in self._samples_by_period.values()]) for i in range(3)
        )
        if 0 < labels.sum() < len(labels):
            if not self._classifiers:
                self._classifiers = self._create_classifiers()
                # The scale is computed only in the first fit. A neural network continues training from its current
                # weights, so the scale of its inputs must not change.
                self._feature_scale = features.max(axis=(0, 2))[:, None].clip(0.1)
            for classifier in self._classifiers.values():
                classifier.fit(features / self._feature_scale, labels)
            if not self._labelled_forecasts:
                purchased_pair_count = sum(
                    period.purchased_pair_count for period in self._samples_by_period.values()
                )
                self._thresholds = self._predict_scores(features).apply(
                    find_best_f1_threshold, args=(labels, weights, purchased_pair_count)
                )

        windows = self._build_windows(funnel_events, now)
        rows = windows.select_top_pairs(self.candidates)
        if not self._classifiers or not len(rows):
            self.margins = pd.DataFrame(columns=list(self._classifiers))
            return self._rank_pairs(windows.pairs[:0], np.empty(0))
        batches = np.array_split(rows, len(rows) // _SCORING_BATCH_SIZE + 1)
        scores = pd.concat(
            [self._predict_scores(windows.compute_features(batch)) for batch in batches]
        ).set_index(windows.pairs[rows])
        self._pending_forecasts[now] = scores
        self.margins = scores - self._thresholds
        self._rank_pairs(windows.pairs[rows], self._combine_margins(self.margins))

    def _predict_scores(self, features: np.ndarray) -> pd.DataFrame:
        features = features / self._feature_scale
        return pd.DataFrame(
            {name: classifier.predict_scores(features) for name, classifier in self._classifiers.items()},
            dtype=float,
        )

    def _update_thresholds(self, funnel_events: pd.DataFrame, now: pd.Timestamp) -> None:
        """Label the forecasts whose period has ended by `now`, and update the decision thresholds.

        The thresholds maximise the F1 score on the latest `label_days` labelled forecasts. The training samples are not
        used for this, because a classifier is overconfident on them.
        """
        for start in [start for start in self._pending_forecasts if start + self._period_length <= now]:
            scores = self._pending_forecasts.pop(start)
            purchased_pairs = get_purchased_pairs(
                select_time_range(funnel_events, start, start + self._period_length)
            )
            if (
                now - start <= pd.Timedelta(days=self.window)
                and (labels := scores.index.isin(purchased_pairs)).any()
            ):
                self._labelled_forecasts = [
                    *self._labelled_forecasts,
                    (scores, labels, len(purchased_pairs)),
                ][-self.label_days :]
        if self._labelled_forecasts:
            forecasts, period_labels, purchased_pair_counts = zip(*self._labelled_forecasts, strict=True)
            labels = np.concatenate(period_labels)
            self._thresholds = pd.concat(forecasts).apply(
                find_best_f1_threshold, args=(labels, np.ones(len(labels)), sum(purchased_pair_counts))
            )

    def _build_windows(self, funnel_events: pd.DataFrame, end: pd.Timestamp) -> WindowFeatures:
        items = self.shop.items
        categories = (
            pd.factorize(items["category"])[0] + 1 if "category" in items else np.zeros(len(items), int)
        )
        return WindowFeatures(funnel_events, end, self.windows, self._window_length, categories)

    def _sample_period(self, funnel_events: pd.DataFrame, start: pd.Timestamp) -> _PeriodSamples:
        """Sample candidate pairs for the label period that begins at `start`, with features from before `start`."""
        windows = self._build_windows(funnel_events, start)
        purchased_pairs = get_purchased_pairs(
            select_time_range(funnel_events, start, start + self._period_length)
        )
        rows = windows.select_top_pairs(self.candidates)
        labels = np.isin(windows.pairs[rows], purchased_pairs)
        negative_probability = min(1, max(self.negatives, _MIN_NEGATIVES / max(int((~labels).sum()), 1)))
        probabilities = np.where(labels, 1, negative_probability)
        probabilities = probabilities * min(1, self.samples / self.label_days / max(probabilities.sum(), 1))
        is_sampled = (
            np.random.default_rng([self.shop.seed, start.toordinal()]).random(len(rows)) < probabilities
        )
        return _PeriodSamples(
            features=windows.compute_features(rows[is_sampled]),
            labels=labels[is_sampled],
            weights=1 / probabilities[is_sampled],
            purchased_pair_count=len(purchased_pairs),
        )


def find_best_f1_threshold(
    scores: pd.Series, labels: np.ndarray, weights: np.ndarray, positive_count: int
) -> float:
    """Return the threshold for which the prediction `scores >= threshold` has the highest weighted F1 score.

    `positive_count` is the total number of purchased pairs, including those that have no score.
    """
    negated_thresholds, threshold_indices = np.unique(-scores.to_numpy(), return_inverse=True)
    true_positives, predicted_positives = (
        np.bincount(threshold_indices, values).cumsum() for values in (weights * labels, weights)
    )
    return -negated_thresholds[np.argmax(true_positives / (predicted_positives + positive_count))]
