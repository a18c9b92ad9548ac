"""Tests of the HTML report and its charts, on synthetic study directories with known results."""

import base64
import io
import json
import re
from html import unescape
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from fontTools.ttLib import TTFont

import footfall
from footfall.analysis import charts
from footfall.analysis.report.writer import write_report
from footfall.analysis.statistics.paired_comparison import compare_arms, to_records
from footfall.analysis.statistics.verdicts import compute_verdict
from footfall.core.errors import InputError
from footfall.simulation.config.designs import VerdictConfig

# These names contain non-Latin characters, or characters with a special meaning in HTML, Matplotlib or Jinja.
SPECIAL_NAMES = [
    "<script>alert(1)</script>",
    "\"a\" & 'b'",
    r"$\x$ or $5",
    "_hidden",
    "Лучший",
    "推荐",
    "{{ 7 }}",
]


def make_metrics(arms=("none", "als"), day_count=21, replicate_count=3, metric_names=("revenue",)):
    """Return a metrics table in which the first arm has the value 700 on weekdays and 1400 at weekends.

    The values of the arm at index i in `arms` are i% higher than those of the first arm.
    """
    levels = {
        "metric": metric_names,
        "recommender": arms,
        "replicate": range(replicate_count),
        "date": pd.date_range("2018-03-01", periods=day_count),
    }
    metrics = pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(index=False)
    arm_factors = 1 + 0.01 * pd.factorize(metrics.recommender)[0]
    return metrics.assign(value=np.where(metrics.date.dt.day_of_week > 4, 1400, 700) * arm_factors)


def write_study_files(directory, metrics, **summary_overrides):
    """Write metrics.parquet, summary.json and scenario.yaml to `directory`, and return `directory`."""
    arms = list(metrics.recommender.unique())
    replicate_count = metrics.replicate.nunique()
    sampled_values = [0.25, 0.5, 0.75][:replicate_count]
    summary = {
        "format": "footfall-study",
        "version": 1,
        "name": "A synthetic study",
        "world": "grocery",
        "currency": "USD",
        "start": "2018-03-01",
        "days": metrics.date.nunique(),
        "shoppers": 2469,
        "replicates": replicate_count,
        "seed": 1,
        "baseline": arms[0],
        "recommenders": arms,
        "not_repeatable": [],
        "shocks": [{"label": "Spring sale", "start": "2018-03-08", "days": 3}],
        "metrics": {"revenue": "Money spent."},
        "fitted": [{"name": "timing", "meaning": "When shoppers visit."}],
        "assumed": [
            {"name": "carry_over", "meaning": "Habit.", "low": 0, "high": 1, "values": sampled_values}
        ],
        "comparisons": json.loads(compare_arms(metrics, arms[0]).to_json(orient="records")),
        "versions": {"footfall": "0.1.0"},
        "timings": {"run": 1.5},
    }
    metrics.to_parquet(directory / "metrics.parquet")
    (directory / "summary.json").write_text(json.dumps(summary | summary_overrides))
    (directory / "scenario.yaml").write_text("world: grocery  # <b>verbatim</b>\n")
    return directory


def make_study(directory, metrics, **summary_overrides):
    return footfall.Study(write_study_files(directory, metrics, **summary_overrides))


class ParsedReport(HTMLParser):
    """Writes the report of `study_directory`, and collects its tag names, attributes and text."""

    def __init__(self, study_directory):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.text_nodes = []
        self.html = write_report(study_directory).read_text(encoding="utf-8")
        self.feed(self.html)
        self.text = " ".join(" ".join(self.text_nodes).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if not self.cdata_elem:  # `cdata_elem` is set within <script> and <style> elements.
            self.text_nodes.append(data)


@pytest.fixture(autouse=True)
def reduce_chart_resolution(monkeypatch):
    monkeypatch.setattr("footfall.analysis.charts.figure.DPI", 30)


@pytest.fixture
def axes_by_title(monkeypatch):
    """Return a dictionary that is filled with the axes of each chart, keyed by title, when a report is written.

    The fixture also disables the rendering of charts, which is slow.
    """
    captured_axes = {}

    def capture_axes(chart, name):
        captured_axes[chart.title] = chart.axes[0]
        return ""

    monkeypatch.setattr(charts, "render_svg", capture_axes)
    monkeypatch.setattr(charts, "save_chart_files", lambda *args: None)
    return captured_axes


def test_report_is_self_contained_and_describes_study(tmp_path):
    charts_directory = tmp_path / "charts"
    charts_directory.mkdir()
    for file_name in ("09-stale.png", "custom.png"):
        (charts_directory / file_name).touch()
    report = ParsedReport(write_study_files(tmp_path, make_metrics(), not_repeatable=["als"]))
    for expected_text in (
        "1 Mar 2018 to 21 Mar 2018",
        "als 909 +1.00%",
        "Spring sale (8 Mar 2018 to 10 Mar 2018)",
        "USD per day",
        "not corrected for multiple comparisons",
        "When shoppers visit.",
        "may favour recommenders that resemble its own shopper model",
        "0.250; 0.500",
        "not repeatable, so their results may differ between runs: als",
        "footfall run scenario.yaml --out DIR",
        "<b>verbatim</b>",
    ):
        assert expected_text in report.text
    assert "includes zero" not in report.text
    assert report.text.index("“als” wins on revenue") < report.text.index("Paired differences")

    assert not re.search(r"https?:|url\((?!#)|@import", report.html)
    urls = [value for name, value in report.attributes if name.endswith(("href", "src"))]
    assert all(url.startswith(("#", "data:")) for url in urls)
    element_ids = [value for name, value in report.attributes if name == "id"]
    assert len(element_ids) == len(set(element_ids))
    link_targets = {value[1:] for name, value in report.attributes if name == "href" and value[0] == "#"}
    assert link_targets <= set(element_ids)

    expected_stems = ["01-revenue", "02-revenue-usd-per-day", "03-revenue-difference-from-none"]
    assert {path.name for path in charts_directory.iterdir()} == {
        "custom.png",
        *(f"{stem}.{extension}" for stem in expected_stems for extension in ("png", "pdf")),
    }


def test_charts_neither_use_nor_modify_global_matplotlib_settings(tmp_path):
    study = make_study(tmp_path, make_metrics())
    expected_svg = charts.render_svg(study.plot_over_time(), "a")
    with matplotlib.rc_context({"font.size": 30, "svg.fonttype": "path", "timezone": "America/Denver"}):
        assert charts.render_svg(study.plot_over_time(), "a") == expected_svg
        assert (matplotlib.rcParams["font.size"], matplotlib.rcParams["svg.fonttype"]) == (30, "path")


def test_report_escapes_names_and_embeds_cjk_font_subset(tmp_path, axes_by_title):
    shocks = [{"label": "<img src=x>", "start": "2018-03-02", "days": 1}]
    metrics = make_metrics(["none", *SPECIAL_NAMES], metric_names=["revenue", "<u>指标"])
    write_study_files(tmp_path, metrics, name=SPECIAL_NAMES[0], currency="<u>元", shocks=shocks)
    report = ParsedReport(tmp_path)
    assert not report.tags & {"img", "u"}
    assert SPECIAL_NAMES[0] not in report.html
    assert all(name in report.text for name in SPECIAL_NAMES)
    font_bytes = base64.b64decode(re.search(r"font/otf;base64,([^)]*)", report.html)[1])
    assert set(map(chr, TTFont(io.BytesIO(font_bytes)).getBestCmap())) == set("推荐指标元")


def test_names_appear_verbatim_in_charts_and_chart_files(tmp_path):
    study = make_study(tmp_path, make_metrics(["none", *SPECIAL_NAMES]))
    chart = study.plot_differences()
    svg_labels = re.findall(r"<text[^>]*>(.*?)</text>", charts.render_svg(chart, "a"))
    assert set(SPECIAL_NAMES) <= set(map(unescape, svg_labels))
    # `savefig` runs without Footfall's chart style. A missing glyph would cause a warning, and pytest converts warnings
    # to errors.
    chart.savefig(tmp_path / "custom.png", dpi=30)
    charts.save_chart_files(chart, tmp_path, "chart")
    font_names = b" ".join(re.findall(rb"/BaseFont /(\S+)", (tmp_path / "chart.pdf").read_bytes()))
    assert b"NotoSansCJK" in font_names
    assert b"LastResort" not in font_names
    legend_labels = [text.get_text() for text in study.plot_over_time().legends[0].get_texts()]
    assert legend_labels == ["none", *SPECIAL_NAMES]


def test_conclusion_states_winner_effect_size_and_trade_offs(tmp_path):
    metrics = make_metrics(
        ["none", "popular", "als", "random"], metric_names=["revenue", "retention", "variety"]
    )
    metrics.loc[metrics.recommender == "random", "value"] *= 0.9
    metrics.loc[(metrics.recommender == "als") & (metrics.metric == "variety"), "value"] *= 0.95 / 1.02
    study = make_study(tmp_path, metrics)
    for expected_text in (
        "“als” wins on revenue, +0.99% (+0.99 to +0.99) better than “popular”.",
        "Relative to “none”, “als” changes revenue by +2.00% (+2.00 to +2.00), or +18.0 USD per day.",
        "The trade-off is a worse result in variety, -5.00%",
        "also improves retention, +2.00%",
        "“random” is significantly worse than “none” on revenue.",
    ):
        assert expected_text in study.answer
        assert expected_text in study._repr_html_()
    trade_off_lines = study.plot_trade_off().axes[0].lines
    marker_positions = [line.get_xydata()[0] for line in trade_off_lines if line.get_marker() == "o"]
    assert np.allclose(marker_positions, [[0, 0], [1, 1], [-5, 2], [-7.3, -7.3]])
    with pytest.raises(InputError, match=r"no metric 'revenu'.*revenue"):
        study.plot_over_time("revenu")


def test_sweep_search_sensitivity_and_segments_are_rendered_from_summary(tmp_path, axes_by_title):
    metrics = make_metrics(day_count=7)
    records = to_records(compare_arms(metrics, "none"))
    als_record = records[1]
    zero_shifts = dict.fromkeys(["shift", "shift_low", "shift_high"], 0)
    sweep_points = [
        {"label": f"slate = {slate_size}", "set": {"slate": slate_size}, "baseline": "none"}
        for slate_size in (20, 5)
    ]
    sweep_records = [record | zero_shifts | {"point": point} for point in (0, 1) for record in records]
    win_rate = {"across": "ranges", "holds": 4, "count": 5, "share": 0.8, "low": 0.3, "high": 1, "others": {}}
    one_at_a_time_runs = [
        als_record | {"assumption": name, "value": 0, "flips": False} for name in (None, "take")
    ]
    trials = [als_record | {"label": "retrain = 1d", "set": {"retrain": "1d"}}]
    segment_records = [
        record | {"segment": "old", "metric": metric}
        for metric in ("members", "revenue_per_shopper")
        for record in records
    ]
    write_study_files(
        tmp_path,
        metrics,
        verdict=compute_verdict(metrics, VerdictConfig(metrics=["revenue"]), "none", {}),
        sweep={"points": sweep_points, "comparisons": sweep_records},
        search={"arm": "als", "metric": "revenue", "tries": trials, "best": 0, "confirmation": None},
        sensitivity={"winner": "als", "metric": "revenue", "draws": [win_rate], "probes": one_at_a_time_runs},
        segments=[{"name": "old", "given": {}}],
        segment_comparisons=segment_records,
        segment_gaps=segment_records,
    )
    report = ParsedReport(tmp_path)
    assert "“als” ranks first in 4 of 5 draws" in report.text
    assert "Change of the gap" in report.text
    sweep_axes = axes_by_title["Revenue: difference from the baseline, %"]
    assert sweep_axes.get_xlabel() == "slate"
    assert np.allclose(sweep_axes.lines[1].get_xydata(), [[5, 1], [20, 1]], rtol=0.05)
    for title, expected_label in {
        "Revenue in the search trials": "0. 1d",
        "Revenue: advantage of als": "take = 0",
        "Revenue per shopper by segment": "old",
    }.items():
        assert expected_label in [text.get_text() for text in axes_by_title[title].texts]
        assert axes_by_title[title].lines[-1].get_xdata() == pytest.approx([1])


def test_revenue_confidence_band_is_clipped_at_zero_and_chart_renders_in_notebook(tmp_path):
    metrics = make_metrics(replicate_count=2)
    metrics["value"] *= 1 + 9 * metrics.replicate
    chart = make_study(tmp_path, metrics).plot_over_time()
    assert min(band.get_paths()[0].vertices[:, 1].min() for band in chart.axes[0].collections) == 0
    chart.set_size_inches(2, 2)
    assert chart._repr_png_().startswith(b"\x89PNG")


def test_one_year_is_plotted_as_weekly_means_without_incomplete_week(tmp_path, axes_by_title):
    write_report(write_study_files(tmp_path, make_metrics(day_count=365)))
    _, mean_axes, difference_axes = axes_by_title.values()
    # The weekly mean is (5 * 700 + 2 * 1400) / 7 = 900, and the second arm is 1% higher.
    assert mean_axes.lines[0].get_ydata() == pytest.approx([900] * 52)
    assert difference_axes.lines[1].get_ydata() == pytest.approx([1] * 52)
    assert "Weekly means (last 1 day omitted)" in mean_axes.get_xlabel()


def test_shaded_interval_covers_exactly_the_shock_days(tmp_path):
    shocks = [{"label": "", "start": start, "days": 3} for start in ("2018-03-08", "2019-01-01")]
    (axes,) = make_study(tmp_path, make_metrics(), shocks=shocks).plot_over_time().axes
    (rectangle,) = axes.patches
    x = axes.lines[0].get_xdata()
    is_shaded = (x > rectangle.get_x()) & (x < rectangle.get_x() + rectangle.get_width())
    assert list(np.flatnonzero(is_shaded)) == [7, 8, 9]


def test_interval_that_includes_zero_is_marked_as_unclear(tmp_path, axes_by_title):
    metrics = make_metrics()
    metrics.loc[(metrics.recommender == "als") & (metrics.replicate == 0), "value"] -= 30
    report = ParsedReport(write_study_files(tmp_path, metrics))
    assert "unclear: the interval includes zero" in report.text
    assert "There is no clear winner" in report.text
    assert axes_by_title["Revenue"].lines[1].get_markerfacecolor() == "white"


@pytest.mark.parametrize(
    ("arm_count", "day_count", "replicate_count", "expected_text"),
    [
        (1, 1, 1, "nothing to compare"),
        (2, 1, 1, "one replicate, so no interval"),
        (12, 1826, 2, "Means over 3 weeks"),
    ],
)
def test_report_handles_extreme_study_sizes(
    tmp_path, axes_by_title, arm_count, day_count, replicate_count, expected_text
):
    arms = [f"arm {i}" for i in range(arm_count)]
    report = ParsedReport(write_study_files(tmp_path, make_metrics(arms, day_count, replicate_count)))
    assert expected_text in report.text + axes_by_title["Revenue, USD per day"].get_xlabel()
    assert not re.search(r"\b(nan|None)\b", report.text)
    arm_colours = set(re.findall(r"3px \w+ (#\w+)", report.html))
    assert len(arm_colours) == arm_count


def test_report_handles_metrics_with_missing_days_or_zero_baseline(tmp_path, axes_by_title):
    metrics = make_metrics(metric_names=["revenue", "weekly", "taps", "unmeasured"])
    metrics = metrics[(metrics.metric != "weekly") | (metrics.date.dt.day_of_week == 0)].copy()
    metrics.loc[(metrics.metric == "taps") & (metrics.recommender == "none"), "value"] = 0
    metrics.loc[metrics.metric == "unmeasured", "value"] = np.nan
    report = ParsedReport(write_study_files(tmp_path, metrics))
    assert report.text.count("not measured on every day") == 2
    (weekly_axes,) = footfall.Study(tmp_path).plot_over_time("weekly").axes
    marker_values = [list(line.get_ydata()) for line in weekly_axes.lines if line.get_marker() == "o"]
    assert marker_values == [[700] * 3, [707] * 3]
    difference_axes = axes_by_title["taps: difference from none, in the unit of the custom measure"]
    assert difference_axes.lines[1].get_ydata()[0] == 707


@pytest.mark.parametrize("file_name", ["summary.json", "metrics.parquet", "scenario.yaml"])
def test_error_names_missing_or_corrupt_file(tmp_path, file_name):
    write_study_files(tmp_path, make_metrics())
    (tmp_path / file_name).write_bytes(b"\xff")
    with pytest.raises(InputError, match=f"{file_name} cannot be read.*footfall run"):
        write_report(tmp_path)
    (tmp_path / file_name).unlink()
    with pytest.raises(InputError, match=f"has no {file_name}.*footfall run"):
        write_report(tmp_path)


@pytest.mark.parametrize(
    ("summary_overrides", "expected_message"),
    [({"format": "other"}, "not a study"), ({"version": 2}, "version 2"), ({"days": 5}, "different runs")],
)
def test_incompatible_summary_is_rejected(tmp_path, summary_overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        write_report(write_study_files(tmp_path, make_metrics(), **summary_overrides))
