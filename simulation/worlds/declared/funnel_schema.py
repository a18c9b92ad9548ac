"""The schema of a declared world's `funnel` section: the rates of the actions that precede a purchase.

The actions are clicks (item views), collects (additions to a list of favourites) and carts (additions to the cart).
"""

from typing import Annotated, Self

from pydantic import model_validator

from footfall.simulation.config.validators import ConfigModel, FieldError, require_range

# The maximum mean number of clicks, collects or carts per visit. The limit bounds memory use, because the space that
# the event buffer reserves for each visit is proportional to the mean.
_MAX_ACTIONS_PER_VISIT = 1_000

ActionsPerLineField = Annotated[float, require_range(0, 10_000, integer=False)]
LineFractionField = Annotated[float, require_range(0, 1, integer=False)]


class FunnelSpec(ConfigModel):
    """The rates of browsing visits, clicks, collects and cart additions, relative to purchases."""

    # The number of visits without a purchase per visit with a purchase.
    browsing: Annotated[float, require_range(0, 1_000, integer=False)] = 0.0
    # The mean number of each action per purchased line.
    clicks: ActionsPerLineField = 0.0
    collects: ActionsPerLineField = 0.0
    carts: ActionsPerLineField = 0.0
    # The fractions of purchased lines that were added to the cart in the same visit, and in an earlier visit.
    carted_at_once: LineFractionField = 0.0
    from_cart: LineFractionField = 0.0

    @model_validator(mode="after")
    def _check_cart_fractions(self) -> Self:
        if (carted_fraction := self.carted_at_once + self.from_cart) > min(self.carts, 1) + 1e-9:
            limit = "1" if carted_fraction > 1 else f"carts ({self.carts:g})"
            hint = "Reduce one of them." if carted_fraction > 1 else "Reduce one of them, or increase carts."
            raise FieldError(
                f"carted_at_once and from_cart must sum to at most {limit}, got {carted_fraction:g}. {hint}"
            )
        return self

    def check_actions_per_visit(self, lines_per_visit: float) -> None:
        """Raise `FieldError` if the mean count of an action per visit exceeds `_MAX_ACTIONS_PER_VISIT`.

        `lines_per_visit` is the mean number of purchased lines in a visit that has a purchase.
        """
        for key in ("clicks", "collects", "carts"):
            actions_per_visit = getattr(self, key) * lines_per_visit / (1 + self.browsing)
            if actions_per_visit > _MAX_ACTIONS_PER_VISIT:
                problem = (
                    f"results in {actions_per_visit:,.0f} per visit; the limit is {_MAX_ACTIONS_PER_VISIT:,}."
                )
                raise FieldError(f"{problem} Reduce {key}, or increase browsing.", "funnel", key)

    @property
    def step_rates(self) -> dict[str, float]:
        """The rates in the format of `LogSummary.funnel_rates`; empty if all rates are 0."""
        rates = {key.removesuffix("s"): value for key, value in self if key != "browsing"}
        return {"visits": 1 + self.browsing, **rates} if any(dict(self).values()) else {}
