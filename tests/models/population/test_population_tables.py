"""Tests of populations fitted to user-supplied tables: parsing, column roles, the assessment and the CLI."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import footfall
from footfall import InputError
from footfall.cli import main
from footfall.datasets.parsing.type_inference import TextFormatOptions, read_typed_table
from footfall.datasets.writers.synthetic_rows import save_synthetic_rows
from footfall.models.population.assessment import (
    assess_synthetic_table,
    compute_copy_fraction,
    detection,
    nearer_to_training,
)
from footfall.models.population.schema.column_roles import find_id_columns, find_share_groups


@pytest.fixture(autouse=True)
def temporary_cache_directory(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(
        "footfall.datasets.writers.synthetic_rows.get_cache_directory", tmp_path_factory.getbasetemp
    )


def make_customer_table(row_count, seed=0):
    """Return a table in which `spend` is strongly correlated with `age`, and `size` is independent."""
    rng = np.random.default_rng(seed)
    age = rng.normal(45, 12, row_count).round(2)
    return pd.DataFrame(
        {
            "age": age,
            "spend": (age + rng.normal(0, 3, row_count)).round(2),
            "size": rng.choice(np.array(["1", "2", "3+", None]), row_count),
        }
    )


def test_id_columns_are_distinguished_from_counts_and_categories():
    rng = np.random.default_rng(0)
    row_count = 6000
    id_columns = {
        "n": rng.permutation(row_count) + 100,
        "ref": rng.integers(10**11, 10**12, row_count),
        "orderId": rng.choice(10**6, row_count, replace=False),
        "customer_id": rng.integers(500, size=row_count),
        "cust_id": [f"C{i}" for i in rng.integers(300, size=row_count)],
        "uuid": [f"u-{i}" for i in rng.integers(300, size=row_count)],
        "id": rng.integers(300, size=row_count),
        "first_name": [f"name {i}" for i in rng.integers(200, size=row_count)],
        "contact": [f"{i}@example.org" for i in rng.integers(900, size=row_count)],
        "phone": rng.integers(10**9, 10**9 + 900, row_count),
        "remark": [f"remark {i}" for i in range(row_count)],
    }
    data_columns = {
        "turnover": np.exp(rng.normal(18, 1, row_count)).astype(int),
        "clicks": rng.choice(10**5, row_count, replace=False),
        "store_id": rng.integers(15, size=row_count),
        "town": [f"town {i}" for i in rng.integers(2000, size=row_count)],
        "phone_model": [f"model {i}" for i in rng.integers(80, size=row_count)],
        "visits_mobile": rng.integers(300, size=row_count),
        "email": rng.random(row_count) < 0.5,
        "latitude": rng.random(row_count),
        "joined": pd.date_range("2020", periods=row_count, freq="h"),
        "empty": np.nan,
    }
    assert find_id_columns(pd.DataFrame(id_columns | data_columns)) == list(id_columns)


@pytest.mark.parametrize(("total", "decimals"), [(1, 2), (1, 12), (100, 0), (100, 1)])
def test_share_groups_are_detected_in_any_column_order(total, decimals):
    """A share group is a set of columns that sum to `total` in every row, apart from rounding to `decimals`."""
    rng = np.random.default_rng(0)
    row_count = 400
    groups = [
        (total * rng.dirichlet(np.full(column_count, 0.4), row_count)).round(decimals)
        for column_count in (2, 7, 4)
    ]
    groups[2][::3] = np.nan
    unrelated_columns = np.c_[
        rng.random((row_count, 8)),
        rng.integers(2, size=(row_count, 3)),
        rng.random(row_count) / 500,
        np.ones(row_count),
    ]
    table = pd.DataFrame(
        np.hstack([*groups, unrelated_columns]), columns=[f"c{i}" for i in rng.permutation(26)]
    )
    expected = {frozenset(table.columns[start:stop]) for start, stop in ((0, 2), (2, 9), (9, 13))}
    assert set(map(frozenset, find_share_groups(table[sorted(table)]))) == expected


def test_share_group_may_have_more_columns_than_rows_but_must_sum_to_total_in_every_row():
    rng = np.random.default_rng(0)
    wide_table = pd.DataFrame(rng.dirichlet(np.ones(200), 50)).add_prefix("topic ")
    assert find_share_groups(wide_table.assign(rate=rng.random(50))) == [list(wide_table)]
    long_table = pd.DataFrame(rng.dirichlet(np.ones(3), 50_000), columns=list("abc"))
    long_table.loc[777] = 0.2
    assert find_share_groups(long_table) == []


def test_assessment_detects_lost_correlation_and_copied_rows():
    train = make_customer_table(600)
    held_out = make_customer_table(200, seed=1)
    independent_sample = make_customer_table(200, seed=2)
    decorrelated = independent_sample.assign(spend=independent_sample["spend"].to_numpy()[::-1])
    report = assess_synthetic_table(decorrelated, train, held_out, rounds=8)
    fidelity = json.loads(json.dumps(report["fidelity"], allow_nan=False))
    assert fidelity["detection_auc"]["synthetic"] > 0.75 > 0.6 > fidelity["detection_auc"]["real"]
    assert fidelity["correlation_gap"]["synthetic"] > 3 * fidelity["correlation_gap"]["real"]
    assert fidelity["marginal_worst"]["synthetic"] < 0.15
    assert report["privacy"]["copies"] == {"synthetic": 0, "real": 0}
    partly_copied = pd.concat([train[:50], independent_sample[:150]]).astype({"age": "float32"})
    assert compute_copy_fraction(partly_copied, train) == 0.25
    assert nearer_to_training(train[:200], train[:200], held_out) == 1
    assert nearer_to_training(independent_sample, train, held_out) == pytest.approx(0.5, abs=0.1)
    assert nearer_to_training(independent_sample[["size"]], train[["size"]], held_out[["size"]]) == 0.5


def test_assessment_handles_empty_columns_many_levels_and_few_rows():
    table = make_customer_table(400).assign(empty=np.nan, town=[f"town {i}" for i in range(400)])
    assert 0.3 < detection(table[:200], table[200:], rounds=2) < 0.7
    report = assess_synthetic_table(table[:20], table[:20], table[20:22])
    assert report["fidelity"]["detection_auc"] == {"synthetic": None, "real": None}
    assert report["privacy"]["copies"] == {"synthetic": 1, "real": 0}


def parse_csv_text(directory, text):
    """Write `text` to a CSV file in `directory`, and return the parsed table and the parser's notes."""
    path = directory / "table.csv"
    path.write_text(text, "utf-8")
    return read_typed_table(path, TextFormatOptions())


def test_dtypes_are_inferred_from_spreadsheet_export(tmp_path):
    table, notes = parse_csv_text(
        tmp_path,
        "Our customers\n\nagent;kids;spend;rate;member;joined;region;band;zip\n"
        "007;2;1.234,50 €;12,5%;TRUE;31.01.2024;NA;Age 19-24;10115\n"
        "012;;3,20 €;7%;false;01.02.2024;None;Age 25-34;80331\n"
        "100;None;0,00 €;0%;TRUE;;EU;Age 19-24;10115\n",
    )
    assert "".join(dtype.kind for dtype in table.dtypes) == "OiffbMOOO"
    expected_row = ["007", 2, 1234.5, 12.5, True, pd.Timestamp("2024-01-31"), "NA", "Age 19-24", "10115"]
    assert table.iloc[0].tolist() == expected_row
    assert table["region"].tolist() == ["NA", "None", "EU"]
    assert notes == ["'None' in kids is read as missing"]


def test_na_is_parsed_as_missing_in_r_export(tmp_path):
    table, notes = parse_csv_text(tmp_path, 'age,size\n30,"a"\nNA,NA\n')
    assert table.iloc[1].isna().all()
    assert "'NA' in size" in notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spend\n" + "".join(f"{i}.5\n" for i in range(30)) + "12 or so\n", "line 32.*not a number"),
        ("a\tb\n1,234\tx\n2,345\ty\n", "--decimal"),
        ("a,b\n01/02/2024,x\n03/04/2024,y\n", "--day-first"),
    ],
)
def test_malformed_or_ambiguous_values_are_rejected_instead_of_parsed_as_text(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_csv_text(tmp_path, text)


def test_parquet_dtypes_are_preserved(tmp_path):
    columns = {
        "n": pd.array([1, None]),
        "flag": [True, None],
        "paid": [Decimal("1.5"), None],
        "code": ["1", "2"],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "table.parquet")
    table, _ = read_typed_table(tmp_path / "table.parquet", TextFormatOptions())
    assert table.dtypes.astype(str).tolist()[:3] == ["Int64", "boolean", "float64"]
    assert table["code"].tolist() == ["1", "2"]


def test_interrupted_write_preserves_previous_file(tmp_path):
    def yield_chunk_then_interrupt():
        yield make_customer_table(5)
        raise KeyboardInterrupt

    save_synthetic_rows(iter([make_customer_table(3), make_customer_table(4)]), tmp_path / "rows.csv")
    with pytest.raises(KeyboardInterrupt):
        save_synthetic_rows(yield_chunk_then_interrupt(), tmp_path / "rows.csv")
    assert [len(pd.read_csv(path)) for path in tmp_path.iterdir()] == [7]


def run_population_command(*arguments):
    """Run `footfall population` with `arguments` and return the exit code."""
    with pytest.raises(SystemExit) as exit_info:
        main(["population", *map(str, arguments)])
    return exit_info.value.code


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Return a directory that contains the table `real.csv` and the subdirectory `model`.

    `model` is the output of `footfall population fit` for that table.
    """
    directory = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(3)
    food_fraction = rng.random(200).round(3)
    make_customer_table(200).assign(
        email=[f"real{i}@example.org" for i in range(200)],
        badge=rng.integers(9, size=200),
        share_food=food_fraction,
        share_rest=(1 - food_fraction).round(3),
        member=food_fraction > 0.3,
        joined=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=200), "D"),
    ).to_csv(directory / "real.csv", sep=";", decimal=",", index=False)
    flags = ["--modality", "who=size", "--modality", "taste=share_*", "--id", "badge", "--model", "mvae"]
    run_population_command("fit", directory / "real.csv", "--out", directory / "model", *flags)
    return directory


def test_fit_command_combines_declared_and_inferred_column_roles(data_directory):
    population = footfall.Population.load(data_directory / "model")
    assert list(population.ids) == ["email", "badge"]
    assert list(map(list, population.shares)) == [["share_food", "share_rest"]]
    assert list(population.modalities["who"]) == ["size"]
    assert population.report["fidelity"]["detection_auc"]["synthetic"] is not None


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_unique_text_values_are_neither_stored_nor_sampled(dtype):
    doctors = pd.Series(["none"] * 20 + ["locum"] * 2 + [None] + [f"Dr {i}" for i in range(22)], dtype=dtype)
    table = make_customer_table(45).assign(doctor=doctors, tier=["a"] * 43 + ["b", "c"])
    population = footfall.fit_population(table, modalities={"who": ["size"]})
    synthetic = population.sample(2000)
    assert "Dr " not in population.metadata.model_dump_json()
    assert set(synthetic["doctor"].dropna()) == {"none", "locum", "(other)"}
    assert synthetic["doctor"].dtype.name == dtype and set(synthetic["tier"]) == {"a", "b", "c"}
    assert population.restore(table)["doctor"].equals(doctors)


def test_imputation_uses_nearest_numeric_level_and_rejects_text_in_date_column():
    table = make_customer_table(45).assign(kids=[0, 2, 5] * 15, joined=pd.date_range("2020", periods=45))
    population = footfall.fit_population(table, modalities={"who": ["size"]})
    actual = population.restore(table.drop(columns="size").assign(kids=77))
    expected = population.restore(table.drop(columns="size").assign(kids=5))
    assert actual["size"].equals(expected["size"]) and (actual["kids"] == 77).all()
    with pytest.raises(InputError, match="'joined' must contain dates"):
        population.restore(table.assign(joined="soon"))


def test_fit_command_reports_too_few_rows_for_assessment(tmp_path, capsys):
    make_customer_table(12).to_csv(tmp_path / "small.csv", index=False)
    assert run_population_command("fit", tmp_path / "small.csv", "--out", tmp_path / "model") == 0
    assert "too few rows" in capsys.readouterr().out


@pytest.mark.parametrize("file_name", ["new.csv", "new.parquet"])
def test_sample_command_applies_conditions_and_preserves_dtypes(data_directory, tmp_path, file_name):
    output_path = tmp_path / file_name
    flags = ["--out", output_path, "--given", "size=1|3+", "--given", "age<=40"]
    for row_count in (0, 200):  # The second command overwrites the output of the first.
        assert run_population_command("sample", data_directory / "model", "-n", row_count, *flags) == 0
    synthetic, real = (
        read_typed_table(path, TextFormatOptions())[0] for path in (output_path, data_directory / "real.csv")
    )
    assert synthetic.dtypes.to_dict() == real.dtypes.to_dict()
    assert (len(synthetic), set(synthetic["size"])) == (200, {"1", "3+"})
    assert synthetic["age"].max() <= 40
    assert not synthetic["email"].isin(real["email"]).any()


def test_fit_on_small_table_preserves_group_means():
    rng = np.random.default_rng(0)
    is_young = rng.random(300) < 0.27
    real = pd.DataFrame({"visits": np.where(is_young, 3, 1) * rng.gamma(4, 1, 300), "young": is_young})
    synthetic = footfall.fit_population(real, modalities={"who": ["young"]}).sample(20_000)
    actual, expected = (table.groupby("young")["visits"].mean().tolist() for table in (synthetic, real))
    assert actual == pytest.approx(expected, rel=0.07)


def test_restore_command_parses_input_with_model_dtypes(data_directory, tmp_path):
    real, _ = read_typed_table(data_directory / "real.csv", TextFormatOptions())
    subset = real[real["size"] != "3+"][:20]  # Without "3+", type inference would parse `size` as numeric.
    input_path = tmp_path / "subset.csv"
    output_path = tmp_path / "imputed.parquet"
    subset.to_csv(input_path, index=False)
    flags = ["--out", output_path, "--draws", 3]
    assert run_population_command("restore", data_directory / "model", input_path, *flags) == 0
    output_sizes = pd.read_parquet(output_path)["size"].to_numpy()
    input_sizes = subset["size"].repeat(3)
    assert set(output_sizes) <= {"1", "2", "3+"}
    assert output_sizes[input_sizes.notna()].tolist() == input_sizes.dropna().tolist()


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("sample model -n 5 --out real.csv", "already exists and contains other data"),
        ("restore model real.csv --out real.csv", "already exists and contains other data"),
        ("fit real.csv --out .", "already contains"),
        ("fit real.csv --out new --id emial", "Did you mean 'email'"),
        ("fit real.csv --out new --modality age,size", "person=age,income"),
        ("sample model -n 5 --out new.txt", ".csv or .parquet"),
        ("sample modle -n 5 --out new.csv", "bundled world"),
        ("sample model -n 5 --out new.csv --given age", "need quotes"),
        ("sample model -n 5 --out new.csv --given age>1 --given age<50", "twice"),
        ("sample model -n 5 --out new.csv --given aeg=30", "age"),
        ("sample model -n 5 --out new.csv --given badge=3", "an id cannot have a condition"),
    ],
)
def test_invalid_command_reports_error_and_modifies_no_file(
    data_directory, monkeypatch, capsys, command_line, message
):
    monkeypatch.chdir(data_directory)
    original_bytes = (data_directory / "real.csv").read_bytes()
    assert run_population_command(*command_line.split()) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in data_directory.iterdir()) == ["model", "real.csv"]
    assert (data_directory / "real.csv").read_bytes() == original_bytes
