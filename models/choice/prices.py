"""The price model of a line: a log-normal unit price with the item's mean, and a geometric number of units."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel
from footfall.core.rng import RandomStream, draw_uniform
from footfall.datasets.logs.log import PurchaseLog

# A lookup table of 1024 equally probable quantiles of the standard normal distribution.
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((k + 0.5) / 1024) for k in range(1024)], np.float32)
_PRIOR_UNIT_COUNT = 5  # pseudo-count of units that shrinks a shopper's quantity factor toward 1


class PriceModel(NamedTuple):
    """The price parameters with one row per item, so that sampling a line reads contiguous memory."""

    # (items, 3) Median price, standard deviation of the log price, and mean number of units beyond the first.
    table: np.ndarray

    @classmethod
    def from_moments(
        cls, mean_prices: np.ndarray, log_price_std: np.ndarray, additional_units: np.ndarray
    ) -> "PriceModel":
        median_prices = mean_prices / _compute_mean_median_ratio(log_price_std)
        return cls(np.stack([median_prices, log_price_std, additional_units], axis=1).astype("f4"))

    @property
    def mean_prices(self) -> np.ndarray:
        return self.table[:, 0] * _compute_mean_median_ratio(self.table[:, 1])


def _compute_mean_median_ratio(log_price_std: np.ndarray) -> np.ndarray:
    """Return the ratio of the mean price to the median price.

    The ratio is computed from the same quantiles that `sample_price` uses, so that the mean of the sampled prices is
    preserved at any `log_price_std`.
    """
    grid = np.linspace(0, 4, 801)
    return np.interp(log_price_std, grid, np.exp(np.outer(grid, _NORMAL_QUANTILES)).mean(axis=1))


@inline_kernel
def sample_price(price_model: PriceModel, item: int, key: int) -> float:
    """Sample the unit price of `item`."""
    normal_draw = _NORMAL_QUANTILES[int(draw_uniform(key, RandomStream.PRICE) * len(_NORMAL_QUANTILES))]
    return price_model.table[item, 0] * math.exp(price_model.table[item, 1] * normal_draw)


@inline_kernel
def sample_quantity(price_model: PriceModel, item: int, quantity_factor: float, key: int) -> int:
    """Sample the number of units of `item`. `quantity_factor` multiplies the mean number of units beyond the first."""
    additional_units = price_model.table[item, 2] * quantity_factor
    multiple_unit_probability = additional_units / (1 + additional_units)
    uniform_draw = draw_uniform(key, RandomStream.QUANTITY)
    return (
        1
        if uniform_draw >= multiple_unit_probability
        else 1 + int(math.log(np.float32(uniform_draw)) / math.log1p(-1 / (1 + additional_units)))
    )


def fit_price_model(log: PurchaseLog) -> tuple[PriceModel, np.ndarray]:
    """Fit the price model to `log`. Return the model and the quantity factors (users,).

    The additional units of a line are its quantity minus 1. A user's quantity factor is the ratio of the user's
    additional units to the additional units that an average user would buy of the same items.
    """
    item = log.lines["item"].to_numpy()
    user = log.lines["user"].to_numpy()
    units = np.maximum(log.lines["quantity"].to_numpy(), 1)
    spend = log.lines["spend"].to_numpy()
    line_counts = np.bincount(item)
    unit_counts = np.bincount(item, units)
    mean_prices = np.bincount(item, spend) / unit_counts
    # The standard deviation of the log price is derived from the coefficient of variation, because a few prices near
    # zero would inflate a direct estimate.
    price_variance = np.bincount(item, units * (spend / units - mean_prices[item]) ** 2) / unit_counts
    relative_variance = price_variance / np.maximum(mean_prices, 1e-9) ** 2
    log_price_std = np.sqrt(np.log1p(relative_variance)).clip(max=4)
    additional_units = unit_counts / line_counts - 1
    quantity_factors = (np.bincount(user, units - 1) + _PRIOR_UNIT_COUNT) / (
        np.bincount(user, additional_units[item]) + _PRIOR_UNIT_COUNT
    )
    return PriceModel.from_moments(mean_prices, log_price_std, additional_units), quantity_factors
