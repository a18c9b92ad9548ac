"""Offline evaluation of recommenders on a log, and conformance checks of a recommender."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from footfall.api.worlds import load_world
from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.datasets.logs.options import LogOptions, check_log_options
from footfall.simulation.config.validators import FieldError, parse_date

if TYPE_CHECKING:
    import pandas as pd

    from footfall.models.world.world import World


def evaluate(
    log: str | Path | pd.DataFrame,
    recommenders: Any,
    out: str | Path | None = None,
    *,
    k: int | Sequence[int] = 10,
    cut: date | str | None = None,
    days: int | None = None,
    new: bool = False,
    pretrain: str | Path | World | None = None,
    shoppers: int | None = None,
    seed: int = 1,
    by_user: bool = False,
    progress: Callable[[str, float | None], None] = lambda stage, fraction: None,
    **options: Any,
) -> pd.DataFrame:
    """Fit `recommenders` on `log` before the date `cut`, and score their slates on the purchases from `cut` on.

    Each entry of `recommenders` is a name, a class, an instance, or a mapping in the format of a scenario's arm. `k` is
    one slate length or a sequence of lengths. Slates are scored against each user's first basket in the test period. If
    `days` is set, they are scored against all purchases in the first `days` days of that period instead. If `new` is
    true, only items that are new to the user count.

    If `pretrain` specifies a world, each recommender is also scored after pretraining on `shoppers` simulated shoppers
    of that world. `options` are the log options of `fit`.

    Return the mean scores, or each user's scores if `by_user` is true. The table is also written to `out`, a .csv or
    .parquet file, unless `out` is None.
    """
    check_log_options("evaluate", options)
    log_options = LogOptions(**options)
    try:
        cutoff_date = None if cut is None else parse_date(cut)
    except FieldError as error:
        raise InputError(f"--cut: {error}") from None
    slate_lengths: list[Any] = list(dict.fromkeys(k)) if isinstance(k, list | tuple | range) and k else [k]
    for slate_length in slate_lengths:
        check_scalar("k", slate_length, 1, 1_000, integer=True)
    if days is not None:
        check_scalar("days", days, 1, 3_650, integer=True)
    if shoppers is not None:
        check_scalar("shoppers", shoppers, 1, 10_000_000, integer=True)
    check_scalar("seed", seed, 0, 2**32 - 1, integer=True)
    if shoppers and pretrain is None:
        raise InputError("--shoppers sets the number of shoppers for pretraining, so it requires --pretrain.")

    from footfall.analysis.evaluation.offline import get_result_columns
    from footfall.analysis.evaluation.pipeline import evaluate_recommenders
    from footfall.analysis.evaluation.recommender_factory import make_recommender_factory
    from footfall.datasets.writers.table_writer import check_table_output_path, save_frame

    factories = [make_recommender_factory(entry) for entry in _to_recommender_list(recommenders)]
    names = [factory.name for factory in factories]
    if not names or len(set(names)) < len(names):
        raise InputError(
            "recommenders must be non-empty and have unique names. To repeat a kind, give each entry a name."
        )
    if out is not None:
        check_table_output_path(Path(out), get_result_columns(by_user, pretrain is not None))
    scores = evaluate_recommenders(
        log,
        log_options,
        factories,
        slate_lengths=slate_lengths,
        cutoff_date=cutoff_date,
        test_days=days,
        new_items_only=bool(new),
        pretraining_world=pretrain,
        pretraining_shopper_count=shoppers,
        seed=int(seed),
        by_user=by_user,
        progress=progress,
    )
    if out is not None:
        save_frame(scores, Path(out))
    return scores


def _to_recommender_list(recommenders: Any) -> list[Any]:
    """Convert a comma-separated string, a list, a tuple or a single recommender to a list."""
    if isinstance(recommenders, str):
        return [name.strip() for name in recommenders.split(",") if name.strip()]
    return list(recommenders) if isinstance(recommenders, list | tuple) else [recommenders]


def check_recommender(
    recommender: str | Mapping[str, Any] | Any, world: str | Path | World | None = None
) -> pd.DataFrame:
    """Run the conformance checks on `recommender`, using a small test shop or the catalogue of `world`.

    `recommender` is a name, a class, an instance, or a mapping in the format of a scenario's arm. Return the table of
    checks if all pass. Otherwise raise an `InputError` that lists every failed check.
    """
    from footfall.analysis.evaluation.conformance import ConformanceSuite
    from footfall.analysis.evaluation.recommender_factory import make_recommender_factory

    factory = make_recommender_factory(recommender)
    loaded_world = load_world(world) if isinstance(world, str | Path) else world
    table = ConformanceSuite(factory, loaded_world and loaded_world.catalogue).run()
    if failure_lines := [f"- {row.check}: {row.problem}" for row in table.itertuples() if not row.passed]:
        raise InputError("\n".join([f"'{factory.name}' fails:", *failure_lines]))
    return table.drop(columns="problem")
