"""`MetricCollector`, which calls the built-in measures of one run in the required order and merges their series."""

from pkgutil import resolve_name

from footfall.simulation.market.model import Market
from footfall.simulation.measures.base import BuiltinMeasure, MeasureContext
from footfall.simulation.measures.panel import PanelState
from footfall.simulation.measures.reference_data import ReferenceData
from footfall.simulation.measures.series import DAYS_PER_WEEK, MetricSeries
from footfall.simulation.results.metric_registry import (
    MEASURES,
    get_counterfactual_metrics,
    get_metric_specs,
    read_measure_specs,
)


class MetricCollector:
    """The collector of the built-in metrics for the next `day_count` days of `market`, whose time must be midnight.

    Call `on_day_end` after each step of the market, and `get_series` after the last day. With `is_counterfactual`,
    `get_series` returns only the metrics whose spec sets `in_counterfactual`, and omits the values of the segments.
    """

    def __init__(
        self, market: Market, day_count: int, reference_data: ReferenceData, is_counterfactual: bool = False
    ) -> None:
        self._market = market
        self._is_counterfactual = is_counterfactual
        self._panel_state = PanelState(market, reference_data.panel)
        context = MeasureContext(market, day_count, reference_data, self._panel_state)
        self._measures: list[BuiltinMeasure] = [
            resolve_name(class_path)(context)
            for class_path in MEASURES.values()
            if not is_counterfactual
            or any(spec.in_counterfactual for spec in read_measure_specs(class_path).values())
        ]
        self._day_count = day_count
        self._start_day(0)

    def on_day_end(self, day_index: int) -> None:
        """Update all measures with the day that has just ended, and prepare them for the next day."""
        for measure in self._measures:
            measure.on_day_end(day_index, self._market.yesterday)
        self._panel_state.update_users(day_index + 1)
        if (day_index + 1) % DAYS_PER_WEEK == 0:
            for measure in self._measures:
                measure.on_week_end(day_index)
        if day_index + 1 < self._day_count:
            self._start_day(day_index + 1)

    def _start_day(self, day_index: int) -> None:
        for measure in self._measures:
            measure.on_day_start(day_index)

    def get_series(self) -> MetricSeries:
        series: MetricSeries = {}
        for measure in self._measures:
            series |= measure.get_series(series)
        if undeclared_names := series.keys() - get_metric_specs().keys():
            raise LookupError(f"The metrics {sorted(undeclared_names)} are missing from METRIC_SPECS.")
        if self._is_counterfactual:
            metric_names = get_counterfactual_metrics()
            return {name: values[:, :1] for name, values in series.items() if name in metric_names}
        return series
