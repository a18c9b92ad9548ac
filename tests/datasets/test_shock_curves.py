"""Tests of reading the curve of a shock from a CSV file."""

from datetime import date

import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.datasets.shock_curves import read_curve


def read_curve_text(tmp_path, text, column=None, start=date(2020, 3, 13)):
    """Write `text` to `curve.csv` and return the parsed curve, which maps day offsets to values."""
    (tmp_path / "curve.csv").write_text(text)
    return read_curve(tmp_path / "curve.csv", column, start)


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("traffic\n2\n.\n0.5\n", None, {0: 2, 2: 0.5}),
        ("2\n3\n", None, {0: 2, 1: 3}),
        ("2020-03-13,2\n2020-03-15,3\n", None, {0: 2, 2: 3}),
        ("traffic,demand\n1,2\n3,4\n", "demand", {0: 2, 1: 4}),
        ("Day,x\n7,1\n0,2\n", None, {0: 2, 7: 1}),
        ("Woche;x\n14.03.2020;0,5\n21.03.2020;1,5\n", None, {1: 0.5, 8: 1.5}),
        ("x,date\n9,2020-01-01\n1,2020-03-12\n5,2020-03-16\n", None, {0: 2, 3: 5}),
        ("year,month,day,a,b\n2020,3,13,.,1\n2020,3,14,-.25,2\n", "a", {1: -0.25}),
    ],
)
def test_curve_days_come_from_dates_day_offsets_or_row_order(tmp_path, text, column, expected):
    assert list(read_curve_text(tmp_path, text, column).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("date,a,b\n2020-03-13,1,2\n", {}, "such as curve.csv:b"),
        ("date,spend\n2020-03-13,1\n", {"column": "spent"}, "Did you mean 'spend'"),
        ("date,x\n2020-03-10,1\n", {}, "ends 3 days before"),
        ("date,x\n2020-03-13,1\n2020-03-13,2\n", {}, "line 3.*the same day"),
        ("date,x\n2020-03-13,1\n,2\n", {}, "line 3.*no day"),
        ("date,x\n2020-03-13,.\n", {}, "no number"),
        ("date,x\n2020-03-13,1\n", {"start": None}, "no start"),
        ("date,x\n03/04/2020,1\n05/06/2020,1\n", {}, "like 2020-03-01"),
        ("day,x\n0.5,1\n", {}, "must be an integer"),
    ],
)
def test_invalid_curve_file_is_rejected_with_specific_message(tmp_path, text, options, message):
    with pytest.raises(footfall.InputError, match=message):
        read_curve_text(tmp_path, text, **options)


def test_saved_scenario_reruns_without_curve_file(run_study, tmp_path):
    curve_path = tmp_path / "curve.csv"
    curve_path.write_text("date,visits,index\n2021-03-02,1,100\n2021-03-05,0.3,\n2021-03-08,2.1,104\n")
    shock = {"start": "2021-03-03", "traffic": f"{curve_path}:visits"}
    study = run_study(recommenders=["none"], shocks=[shock])
    # The column `index` contains 104, which is outside the valid range of a curve.
    with pytest.raises(footfall.InputError, match="must be from -100 to 100"):
        run_study(shocks=[shock | {"traffic": 1.001, "curve": f"{curve_path}:index"}])
    curve_path.unlink()
    rerun = footfall.run(study.folder / "scenario.yaml", tmp_path / "rerun", jobs=1, threads=1)
    assert_frame_equal(rerun.metrics, study.metrics)
    assert rerun.summary["fingerprint"] == study.summary["fingerprint"]
