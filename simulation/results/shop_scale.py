"""Factors that scale simulated totals to the size of the shop in the log, for the setting `output.scale: shop`."""

from footfall.datasets.logs.summary import LogSummary
from footfall.simulation.results.metric_registry import get_metric_specs


def compute_shop_scale_factors(log_summary: LogSummary, shopper_count: int) -> dict[str, float]:
    """Return a mapping from metric name to scale factor, for the metrics that have a `scale_basis`.

    A factor converts a total over `shopper_count` simulated shoppers to a total for the entire shop. The entire shop
    includes the log's customers and its guests, who are buyers without a user id. For the basis "customers", guests
    are excluded.
    """
    customer_factor = log_summary.counts["users"] / shopper_count
    customer_totals = {**log_summary.counts, "money": log_summary.total_spend}
    factor_by_basis = {
        basis: customer_factor * (1 + log_summary.guest_totals.get(basis, 0) / (customer_totals[basis] or 1))
        for basis in ("money", "lines", "visits")
    }
    factor_by_basis["customers"] = customer_factor
    return {
        name: factor
        for basis, factor in factor_by_basis.items()
        for name, spec in get_metric_specs().items()
        if spec.scale_basis == basis
    }
