"""Offline evaluation of recommenders on a temporal split of a log, with optional pretraining on simulated events."""

import math
from collections.abc import Sequence
from dataclasses import replace
from time import process_time
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from footfall.analysis.evaluation.recommender_factory import RecommenderFactory
from footfall.analysis.evaluation.temporal_split import TemporalSplit, TrainingLog
from footfall.analysis.statistics.paired_comparison import compute_t_interval
from footfall.core.errors import InputError, wrap_plugin_error
from footfall.datasets.interactions import InteractionLog
from footfall.datasets.parsing.values import match_ids
from footfall.models.recommenders.base import Shop
from footfall.models.recommenders.common.ranking_metrics import RANKING_METRICS

if TYPE_CHECKING:
    from footfall.models.world.world import World

_TEST_FRACTION = 1 / 6  # Fraction of the log's days that are after the default cutoff.
_MAX_PRETRAINING_DAYS = 365  # Maximum number of days that are simulated for pretraining.


class PretrainingData(NamedTuple):
    """Simulated data on which a recommender is fitted before it is fitted on the real log."""

    training_log: TrainingLog  # events of synthetic shoppers, dated before the real log
    shop: Shop  # the real shop, with the synthetic shoppers appended to its users


def split_log(
    log: InteractionLog,
    cutoff_time: pd.Timestamp | None,
    horizon_days: float | None,
    new_items_only: bool,
    factories: Sequence[RecommenderFactory],
) -> tuple[TemporalSplit, InteractionLog]:
    """Split `log` at `cutoff_time`, which defaults to the start of the last `_TEST_FRACTION` of its days.

    Return the split and a snapshot of the log at the cutoff. The user and item indices of the split refer to the tables
    of that snapshot. Raise `InputError` if there is nothing to score, or if the history is too short for one of
    `factories`. See `TemporalSplit` for `horizon_days` and `new_items_only`.
    """
    first_day, last_day = (timestamp.normalize() for timestamp in log.rows["time"].iloc[[0, -1]])
    if cutoff_time is None:
        training_days = math.floor(((last_day - first_day).days + 1) * (1 - _TEST_FRACTION))
        cutoff_time = first_day + pd.Timedelta(days=training_days)
    if not first_day < cutoff_time <= last_day:
        period = f"{first_day.date()} to {last_day.date()}"
        raise InputError(
            f"The log covers {period}, so a cutoff on {cutoff_time.date()} leaves the training or test set empty."
        )
    if horizon_days and horizon_days > (remaining_days := (last_day - cutoff_time).days + 1):
        raise InputError(
            f"The log has only {remaining_days} days from {cutoff_time.date()} onwards. "
            "Lower --days, or choose an earlier --cut."
        )
    if len(log.items) < 2:
        raise InputError(
            "The log has only one item, so there is nothing to rank. Specify the item column with --item."
        )
    history_days = (cutoff_time - first_day).days
    for factory in factories:
        if factory.required_history_days > history_days:
            raise InputError(
                f"'{factory.name}' needs {factory.required_history_days} days of history, but the log has "
                f"{history_days} before {cutoff_time.date()}. Choose a later --cut, or use a longer log."
            )
    log = log.get_snapshot(cutoff_time)
    split = TemporalSplit(
        log.rows, cutoff_time, horizon_days, new_items_only, (len(log.users), len(log.items))
    )
    if not len(split.test_users):
        raise InputError(
            f"There is nothing to score: no user with events before {cutoff_time.date()} later buys "
            f"{'a new' if new_items_only else 'an'} item that also has events before that date. "
            "Change --cut, or use a longer log."
        )
    return split, log


def simulate_pretraining_data(
    world: World, split: TemporalSplit, shop: Shop, shopper_count: int | None
) -> PretrainingData:
    """Simulate `world` for the days before the cutoff, and return the events as pretraining data.

    The events are shifted back in time so that they precede the real log. The shift is a multiple of 7 days, which
    preserves the weekdays. `shopper_count` defaults to the number of users in the world's log summary.
    """
    from footfall.simulation.execution.synthetic_log import simulate_event_log

    cutoff_time = split.cutoff_time
    log_summary = world.log_summary
    if not log_summary.is_declared and log_summary.next_day > cutoff_time.date():
        raise InputError(
            f"This world was fitted on data up to {log_summary.last_day}, so pretraining would leak test data. "
            f"Fit it with --until {cutoff_time.date()}, or set --cut to {log_summary.next_day} or later."
        )
    item_row_by_slot = match_ids(pd.Index(world.catalogue["item"]), pd.Index(shop.items["item"]))
    if (item_row_by_slot < 0).all():
        raise InputError(
            "The world and the log have no item id in common. Pretrain in a world of the same shop."
        )
    history_days = math.ceil((cutoff_time - split.events["time"].iloc[0]) / pd.Timedelta(days=1))
    day_count = min(history_days, _MAX_PRETRAINING_DAYS)
    time_shift = pd.Timedelta(weeks=math.ceil(history_days / 7))
    start_date = (cutoff_time - pd.Timedelta(days=day_count)).date()
    population_size = shopper_count or log_summary.counts["users"]
    events, users = simulate_event_log(world, start_date, day_count, population_size, shop.seed)
    events = events.assign(
        item=item_row_by_slot[events["slot"]],
        user=events["user"] + len(shop.users),
        time=events["time"] - time_shift,
    )
    users = pd.concat([shop.users, users.reindex(columns=shop.users.columns)], ignore_index=True)
    events = events[(events["item"] >= 0) & shop.available[events["item"]]]
    return PretrainingData(
        TrainingLog(events, cutoff_time - time_shift, (len(users), len(shop.items))),
        replace(shop, users=users),
    )


def score_recommender(
    factory: RecommenderFactory,
    split: TemporalSplit,
    shop: Shop,
    slate_sizes: Sequence[int],
    pretraining: PretrainingData | None = None,
) -> pd.DataFrame:
    """Fit a new recommender on `split`, and return its ranking metrics with one row per slate size and test user."""
    recommender = factory.create_recommender()
    tables = []
    recommender.shop = (pretraining.shop if pretraining else shop).copy()
    try:
        start_time = process_time()
        if pretraining:
            pretraining.training_log.fit_recommender(recommender)
        split.fit_recommender(recommender)
        fit_seconds = process_time() - start_time
        for k in slate_sizes:
            slates, is_fallback = split.request_slates_with_fallback(
                recommender, split.test_users, k, split.request_times
            )
            labels = {"recommender": factory.name, "pretrained": pretraining is not None, "k": k}
            table = pd.DataFrame(labels | {"user": shop.users["user"].to_numpy()[split.test_users]})
            table[list(RANKING_METRICS)] = split.compute_scores(slates).to_numpy()
            tables.append(
                table.assign(empty=(slates < 0).all(axis=1), fallback=is_fallback, fit_seconds=fit_seconds)
            )
    except (Exception, SystemExit) as error:
        raise wrap_plugin_error(f"The recommender '{factory.name}'", error) from error
    return pd.concat(tables, ignore_index=True)


def summarise_scores(user_scores: pd.DataFrame) -> pd.DataFrame:
    """Average the rows of `score_recommender` over users, and add a confidence interval for recall.

    If any recommender was pretrained, also add `gain`, the paired increase in recall from pretraining, with its
    confidence interval. In `user_scores`, a recommender's rows without pretraining must come first.
    """
    keys = ["recommender", "pretrained", "k"]
    groups = user_scores.groupby(keys, sort=False)
    summary = groups[[*RANKING_METRICS, "empty", "fallback", "fit_seconds"]].mean()
    summary.insert(0, "users", groups.size())
    _, summary["recall_low"], summary["recall_high"] = _compute_group_intervals(groups["recall"])
    if not user_scores["pretrained"].any():
        return summary.reset_index()
    baseline_recall = user_scores.groupby(["recommender", "k", "user"])["recall"].transform("first")
    gain = (user_scores["recall"] - baseline_recall).where(user_scores["pretrained"])
    gain_groups = user_scores.assign(gain=gain).groupby(keys, sort=False)["gain"]
    summary["gain"], summary["gain_low"], summary["gain_high"] = _compute_group_intervals(gain_groups)
    return summary.reset_index()


def get_result_columns(by_user: bool, pretrained: bool) -> list[str]:
    """Return the column names of the table that `footfall.evaluate` returns."""
    label_columns = ["recommender", *["pretrained"] * pretrained, "k"]
    if by_user:
        return [*label_columns, "user", *RANKING_METRICS, "empty", "fallback"]
    gain_columns = ["gain", "gain_low", "gain_high"] * pretrained
    return [
        *label_columns,
        "users",
        *RANKING_METRICS,
        "recall_low",
        "recall_high",
        *gain_columns,
        "empty",
        "fallback",
        "fit_seconds",
    ]


def _compute_group_intervals(groups: pd.api.typing.SeriesGroupBy) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Return each group's mean, and the lower and upper bounds of its confidence interval."""
    intervals = groups.apply(
        lambda values: pd.Series(compute_t_interval(values.to_numpy(float))[:3], dtype=float)
    )
    return intervals.xs(0, level=-1), intervals.xs(1, level=-1), intervals.xs(2, level=-1)
