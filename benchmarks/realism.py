"""A comparison of a world, simulated without a recommender, with its log on the statistics of `footfall validate`.

python benchmarks/realism.py [LOG]                          compare over the fitted period
python benchmarks/realism.py held-out [LOG] [--until DATE]  fit before DATE, and compare from DATE on
python benchmarks/realism.py years [LOG]                    compare the fifth year after the log with the first
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

import footfall
from footfall.analysis.evaluation.temporal_split import TemporalSplit
from footfall.analysis.validation.histograms import average_histograms, compute_histograms
from footfall.analysis.validation.reference_log import read_reference_log
from footfall.analysis.validation.report import format_validation_notes
from footfall.analysis.validation.statistics import VALIDATION_RECOMMENDERS, build_statistics
from footfall.analysis.validation.validator import WorldValidator
from footfall.simulation.execution.synthetic_log import simulate_purchase_logs

YEAR_COUNT = 5
DAYS_PER_YEAR = 365
TEST_DAY_COUNT = 61  # Recall is tested on this number of days at the end of each simulated year.
RECALL_KEY = "personal frequency recall"
# These histograms are indexed by the items of the real log.
PER_ITEM_HISTOGRAMS = ("sold", "household pairs", "basket pairs", "strong pairs", "months")


def compute_personal_frequency_recall(lines, cutoff_time):
    """Return the recall@10 of ranking items by the user's purchase count, with ties broken by overall popularity."""
    split = TemporalSplit(lines, cutoff_time)
    purchase_counts = split.purchase_counts
    item_sales = purchase_counts.sum(axis=0, dtype=float)
    slates = np.full((len(split.test_users), 10), -1)
    bestsellers = np.argsort(-item_sales, kind="stable")[:10]
    for slate, user in zip(slates, split.test_users, strict=True):
        user_entries = slice(*purchase_counts.indptr[user : user + 2])
        items = purchase_counts.indices[user_entries]
        order = np.lexsort((-item_sales[items], -purchase_counts.data[user_entries]))
        ranked_items = np.r_[items[order], bestsellers[~np.isin(bestsellers, items)]]
        slate[: len(ranked_items)] = ranked_items[:10]
    return split.compute_scores(slates)["recall"].mean()


def measure_log(lines, histogram_spec, cutoff_time=None):
    """Return the histograms of `lines` and, unless `cutoff_time` is None, the recall under `RECALL_KEY`."""
    histograms = compute_histograms(lines, histogram_spec)
    if cutoff_time is None:
        return histograms
    return histograms | {RECALL_KEY: np.asarray(compute_personal_frequency_recall(lines, cutoff_time))}


def compare_histograms(validator, histogram_spec, reference, candidate, column_names):
    """Return one row per statistic, with its values for `reference` and `candidate` and the distance between them.

    `column_names` labels the two value columns, which are NaN unless the statistic is a scalar. The recalls of the
    built-in recommenders are omitted, because `footfall validate` reports them.
    """
    rows = {}
    for statistic in build_statistics(histogram_spec):
        if validator.missing_data.get(statistic.required_data) or statistic.name.endswith(
            VALIDATION_RECOMMENDERS
        ):
            continue
        values = [
            np.nan if np.ndim(value) else float(value)
            for value in map(statistic.compute_value, (reference, candidate))
        ]
        distance = statistic.compute_distance(reference, candidate)
        distance_kind = statistic.distance_kind
        if distance_kind == "1 - correlation":
            distance = 1 - distance
            distance_kind = "correlation"
        rows[statistic.name] = [*values, distance, distance_kind]
    if RECALL_KEY in reference:
        reference_recall = float(reference[RECALL_KEY])
        candidate_recall = float(candidate[RECALL_KEY])
        distance = abs(candidate_recall / reference_recall - 1)
        rows["recall@10 personal frequency"] = [reference_recall, candidate_recall, distance, "relative"]
    return pd.DataFrame.from_dict(rows, "index", columns=[*column_names, "distance", "kind"])


def compare_with_log(world, log, shopper_count, include_recall=True):
    """Return a table that compares `log` with the mean of logs simulated with `shopper_count` shoppers in total."""
    validator = WorldValidator(world, log, shopper_count)
    histogram_spec = validator.histogram_spec
    cutoff_time = validator.cutoff_time if include_recall else None
    if include_recall:
        print(
            format_validation_notes(validator)[0],
            f"{validator.replicate_count} x {validator.shopper_count:,} shoppers; "
            f"cutoff {validator.cutoff_time.date()}.",
        )
    simulated = average_histograms(
        measure_log(lines, histogram_spec, cutoff_time) for lines in validator.simulate_logs()
    )
    real = measure_log(validator.lines, histogram_spec, cutoff_time)
    return compare_histograms(validator, histogram_spec, real, simulated, ["log", "simulated"])


def compare_years(world, log, shopper_count):
    """Return a table that compares the first and the last of `YEAR_COUNT` years simulated after the fitted period.

    The items of the log are retired over time, so the per-item histograms attribute a successor's purchases to the
    original item of its slot.
    """
    validator = WorldValidator(world, log, shopper_count)
    start_date = world.log_summary.next_day
    histogram_spec = replace(validator.histogram_spec, day_count=DAYS_PER_YEAR)
    compared_years = (0, YEAR_COUNT - 1)

    def measure_replicate(replicate_index):
        """Return the histograms of the compared years, keyed by (year index, histogram name)."""
        replicate_histograms = {}
        yearly_logs = simulate_purchase_logs(
            world,
            start_date,
            DAYS_PER_YEAR,
            validator.shopper_count,
            seed=1,
            replicate_index=replicate_index,
            period_count=YEAR_COUNT,
        )
        for year, lines in enumerate(yearly_logs):
            if year in compared_years:
                cutoff_time = pd.Timestamp(start_date) + pd.Timedelta(
                    days=DAYS_PER_YEAR * (year + 1) - TEST_DAY_COUNT
                )
                slot_histograms = compute_histograms(lines.assign(item=lines["slot"]), histogram_spec)
                histograms = measure_log(lines, histogram_spec, cutoff_time)
                histograms |= {name: slot_histograms[name] for name in PER_ITEM_HISTOGRAMS}
                replicate_histograms |= {(year, name): histogram for name, histogram in histograms.items()}
        return replicate_histograms

    mean_histograms = average_histograms(map(measure_replicate, range(validator.replicate_count)))
    real = compute_histograms(validator.lines, histogram_spec)
    first_year, last_year = (
        {name: histogram for (year, name), histogram in mean_histograms.items() if year == compared_year}
        for compared_year in compared_years
    )
    table = compare_histograms(
        validator, histogram_spec, first_year, last_year, ["year 1", f"year {YEAR_COUNT}"]
    )
    for statistic in build_statistics(histogram_spec):
        if statistic.distance_kind == "1 - correlation" and statistic.name in table.index:
            correlations = [
                1 - statistic.compute_distance(real, simulated) for simulated in (first_year, last_year)
            ]
            table.loc[statistic.name, table.columns[:2]] = correlations
    print(
        f"{validator.replicate_count} x {validator.shopper_count:,} shoppers. "
        "The correlations in the year columns are between that year and the log."
    )
    return table.assign(change=table.iloc[:, 1] / table.iloc[:, 0] - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("positionals", nargs="*", metavar="[held-out|years] [LOG]")
    parser.add_argument("--until", help="first held-out date, in held-out mode (grocery: 2017-11-01)")
    parser.add_argument("--shoppers", type=int, default=50_000)
    parser.add_argument("--world", help="a world already fitted to LOG, with any options (default: fit LOG)")
    arguments = parser.parse_intermixed_args()
    positionals = arguments.positionals
    mode = positionals.pop(0) if positionals[:1] in (["held-out"], ["years"]) else "fitted"
    default_source = None if arguments.world else "grocery"
    source = positionals[0] if positionals else default_source
    until = None
    if mode == "held-out" and not arguments.world:
        until = arguments.until or ("2017-11-01" if source == "grocery" else None)
        if not until:
            parser.error(f"held-out mode requires --until unless the log is 'grocery', got log {source!r}.")
    if arguments.world or (source == "grocery" and not until):
        world = footfall.load_world(arguments.world or source)
    else:
        world = footfall.fit(source, until=until)
    log, _ = read_reference_log(world, source, search_directories=[], overrides={})
    build_table = compare_years if mode == "years" else compare_with_log
    print(build_table(world, log, arguments.shoppers).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
