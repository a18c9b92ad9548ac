"""Decomposition of an A/B test's estimate into the launch effect, the bias and the imbalance.

A split is an A/B test: an arm whose shoppers are randomly assigned to a control group and a treatment group. A full arm
serves either the control or the treatment recommender to all shoppers. The launch effect is the difference between the
two full arms. See docs/designs.md for details.
"""

import pandas as pd

from footfall.analysis.statistics.paired_comparison import compare_arms
from footfall.simulation.results.summary_schema import SplitEntry

SPLIT_QUANTITIES = ("estimate", "launch", "bias", "imbalance")


def compute_split_effects(group_metrics: pd.DataFrame, splits: list[SplitEntry]) -> pd.DataFrame:
    """Return one row per split, metric and quantity, with effects per shopper and day.

    `group_metrics` has the rows of groups.parquet, and `splits` is the `splits` entry of summary.json.
    The quantities satisfy estimate = launch + bias + imbalance.

    The imbalance is the sampling error caused by the random group assignment. The bias is computed by comparing each
    group with the same shoppers in the corresponding full arm, so it does not include that sampling error.
    """
    effects_by_split = {
        split["name"]: _compute_effects(group_metrics[group_metrics["split"] == split["name"]], split)
        for split in splits
    }
    return pd.concat(effects_by_split, names=["split"]).reset_index("split").reset_index(drop=True)


def _compute_effects(rows: pd.DataFrame, split: SplitEntry) -> pd.DataFrame:
    """Compute the `SPLIT_QUANTITIES` and their confidence intervals from the `rows` of one split."""
    group_keys = ["replicate", "group"]
    is_enrolment = rows["metric"] == "enrolled"
    shopper_counts = rows[is_enrolment].groupby(group_keys)["value"].max().unstack()
    daily_means = (
        rows[~is_enrolment].groupby(["recommender", "metric", *group_keys], sort=False)["value"].mean()
    )
    # Each table has one row per metric and replicate, and one column per group.
    split_arm, control_arm, treatment_arm = (
        daily_means.loc[arm].unstack() for arm in (split["name"], split["control"], split["treatment"])
    )
    shopper_counts = shopper_counts.reindex(split_arm.index, level="replicate")

    def compute_group_difference(treatment_source: pd.DataFrame, control_source: pd.DataFrame) -> pd.Series:
        return (
            treatment_source["treatment"] / shopper_counts["treatment"]
            - control_source["control"] / shopper_counts["control"]
        )

    control_level = control_arm.sum(axis=1) / shopper_counts.sum(axis=1)
    estimate = compute_group_difference(split_arm, split_arm)
    launch = treatment_arm.sum(axis=1) / shopper_counts.sum(axis=1) - control_level
    full_arm_difference = compute_group_difference(treatment_arm, control_arm)
    bias = estimate - full_arm_difference
    imbalance = full_arm_difference - launch
    # `compare_arms` is reused to compute the confidence intervals. The control arm's mean per shopper is passed as the
    # baseline "level", and each quantity is passed as an arm whose value is that mean plus the effect.
    levels = {"level": control_level} | {
        quantity: control_level + effect
        for quantity, effect in zip(SPLIT_QUANTITIES, (estimate, launch, bias, imbalance), strict=True)
    }
    table = pd.concat(levels, names=["recommender"]).rename("value").reset_index()
    table = compare_arms(table.assign(date=rows["date"].min()), "level")
    table = table.rename(columns={"recommender": "quantity"})
    return table[table["quantity"] != "level"].drop(columns=["mean", "mean_low", "mean_high"])
