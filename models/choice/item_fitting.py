"""Fitting of the item choice model by the method of simulated moments.

An initial estimate is adjusted until a resimulation of the log's visits reproduces the log's purchase statistics.
Simulations with the result match the log more closely than simulations with the maximum-likelihood estimate.

item_model.py defines habit, taste and the habit entry probability. A user's novelty factor multiplies the odds that a
line comes from taste and not from habit.
"""

import numpy as np

from footfall.core.arrays import count_pairs
from footfall.datasets.logs.log import PurchaseLog
from footfall.models.choice.complements import find_complement_pairs
from footfall.models.choice.item_lifecycle import ItemLifecycle
from footfall.models.choice.item_model import ItemChoiceModel
from footfall.models.choice.item_sampler import PreferenceTable
from footfall.models.choice.resimulation import PurchaseStatistics, VisitLines, resimulate_items
from footfall.models.choice.topics import fit_topics, scale_topics_to_sales

_TOTAL_HABIT_SIZE = 224  # habit entries, divided among the categories in proportion to their lines
_MIN_CATEGORY_HABIT_SIZE = 8
# These limits bound the time that the fit takes. A larger sample would not improve the result.
_MAX_RESIMULATED_LINES = 1_500_000
_MAX_RESIMULATED_USERS = 30_000
_ITERATION_COUNT = 12
# Resimulated counts are noisy, so these pseudo-counts regularise the estimates.
_PRIOR_BUYER_COUNT = 8  # shrinks an item's habit entry probability toward that of its category
_PRIOR_LINE_COUNT = 100  # damps the updates of items with few lines or buyers
_PRIOR_REPEAT_COUNT = 6  # shrinks a user's novelty factor toward 1


def fit_item_model(
    log: PurchaseLog, lifecycle: ItemLifecycle, rng: np.random.Generator
) -> tuple[ItemChoiceModel, np.ndarray, np.ndarray]:
    """Fit the item model to `log`. Return the model, the tastes (users, topics) and the novelty factors (users,)."""
    estimate = _ItemModelEstimate(log, lifecycle, rng)
    user_count = len(estimate.tastes)
    if log.log_summary.is_single_purchase:
        return estimate.build_model(), estimate.tastes, np.ones(user_count)

    sample_size = int(min(user_count * _MAX_RESIMULATED_LINES / len(log.lines) + 1, _MAX_RESIMULATED_USERS))
    sampled_users = np.sort(rng.permutation(user_count)[:sample_size])
    visit_lines = VisitLines.from_log(log, sampled_users, rng)
    observed = PurchaseStatistics.from_visit_lines(visit_lines, visit_lines.item, len(log.items))
    estimate.initialize_from_counts(observed)
    preference_table = PreferenceTable.allocate(
        estimate.build_model(), estimate.tastes[sampled_users], np.ones(len(sampled_users), np.float32)
    )
    for iteration in range(_ITERATION_COUNT):
        line_items, complement_line_counts = resimulate_items(
            estimate.build_model(), lifecycle, visit_lines, preference_table, iteration
        )
        simulated = PurchaseStatistics.from_visit_lines(visit_lines, line_items, len(log.items))
        step_size = min(1, 5 / (iteration + 1))
        estimate.update_parameters(
            observed, simulated, complement_line_counts * len(log.lines) / len(line_items), step_size
        )
        _update_novelty_factors(
            preference_table.novelty_factor, observed.counts_by_user, simulated.counts_by_user, step_size
        )
    return (
        estimate.build_model(),
        estimate.tastes,
        _impute_novelty_factors(preference_table.novelty_factor, sampled_users, log),
    )


class _ItemModelEstimate:
    """The parameters that the fit adjusts, from which `build_model` derives an `ItemChoiceModel`."""

    def __init__(self, log: PurchaseLog, lifecycle: ItemLifecycle, rng: np.random.Generator) -> None:
        category_count = len(log.log_summary.categories)
        category = log.items["category"].cat.codes.to_numpy(np.int64)
        slot_offsets = np.searchsorted(category, np.arange(category_count + 1))
        topic_weights, self.tastes = fit_topics(log, slot_offsets, rng)
        self._complement_pairs = pairs = find_complement_pairs(log, rng)
        complement_lines = np.bincount(
            pairs.complements.ravel() % len(category), pairs.target_line_counts.ravel(), len(category)
        )
        # For each item, this is the number of lines that habit and taste must generate: its total lines minus the lines
        # in which it is bought as a complement.
        self._non_complement_lines = np.bincount(log.lines["item"]) - complement_lines
        line_counts = count_pairs(log.lines["user"], log.lines["category"], category_count)
        habit_sizes = np.maximum(
            _MIN_CATEGORY_HABIT_SIZE,
            np.round(_TOTAL_HABIT_SIZE * line_counts.sum(axis=0) / line_counts.sum()),
        )
        habit_offsets = np.r_[0, np.cumsum(habit_sizes * (not log.log_summary.is_single_purchase))].astype(
            int
        )
        topic_model = ItemChoiceModel.from_topics(
            slot_offsets, habit_offsets, np.ones(category_count), topic_weights, self.tastes.mean(axis=0)
        )
        self._model = topic_model._replace(
            complements=pairs.complements, complement_odds=pairs.complement_odds
        )
        self._category = category
        self._topic_demand = line_counts.T @ self.tastes  # (categories, topics) lines
        self._occupancy = lifecycle.occupancy
        self._seasonal_availability = lifecycle.occupancy * np.minimum(lifecycle.monthly_factors, 1).mean(
            axis=1, dtype=float
        )
        self._habit_odds = np.zeros(category_count)  # odds that a line comes from habit and not from taste
        # The product of these two factors is an item's habit entry probability.
        self._category_entry_factor = np.full(category_count, 0.3)
        self._item_entry_factor = np.ones(len(category))

    def _sum_by_category(self, item_values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(item_values, self._model.slot_offsets[:-1])

    def initialize_from_counts(self, observed: PurchaseStatistics) -> None:
        """Initialise the habit odds and the items' entry factors from the `observed` repurchases.

        An item's ratio of habit lines to taste lines is proportional to its habit entry probability. The item's entry
        factor is therefore estimated as its repurchases per buyer, relative to the mean of its category.
        """
        repurchases = observed.line_counts - observed.buyer_counts
        repurchases_per_buyer = (self._sum_by_category(repurchases) + 1) / (
            self._sum_by_category(observed.buyer_counts) + 1
        )
        self._item_entry_factor = (
            repurchases / repurchases_per_buyer[self._category] + _PRIOR_BUYER_COUNT
        ) / (observed.buyer_counts + _PRIOR_BUYER_COUNT)
        self._habit_odds = (self._sum_by_category(observed.repeat_counts) + 0.1) / (
            self._sum_by_category(observed.line_counts - observed.repeat_counts) + 0.1
        )

    def build_model(self) -> ItemChoiceModel:
        """Build the model whose steady-state sales, without complements, equal `_non_complement_lines`."""
        model = self._model
        category = self._category
        habit_odds = self._habit_odds
        taste_lines = self._non_complement_lines
        entry_probability = (self._item_entry_factor * self._category_entry_factor[category]).clip(1e-3, 1)
        # An item's lines have three sources: taste, habit, and the replacement of an unavailable habit item by an item
        # sampled by taste. The last two depend on the taste lines, so solve for the taste lines by fixed-point
        # iteration.
        for _ in range(5):
            entering_lines = self._sum_by_category(taste_lines * entry_probability)
            available_lines = self._sum_by_category(
                taste_lines * entry_probability * self._seasonal_availability
            )
            replacement_ratio = habit_odds * (1 - available_lines / entering_lines)
            habit_ratio = (
                (habit_odds * self._sum_by_category(taste_lines) / entering_lines)[category]
                * entry_probability
                * self._seasonal_availability
            )
            taste_lines = self._non_complement_lines / (1 + replacement_ratio[category] + habit_ratio)
        scaled_weights = scale_topics_to_sales(
            model.topic_weights, model.slot_offsets, self._topic_demand, taste_lines
        )
        topic_weights = scaled_weights / self._occupancy[:, None].astype("f4")
        novelty_weight = np.diff(model.habit_offsets).clip(min=1) / habit_odds.clip(min=1e-5)
        return model._replace(
            topic_weights=topic_weights,
            novelty_weight=novelty_weight,
            habit_entry_probability=entry_probability.astype(np.float32),
        )

    def update_parameters(
        self,
        observed: PurchaseStatistics,
        simulated: PurchaseStatistics,
        complement_line_counts: np.ndarray,
        step_size: float,
    ) -> None:
        """Apply one multiplicative update that moves the `simulated` statistics toward the `observed` ones.

        The habit odds are adjusted to match the repeat counts. A category's entry factor is lowered if the simulated
        repeats are less concentrated on individual items than the observed repeats, as measured by `log_repeat_sums`.
        `complement_line_counts` (items, MAX_COMPLEMENTS) contains the simulated line count of each complement pair,
        scaled to the size of the log.
        """

        def compute_category_ratio(observed_values: np.ndarray, simulated_values: np.ndarray) -> np.ndarray:
            return (self._sum_by_category(observed_values) + 3) / (
                self._sum_by_category(simulated_values) + 3
            )

        # Each update is a ratio of counts, with pseudo-counts to limit noise. The exponent is the learning rate of the
        # parameter, and the clipping limits both the step and the parameter's range.
        repeat_ratio = compute_category_ratio(observed.repeat_counts, simulated.repeat_counts)
        non_repeat_ratio = compute_category_ratio(
            observed.line_counts - observed.repeat_counts, simulated.line_counts - simulated.repeat_counts
        )
        odds_multiplier = ((repeat_ratio / non_repeat_ratio) ** (1.5 * step_size)).clip(0.3, 3)
        self._habit_odds = (self._habit_odds * odds_multiplier).clip(1e-5, 1e3)
        log_repeat_ratio = compute_category_ratio(observed.log_repeat_sums, simulated.log_repeat_sums)
        entry_multiplier = ((repeat_ratio / log_repeat_ratio) ** (4 * step_size)).clip(0.6, 1.6)
        self._category_entry_factor = (self._category_entry_factor * entry_multiplier).clip(0.03, 3)
        line_ratio = (observed.line_counts + _PRIOR_LINE_COUNT) / (simulated.line_counts + _PRIOR_LINE_COUNT)
        self._non_complement_lines *= line_ratio ** (0.3 * step_size)
        buyer_ratio = (simulated.buyer_counts + _PRIOR_LINE_COUNT) / (
            observed.buyer_counts + _PRIOR_LINE_COUNT
        )
        self._item_entry_factor *= buyer_ratio ** (0.3 * step_size)
        complement_ratio = (self._complement_pairs.target_line_counts + 5) / (complement_line_counts + 5)
        complement_odds = self._model.complement_odds * complement_ratio ** (step_size / 2)
        self._model = self._model._replace(complement_odds=complement_odds.clip(max=20).astype(np.float32))


def _update_novelty_factors(
    novelty_factors: np.ndarray, observed_counts: np.ndarray, simulated_counts: np.ndarray, step_size: float
) -> None:
    """Update `novelty_factors` in place so that each user's simulated repurchase odds approach the observed odds.

    Both count arrays are `PurchaseStatistics.counts_by_user`.
    """
    log_odds_error = np.diff(np.log((simulated_counts + 1) / (observed_counts + 1)))[:, 0]
    repurchases = (observed_counts[:, 1] + simulated_counts[:, 1]) / 2
    # The mean error over all users is subtracted, because the update of the categories' habit odds corrects it.
    log_odds_error -= np.average(log_odds_error, weights=repurchases + 1e-9)
    log_step = (repurchases * log_odds_error - _PRIOR_REPEAT_COUNT * np.log(novelty_factors)) / (
        repurchases + _PRIOR_REPEAT_COUNT
    )
    novelty_factors[:] = (novelty_factors * np.exp(step_size * log_step)).clip(0.03, 30)


def _impute_novelty_factors(
    sampled_factors: np.ndarray, sampled_users: np.ndarray, log: PurchaseLog
) -> np.ndarray:
    """Return the novelty factors of all users of `log`, given the `sampled_factors` of `sampled_users`.

    A user who was not sampled receives the factor of the most similar sampled user. Similarity is measured by two
    features: the log of the line count, and the number of distinct items per line, which has weight 5.
    """
    if len(sampled_users) == len(log.users):
        return sampled_factors
    from scipy.spatial import KDTree

    user_counts = log.lines.groupby("user")["item"].agg(["size", "nunique"]).to_numpy()
    features = np.c_[np.log(user_counts[:, 0]), 5 * user_counts[:, 1] / user_counts[:, 0]]
    unique_features, unique_indices = np.unique(features[sampled_users], axis=0, return_index=True)
    novelty_factors = sampled_factors[unique_indices][KDTree(unique_features).query(features)[1]]
    novelty_factors[sampled_users] = sampled_factors
    return novelty_factors
