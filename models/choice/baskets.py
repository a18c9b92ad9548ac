"""The model of how many lines a basket has and which categories the lines belong to.

A line is one purchased item in a basket. The category of the first line is called the lead category. The number of
additional lines is negative binomial, and its mean for category c is `category_cooccurrence[lead, c] * propensity[c]`,
where the propensities are specific to the shopper.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.arrays import count_pairs
from footfall.core.jit.decorators import inline_kernel
from footfall.datasets.logs.log import PurchaseLog

_PRIOR_LINE_COUNT = 5  # weight of the population prior in a shopper's category fractions, in lines


class BasketSizeModel(NamedTuple):
    """The basket parameters that all shoppers have in common."""

    category_cooccurrence: np.ndarray  # (lead categories, categories) mean additional lines at propensity 1
    dispersion: float  # shape of the negative binomial; a smaller value gives a higher variance
    max_lines: int  # upper limit on the lines in a basket

    def compute_category_propensities(
        self, lead_fractions: np.ndarray, additional_lines: np.ndarray
    ) -> np.ndarray:
        """Return the propensities that give a mean of `additional_lines` per visit for each shopper and category.

        `lead_fractions` is each shopper's distribution of lead categories. All arrays are (shoppers, categories).
        """
        unscaled_lines = np.maximum(lead_fractions @ self.category_cooccurrence, np.float32(1e-9))
        propensities = additional_lines / unscaled_lines
        target_totals = additional_lines.sum(axis=1, keepdims=True)
        # If a category rarely occurs with a shopper's lead categories, its propensity can be so high that baskets would
        # exceed `max_lines`. The propensity is therefore capped, such that no category adds more than a sixth of
        # `max_lines`, or the shopper's target total if that is larger. All propensities are then rescaled to restore
        # the total. Rescaling can exceed the cap again, so both steps are repeated.
        max_cooccurrence = self.category_cooccurrence.max(axis=0).clip(min=1e-9)
        max_propensities = np.maximum(self.max_lines / 6, target_totals) / max_cooccurrence
        for _ in range(3):
            propensities = np.minimum(propensities, max_propensities)
            totals = (propensities * unscaled_lines).sum(axis=1, keepdims=True)
            propensities *= target_totals / np.maximum(totals, np.float32(1e-9))
        return propensities


@inline_kernel
def sample_additional_line_count(basket_model: BasketSizeModel, mean: float, uniform_draw: float) -> int:
    """Sample the negative binomial number of lines after the first, at most `max_lines - 1`.

    The CDF is inverted at `uniform_draw`, so a slightly different `mean` usually gives the same count.
    """
    success_probability = mean / (mean + basket_model.dispersion)
    count_probability = (1 - success_probability) ** basket_model.dispersion
    count = 0
    while uniform_draw > count_probability and count < basket_model.max_lines - 1:
        uniform_draw -= count_probability
        count_probability *= success_probability * (count + basket_model.dispersion) / (count + 1)
        count += 1
    return count


def fit_basket_size_model(log: PurchaseLog) -> tuple[BasketSizeModel, np.ndarray, np.ndarray]:
    """Fit the basket model to `log`.

    Return the model, the mean lines per visit (users,), and the fractions of each user's additional lines by
    category (users, categories).
    """
    from scipy.optimize import minimize_scalar
    from scipy.stats import nbinom

    category_count = len(log.log_summary.categories)
    user = log.visits["user"].to_numpy()
    lead = log.visits["lead"].to_numpy()
    lead_counts = count_pairs(user, lead, category_count)
    additional_counts = count_pairs(log.lines["user"], log.lines["category"], category_count) - lead_counts
    pair_counts = np.zeros((category_count, category_count))  # additional lines by lead and category
    np.add.at(pair_counts, (lead[log.lines["visit"]], log.lines["category"]), 1)
    pair_counts -= np.diag(lead_counts.sum(axis=0))

    # Estimate the users' propensities and the co-occurrence matrix alternately. The constants are pseudo-counts.
    cooccurrence = np.ones((category_count, category_count))
    for _ in range(30):
        propensities = (additional_counts + 0.5) / (lead_counts @ cooccurrence + 0.5)
        cooccurrence = (pair_counts + 1e-3) / (lead_counts.T @ propensities + 1)

    basket_sizes = np.bincount(log.lines["visit"])
    means = (propensities @ cooccurrence.T)[user, lead]
    # The dispersion is fitted by maximum likelihood to at most 200,000 evenly spaced visits.
    subsample = slice(None, None, 1 + len(basket_sizes) // 200_000)

    def compute_negative_log_likelihood(log_shape: float) -> float:
        shape = np.exp(log_shape)
        return -nbinom.logpmf(basket_sizes[subsample] - 1, shape, shape / (shape + means[subsample])).sum()

    optimum = minimize_scalar(compute_negative_log_likelihood, bounds=(-3, 4), method="bounded")
    dispersion = float(np.exp(optimum.x))
    population_fractions = (additional_counts.sum(axis=0) + 1e-6) / (
        additional_counts.sum() + 1e-6 * category_count
    )
    category_fractions = (additional_counts + _PRIOR_LINE_COUNT * population_fractions) / (
        additional_counts.sum(axis=1, keepdims=True) + _PRIOR_LINE_COUNT
    )
    model = BasketSizeModel(cooccurrence.astype(np.float32), dispersion, 2 * int(basket_sizes.max()) - 1)
    lines_per_visit = 1 + additional_counts.sum(axis=1) / lead_counts.sum(axis=1)
    return model, lines_per_visit, category_fractions
