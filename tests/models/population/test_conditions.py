"""Tests of condition parsing and conditional sampling, with a row generator whose distribution is known."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from scipy.stats import norm, truncnorm

from footfall.core.errors import InputError
from footfall.models.population.sampling.conditional import sample_conditional
from footfall.models.population.sampling.conditions import parse_conditions
from footfall.models.population.schema.domain import ColumnDomain

NOISE_DIM = 24
XY_CORRELATION = 0.8
# These standard normal columns have a common factor, which gives each pair a correlation of 0.36.
CORRELATED_COLUMNS = [f"m{i}" for i in range(12)]
# These columns form a share group: they are fractions that sum to 1 in every row.
SHARE_COLUMNS = ["a", "b", "c"]


def make_text_domain(*levels, may_be_missing=False):
    return ColumnDomain(list(levels), 0, 0, "text", may_be_missing)


DOMAINS = {
    **dict.fromkeys(
        ["x", "y", "independent", *CORRELATED_COLUMNS], ColumnDomain(None, -9, 9, "number", False)
    ),
    **dict.fromkeys(SHARE_COLUMNS, ColumnDomain(None, 0, 1, "number", False)),
    "nullable": ColumnDomain(None, -9, 9, "number", True),
    "spend": ColumnDomain(None, 0, 9, "number", False),
    "day": ColumnDomain(None, 0, 1000 * 86400, "date", False),
    "sign": make_text_domain("minus", "plus"),
    "side": make_text_domain("left", "right"),
    "rare": make_text_domain(False, True),
    "tag": make_text_domain("missing", "a|b", "A", "a", "2", may_be_missing=True),
    "age": make_text_domain("19-24", "25-34", "35-44", "65+", "Unknown"),
    "income": make_text_domain("Under 15K", "15-24K", "50-74K", "250K+"),
    "children": ColumnDomain([0, 1, 2, 5], 0, 5, "integer", False),
    "count": ColumnDomain(None, 0, 900, "integer", False),
}


def generate_rows(noise):
    """Transform uniform `noise` of shape (NOISE_DIM, rows) into a table."""
    normals = ndtri(noise.clip(1e-7))
    share_weights = -np.log(noise[5:8].clip(1e-7))
    x = normals[0]
    columns = {
        "x": x,
        "y": XY_CORRELATION * x + 0.6 * normals[1],
        "independent": normals[2],
        "nullable": np.where(noise[3] < np.where(x > 0, 0.02, 0.002), np.nan, normals[4]),
        "spend": x.clip(min=0),
        "day": pd.to_datetime((noise[9] * 1000).astype(int), unit="D"),
        "sign": pd.Categorical.from_codes((x > 0).astype(int), ["minus", "plus"]),
        "side": pd.Categorical.from_codes((x > 0).astype(int), ["left", "right"]),
        "rare": noise[8] < 0.002,
    }
    columns |= dict(zip(SHARE_COLUMNS, share_weights / share_weights.sum(axis=0), strict=True))
    columns |= {name: 0.6 * normals[10] + 0.8 * normals[11 + i] for i, name in enumerate(CORRELATED_COLUMNS)}
    return pd.DataFrame(columns)


def sample_rows(raw_conditions, chunk_count=2, seed=2**64 - 1):
    conditions = parse_conditions(raw_conditions, DOMAINS)
    chunks = sample_conditional(generate_rows, NOISE_DIM, conditions, seed, [SHARE_COLUMNS])
    return pd.concat(islice(chunks, chunk_count), ignore_index=True)


@pytest.mark.parametrize(
    ("column", "raw_condition", "expected_levels"),
    [
        ("sign", "PLUS", ["plus"]),
        ("sign", "plus | minus", ["plus", "minus"]),
        ("sign", "present", ["minus", "plus"]),
        ("rare", "true", [True]),
        ("tag", "missing", ["missing"]),
        ("tag", "a|b", ["a|b"]),
        ("tag", ["a", 2.0], ["a", "2"]),
        ("age", "<35", ["19-24", "25-34"]),
        ("age", "25..44", ["25-34", "35-44"]),
        ("age", ">44", ["65+"]),
        ("income", "<15000", ["Under 15K"]),
        ("income", ">=50K", ["50-74K", "250K+"]),
    ],
)
def test_categorical_condition_resolves_to_levels(column, raw_condition, expected_levels):
    (condition,) = parse_conditions({column: raw_condition}, DOMAINS)
    assert condition.levels == expected_levels and not condition.allows_missing


def test_numeric_condition_compares_at_column_precision():
    table = pd.DataFrame(
        {"nullable": np.float32([0.3, 0.4, np.nan]), "children": pd.array([2, None, 5], "Int8")}
    )
    for column, raw_condition, expected_mask in [
        ("nullable", ">0.3", [0, 1, 0]),
        ("nullable", "<=0.3|missing", [1, 0, 1]),
        ("nullable", None, [0, 0, 1]),
        ("nullable", "present", [1, 1, 0]),
        ("children", "2", [1, 0, 0]),
    ]:
        condition = parse_conditions({column: raw_condition}, DOMAINS)[0]
        assert condition.compute_match_mask(table).tolist() == expected_mask


@pytest.mark.parametrize(
    ("raw_conditions", "message"),
    [
        ({"sing": "plus"}, "Did you mean 'sign'"),
        ({"sign": "pluss"}, "Did you mean 'plus'"),
        ({"sign": None}, "never missing"),
        ({"sign": []}, "must be a value or a non-empty list"),
        ({"age": "<30"}, "covers '25-34' only partially.*19-24, 25-34, 35-44, 65"),
        ({"age": "<10"}, "covers none"),
        ({"x": ">9"}, "-9 to 9"),
        ({"x": "3..1"}, "lower bound first"),
        ({"x": "big"}, "Cannot parse"),
        ({"x": float("inf")}, "Cannot parse"),
        ({"children": 4}, "nearest values: 5, 2"),
        ({"count": 2.5}, "contains integers"),
        ({"day": "<1969-01-01"}, "1970-01-01 to 1972-09-27"),
        ({"day": "1/2/1971"}, "Cannot parse"),
        ({"a": ">0.7", "b": 0.5}, "sum to 1.2"),
        ({"sign": "plus", "side": "left"}, "impossible"),
        ({"sign": "plus", "x": "<-1"}, "impossible"),
        ({"sign": "plus", "x": -2}, "impossible"),
        ({"x": ">1.2", "y": "<-1"}, "impossible"),
        ({"x": 1.5, "y": "<-1"}, "impossible"),
    ],
)
def test_invalid_or_infeasible_conditions_are_rejected(raw_conditions, message):
    with pytest.raises(InputError, match=message):
        sample_rows(raw_conditions)


# The case `lower_bound` = 2.57 also requires `rare` to be true. Both conditions together have a probability of about 1
# in 100,000.
@pytest.mark.parametrize("lower_bound", [0.5, 2.57, 4.3])
def test_rows_follow_conditional_distribution(lower_bound):
    requires_rare = lower_bound == 2.57
    table = sample_rows({"x": f">{lower_bound}"} | ({"rare": True} if requires_rare else {}))
    expected_x = truncnorm(lower_bound, np.inf)
    assert (table["x"] > lower_bound).all() and table["rare"].all() == requires_rare
    assert table["x"].mean() == pytest.approx(expected_x.mean(), abs=0.03)
    assert table["x"].std() == pytest.approx(expected_x.std(), rel=0.1)
    assert table["y"].mean() == pytest.approx(XY_CORRELATION * expected_x.mean(), abs=0.05)
    assert table["independent"].std() == pytest.approx(1, abs=0.05)
    assert not table.duplicated().any()


def test_condition_that_admits_only_near_duplicate_rows_is_rejected():
    def generate_peaked_rows(noise):
        """Return rows whose `x` is near 0 only if the first three noise values are all near 0.5."""
        return pd.DataFrame({"x": -np.abs(noise[:3] - 0.5).max(axis=0), "y": noise[0]})

    with pytest.raises(InputError, match="too rare"):
        next(sample_conditional(generate_peaked_rows, 4, parse_conditions({"x": ">-0.0002"}, DOMAINS), 0))


@pytest.mark.parametrize(
    ("raw_condition", "expected_mask"),
    [
        ("1971-02-03", [1, 1, 0]),
        ("1971-02-01..1971-02-03", [1, 1, 0]),
        ("<=1971-02-03", [1, 1, 0]),
        (">1971-02-03", [0, 0, 1]),
        ("<1971-02-04", [1, 1, 0]),
        ("1971-02-03 00:00", [1, 0, 0]),
    ],
)
def test_date_without_time_matches_entire_day(raw_condition, expected_mask):
    table = pd.DataFrame({"day": pd.Timestamp("1971-02-03") + pd.to_timedelta([0, 86_399, 86_400], "s")})
    condition = parse_conditions({"day": raw_condition}, DOMAINS)[0]
    assert condition.compute_match_mask(table).tolist() == expected_mask


def test_seed_determines_rows():
    reference, same_seed, other_seed = (
        sample_rows({"x": ">2.5"}, chunk_count=1, seed=seed) for seed in (1, 1, 1 + 2**63)
    )
    assert reference.equals(same_seed) and not reference.equals(other_seed)


def test_missing_value_condition_shifts_dependent_columns():
    table = sample_rows({"nullable": "missing"})
    assert table["nullable"].isna().all()
    # `nullable` is missing 10 times as often if x > 0, so P(x > 0 | missing) = 10 / 11 by Bayes' rule.
    assert (table["x"] > 0).mean() == pytest.approx(10 / 11, abs=0.06)
    assert (sample_rows({"nullable": ">2.5"})["nullable"] > 2.5).all()


def test_exact_values_are_set_and_other_columns_are_conditioned():
    table = sample_rows({"y": 1.5, "a": 0.6, "day": "1971-02-03"})
    assert (table["y"] == 1.5).all() and (table["a"] == 0.6).all() and (table["day"] == "1971-02-03").all()
    assert table.dtypes.equals(sample_rows({}).dtypes)
    assert np.allclose(table[SHARE_COLUMNS].sum(axis=1), 1)
    assert table["x"].mean() == pytest.approx(XY_CORRELATION * 1.5, abs=0.08)
    assert table["x"].std() == pytest.approx(0.6, abs=0.06)


def test_point_mass_at_zero_is_distinguished_from_nearby_values():
    # `spend` is 0 exactly if x <= 0, and the mean of a standard normal x given x <= 0 is -2 * pdf(0).
    assert sample_rows({"spend": 0})["x"].mean() == pytest.approx(-2 * norm.pdf(0), abs=0.03)
    assert sample_rows({"spend": 0.001})["x"].between(0, 0.1).all()


@pytest.mark.parametrize("raw_condition", [1.0, "0.8..1.2"])
def test_many_simultaneous_conditions_give_conditional_mean(raw_condition):
    table = sample_rows(dict.fromkeys(CORRELATED_COLUMNS[1:], raw_condition))
    assert table[CORRELATED_COLUMNS[1:]].stack().between(0.8, 1.2).all()
    # This is the conditional mean of one column, given that the other 11 equal 1. The common factor has a variance of
    # 0.36, and the independent noise has a variance of 0.64.
    assert table["m0"].mean() == pytest.approx(11 * 0.36 / (11 * 0.36 + 0.64), abs=0.1)
