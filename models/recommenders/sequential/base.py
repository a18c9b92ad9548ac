"""The base class of recommenders that predict from monthly tokens which products a user holds in the next month."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.bestsellers import BestsellerRanking
from footfall.models.recommenders.sequential.tokens import (
    MonthlyHoldings,
    MonthlyTokens,
    UserAttributeEncoder,
)

_SCORING_BATCH_SIZE = 1024  # Number of users that are scored in one batch.


@dataclass(eq=False, kw_only=True)
class MonthlyRecommender(Recommender):
    """Ranks products by the predicted probability that the user holds them in the next month.

    `MonthlyHoldings` defines when a user holds a product, such as a bank account. The label of a training sample is a
    user's holdings in one month. The input is one token (feature vector) for each of the preceding months. The model
    has a fixed number of outputs, called slots, and each slot is assigned to one product.
    """

    months: int = 6  # maximum number of months in an input sequence
    label_months: int = 6  # number of most recent months that provide labels
    products: int = 100  # number of product slots, which are assigned to the bestselling items
    samples: int = 20_000  # approximate maximum number of training samples
    new_only: bool = True  # if true, the model does not rank products that the user held in the latest month

    retrain = "30d"
    incremental = True
    past = 0
    needs_days = 56
    # `fit` needs the entire history, because a product that is still held may have been bought at any time.
    # `MonthlyHoldings` discards the old events that do not affect the holdings in the modelled months.
    window = math.inf

    def __post_init__(self) -> None:
        check_scalar("months", self.months, 1, 120, integer=True)
        check_scalar("label_months", self.label_months, 1, 120, integer=True)
        check_scalar("products", self.products, 1, 2_000, integer=True)
        check_scalar("samples", self.samples, 100, 10**7, integer=True)
        if not isinstance(self.new_only, bool):
            raise InputError(f"new_only must be true or false, got {self.new_only!r}.")
        self._holdings = MonthlyHoldings(self.months + self.label_months)
        self._bestsellers = BestsellerRanking()
        self._attribute_encoder: UserAttributeEncoder | None = None
        # The row in `shop.items` of the product in each slot, or -1 if the slot is unused.
        self.product_rows = np.empty(0, np.int32)
        self._sequence_length = 0  # Number of months in an input sequence; 0 until a model is fitted.

    @abstractmethod
    def _fit_model(self, tokens: MonthlyTokens, targets: csr_array, changed_mask: np.ndarray) -> None:
        """Train the model to predict `targets`, shape (samples, products), from `tokens`.

        `changed_mask`, shape (products,), marks the slots that are unused or were reassigned since the previous fit.
        """

    @abstractmethod
    def _predict_probabilities(self, tokens: MonthlyTokens) -> np.ndarray:
        """Return the probability of holding each product, with shape (n, products).

        The result for a row of `tokens` must not depend on the other rows in the batch.
        """

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        holdings = self._holdings
        self._bestsellers.add_events(events, now, self.shop)
        holdings.add_events(events, now)
        self._rankings = np.empty((0, 0), np.int16)
        users = np.unique(holdings.events["user"])
        self._sequence_length = (
            min(self.months, max(holdings.observed_month_count - 1, 0)) if len(users) > 1 else 0
        )
        if not self._sequence_length:
            return
        changed_mask = self._select_products()
        self._attribute_encoder = self._attribute_encoder or UserAttributeEncoder(self.shop.users.iloc[users])
        self._user_attributes = self._attribute_encoder.encode(self.shop.users)
        self._holdings_matrix = holdings.build_holdings_matrix(len(self.shop.users), self.product_rows)
        self._calendar = holdings.build_calendar_features()
        self._calendar[: holdings.month_count - holdings.observed_month_count] = 0

        label_month_count = min(self.label_months, holdings.observed_month_count - 1)
        label_months = range(holdings.month_count - label_month_count, holdings.month_count)
        rng = np.random.default_rng([self.shop.seed, now.toordinal()])
        users_per_month = min(len(users), max(self.samples // len(label_months), 2))
        users_by_month = {
            month: np.sort(rng.choice(users, users_per_month, replace=False)) for month in label_months
        }
        holding_blocks, attribute_blocks, calendar_blocks = zip(
            *(self._build_tokens(month_users, month) for month, month_users in users_by_month.items()),
            strict=True,
        )
        targets = vstack(
            [
                self._slice_holdings(month_users, month, month + 1)
                for month, month_users in users_by_month.items()
            ],
            "csr",
        )
        tokens = MonthlyTokens(
            vstack(holding_blocks, "csr"), np.vstack(attribute_blocks), np.vstack(calendar_blocks)
        )
        self._fit_model(tokens, targets, changed_mask)

    def recommend(self, request: Request) -> Slates:
        candidate_count = self.get_candidate_count(request)
        slates = np.full((len(request), candidate_count), -1, np.int32)
        if self._sequence_length:
            slots = self._get_cached_ranking(
                request.users, min(candidate_count + request.k, len(self.product_rows))
            )
            items = np.where(slots >= 0, self.product_rows[slots], -1)
            items[~self.shop.available[items]] = -1
            items = np.take_along_axis(
                items, (items < 0).argsort(axis=1, kind="stable")[:, :candidate_count], 1
            )
            slates[:, : items.shape[1]] = items
        return self._bestsellers.complete_slates(slates, request)

    def _get_cached_ranking(self, users: np.ndarray, k: int) -> np.ndarray:
        """Return the top `k` product slots for each of `users`, padded with -1, and cache them until the next fit."""
        if self._rankings.shape[1] != k:
            self._rankings = np.empty((len(self.shop.users), k), np.int16)
            self._is_cached = np.zeros(len(self.shop.users), bool)
        uncached_users = users[~self._is_cached[users]]
        stop_month = self._holdings.month_count
        for start in range(0, len(uncached_users), _SCORING_BATCH_SIZE):
            batch = uncached_users[start : start + _SCORING_BATCH_SIZE]
            probabilities = np.where(
                self.product_rows >= 0, self._predict_probabilities(self._build_tokens(batch, stop_month)), -1
            )
            if self.new_only:
                probabilities[self._slice_holdings(batch, stop_month - 1, stop_month).nonzero()] = -1
            order = np.argsort(-probabilities, axis=1, kind="stable")[:, :k]
            self._rankings[batch] = np.where(np.take_along_axis(probabilities, order, 1) >= 0, order, -1)
        self._is_cached[uncached_users] = True
        return self._rankings[users]

    def _select_products(self) -> np.ndarray:
        """Assign the bestselling available items to the slots. Return a mask of the reassigned and unused slots.

        An item that remains selected retains its slot, and therefore the weights that were learned for it.
        """
        events = self._holdings.events
        sales = np.bincount(events["item"], events["buy"], len(self.shop.items)) * self.shop.available
        if not len(self.product_rows):
            self.product_rows = np.full(min(self.products, len(sales)), -1, np.int32)
        top_items = np.argsort(-sales, kind="stable")[: min(len(self.product_rows), np.count_nonzero(sales))]
        changed_mask = ~np.isin(self.product_rows, top_items)
        new_items = top_items[~np.isin(top_items, self.product_rows)]
        self.product_rows[changed_mask] = np.r_[new_items, np.full(changed_mask.sum() - len(new_items), -1)]
        return changed_mask

    def _slice_holdings(self, users: np.ndarray, start_month: int, stop_month: int) -> csr_array:
        slot_count = len(self.product_rows)
        return self._holdings_matrix[users][:, start_month * slot_count : stop_month * slot_count]

    def _build_tokens(self, users: np.ndarray, stop_month: int) -> MonthlyTokens:
        """Return the input sequences of `users` for the months that precede the month index `stop_month`."""
        start_month = stop_month - self._sequence_length
        calendar = np.tile(self._calendar[start_month:stop_month], (len(users), 1, 1))
        return MonthlyTokens(
            self._slice_holdings(users, start_month, stop_month), self._user_attributes[users], calendar
        )
