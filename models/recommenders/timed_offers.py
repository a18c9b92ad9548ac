"""Coupons for the category that a timing model expects a shopper to buy next. See docs/exploration.md."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.core.arguments import check_scalar
from footfall.core.jit.decorators import kernel
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.bestsellers import BestsellerRanking
from footfall.models.timing.clock import HOURS_PER_WEEK, to_hours
from footfall.models.timing.fitting.em import TimingEstimator
from footfall.models.timing.hawkes import (
    HawkesProcess,
    HawkesScratch,
    ShopperRates,
    add_excitation,
    compute_intensities,
    decay_excitation,
)
from footfall.models.timing.model import TimingModel
from footfall.models.timing.options import TimingOptions
from footfall.models.timing.visit_log import VisitLog

_MAX_CATEGORIES = 32
_MIN_VISITS = 20
_INITIAL_EM_ITERATIONS = 30
_REFIT_EM_ITERATIONS = 5


class _RecentPurchases(NamedTuple):
    """The latest purchase lines of each of the n shoppers in a request, newest first."""

    category: np.ndarray  # (n, lines); -1 for padding, or for a category that is not modelled
    price: np.ndarray  # (n, lines) list price
    age_hours: np.ndarray  # (n, lines)
    now: np.ndarray  # (n,) time of the request, in hours since the start of the timing model's clock


class TimedOffersRecommender(Recommender):
    """Recommends the bestsellers of the category that the shopper is most likely to buy next.

    This is the category with the highest intensity (purchase rate) under a Hawkes process. The process is fitted on the
    last `window` days, and `decays` are its excitation decay times in hours.

    The items in the first `coupons` slate positions are discounted by the fraction `discount` in this visit, provided
    that they belong to the forecast category. Bestsellers of other categories that pad the slate are not discounted.
    """

    def __init__(
        self, discount: float = 0.1, coupons: int = 3, window: float = 90, decays: Sequence[float] = (1, 168)
    ) -> None:
        self._discount = check_scalar("discount", discount, 0, 0.95)
        self._coupon_count = check_scalar("coupons", coupons, 0, 100, integer=True)
        self.window = check_scalar("window", window, 1, 36_500)
        # With the "features" calendar, the timing model does not rescale time for seasonality, so its clock measures
        # local time. Per-shopper seasonality (`own_rhythm`) and churn (`turnover`) are disabled.
        self._timing_options = TimingOptions("features", decays=decays, own_rhythm=False, turnover=False)  # type: ignore[arg-type]
        self._bestsellers = BestsellerRanking()
        self._timing: TimingModel | None = None

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._bestsellers.add_events(events, now, self.shop)
        purchases = events[events["action"] == "buy"]
        purchased_items = purchases["item"].to_numpy(int)
        if self._timing is None:
            self._select_categories(purchased_items)
        is_modelled = self._category_by_item[purchased_items] >= 0
        users, visits = self._build_visit_log(purchases[is_modelled], float(to_hours(now)))
        if visits:
            self._fit_timing_model(users, visits)
        sales = np.bincount(purchased_items, minlength=len(self.shop.items))
        ranked_items = np.argsort(-sales, kind="stable")
        self._ranked_items = ranked_items[self.shop.available[ranked_items]]
        self._category_rankings = np.empty((0, 0), np.int32)

    def _select_categories(self, purchased_items: np.ndarray) -> None:
        """Select the bestselling categories for the model, and build the category and price lookup tables.

        Both tables have an extra last entry, so that they can be indexed with the padding item -1.
        """
        items = self.shop.items
        codes, names = pd.factorize(items["category"], use_na_sentinel=False)
        category_sales = np.bincount(codes[purchased_items], minlength=len(names))
        selected_codes = np.argsort(-category_sales, kind="stable")[:_MAX_CATEGORIES]
        self._category_count = len(selected_codes)
        self._category_by_item = np.r_[pd.Index(selected_codes).get_indexer(codes), -1]
        self._price_by_item = np.r_[items["price"].fillna(1).to_numpy(float).clip(min=1e-9), 0]

    def _build_visit_log(
        self, purchases: pd.DataFrame, now_hours: float
    ) -> tuple[np.ndarray, VisitLog | None]:
        """Return the distinct users in `purchases` and a log of their visits.

        The log is None if there are fewer than `_MIN_VISITS` visits. Each visit is labelled with its lead category,
        which is the category with the highest spend. The spend is computed from list prices, because a request contains
        neither quantities nor paid prices.
        """
        user = purchases["user"].to_numpy(int)
        item = purchases["item"].to_numpy(int)
        time = to_hours(purchases["time"])
        order = np.argsort(user, kind="stable")
        user = user[order]
        item = item[order]
        time = time[order]
        is_visit_start = (np.diff(user, prepend=-1) != 0) | (np.diff(time, prepend=0) != 0)
        users, visit_offsets = np.unique(user[is_visit_start], return_index=True)
        if (visit_count := int(is_visit_start.sum())) < _MIN_VISITS:
            return users, None
        flat_indices = (is_visit_start.cumsum() - 1) * self._category_count + self._category_by_item[item]
        spend = np.bincount(flat_indices, self._price_by_item[item], visit_count * self._category_count)
        lead_category = spend.reshape(visit_count, -1).argmax(axis=1)
        start_hours = np.full(len(users), time.min() // 24 * 24)
        end_hours = np.full(len(users), now_hours)
        has_known_start = np.ones(len(users), bool)
        return users, VisitLog(
            np.r_[visit_offsets, visit_count],
            time[is_visit_start],
            lead_category.astype("i1"),
            start_hours,
            end_hours,
            self._category_count,
            has_known_start,
        )

    def _fit_timing_model(self, users: np.ndarray, visits: VisitLog) -> None:
        """Fit the timing model to `visits` by expectation-maximisation (EM).

        The parameters that all shoppers have in common are initialised from the previous fit, if there is one.
        """
        timing = self._timing
        iteration_count = _REFIT_EM_ITERATIONS
        category_count = self._category_count
        decays = np.array(self._timing_options.decays, float)
        initial_branching = np.tile(
            0.1 / max(len(decays), 1) * (np.eye(category_count) + 1 / category_count), (len(decays), 1, 1)
        )
        if timing is None:
            timing = TimingModel.from_week_factors(np.ones(HOURS_PER_WEEK), decays, initial_branching)
            iteration_count = _INITIAL_EM_ITERATIONS
        else:
            # Mix in 1% of the initial branching matrix. EM updates are multiplicative, so an entry that has reached
            # zero would otherwise remain zero.
            timing = timing._replace(branching=0.99 * timing.branching + 0.01 * initial_branching)
        clock = timing.build_process(visits.start[0], visits.end[0]).clock
        estimator = TimingEstimator(
            visits, timing, clock, np.empty((len(users), 0), "f4"), self._timing_options
        )
        self._timing = estimator.run_iterations(iteration_count).timing
        # Users without visits map to index -1. This selects the last row, which contains the mean base rates.
        self._base_rates = np.vstack([estimator.base_rates, estimator.base_rates.mean(axis=0)])
        self._row_by_user = np.full(len(self.shop.users), -1)
        self._row_by_user[users] = np.arange(len(users))

    def forecast_intensities(self, timing: TimingModel, request: Request) -> np.ndarray:
        """Return the intensities, shape (n, categories), at each visit, given the shopper's earlier purchases."""
        shopper_count = len(request)
        request_hours = to_hours(request.times)
        hawkes = timing.build_process(request_hours.min(), request_hours.max() + 1)
        base_rates = self._base_rates[self._row_by_user[request.users]]
        shopper_rates = ShopperRates.create(
            np.zeros(shopper_count), base_rates, np.empty((shopper_count, 0), "f4"), base_rates.sum(axis=1)
        )
        recent_purchases = _RecentPurchases(
            category=self._category_by_item[request.past_items],
            price=self._price_by_item[request.past_items],
            age_hours=24 * request.past_ages.astype(float),
            now=request_hours - hawkes.clock.start,
        )
        intensities = np.empty((shopper_count, self._category_count), np.float32)
        _compute_request_intensities(
            hawkes,
            shopper_rates,
            recent_purchases,
            HawkesScratch.allocate(hawkes),
            np.empty(self._category_count),
            intensities,
        )
        return intensities

    def recommend(self, request: Request) -> Slates:
        candidate_count = self.get_candidate_count(request)
        if self._timing is None or not len(request):
            return self._bestsellers.complete_slates(
                np.full((len(request), candidate_count), -1, np.int32), request
            )
        if self._category_rankings.shape[1] != candidate_count:
            self._category_rankings = np.full((self._category_count, candidate_count), -1, np.int32)
            category_by_rank = self._category_by_item[self._ranked_items]
            for category, ranking in enumerate(self._category_rankings):
                top_items = self._ranked_items[category_by_rank == category][:candidate_count]
                ranking[: len(top_items)] = top_items
        has_items = self._category_rankings[:, 0] >= 0
        forecast_category = (self.forecast_intensities(self._timing, request) * has_items).argmax(axis=1)
        slates = self._bestsellers.complete_slates(self._category_rankings[forecast_category], request)
        has_coupon = self._category_by_item[slates.items] == forecast_category[:, None]
        has_coupon[:, self._coupon_count :] = False
        return slates._replace(discounts=self._discount * has_coupon)


@kernel
def _compute_request_intensities(
    hawkes: HawkesProcess,
    shopper_rates: ShopperRates,
    recent_purchases: _RecentPurchases,
    scratch: HawkesScratch,
    category_spend: np.ndarray,
    intensities: np.ndarray,
) -> None:
    """Fill `intensities`, shape (n, categories), by replaying each shopper's recent visits, oldest first.

    `category_spend`, shape (categories,), is a scratch array.
    """
    excitation = scratch.excitation
    for row in range(len(intensities)):
        excitation[:] = 0
        category_spend[:] = 0
        lead_category = -1
        previous_visit_age = np.inf
        ages = recent_purchases.age_hours[row]
        for line in range(len(ages) - 1, -1, -1):
            category = recent_purchases.category[row, line]
            if category >= 0:
                category_spend[category] += recent_purchases.price[row, line]
                lead_category = (
                    category
                    if lead_category < 0 or category_spend[category] > category_spend[lead_category]
                    else lead_category
                )
            if lead_category >= 0 and (line == 0 or ages[line - 1] != ages[line]):
                # This is the last line of its visit.
                decay_excitation(hawkes.decay_hours, excitation, previous_visit_age - ages[line])
                add_excitation(hawkes, 0, excitation, lead_category)
                category_spend[:] = 0
                lead_category = -1
                previous_visit_age = ages[line]
        decay_excitation(hawkes.decay_hours, excitation, previous_visit_age)
        compute_intensities(
            hawkes, shopper_rates, row, excitation, recent_purchases.now[row], intensities[row]
        )
