"""The registry of the built-in measures, and the specifications of their metrics. docs/measures.md has the formulas.

To add a measure, create a module in simulation/measures with a subclass of `BuiltinMeasure` and a dictionary
`METRIC_SPECS`, which maps each metric's name to a `MetricSpec`. Register the class in `MEASURES`.

Scenario validation and reports need the specifications, but importing a measure would import numba and Mesa, which
takes seconds. `METRIC_SPECS` is therefore read from the module's source code, and may contain only literals,
`MetricSpec` and the three direction constants.
"""

from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from footfall.simulation.results.static_constants import read_constant

# Maps each measure's name to "module:class". Measures are called, and their metrics are stored, in this order.
MEASURES = {
    "sales": "footfall.simulation.measures.sales:SalesMetrics",
    "concentration": "footfall.simulation.measures.concentration:ConcentrationMetrics",
    "slate-quality": "footfall.simulation.measures.slate_quality:SlateQualitySampler",
    "diversity": "footfall.simulation.measures.diversity:DiversityMetrics",
}

HIGHER_IS_BETTER = 1
NO_DIRECTION = 0
LOWER_IS_BETTER = -1

# If a shopper buys an item within this many days after a word-of-mouth referral for that item, the purchase is
# attributed to the referral.
REFERRAL_WINDOW_DAYS = 14

ReportGroup = Literal["Sales", "Customers", "Slates", "Catalogue", "Custom measures"]  # in the report's order
ScaleBasis = Literal["money", "lines", "visits", "customers"]


class MetricSpec(NamedTuple):
    """How a metric is recorded, aggregated and presented."""

    title: str
    description: str
    unit: str  # The report replaces "money" with the world's currency. The unit "share" is a fraction from 0 to 1.
    report_group: ReportGroup  # the section of the report that has the metric's table
    direction: int = NO_DIRECTION  # HIGHER_IS_BETTER, LOWER_IS_BETTER or NO_DIRECTION
    # How daily values are aggregated over a date range.
    # "mean": the unweighted mean.
    # "pooled": the mean weighted by the metric named in `denominator`. It equals total numerator / total denominator.
    # "last": the latest value.
    aggregation: Literal["mean", "pooled", "last"] = "mean"
    denominator: str | None = None
    is_weekly: bool = False  # A weekly metric has a value only on every seventh day of the run.
    # With `output.scale: shop`, the metric is scaled from the simulated population to the full shop. This field names
    # the quantity that determines the scale factor. It is None for a metric that is not proportional to the population
    # size, such as a rate or a count of distinct items.
    scale_basis: ScaleBasis | None = None
    in_counterfactual: bool = False  # whether counterfactual runs, which omit shocks, also record the metric


_SPEC_NAMESPACE = {
    "MetricSpec": MetricSpec,
    "HIGHER_IS_BETTER": HIGHER_IS_BETTER,
    "NO_DIRECTION": NO_DIRECTION,
    "LOWER_IS_BETTER": LOWER_IS_BETTER,
}

# No measure records these metrics. The analysis that compares segments computes each one by dividing a recorded total
# by the metric "members", which is the number of customers.
_PER_SHOPPER_SPECS = {
    "revenue_per_shopper": MetricSpec(
        "Revenue per shopper",
        "revenue divided by the number of members",
        unit="money per day",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="members",
    ),
    "purchases_per_shopper": MetricSpec(
        "Purchases per shopper",
        "purchases divided by the number of members",
        unit="number per day",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="members",
    ),
    "visits_per_shopper": MetricSpec(
        "Visits per shopper",
        "visits divided by the number of members",
        unit="number per day",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="members",
    ),
}

# The concentration measure records these metrics, but summary.json lists them among the sales metrics.
# `_merge_specs` therefore moves them directly before `click_rate`.
_ITEM_COUNT_METRICS = ("items_sold", "items_shown")


@cache
def read_measure_specs(class_path: str) -> Mapping[str, MetricSpec]:
    """Return the `METRIC_SPECS` of the measure at `class_path`, which is a value of `MEASURES`."""
    module_name, _, _ = class_path.partition(":")
    return read_constant(module_name, "METRIC_SPECS", _SPEC_NAMESPACE)


def get_metric_specs() -> Mapping[str, MetricSpec]:
    """Return a mapping from the name of each built-in metric to its specification."""
    return _merge_specs(*MEASURES.values())


def get_metric_spec(name: str) -> MetricSpec:
    """Return the specification of the metric `name`.

    A custom metric gets a default specification: its daily values are averaged, and it has no preferred direction.
    """
    return get_metric_specs().get(name) or MetricSpec(
        name, "", "in the unit of the custom measure", "Custom measures"
    )


def get_counterfactual_metrics() -> list[str]:
    """Return the names of the metrics that a counterfactual run records."""
    return [name for name, spec in get_metric_specs().items() if spec.in_counterfactual]


@cache
def _merge_specs(*class_paths: str) -> Mapping[str, MetricSpec]:
    specs: dict[str, MetricSpec] = {}
    for measure_specs in (*map(read_measure_specs, class_paths), _PER_SHOPPER_SPECS):
        if duplicate_names := specs.keys() & measure_specs.keys():
            raise ValueError(
                f"Metric names must be unique, but {sorted(duplicate_names)} are declared twice."
            )
        specs |= measure_specs
    names = [name for name in specs if name not in _ITEM_COUNT_METRICS]
    index = names.index("click_rate")
    return {name: specs[name] for name in (*names[:index], *_ITEM_COUNT_METRICS, *names[index:])}
