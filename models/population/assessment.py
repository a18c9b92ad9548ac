"""Fidelity and privacy metrics that compare synthetic rows with training rows and held-out rows.

All tables must have the same columns, without ids or dates. A column with a numeric dtype is compared as floats,
and any other column is categorical.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from footfall.models.population.schema.variables import is_numeric_column

# With fewer held-out rows, the classifier's trees cannot split a node, and sampling error dominates the metrics.
MIN_ASSESSMENT_ROWS = 30
DISTANCE_QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}
# The classifier supports at most 255 categories per column. Only this many of the most frequent levels are
# distinguished, and the remaining levels are merged into one.
_MAX_CLASSIFIER_LEVELS = 250
_MAX_CELLS = 250_000  # Limit on rows times columns per table, so a wide table is assessed on fewer rows.
_DISTANCE_BLOCK_ROWS = 512  # Distances are computed for this many rows at a time, to bound memory.


class _EncodedRows(NamedTuple):
    values: np.ndarray  # (rows, numeric columns) NaN where missing.
    # (rows, categorical columns) The frequency rank of each value, where 0 is the most frequent. A missing value is
    # ranked like any other level.
    codes: np.ndarray


def assess_synthetic_table(
    synthetic: pd.DataFrame,
    train: pd.DataFrame,
    held_out: pd.DataFrame,
    *,
    max_rows: int = 1000,
    max_columns: int = 60,
    rounds: int = 25,
) -> dict[str, Any]:
    """Return each fidelity and privacy metric as {"synthetic": value, "real": reference value from real rows}.

    A value is None if there are too few rows. At most `max_rows` rows of each table are compared at a time, except
    that exact copies of training rows are searched for in all of `train`. The correlations and the classifier use at
    most `max_columns` columns. The classifier is boosted for `rounds` iterations.
    """
    max_rows = min(max_rows, max(_MAX_CELLS // max(train.shape[1], 1), 4 * MIN_ASSESSMENT_ROWS))
    synthetic = _sample_rows(synthetic[train.columns], max_rows)
    held_out = _sample_rows(held_out[train.columns], max_rows)
    row_count = min(len(synthetic), len(train), len(held_out))
    train_sample = _sample_rows(train, 2 * row_count)
    with threadpool_limits(1):
        # The samples have equal row counts, because every distance decreases as the row count grows.
        fidelity = [
            _assess_fidelity(table[:row_count], held_out[:row_count], max_columns, rounds)
            for table in (synthetic, train_sample)
        ]
        privacy = _assess_privacy(synthetic, train, train_sample, held_out)
    return {
        "rows": {"training": len(train), "held_out": len(held_out), "synthetic": len(synthetic)},
        "fidelity": _pair_metrics(*fidelity),
        "privacy": _pair_metrics(*privacy),
    }


def detection(
    real: pd.DataFrame,
    fake: pd.DataFrame,
    *,
    rounds: int = 100,
    bins: int = 255,
    levels: int = _MAX_CLASSIFIER_LEVELS,
) -> float | None:
    """Return the cross-validated AUC of a boosted classifier that separates `real` from synthetic `fake` rows.

    An AUC of 0.5 means that the tables are indistinguishable. The classifier has `rounds` boosting iterations and
    `bins` bins per feature, and distinguishes the `levels` most frequent levels of a categorical column. Return
    None if either table has fewer than `MIN_ASSESSMENT_ROWS` rows.
    """
    if min(len(real), len(fake)) < MIN_ASSESSMENT_ROWS:
        return None
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold

    values, codes = map(np.vstack, zip(*_encode_tables(real, fake), strict=True))
    features = np.c_[values, codes.clip(max=levels)]
    is_synthetic = np.arange(len(values)) >= len(real)
    is_categorical = np.arange(features.shape[1]) >= values.shape[1]
    fold_aucs = []
    for train_rows, test_rows in StratifiedKFold(5, shuffle=True, random_state=0).split(
        features, is_synthetic
    ):
        # The classifier cannot bin a column that is missing in all training rows.
        fold_features = np.where(np.isnan(features[train_rows]).all(axis=0), 0, features)
        classifier = HistGradientBoostingClassifier(
            learning_rate=min(10 / rounds, 0.3),
            max_iter=rounds,
            max_bins=bins,
            categorical_features=is_categorical,
            random_state=0,
        ).fit(fold_features[train_rows], is_synthetic[train_rows])
        fold_aucs.append(
            roc_auc_score(is_synthetic[test_rows], classifier.decision_function(fold_features[test_rows]))
        )
    return float(np.mean(fold_aucs))


def nearer_to_training(fake: pd.DataFrame, train: pd.DataFrame, held: pd.DataFrame) -> float | None:
    """Return the fraction of synthetic `fake` rows that are nearer to a `train` row than to any held-out row.

    `train` and the held-out table `held` are subsampled to equal row counts, so the expected value is 0.5 if no
    training row is memorised. Return None if any table has fewer than `MIN_ASSESSMENT_ROWS` rows.
    """
    row_count = min(len(train), len(held))
    if min(row_count, len(fake)) < MIN_ASSESSMENT_ROWS:
        return None
    train_rows, held_out_rows, synthetic_rows = _standardise_tables(
        _encode_tables(_sample_rows(train, row_count), _sample_rows(held, row_count), fake)
    )
    return _compute_nearer_fraction(
        _compute_nearest_distances(synthetic_rows, train_rows),
        _compute_nearest_distances(synthetic_rows, held_out_rows),
    )


def compute_copy_fraction(table: pd.DataFrame, train: pd.DataFrame) -> float | None:
    """Return the fraction of rows of `table` that equal a `train` row in float32, or None if `table` is empty."""
    # Two rows have the same key if and only if they are equal in all columns processed so far.
    table_keys = np.zeros(len(table), int)
    train_keys = np.zeros(len(train), int)
    candidate_rows = np.arange(len(train))
    for name, train_column in train.items():
        arrays = [
            _to_array(column, train_column, np.float32)
            for column in (table[name], train_column.iloc[candidate_rows])
        ]
        codes, distinct_values = pd.factorize(np.concatenate(arrays), use_na_sentinel=False)
        keys = pd.factorize(np.r_[table_keys, train_keys] * len(distinct_values) + codes)[0]
        table_keys = keys[: len(table)]
        train_keys = keys[len(table) :]
        has_match = np.isin(train_keys, table_keys)
        candidate_rows = candidate_rows[has_match]
        train_keys = train_keys[has_match]
    return float(np.isin(table_keys, train_keys).mean()) if len(table) else None


def _assess_fidelity(
    table: pd.DataFrame, held_out: pd.DataFrame, max_columns: int, rounds: int
) -> dict[str, Any]:
    """Return the metrics of the difference between the distributions of `table` and `held_out`."""
    has_enough_rows = len(held_out) >= MIN_ASSESSMENT_ROWS
    marginals = (
        {str(name): _compute_marginal_distance(held_out[name], table[name]) for name in held_out}
        if has_enough_rows
        else {}
    )
    columns = _sample_rows(held_out.columns.to_series(), max_columns).tolist()
    return {
        "detection_auc": detection(held_out[columns], table[columns], rounds=rounds, bins=64, levels=32),
        "marginal_mean": float(np.mean(list(marginals.values()))) if marginals else None,
        "marginal_worst": max(marginals.values(), default=None),
        "correlation_gap": _compute_correlation_gap(held_out[columns], table[columns])
        if has_enough_rows
        else None,
        "marginals": marginals or None,
    }


def _assess_privacy(
    synthetic: pd.DataFrame, train: pd.DataFrame, train_sample: pd.DataFrame, held_out: pd.DataFrame
) -> list[dict[str, Any]]:
    """Return the privacy metrics of the `synthetic` rows, followed by reference values from real rows.

    `train_sample` is a shuffled subset of `train`. The reference values represent a generator that has memorised
    no row. They are computed from the `held_out` rows, except for "nearer_to_training". That metric needs `held_out` as
    a set of neighbours, so its reference value is computed from the rows of `train_sample` that are not used as
    neighbours.
    """
    row_count = min(len(train_sample), len(held_out), len(synthetic))
    results: list[dict[str, Any]] = [
        {"copies": compute_copy_fraction(table, train), "nearer_to_training": None, "nearest_distance": None}
        for table in (synthetic, held_out)
    ]
    if row_count >= MIN_ASSESSMENT_ROWS:
        train_rows, held_out_rows, synthetic_rows, other_train_rows = _standardise_tables(
            _encode_tables(
                train_sample[:row_count], held_out[:row_count], synthetic, train_sample[row_count:]
            )
        )
        for metrics, nearer_queries, distance_queries in zip(
            results, (synthetic_rows, other_train_rows), (synthetic_rows, held_out_rows), strict=True
        ):
            quantiles = np.quantile(
                _compute_nearest_distances(distance_queries, train_rows), list(DISTANCE_QUANTILES.values())
            )
            metrics["nearest_distance"] = dict(zip(DISTANCE_QUANTILES, quantiles.tolist(), strict=True))
            if len(nearer_queries.values) >= MIN_ASSESSMENT_ROWS:
                metrics["nearer_to_training"] = _compute_nearer_fraction(
                    _compute_nearest_distances(nearer_queries, train_rows),
                    _compute_nearest_distances(nearer_queries, held_out_rows),
                )
    return results


def _pair_metrics(synthetic: dict[str, Any], real: dict[str, Any]) -> dict[str, Any]:
    return {name: {"synthetic": synthetic[name], "real": real[name]} for name in synthetic}


def _sample_rows(table: Any, max_rows: int) -> Any:
    """Return a reproducible shuffled sample of at most `max_rows` rows of a DataFrame or Series."""
    return table.sample(min(max_rows, len(table)), random_state=0)


def _to_array(column: pd.Series, reference_column: pd.Series, float_type: type = float) -> np.ndarray:
    """Convert `column` to an array of `float_type` if `reference_column` is numeric, and of objects otherwise."""
    if is_numeric_column(reference_column):
        return column.to_numpy(float_type, na_value=np.nan)
    return column.to_numpy(object)


def _encode_by_frequency(columns: list[pd.Series]) -> np.ndarray:
    """Concatenate `columns` and return the frequency rank of each value, where 0 is the most frequent."""
    codes = pd.factorize(
        np.concatenate([column.to_numpy(object) for column in columns]), use_na_sentinel=False
    )[0]
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]


def _encode_tables(*tables: pd.DataFrame) -> list[_EncodedRows]:
    """Encode `tables` with common codes. The first table determines the columns and their types."""
    row_offsets = np.cumsum([len(table) for table in tables])
    value_columns = [np.empty((row_offsets[-1], 0))]
    code_columns = [np.empty((row_offsets[-1], 0))]
    for name, reference_column in tables[0].items():
        if is_numeric_column(reference_column):
            value_columns.append(
                np.concatenate([_to_array(table[name], reference_column) for table in tables])
            )
        else:
            code_columns.append(_encode_by_frequency([table[name] for table in tables]))
    values_by_table = np.split(np.column_stack(value_columns), row_offsets[:-1])
    codes_by_table = np.split(np.column_stack(code_columns), row_offsets[:-1])
    return list(map(_EncodedRows, values_by_table, codes_by_table))


def _compute_marginal_distance(real: pd.Series, synthetic: pd.Series) -> float:
    """Return the Kolmogorov-Smirnov distance of numeric columns, or the total variation distance of other columns.

    A missing numeric value counts as the largest value.
    """
    if is_numeric_column(real):
        sorted_real, sorted_synthetic = (np.sort(_to_array(column, real)) for column in (real, synthetic))
        all_values = np.r_[sorted_real, sorted_synthetic]
        real_cdf = sorted_real.searchsorted(all_values, "right") / len(sorted_real)
        synthetic_cdf = sorted_synthetic.searchsorted(all_values, "right") / len(sorted_synthetic)
        return float(np.abs(real_cdf - synthetic_cdf).max())
    weights = np.r_[np.full(len(real), 1 / len(real)), np.full(len(synthetic), -1 / len(synthetic))]
    return float(np.abs(np.bincount(_encode_by_frequency([real, synthetic]), weights)).sum() / 2)


def _compute_correlation_gap(real: pd.DataFrame, synthetic: pd.DataFrame) -> float | None:
    """Return the mean absolute difference between the rank correlations of `real` and `synthetic`.

    A categorical column is represented by the indicator of its most frequent level. Return None if no pair of columns
    has a defined correlation in `real`.
    """
    real_correlations, synthetic_correlations = (
        pd.DataFrame(np.c_[rows.values, rows.codes == 0]).rank().corr(min_periods=10).to_numpy()
        for rows in _encode_tables(real, synthetic)
    )
    pair_mask = np.triu(~np.isnan(real_correlations), 1)
    if not pair_mask.any():
        return None
    return float(np.abs(real_correlations - np.nan_to_num(synthetic_correlations))[pair_mask].mean())


def _standardise_tables(tables: list[_EncodedRows]) -> list[_EncodedRows]:
    """Standardise the numeric columns of `tables` by the pooled statistics of the first two tables.

    A missing value is replaced by the mean. Each column with missing values in the first two tables adds a
    categorical missingness indicator.
    """
    reference = pd.DataFrame(np.r_[tables[0].values, tables[1].values])
    mean = reference.mean().to_numpy()
    std = reference.std().where(reference.max() > reference.min(), 1).to_numpy()
    has_missing = reference.isna().any().to_numpy()
    return [
        _EncodedRows(np.nan_to_num((values - mean) / std), np.c_[codes, np.isnan(values[:, has_missing])])
        for values, codes in tables
    ]


def _compute_nearest_distances(queries: _EncodedRows, references: _EncodedRows) -> np.ndarray:
    """Return the Euclidean distance from each row of `queries` to its nearest row in `references`.

    Categorical columns count as one-hot encoded, so each mismatch adds 2 to the squared distance.
    """
    block_minima = []
    for start in range(0, len(queries.values), _DISTANCE_BLOCK_ROWS):
        values, codes = (array[start : start + _DISTANCE_BLOCK_ROWS] for array in queries)
        squared_distances = cdist(values, references.values, "sqeuclidean")
        if codes.shape[1]:
            squared_distances += 2 * codes.shape[1] * cdist(codes, references.codes, "hamming")
        block_minima.append(squared_distances.min(axis=1))
    return np.sqrt(np.concatenate(block_minima))


def _compute_nearer_fraction(train_distances: np.ndarray, held_out_distances: np.ndarray) -> float:
    """Return the fraction of rows with `train_distances` < `held_out_distances`, counting a tie as 0.5."""
    is_tie = np.isclose(train_distances, held_out_distances, rtol=1e-9, atol=1e-9)
    return float(np.where(is_tie, 0.5, train_distances < held_out_distances).mean())
