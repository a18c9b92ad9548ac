"""The recorder of the metrics of the built-in measures and of the scenario's custom measures."""

from datetime import date
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd

from footfall.core.errors import InputError, wrap_plugin_error
from footfall.simulation.measures.collector import MetricCollector
from footfall.simulation.measures.series import convert_rows_to_frame, convert_series_to_frame
from footfall.simulation.plugins.loader import create_instance, load_class
from footfall.simulation.plugins.measure import Day, Measure
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.results.file_names import METRICS_FILE, SEGMENTS_FILE, SHOCKS_FILE
from footfall.simulation.results.metric_registry import get_metric_specs
from footfall.simulation.results.shop_scale import compute_shop_scale_factors
from footfall.simulation.results.tables import ResultTables


class MetricRecorder(Recorder):
    """The recorder of one run's metrics, for the whole population and by segment.

    A counterfactual run records neither custom measures nor segments, and its table is stored in `SHOCKS_FILE`.
    """

    output_files = (METRICS_FILE, SEGMENTS_FILE, SHOCKS_FILE)

    def __init__(self, run: RunContext) -> None:
        self._run = run
        scenario = run.plan.scenario
        self._collector = MetricCollector(
            run.market, scenario.days, run.reference_data, run.is_counterfactual
        )
        self._custom_measures: list[Measure] = [
            create_instance(load_class(config.kind, Measure, run.plan.plugin_sources), config.params)
            for config in scenario.measures
            if not run.is_counterfactual
        ]
        self._custom_rows: list[tuple[date, str, float]] = []

    @classmethod
    def create(cls, run: RunContext) -> Self:
        return cls(run)

    def on_day_end(self, day_index: int, day: Day) -> None:
        self._collector.on_day_end(day_index)
        custom_values = _evaluate_custom_measures(self._custom_measures, day)
        self._custom_rows += [(day.date, name, value) for name, value in custom_values.items()]

    def get_tables(self) -> ResultTables:
        run = self._run
        start_date = run.plan.start_date
        series = self._collector.get_series()
        scale_factors = (
            compute_shop_scale_factors(run.world.log_summary, run.plan.shopper_count)
            if run.plan.scenario.output.scale == "shop"
            else {}
        )
        metrics = convert_series_to_frame(series, start_date, scale_factors)
        if run.is_counterfactual:
            return {SHOCKS_FILE: metrics}
        if self._custom_rows:
            metrics = pd.concat([metrics, convert_rows_to_frame(self._custom_rows)])
            metrics = metrics.sort_values("date", kind="stable", ignore_index=True)
        tables = {METRICS_FILE: metrics}
        if run.market.segments:
            tables[SEGMENTS_FILE] = convert_series_to_frame(
                series, start_date, scale_factors, run.market.segments
            )
        return tables


def _evaluate_custom_measures(measures: list[Measure], day: Day) -> dict[str, float]:
    """Call each of `measures` on `day`, validate the results, and return a mapping from metric name to value."""
    values: dict[str, float] = {}
    for measure in measures:
        try:
            result = measure.measure(day)
            if not hasattr(result, "items"):
                raise InputError(
                    "measure must return a mapping from metric names to values, such as {'my_metric': 1.0}, "
                    f"got {result!r}."
                )
            for name, value in result.items():
                if not isinstance(name, str) or not isinstance(value, Real | np.bool_) or np.isinf(value):
                    raise InputError(
                        "a metric must have a string name and a finite number or NaN as its value, "
                        f"got {name!r}: {value!r}."
                    )
                if name in values or name in get_metric_specs():
                    raise InputError(f"a metric named '{name}' already exists. Use a different name.")
                values[name] = float(value)
        except (Exception, SystemExit) as error:
            raise wrap_plugin_error(f"The measure {type(measure).__name__} on {day.date}", error) from error
    return values
