"""The parameters of how shoppers respond to slates and shocks.

A slate is a list of recommended items, and a shock is an external change such as a price rise. These parameters cannot
be estimated from a purchase log, so each one is an assumption with a range. The names are scenario keys, and the report
displays the descriptions.
"""

from typing import NamedTuple


class Assumption(NamedTuple):
    """A parameter that each replicate samples uniformly from `low` to `high`. The central value is the midpoint."""

    low: float
    high: float
    maximum: float  # the largest value that a scenario can set; the minimum is always 0
    description: str


# An item's appeal to a shopper is a weighted sum of these components. The weights are normalised to sum to one. "own"
# is the scenario's custom `ResponsePart`.
APPEAL_COMPONENTS = ("prior", "learned", "spontaneous", "imperative", "own")

ASSUMPTIONS = {
    "attention": Assumption(0.3, 0.9, 1, "probability that the first item of a slate is seen"),
    "position_bias": Assumption(
        0.5, 1.5, 10, "exponent by which the probability of being seen decreases with slate position"
    ),
    "take": Assumption(0.05, 0.35, 1, "probability that a seen, unplanned item with appeal 1 is accepted"),
    "prior": Assumption(0, 0.04, 1, "appeal weight of the similarity between taste and item"),
    "learned": Assumption(0.87, 0.87, 1, "appeal weight of the item model fitted to the log"),
    "spontaneous": Assumption(0, 0.02, 1, "appeal weight of uniform random noise"),
    "imperative": Assumption(0, 0.2, 1, "appeal weight of advertising, coupons and word of mouth"),
    "own": Assumption(0, 0, 1, "appeal weight of the scenario's custom component"),
    "pickiness": Assumption(
        0.001, 0.005, 1, "an item's expected fraction of a visit's lines at which its learned appeal is 0.5"
    ),
    "replacement": Assumption(
        0.3, 0.7, 1, "probability that an accepted item replaces a planned line of its category"
    ),
    "displacement": Assumption(
        0.2, 0.8, 1, "probability that an added line cancels a later line of its category"
    ),
    "budget": Assumption(
        0, 0.3, 1, "fraction of the cost of non-displacing added lines that is saved on later lines"
    ),
    "distraction": Assumption(
        0.0005, 0.0035, 1, "probability of dropping a planned line, per unappealing item seen"
    ),
    "boredom": Assumption(
        0, 0.2, 1, "fraction of appeal that an item loses for each recent time it was seen and skipped"
    ),
    "elasticity": Assumption(0.5, 2, 10, "exponent by which demand decreases with price"),
    "income_elasticity": Assumption(
        0.3, 1.1, 10, "exponent by which demand increases with a shock's economy factor"
    ),
    "rivalry": Assumption(
        0.1, 0.5, 10, "exponent by which traffic decreases with a shock's competition factor"
    ),
    "advertising_lift": Assumption(
        0.1, 0.5, 10, "relative increase in demand at a shock's maximum advertising"
    ),
    "habit_carryover": Assumption(0, 1, 1, "probability that a prompted purchase enters the habit"),
    "taste_carryover": Assumption(
        0, 0.04, 1, "fraction by which a prompted purchase moves taste toward the item"
    ),
    "visit_carryover": Assumption(
        0, 0.02, 0.5, "expected number of later visits caused by a visit with a prompted purchase"
    ),
    "carryover_days": Assumption(
        15, 75, 3650, "days in which satisfaction and the carry-over to taste and visits decay to 1/e"
    ),
    "taste_drift": Assumption(
        0, 0, 1, "fraction by which taste moves toward a random topic, once per carryover_days"
    ),
    "expectation": Assumption(0.1, 0.4, 1, "mean appeal of a slate that corresponds to neutral satisfaction"),
    "loyalty": Assumption(
        0, 0.06, 1, "fraction of visits gained at maximum satisfaction and lost at minimum satisfaction"
    ),
    "leaving": Assumption(0, 0.001, 1, "probability of churning after a visit at minimum satisfaction"),
    "retention": Assumption(
        0, 0.2, 1, "probability that a shopper who would churn is retained at maximum satisfaction"
    ),
    "word_of_mouth": Assumption(
        0.01, 0.09, 1, "probability that a network neighbour receives a referral for a day's purchase"
    ),
}
