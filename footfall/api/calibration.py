"""`calibrate`, which estimates a scenario's `response` parameters from a shop's measurements."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from footfall.analysis.calibration.pipeline import calibrate_to_log, calibrate_to_target
from footfall.analysis.calibration.result import Calibration
from footfall.api.studies import ScenarioOverrides, ScenarioSource
from footfall.core.errors import InputError
from footfall.simulation.config.loader import load_scenario

if TYPE_CHECKING:
    import pandas as pd


def calibrate(
    scenario: ScenarioSource = None,
    *,
    click_rate: float | None = None,
    lift: float | None = None,
    log: str | Path | pd.DataFrame | None = None,
    recommender: str | None = None,
    metric: str | None = None,
    against: str | None = None,
    set: ScenarioOverrides = (),
    threads: int | None = None,
    progress: Callable[[str, float | None], None] = lambda stage, fraction: None,
) -> Calibration:
    """Estimate the `response` parameters from exactly one of `click_rate`, `lift` and `log`.

    `click_rate` is the number of clicks per impression under the arm `recommender`. `lift` is the relative change in
    `metric` (default "revenue") under `recommender`, compared with the arm `against` (default "none"). `log` is an
    event log with impressions. `scenario`, `set`, `threads` and `progress` have the same meaning as in `run`.
    """
    if sum(source is not None for source in (click_rate, lift, log)) != 1:
        raise InputError("Specify exactly one of --click-rate, --lift and --log.")
    if lift is None and (metric or against):
        raise InputError("--metric and --against require --lift. Remove them, or specify --lift.")
    if (log is None) != bool(recommender):
        raise InputError(
            "--recommender cannot be used with --log. Remove --recommender."
            if recommender
            else "--click-rate and --lift require the measured arm, such as --recommender popular."
        )
    if click_rate is not None and not (isinstance(click_rate, Real) and 0 < click_rate < 1):
        raise InputError(f"click_rate must be > 0 and < 1, got {click_rate!r}. Write 3% as 0.03.")
    if lift is not None:
        against = against or "none"
        if not (isinstance(lift, Real) and -1 < lift < math.inf and lift):
            raise InputError(f"lift must be finite, > -1 and not 0, got {lift!r}. Write 2% as 0.02.")
        if against == recommender:
            raise InputError(f"--recommender and --against must differ, got '{against}' for both.")
    scenario_file = load_scenario(scenario, set)
    if log is not None:
        return calibrate_to_log(scenario_file, log, progress)
    return calibrate_to_target(
        scenario_file,
        target_value=click_rate or lift or 0,
        recommender=recommender or "",
        baseline_arm=against,
        metric=metric or "revenue",
        threads=threads,
        progress=progress,
    )
