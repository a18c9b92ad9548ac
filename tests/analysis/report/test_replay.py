"""Tests of the recording of sampled shoppers, its replay in a browser, and the GIF export."""

import math
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import footfall
from footfall.analysis.report.replay.html import MAX_DATA_BYTES, _encode_recording, render_replay_section
from footfall.analysis.report.replay.recording import ReplayRecording
from footfall.cli import main
from footfall.simulation.recorders import RECORDERS
from footfall.simulation.recorders.item_labels import format_item_labels
from footfall.simulation.recorders.replay import (
    MAX_FRAME_INTERVALS,
    MAX_SHOPPERS_PER_ARM,
    compute_frame_interval_days,
)
from footfall.simulation.recorders.taste_projection import TasteProjection
from support.logs import convert_log_to_frame

# This name contains HTML, Matplotlib math delimiters and non-Latin characters, and must be displayed verbatim.
MARKUP_NAME = '</script><b>"$x$" &lt; Ёж 商店'
DAY_COUNT = 16


@pytest.fixture(scope="module")
def scenario(world_directory):
    """Return a scenario in which slates change tastes and dissatisfied shoppers churn."""
    return {
        "world": str(world_directory),
        "start": "2021-03-01",
        "days": DAY_COUNT,
        "replicates": 1,
        "population": {"size": 400},
        "warmup": {"days": 7},
        "response": {"take": 0.8, "taste_carryover": 0.2, "leaving": 0.3, "expectation": 0.6},
        "recommenders": ["none", "random", {"name": MARKUP_NAME, "kind": "popular"}],
        "shocks": [{"name": MARKUP_NAME, "start": "2021-03-10", "days": 5, "traffic": 0.4}],
        "output": {"events": "all", "shock_effects": False},
    }


@pytest.fixture(scope="module")
def study(scenario, tmp_path_factory):
    return footfall.run(scenario, tmp_path_factory.mktemp("replay"), jobs=1, threads=1)


@pytest.fixture(scope="module")
def recording(study):
    return ReplayRecording.load(study.folder)


def read_events(study, arm):
    """Return the events of `arm`, with the numeric suffix of the user id in the column `shopper`."""
    events = study.events(arm)
    return events.assign(shopper=events["user"].str.extract(r"(\d+)$")[0].astype(int))


def test_recording_does_not_change_events_or_metrics(study, scenario, tmp_path, monkeypatch):
    monkeypatch.delitem(RECORDERS, "replay")
    unrecorded_study = footfall.run(scenario, tmp_path, jobs=1, threads=1)
    assert ReplayRecording.load(tmp_path) is None
    assert_frame_equal(unrecorded_study.events(MARKUP_NAME), study.events(MARKUP_NAME))
    assert_frame_equal(unrecorded_study.metrics, study.metrics)


def test_arms_have_equal_initial_positions_and_only_slates_change_tastes(recording):
    states = recording.shopper_states
    initial_states = states[states["date"] == states["date"].min()].groupby("recommender")[
        ["shopper", "x", "y"]
    ]
    first_arm_states, *other_arm_states = (rows.reset_index(drop=True) for _, rows in initial_states)
    assert len(first_arm_states) == MAX_SHOPPERS_PER_ARM
    assert len(other_arm_states) == 2
    assert all(map(first_arm_states.equals, other_arm_states))

    displacements = recording.to_displacements().shopper_states.query("present")
    distances = np.hypot(displacements["x"], displacements["y"])
    assert distances[displacements["recommender"] == "none"].max() == 0
    assert distances.max() > 0.05
    # `drift` is the total variation distance between a shopper's current and initial taste. The Euclidean distance
    # between these tastes is at most √2 * `drift`, and the projection to two dimensions cannot increase it.
    assert (distances <= 2**0.5 * displacements["drift"] + 1e-6).all()


def test_taste_projection_recovers_known_principal_axis(scenario):
    market = footfall.open_market(scenario)
    tastes = market.shopper_table.traits.base_taste
    offsets = np.linspace(-0.2, 0.2, 400)
    tastes[:] = 1 / tastes.shape[1]
    tastes[:400, 0] += offsets
    tastes[:400, 1] -= offsets
    projection = TasteProjection.from_market(market)
    assert projection.axes["share"].tolist() == pytest.approx([1, 0])
    expected = np.c_[2**0.5 * np.abs(offsets), np.zeros_like(offsets)]
    assert np.abs(projection.project_tastes(tastes[:400])) == pytest.approx(expected, abs=1e-6)


def test_item_labels_use_most_specific_text_column():
    items = pd.DataFrame(
        {"item": [7, 8, 9], "category": pd.Categorical(["a", "a", "b"]), "tags": [[1], [2], []]}
    )
    assert list(format_item_labels(items, np.array([2, 0, 2]))) == ["b (9)", "a (7)", "b (9)"]
    items["kind"] = [MARKUP_NAME, "tea", "soap"]
    assert list(format_item_labels(items, np.array([0]))) == [f"{MARKUP_NAME} (7)"]
    items["name"] = ["Oolong", None, "Oolong"]
    assert list(format_item_labels(items, np.array([0, 1]))) == ["Oolong (7)", "a (8)"]


def test_recorded_states_and_visits_match_events(study, recording):
    states = recording.shopper_states.query("recommender == 'random'")
    assert (~states["present"]).sum() > 5
    events = read_events(study, "random")
    events = events[events["shopper"].isin(states["shopper"])]
    purchases = events[events["action"] == "buy"]
    expected_counts_by_column = {
        "visits": events.groupby("shopper")["visit"].nunique(),
        "purchases": purchases.groupby("shopper").size(),
        "recommended": purchases[purchases["source"] == "recommended"].groupby("shopper").size(),
    }
    for column, expected_counts in expected_counts_by_column.items():
        actual_counts = states.groupby("shopper")[column].sum()
        assert actual_counts[actual_counts > 0].to_dict() == expected_counts.to_dict()

    # The column "what" is the row type. The column "of" is the number of items of that type in the visit, including the
    # items that were not recorded.
    visits = recording.visits.query("recommender == 'random'")
    key_columns = ["shopper", "time", "item"]
    for row_type, action in (("shown", "impression"), ("bought", "buy")):
        recorded_rows = visits[visits["what"] == row_type]
        recorded_rows = recorded_rows.assign(item=recorded_rows["item"].str.extract(r"\((.*)\)$")[0])
        action_events = events[events["action"] == action].astype({"item": str})
        assert len(recorded_rows) > 100
        recorded_keys = set(recorded_rows[key_columns].itertuples(index=False))
        assert recorded_keys <= set(action_events[key_columns].itertuples(index=False))
        item_counts = action_events.groupby(["shopper", "time"]).size()
        visit_index = pd.MultiIndex.from_frame(recorded_rows[["shopper", "time"]])
        assert recorded_rows["of"].tolist() == item_counts[visit_index].tolist()


def test_intensity_predicts_visit_count_during_and_outside_shock(recording):
    states = recording.shopper_states.query("recommender == 'none'")
    is_during_shock = states["date"].between("2021-03-11", "2021-03-15")
    for period_states in (states[is_during_shock], states[~is_during_shock]):
        visit_count = period_states["visits"].sum()
        assert period_states["intensity"].sum() == pytest.approx(visit_count, abs=3 * visit_count**0.5)


def test_frame_count_and_html_size_are_bounded(study, recording, monkeypatch):
    interval_counts = [
        math.ceil(day_count / compute_frame_interval_days(day_count)) for day_count in range(1, 20_000)
    ]
    assert max(interval_counts) == MAX_FRAME_INTERVALS

    def compute_section_bytes():
        return len(render_replay_section(study.folder, study.summary).encode())

    data_bytes = len(_encode_recording(recording, study.summary["recommenders"]))
    overhead_bytes = compute_section_bytes() - data_bytes
    # Even with the maximum amount of data, the replay section must stay below 7 MB.
    assert overhead_bytes + MAX_DATA_BYTES < 7e6
    monkeypatch.setattr("footfall.analysis.report.replay.html.MAX_DATA_BYTES", data_bytes // 3)
    assert compute_section_bytes() <= overhead_bytes + data_bytes // 3


def test_html_lists_cjk_characters_of_encoded_item_labels_for_font_subsetting(study, recording, monkeypatch):
    visits = recording.visits.assign(item=recording.visits["item"].cat.rename_categories("鞋{}".format))
    monkeypatch.setattr(ReplayRecording, "load", lambda study_directory: recording._replace(visits=visits))
    assert "<span hidden>鞋</span>" in render_replay_section(study.folder, study.summary)


def test_real_customers_are_not_recorded(log, tmp_path):
    footfall.fit(convert_log_to_frame(log), tmp_path / "world", keep_customers=True)
    scenario = {
        "world": str(tmp_path / "world"),
        "days": 2,
        "replicates": 1,
        "recommenders": ["none"],
        "population": {"source": "observed"},
    }
    study = footfall.run(scenario, tmp_path / "study", jobs=1, threads=1)
    assert not list(study.folder.rglob("replay*"))
    section_html = render_replay_section(study.folder, study.summary)
    assert "none was recorded" in section_html
    assert "<script" not in section_html
    with pytest.raises(footfall.InputError, match="real customers"):
        footfall.replay_gif(study.folder)


def test_gif_is_rendered_only_on_request(study, scenario, monkeypatch):
    assert not (study.folder / "replay.gif").exists()
    monkeypatch.setattr("footfall.report", lambda study_directory: study_directory)
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(study.folder), "--gif", "--arm", "random", "--arm", MARKUP_NAME])
    with Image.open(study.folder / "replay.gif") as gif:
        assert gif.n_frames == DAY_COUNT + 1
    # The GIF must not prevent a rerun in the same output directory.
    assert footfall.run(scenario, study.folder).folder == study.folder
    with pytest.raises(footfall.InputError, match="random"):
        footfall.replay_gif(study.folder, "randon")
    with pytest.raises(footfall.InputError, match="one or two"):
        footfall.replay_gif(study.folder, ["none"] * 3)


@pytest.fixture
def page():
    """Yield a Playwright page.

    If Chromium is not installed, the test is skipped. If the environment variable FOOTFALL_NEEDS_BROWSER is set, the
    test fails instead.
    """
    executable_names = ("chromium", "chromium-browser", "google-chrome")
    browser_path = next(filter(None, map(shutil.which, executable_names)), None)
    if browser_path is None:
        abort_test = pytest.fail if os.environ.get("FOOTFALL_NEEDS_BROWSER") else pytest.skip
        abort_test("The browser test requires a Chromium executable on the PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        yield browser.new_page(viewport={"width": 1200, "height": 900})


def test_replay_works_offline_in_browser(study, recording, page):
    errors = []
    requested_urls = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(study.report.as_uri())
    page.wait_for_selector("#replay-body[data-ready]")
    expect.set_options(timeout=30_000)
    date_slider = page.locator("#replay-date")
    play_button = page.locator("#replay-play")
    right_panel = page.locator(".arm-panel").last

    # The button starts and pauses playback.
    play_button.click()
    page.wait_for_function("document.getElementById('replay-date').value >= 2")
    play_button.dispatch_event("click")
    paused_frame = date_slider.input_value()
    page.wait_for_timeout(400)
    assert date_slider.input_value() == paused_frame
    assert play_button.inner_text() == "Play"

    # The selected frame shows the recorded states.
    date_slider.fill("12")
    assert page.inner_text("#replay-caption") == "12 Mar 2021"
    assert page.text_content("#replay-shocks") == f"Shock: {MARKUP_NAME}"
    right_panel.locator("select").select_option(label="random")
    states = recording.shopper_states.query("recommender == 'random'")
    active_states = states[states["date"] == "2021-03-13"].query("present").set_index("shopper")
    active_shoppers = active_states.index
    expect(right_panel).to_contain_text(f"{len(active_states)} active")
    trace = right_panel.locator(".taste-plot").evaluate("plot => plot.data[1]")
    markers = pd.DataFrame(
        {"x": trace["x"], "y": trace["y"], "opacity": trace["marker"]["opacity"]}, trace["customdata"]
    )
    expected_positions = active_states[["x", "y"]].to_numpy()
    assert markers.loc[active_shoppers, ["x", "y"]].to_numpy() == pytest.approx(expected_positions, abs=1e-4)
    assert markers["opacity"].drop(active_shoppers).max() < markers["opacity"][active_shoppers].min()

    # Hovering over a marker shows a tooltip, and clicking the marker selects its shopper.
    right_panel.locator("select").select_option(label=MARKUP_NAME)
    right_panel.locator(".taste-plot").scroll_into_view_if_needed()
    box = right_panel.locator(".scatterlayer .trace").nth(1).locator(".point").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(right_panel.locator(".hovertext")).to_contain_text(MARKUP_NAME)
    hovered_shopper = right_panel.locator(".hovertext tspan").first.text_content().split()[1]
    assert page.input_value("#replay-shopper") != hovered_shopper
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#replay-shopper")).to_have_value(hovered_shopper)

    # The history shows the visits of the selected shopper.
    states = recording.shopper_states[recording.shopper_states["recommender"] == MARKUP_NAME]
    shopper = states.groupby("shopper")["visits"].sum().idxmax()
    page.select_option("#replay-shopper", str(shopper))
    plotted_visit_counts = page.locator("#replay-history").evaluate("plot => plot.data[3].y")
    assert plotted_visit_counts == states.loc[states["shopper"] == shopper, "visits"].cumsum().tolist()
    item_rows = recording.visits.query(
        "recommender == @MARKUP_NAME and shopper == @shopper and what != 'visit'"
    )
    visits_text = page.text_content("#replay-visits")
    assert MARKUP_NAME in visits_text
    assert len(item_rows) > 0
    assert all(item_label in visits_text for item_label in item_rows["item"])

    # The layout fits a phone's viewport.
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.getElementById('replay').scrollWidth <= 375")

    assert errors == []
    assert requested_urls == [study.report.as_uri()]
