"""Tests that adding a built-in measure, recorder or recommender requires only one module and one registry entry."""

import subprocess
import sys

import pandas as pd
import pytest

import footfall
from footfall.models.recommenders import RECOMMENDERS
from footfall.simulation.recorders import RECORDERS
from footfall.simulation.results.metric_registry import MEASURES, get_metric_specs

MEASURE_SOURCE = """
import numpy as np

from footfall.agents.state.event_batch import BUY
from footfall.core.jit.decorators import kernel
from footfall.simulation.measures.base import BuiltinMeasure
from footfall.simulation.results.metric_registry import HIGHER_IS_BETTER, MetricSpec

METRIC_SPECS = {
    "lines_sold": MetricSpec(
        "Lines sold",
        "number of purchased lines, counted by a new measure",
        unit="number per day",
        report_group="Catalogue",
        direction=HIGHER_IS_BETTER,
        scale_basis="lines",
        in_counterfactual=True,
    ),
}


class LineCountMeasure(BuiltinMeasure):
    def __init__(self, context):
        self._counts = np.zeros((context.day_count, 1))

    def on_day_end(self, day_index, day):
        self._counts[day_index] = count_purchases(day._events.lines)

    def get_series(self, previous_series):
        return {"lines_sold": self._counts}


@kernel
def count_purchases(lines):
    count = 0
    for line in lines:
        count += line["action"] == BUY
    return count
"""

RECORDER_SOURCE = """
import pandas as pd

from footfall.simulation.recorders.base import Recorder


class VisitCountRecorder(Recorder):
    output_files = ("visit-counts.parquet",)

    def __init__(self):
        self._counts = []

    @classmethod
    def create(cls, run):
        return cls()

    def on_day_end(self, day_index, day):
        self._counts.append(len(day.visits))

    def get_tables(self):
        return {"visit-counts.parquet": pd.DataFrame({"visits": self._counts})}
"""

RECOMMENDER_SOURCE = """
import numpy as np

from footfall.models.recommenders.base import Recommender


class FirstItemsRecommender(Recommender):
    def recommend(self, request):
        return np.tile(np.arange(request.k), (len(request), 1))
"""


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    """Return a function that creates an importable module in `tmp_path`."""
    module_names = []

    def write_module(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        module_names.append(name)

    yield write_module
    for name in module_names:
        sys.modules.pop(name, None)


def get_metric_values(table, metric):
    return table.loc[table["metric"] == metric, "value"].tolist()


@pytest.mark.report
def test_registered_measure_appears_in_all_outputs(add_module, monkeypatch, run_study):
    add_module("line_count", MEASURE_SOURCE)
    monkeypatch.setitem(MEASURES, "line-count", "line_count:LineCountMeasure")

    study = run_study(
        recommenders=["none", "popular"],
        shocks=[{"start": "2021-03-03", "days": 2, "traffic": 0.5}],
        output={"scale": "shop"},
        verdict={"metrics": ["lines_sold"]},
    )

    assert study.summary["scale"]["lines_sold"] != 1
    for table in (study.metrics, pd.read_parquet(study.folder / "shocks.parquet")):
        assert sum(get_metric_values(table, "lines_sold")) > 0
        assert get_metric_values(table, "lines_sold") == get_metric_values(table, "purchases")
    assert "lines_sold" in set(study.comparisons["metric"])
    report_html = study.report.read_text("utf-8")
    # "Gini of slates" is the last existing table in the report group "Catalogue". The new table must follow it.
    assert "counted by a new measure" in report_html.partition("Gini of slates")[2]
    assert "Custom measures" not in report_html


def test_metric_specs_are_read_without_importing_measures(add_module, tmp_path):
    add_module("line_count", MEASURE_SOURCE)
    code = (
        f"import sys; sys.path.append({str(tmp_path)!r})\n"
        "from footfall.simulation.results.metric_registry import MEASURES, get_metric_spec\n"
        "MEASURES['line-count'] = 'line_count:LineCountMeasure'\n"
        "print(get_metric_spec('lines_sold').title, sorted({'mesa', 'numba', 'numpy'} & set(sys.modules)))"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "Lines sold []"


def test_duplicate_metric_name_is_rejected(add_module, monkeypatch):
    add_module("duplicate_metric", MEASURE_SOURCE.replace("lines_sold", "revenue"))
    monkeypatch.setitem(MEASURES, "duplicate", "duplicate_metric:LineCountMeasure")

    with pytest.raises(ValueError, match=r"revenue.*declared twice"):
        get_metric_specs()


def test_registered_recorder_writes_table_that_rerun_accepts(add_module, monkeypatch, scenario, tmp_path):
    add_module("visit_count", RECORDER_SOURCE)
    monkeypatch.setitem(RECORDERS, "visit-count", "visit_count:VisitCountRecorder")
    scenario |= {"recommenders": ["none", "popular"]}
    output_directory = tmp_path / "study"

    footfall.run(scenario, output_directory, jobs=1, threads=1)
    study = footfall.run(scenario, output_directory, jobs=1, threads=1)

    table = pd.read_parquet(output_directory / "visit-counts.parquet")
    assert list(table.columns) == ["recommender", "replicate", "visits"]
    assert table["visits"].tolist() == get_metric_values(study.metrics, "visits")

    monkeypatch.delitem(RECORDERS, "visit-count")
    with pytest.raises(footfall.InputError, match=r"visit-counts\.parquet in addition"):
        footfall.run(scenario, output_directory, jobs=1, threads=1)


def test_registered_recommender_serves_an_arm(add_module, monkeypatch, run_study):
    add_module("first_items", RECOMMENDER_SOURCE)
    monkeypatch.setitem(RECOMMENDERS, "first-items", "first_items:FirstItemsRecommender")

    study = run_study(recommenders=["first-items"], slate=3)

    assert set(get_metric_values(study.metrics, "items_shown")) == {3}
