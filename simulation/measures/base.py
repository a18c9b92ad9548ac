"""The base class of the built-in measures, and `MeasureContext`, from which they are created."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from footfall.simulation.market.model import Market
from footfall.simulation.measures.panel import PanelState
from footfall.simulation.measures.reference_data import ReferenceData
from footfall.simulation.measures.series import MetricSeries
from footfall.simulation.plugins.measure import Day


class MeasureContext(NamedTuple):
    """The inputs that all measures of one run share."""

    market: Market
    day_count: int  # length of the run, which starts at the market's current time (a midnight)
    reference_data: ReferenceData
    panel_state: PanelState  # updated after `on_day_end`, and before `on_week_end` and `on_day_start`


class BuiltinMeasure(ABC):
    """The base class of the built-in measures. An instance measures one run, and must not modify the market.

    The module of each subclass declares its metrics in `METRIC_SPECS`. The first day of the run has the `day_index` 0,
    and weeks are counted from that day.
    """

    @abstractmethod
    def __init__(self, context: MeasureContext) -> None: ...

    def on_day_start(self, day_index: int) -> None:  # noqa: B027
        """Prepare for the day that is about to start. The default does nothing."""

    @abstractmethod
    def on_day_end(self, day_index: int, day: Day) -> None:
        """Measure `day`, which has just ended."""

    def on_week_end(self, day_index: int) -> None:  # noqa: B027
        """Measure the week that ends with day `day_index`. The default does nothing."""

    @abstractmethod
    def get_series(self, previous_series: MetricSeries) -> MetricSeries:
        """Return this measure's series. This method is called after the last day.

        `previous_series` contains the series of the measures that precede this one in `MEASURES`. In a counterfactual
        run, a measure is created only if the spec of at least one of its metrics sets `in_counterfactual`.
        """
