"""The funnel model, which converts a log's rates of pre-purchase events into the probabilities used in a visit.

The events are clicks, collects (adding an item to a wish list) and carts (adding an item to the cart).
"""

from typing import NamedTuple

from footfall.datasets.logs.summary import LogSummary


class FunnelModel(NamedTuple):
    """The parameters of the steps before a purchase. The defaults describe a world without a funnel."""

    # Ratio of browsing visits, in which no purchase is planned, to visits with a purchase plan.
    browsing_visit_ratio: float = 0.0
    # Mean number of item views in any visit; 0 if visits log no clicks, collects or carts.
    views_per_visit: float = 0.0
    # Probabilities that a view is logged as a click, a collect and a cart.
    click_probability: float = 0.0
    collect_probability: float = 0.0
    cart_probability: float = 0.0
    # Probabilities that a purchased line logs a click, and a cart, in the visit of the purchase.
    same_visit_click_probability: float = 0.0
    same_visit_cart_probability: float = 0.0
    # Probability that a planned line comes from the cart, if the cart contains an item of the line's category.
    from_cart_probability: float = 0.0
    # Probability that an item accepted from a slate is bought immediately.
    conversion_probability: float = 1.0

    @classmethod
    def from_log_summary(cls, log_summary: LogSummary) -> "FunnelModel":
        """Derive the parameters from `log_summary.funnel_rates`, which are measured in a log or declared."""
        if not (rates := log_summary.funnel_rates):
            return cls()
        visits_per_purchase_visit = max(rates["visits"], 1.0)
        from_cart_probability = rates["from_cart"]
        # These are the mean clicks and carts per line that are attributed to the purchase itself. The remaining events
        # are attributed to item views.
        purchase_clicks = min(rates["click"], 1.0)
        purchase_carts = min(rates["carted_at_once"], rates["cart"])
        view_event_rates = rates["click"] - purchase_clicks, rates["collect"], rates["cart"] - purchase_carts
        # The last argument keeps `views_per_line` positive if purchases log any click or cart. A value of 0 is reserved
        # for a world that logs no funnel events.
        views_per_line = max(*view_event_rates, 1e-9 * (purchase_clicks + purchase_carts))
        counts = log_summary.counts
        views_per_visit = views_per_line * counts["lines"] / counts["visits"] / visits_per_purchase_visit
        same_visit_cart_probability = min(purchase_carts / max(1 - from_cart_probability, 1e-9), 1)
        click_probability, collect_probability, cart_probability = (
            rate / (views_per_line or 1) for rate in view_event_rates
        )
        return cls(
            browsing_visit_ratio=float(visits_per_purchase_visit - 1),
            views_per_visit=float(views_per_visit),
            click_probability=float(click_probability),
            collect_probability=float(collect_probability),
            cart_probability=float(cart_probability),
            same_visit_click_probability=float(purchase_clicks),
            same_visit_cart_probability=float(same_visit_cart_probability),
            from_cart_probability=float(from_cart_probability),
            conversion_probability=float(1 / (1 + views_per_line)),
        )
