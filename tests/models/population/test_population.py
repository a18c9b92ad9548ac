"""Tests of `Population`: fidelity and privacy of samples, determinism, storage, dtypes and input validation."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from footfall.core.errors import InputError
from footfall.models.population import Population
from footfall.models.population.assessment import compute_copy_fraction
from footfall.models.population.network import trainer
from footfall.models.population.sampling import generator
from footfall.models.population.sampling.sampler import MAX_CHUNK_ROWS

# A share group is a set of columns that sum to a constant in every row. `LEAD_COLUMNS` are the fractions of visits per
# lead category (a visit's category with the highest spend), and `TOPIC_COLUMNS` are the weights of the taste topics.
LEAD_COLUMNS = [f"lead{i}" for i in range(4)]
TOPIC_COLUMNS = [f"topic{i}" for i in range(12)]
SHARE_GROUPS = [LEAD_COLUMNS, TOPIC_COLUMNS]
# A modality is a group of columns that the model encodes together.
MODALITIES = {
    "timing": ["visits", *LEAD_COLUMNS],
    "basket": ["lines"],
    "taste": TOPIC_COLUMNS,
    "who": ["size", "income"],
}
PERCENT_COLUMNS = ["food", "drink", "other"]
ONE_HOT_COLUMNS = ["web", "app", "shop"]


def make_household_table(row_count):
    """Return a table in which frequent visitors have smaller baskets, a higher `lead0` and fewer missing values."""
    rng = np.random.default_rng(0)
    activity = rng.normal(size=row_count)
    is_large = rng.random(row_count) < 0.4
    lead_weights = rng.gamma(2, size=(row_count, 4)) * np.exp(np.outer(activity, [0.7, 0, 0, 0]))
    lead_weights[rng.random(row_count) < 0.5, 3] = 0
    table = pd.DataFrame({"size": np.where(is_large, "large", "small"), "visits": np.exp(activity - 2)})
    table[TOPIC_COLUMNS] = rng.dirichlet(np.full(12, 0.08), row_count)
    table["lines"] = np.exp(1.5 - 0.35 * activity + is_large + 0.3 * rng.normal(size=row_count))
    table[LEAD_COLUMNS] = lead_weights / lead_weights.sum(axis=1, keepdims=True)
    table["income"] = rng.choice(["low", "high", "rich", None], row_count, p=[0.5, 0.28, 0.02, 0.2])
    table.loc[activity + rng.normal(size=row_count) < 0.5, ["size", "income"]] = None
    return table


@pytest.fixture(scope="module")
def real_households():
    return make_household_table(1200)


@pytest.fixture(scope="module")
def household_population(real_households):
    return Population.fit(real_households, MODALITIES, SHARE_GROUPS, seed=1, device="cpu")


@pytest.fixture(scope="module")
def synthetic_households(household_population):
    return household_population.sample(100_000, seed=2, device="cpu")


@pytest.fixture(scope="module")
def real_customers():
    """Return a table with ids, discrete values, rare levels, exact dependencies and undeclared share groups."""
    rng = np.random.default_rng(0)
    row_count = 800
    orders = rng.integers(1, 40, row_count) * (rng.random(row_count) < 0.7)
    town_index = rng.integers(6, size=row_count)
    table = pd.DataFrame(
        {
            "customer_id": rng.permutation(row_count) + 1,
            "orders": orders,
            "spend": (orders * rng.lognormal(3, 0.4, row_count)).round(2),
            "returned": rng.binomial(orders, 0.3) / orders.clip(min=1),
            "email": [f"{i}@example.org" for i in range(row_count)],
            "discount": rng.choice([0, 0.05, 0.125], row_count),
            "fee": rng.choice(np.arange(20) * 2.5 + 0.99, row_count),
            "town": np.array(list("abcdef"))[town_index],
            "region": np.where(town_index < 2, "north", "south"),
            "plan": rng.permutation(np.repeat(["basic", "gold", "staff"], [row_count - 16, 8, 8])),
        }
    )
    table[PERCENT_COLUMNS] = rng.multinomial(100, rng.dirichlet([3, 2, 1], row_count))
    table[ONE_HOT_COLUMNS] = rng.multinomial(1, [0.6, 0.3, 0.1], row_count)
    return table


@pytest.fixture(scope="module")
def customer_population(real_customers):
    return Population.fit(real_customers, device="cpu")


@pytest.fixture(scope="module")
def synthetic_customers(customer_population):
    return customer_population.sample(20_000, device="cpu")


@pytest.fixture
def minimal_training(monkeypatch):
    """Minimise training and calibration, for tests of properties that do not depend on the quality of the fit."""
    monkeypatch.setattr(generator, "_MAX_CALIBRATION_DRAWS", 0)
    monkeypatch.setattr(trainer, "MAX_STEPS", 10)


def assert_same_domains(synthetic, real, share_groups=(), share_total=1):
    """Assert that `synthetic` has the dtypes, nullability, ranges and levels of `real`.

    Also assert that the columns of each group in `share_groups` sum to `share_total` in every non-missing row.
    """
    assert list(synthetic.dtypes.items()) == list(real.dtypes.items())
    for name, column in real.items():
        assert synthetic[name].isna().any() == column.isna().any(), name
        if column.dtype.kind in "iufM":
            assert synthetic[name].dropna().between(column.min(), column.max()).all(), name
        else:
            assert set(synthetic[name].dropna()) == set(column.dropna()), name
    for group in share_groups:
        row_sums = synthetic[group].dropna(how="all").sum(axis=1, skipna=False)
        np.testing.assert_allclose(row_sums, share_total, rtol=1e-5)


def test_samples_preserve_domains_share_sums_and_zero_fraction(real_households, synthetic_households):
    assert_same_domains(synthetic_households, real_households, SHARE_GROUPS)
    expected_zero_fraction = (real_households.lead3 == 0).mean()
    assert (synthetic_households.lead3 == 0).mean() == pytest.approx(expected_zero_fraction, abs=0.02)


def test_samples_preserve_visit_weighted_and_line_weighted_means(real_households, synthetic_households):
    def compute_weighted_means(columns, weight_columns):
        """Return the synthetic and the real mean of `columns`, weighted by the product of `weight_columns`."""
        return [
            np.average(table[columns], axis=0, weights=table[weight_columns].prod(axis=1))
            for table in (synthetic_households, real_households)
        ]

    actual_lines, expected_lines = compute_weighted_means("lines", ["visits"])
    assert expected_lines < 0.8 * real_households.lines.mean()
    assert synthetic_households.visits.mean() == pytest.approx(real_households.visits.mean(), rel=0.03)
    assert actual_lines == pytest.approx(expected_lines, rel=0.02)
    for group, weight_columns in [(LEAD_COLUMNS, ["visits"]), (TOPIC_COLUMNS, ["visits", "lines"])]:
        actual, expected = compute_weighted_means(group, weight_columns)
        assert np.abs(actual - expected).sum() / 2 < 0.015


def test_samples_preserve_mean_largest_share(real_households, synthetic_households):
    actual = synthetic_households[TOPIC_COLUMNS].max(axis=1).mean()
    expected = real_households[TOPIC_COLUMNS].max(axis=1).mean()
    assert actual == pytest.approx(expected, rel=0.04)


def test_modality_is_missing_jointly_and_more_often_for_inactive_rows(real_households, synthetic_households):
    def compute_presence_statistics(table):
        """Return the fraction of rows with attributes, and the ratio of mean `visits` with and without attributes."""
        has_attributes = table["size"].notna()
        assert table.income[~has_attributes].isna().all()
        visit_ratio = table.visits[has_attributes].mean() / table.visits[~has_attributes].mean()
        return has_attributes.mean(), visit_ratio

    expected = compute_presence_statistics(real_households)
    assert expected[1] > 2.5
    assert compute_presence_statistics(synthetic_households) == pytest.approx(expected, rel=0.05)


def test_samples_preserve_frequencies_of_rare_levels_and_missing_values(
    real_households, synthetic_households, synthetic_customers
):
    def compute_income_frequencies(table):
        return table.income[table["size"].notna()].fillna("").value_counts(normalize=True).to_dict()

    expected = compute_income_frequencies(real_households)
    assert compute_income_frequencies(synthetic_households) == pytest.approx(expected, rel=0.15)
    plan_frequencies = synthetic_customers.plan.value_counts(normalize=True).tolist()
    assert plan_frequencies == pytest.approx([0.98, 0.01, 0.01], rel=0.3)


def test_percentage_and_one_hot_groups_are_detected_and_sum_to_total(
    real_customers, customer_population, synthetic_customers
):
    assert customer_population.shares == [PERCENT_COLUMNS, ONE_HOT_COLUMNS]
    for group, share_total in ((PERCENT_COLUMNS, 100), (ONE_HOT_COLUMNS, 1)):
        assert_same_domains(synthetic_customers[group], real_customers[group], [group], share_total)
    np.testing.assert_allclose(
        synthetic_customers[ONE_HOT_COLUMNS].mean(), real_customers[ONE_HOT_COLUMNS].mean(), atol=0.02
    )


@pytest.mark.parametrize("food_condition", [">60", 40])
def test_conditioned_percentages_sum_to_100(customer_population, food_condition):
    synthetic = customer_population.sample(200, given={"food": food_condition})
    assert (synthetic.food == 40 if food_condition == 40 else synthetic.food > 60).all()
    assert (synthetic[PERCENT_COLUMNS].sum(axis=1) == 100).all()


def test_samples_respect_discrete_values_rounding_and_integer_ratios(real_customers, synthetic_customers):
    for name in ("discount", "fee"):
        assert set(synthetic_customers[name]) == set(real_customers[name])
    synthetic_spend = synthetic_customers.spend
    real_spend = real_customers.spend
    assert (synthetic_spend == 0).mean() == pytest.approx((real_spend == 0).mean(), abs=0.02)
    assert synthetic_spend[synthetic_spend > 0].min() >= real_spend[real_spend > 0].min()
    assert synthetic_spend.equals(synthetic_spend.round(2))
    return_counts = synthetic_customers.returned * synthetic_customers.orders
    np.testing.assert_allclose(return_counts, return_counts.round(), atol=1e-4)


def test_samples_preserve_functional_dependencies(synthetic_customers):
    assert ((synthetic_customers.orders == 0) == (synthetic_customers.spend == 0)).mean() > 0.98
    assert (synthetic_customers.town.isin(["a", "b"]) == (synthetic_customers.region == "north")).all()


def test_samples_copy_neither_ids_nor_rows(
    real_households, synthetic_households, real_customers, customer_population, synthetic_customers
):
    assert list(synthetic_customers) == list(real_customers)
    for name in ("customer_id", "email"):
        assert synthetic_customers[name].is_unique
        assert not synthetic_customers[name].isin(real_customers[name]).any()
    assert "example.org" not in customer_population.metadata.model_dump_json()
    assert compute_copy_fraction(synthetic_households, real_households) == 0


def test_shorter_sample_is_prefix_of_longer_sample(household_population, synthetic_households):
    for row_count in (0, 1, MAX_CHUNK_ROWS + 7):
        actual = household_population.sample(row_count, seed=2, device="cpu")
        pd.testing.assert_frame_equal(actual, synthetic_households[:row_count], check_exact=True)
    assert not synthetic_households.duplicated().any()


def test_sample_depends_on_high_bits_of_64_bit_seed(household_population):
    seeds = [5, 5 + 2**32, 5 + 2**63, np.uint64(2**64 - 1)]
    assert len({household_population.sample(1, seed).visits[0] for seed in seeds}) == len(seeds)


def test_fit_and_sample_neither_depend_on_nor_modify_torch_threads_and_global_rng(minimal_training):
    table = make_household_table(40)
    original_thread_count = torch.get_num_threads()
    samples = []
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            rng_state = torch.manual_seed(thread_count).get_state()
            population = Population.fit(table, MODALITIES, SHARE_GROUPS, seed=2**64 - 1, device="cpu")
            samples.append(population.sample(500, seed=0, device="cpu"))
            assert torch.get_num_threads() == thread_count
            assert torch.equal(torch.get_rng_state(), rng_state)
    finally:
        torch.set_num_threads(original_thread_count)
    pd.testing.assert_frame_equal(*samples, check_exact=True)


def test_loaded_population_samples_identical_rows(household_population, synthetic_households, tmp_path):
    household_population.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"population.json", "population.safetensors"}
    actual = Population.load(tmp_path).sample(99, seed=2, device="cpu")
    pd.testing.assert_frame_equal(actual, synthetic_households[:99], check_exact=True)


def test_loading_pickling_and_condition_parsing_import_neither_torch_nor_sklearn(
    household_population, tmp_path
):
    household_population.save(tmp_path)
    script = """
import pickle, sys
from footfall.models.population import Population
pickle.loads(pickle.dumps(Population.load(sys.argv[1]))).parse_conditions({"size": "large"})
assert not {"torch", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=tmp_path)


def test_load_rejects_missing_corrupt_or_newer_model(household_population, tmp_path):
    with pytest.raises(InputError, match="fit it again"):
        Population.load(tmp_path)
    household_population.save(tmp_path)
    (tmp_path / "population.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="is corrupt"):
        Population.load(tmp_path)
    (tmp_path / "population.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(InputError, match="version 99"):
        Population.load(tmp_path)


def get_peak_memory_bytes():
    resource = pytest.importorskip("resource")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def test_memory_is_bounded_with_300_000_distinct_values(minimal_training):
    names = pd.Series(np.arange(300_000)).astype(str)
    table = pd.DataFrame({"item": "item " + pd.concat([names, names], ignore_index=True), "x": 1.5})
    table["remark"] = "remark " + table.index.astype(str)
    table = table.astype({"item": "category"})
    initial_peak_bytes = get_peak_memory_bytes()
    population = Population.fit(table, device="cpu")
    synthetic = population.sample(5000, device="cpu")
    assert get_peak_memory_bytes() - initial_peak_bytes < 600e6
    assert sum(array.nbytes for array in population.arrays.values()) < 1e6
    assert population.ids == ["remark"] and not synthetic.remark.isin(table.remark).any()
    assert synthetic.item.notna().all() and synthetic.item.nunique() > 4800


ROW_INDICES = np.arange(40)
DATES = pd.date_range("2024-03-01", periods=40)
# Maps each test case name to a tuple of (dictionary of table columns, list of share groups).
EDGE_CASE_TABLES = {
    "constants": ({"a": 3.0, "zero": 0, "only": 1.0, "x": ROW_INDICES - 7.5}, [["only"]]),
    "one row": ({"a": [2.0], "p": [0.25], "q": [0.75], "word": ["x"]}, [["p", "q"]]),
    "only text": ({"word": list("ab") * 20, "flag": ROW_INDICES < 5, "all missing": None}, []),
    "only shares": (
        {"zero": 0, **{name: 1 * (i == ROW_INDICES % 3) for i, name in enumerate("pqr")}},
        [["zero", *"pqr"]],
    ),
    "duplicate columns": (
        {"a": 2.0**ROW_INDICES, "b": 2.0**ROW_INDICES, "p": ROW_INDICES / 64, "q": 1 - ROW_INDICES / 64},
        [["p", "q"]],
    ),
    "missing values": (
        {
            "all missing": np.nan,
            "p": [np.nan, 0.25, 0.5, np.nan] * 10,
            "q": [np.nan, 0.75, 0.5, np.nan] * 10,
            "x": ROW_INDICES,
        },
        [["p", "q"]],
    ),
    "numeric dtypes": (
        {
            "byte": (ROW_INDICES * 6).astype("uint8"),
            "float32": np.float32(ROW_INDICES / 7),
            "discrete float32": np.float32(ROW_INDICES % 3 / 7),
            "count": pd.array([None, *ROW_INDICES[1:]], "Int64"),
            "discrete count": pd.array([None, 1, 2, 9] * 10, "Int16"),
            "rate": pd.array([None, *ROW_INDICES[1:] / 7], "Float32"),
        },
        [],
    ),
    "large integers": (
        {
            "large": 2**60 + 1 + ROW_INDICES * 1001,
            "discrete": 2**60 + ROW_INDICES % 3,
            "near maximum": np.iinfo("int64").max - ROW_INDICES * 2**50,
            "unsigned": pd.array([None, *(2**64 - 1 - 2**50 * k for k in range(39))], "UInt64"),
        },
        [],
    ),
    "categorical dtypes": (
        {
            "boolean": pd.array([True, False, None, True] * 10),
            "object": pd.Series(["a", None, 3, True] * 10, dtype=object),
            "string": pd.array(["a", None] * 20, "string"),
            "grade": pd.Categorical(
                ["low", "high", None, "low"] * 10, ["low", "unused", "high"], ordered=True
            ),
            "coded": pd.Categorical(ROW_INDICES % 3),
        },
        [],
    ),
    "timestamps": (
        {
            "day": DATES.where(ROW_INDICES > 3),
            "discrete day": DATES[ROW_INDICES % 3].where(ROW_INDICES > 3),
            "zoned": pd.date_range("2024-03-30", periods=40, freq="97min", tz="Europe/Berlin"),
            "until": DATES.as_unit("s").where(ROW_INDICES > 9, pd.Timestamp("9999-12-31")),
            "all missing": pd.NaT,
        },
        [],
    ),
}


@pytest.mark.parametrize("case", EDGE_CASE_TABLES)
def test_edge_case_tables_preserve_dtypes_and_domains(case, tmp_path, minimal_training):
    columns, share_groups = EDGE_CASE_TABLES[case]
    table = pd.DataFrame(columns)
    Population.fit(table, {"all": list(table), "empty": []}, share_groups).save(tmp_path)
    synthetic = Population.load(tmp_path).sample(4000)
    assert_same_domains(synthetic, table, share_groups)
    np.testing.assert_allclose(synthetic.isna().mean(), table.isna().mean(), atol=0.05)


def test_large_offset_preserves_standard_deviation(minimal_training):
    table = pd.DataFrame({"positive": 1e10 + ROW_INDICES / 7, "negative": -1e10 - ROW_INDICES / 7})
    np.testing.assert_allclose(Population.fit(table).sample(4000).std(), table.std(), rtol=0.1)


def test_repeated_large_integer_codes_are_sampled_exactly(minimal_training):
    table = pd.DataFrame({"product": np.tile(2**60 + ROW_INDICES, 3), "x": np.arange(120) / 7})
    assert set(Population.fit(table).sample(4000)["product"]) == set(table["product"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"modalities": {"m": ["visit"]}}, "Did you mean 'visits'"),
        ({"modalities": {**MODALITIES, "duplicate": ["lines"]}}, "listed 2 times"),
        ({"shares": [LEAD_COLUMNS[:3]]}, "do not sum to one"),
        ({"shares": [["lead0", "topic0"]]}, "several modalities"),
        ({"shares": [["size"]]}, "not numeric"),
        ({"table": make_household_table(0)}, "empty"),
        ({"table": make_household_table(5).assign(lines=np.inf)}, "infinite"),
        (
            {"table": make_household_table(5).assign(income=pd.Timedelta(1))},
            "must contain numbers, dates or text",
        ),
        ({"table": make_household_table(5).assign(income=[[1]] * 5)}, "neither numbers nor text"),
        ({"table": pd.DataFrame({"user_id": ROW_INDICES}), "modalities": None}, "Every column is an id"),
        ({"table": pd.DataFrame(np.eye(2, 513)).add_prefix("c"), "modalities": None}, "--embed"),
        ({"table": pd.DataFrame(np.eye(2, 20_001)).add_prefix("c")}, "columns, and the limit is 20,000"),
        ({"embed": 0}, "from 1 to 256"),
        ({"model": "mvea"}, "Did you mean 'mvae'"),
        ({"seed": -1}, "seed must be an integer >= 0"),
        ({"device": "cude"}, "Did you mean 'cuda'"),
    ],
)
def test_fit_rejects_invalid_arguments(overrides, message):
    with pytest.raises(InputError, match=message):
        Population.fit(**{"table": make_household_table(5), "modalities": MODALITIES, **overrides})
