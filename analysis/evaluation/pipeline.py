"""`evaluate_recommenders`, which reads a log, splits it by time and scores several recommenders on it."""

from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from footfall.analysis.evaluation.offline import (
    PretrainingData,
    get_result_columns,
    score_recommender,
    simulate_pretraining_data,
    split_log,
    summarise_scores,
)
from footfall.analysis.evaluation.recommender_factory import RecommenderFactory
from footfall.datasets.interactions import read_interactions
from footfall.datasets.logs.options import LogOptions
from footfall.simulation.worlds.source import WorldSource

if TYPE_CHECKING:
    from footfall.models.world.world import World


def evaluate_recommenders(
    log: str | Path | pd.DataFrame,
    log_options: LogOptions,
    factories: Sequence[RecommenderFactory],
    *,
    slate_lengths: Sequence[int],
    cutoff_date: date | None,
    test_days: int | None,
    new_items_only: bool,
    pretraining_world: str | Path | World | None,
    pretraining_shopper_count: int | None,
    seed: int,
    by_user: bool,
    progress: Callable[[str, float | None], None],
) -> pd.DataFrame:
    """Train each recommender on `log` before `cutoff_date`, and score its slates on the later purchases.

    Slates are scored against each user's purchases in the `test_days` days from the cutoff. If `test_days` is None,
    they are scored against the user's first basket after the cutoff. If `pretraining_world` is not None, each
    recommender is scored a second time after pretraining on events simulated in that world.

    The result contains each user's scores if `by_user` is true, and otherwise the means over users. Its `attrs["cut"]`
    is the cutoff date that was used.
    """
    progress("Reading the log", None)
    interactions = read_interactions(log, log_options)
    cutoff_time = cutoff_date and pd.Timestamp(cutoff_date)
    split, interactions = split_log(interactions, cutoff_time, test_days, new_items_only, factories)
    shop = split.build_shop(interactions.users, interactions.items, interactions.is_single_purchase, seed)
    pretraining_variants: list[PretrainingData | None] = [None]  # None means no pretraining
    if pretraining_world is not None:
        progress("Simulating", None)
        if isinstance(pretraining_world, str | Path):
            pretraining_world = WorldSource(str(pretraining_world)).load()
        pretraining_variants.append(
            simulate_pretraining_data(pretraining_world, split, shop, pretraining_shopper_count)
        )
    score_tables = []
    for index, factory in enumerate(factories):
        progress("Scoring", index / len(factories))
        score_tables += [
            score_recommender(factory, split, shop, slate_lengths, pretraining_data)
            for pretraining_data in pretraining_variants
        ]
    user_scores = pd.concat(score_tables, ignore_index=True)
    scores = user_scores if by_user else summarise_scores(user_scores)
    scores = scores[get_result_columns(by_user, pretraining_world is not None)]
    scores.attrs["cut"] = str(split.cutoff_time.date())
    return scores
