"""Resolution of a scenario's shocks: loading series files, expanding presets and validating against the world."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.logs.summary import LogSummary
from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.config.shocks import MAX_SHOCK_MULTIPLIER, NAMED_CURVES, SERIES_QUANTITIES, Shock
from footfall.simulation.config.validators import FieldError
from footfall.simulation.shocks.presets import expand_preset
from footfall.simulation.shocks.time_series import (
    ShockSeries,
    check_combined_multiplier,
    get_active_intervals,
)


def resolve_shocks(
    scenario_file: ScenarioFile, log_summary: LogSummary, start_date: date
) -> tuple[list[Shock], list[ShockSeries]]:
    """Validate the scenario's shocks, and return `(shocks, daily series)`.

    In the returned shocks, each file reference is replaced by the file's values. A preset remains a single shock in the
    first list. In the second list, the preset has one series for each shock that it expands to.
    """
    shocks = []
    all_series = list[ShockSeries]()
    day_count = scenario_file.scenario.days
    log_summary = log_summary if scenario_file.scenario.funnel else replace(log_summary, funnel_rates={})
    for i, shock in enumerate(scenario_file.scenario.shocks):
        with _locate_field_errors(scenario_file, "shocks", i):
            shocks.append(_load_series_files(scenario_file, i, shock))
            concrete_shocks = (
                expand_preset(shock, log_summary, start_date, day_count) if shock.preset else [shocks[-1]]
            )
            for concrete_shock in concrete_shocks:
                _check_world_supports_shock(concrete_shock, log_summary)
            shock_series = [
                ShockSeries.from_shock(i, concrete_shock, start_date, day_count)
                for concrete_shock in concrete_shocks
            ]
            if not get_active_intervals(shock_series, start_date):
                problem = (
                    f"this shock is outside the run, {start_date} to {start_date + timedelta(day_count - 1)}."
                )
                raise FieldError(
                    f"{problem} Move the shock, or change the scenario's start or days.",
                    "date" if shock.preset else "start",
                )
        all_series += shock_series
    with _locate_field_errors(scenario_file, "shocks"):
        check_combined_multiplier(all_series, log_summary.categories, start_date, day_count)
    return shocks, all_series


@contextmanager
def _locate_field_errors(scenario_file: ScenarioFile, *path: str | int) -> Iterator[None]:
    """Convert a `FieldError` from the block to an `InputError` with the source location of the key under `path`."""
    try:
        yield
    except FieldError as error:
        raise scenario_file.make_error((*path, *error.path), str(error)) from error


def _check_world_supports_shock(shock: Shock, log_summary: LogSummary) -> None:
    """Raise `FieldError` if `shock` refers to a category or funnel step that the world does not have."""
    for i, name in enumerate(shock.categories or []):
        if name not in log_summary.categories:
            raise FieldError(
                f"this world has no category '{name}'. {format_suggestion(name, log_summary.categories)}",
                "categories",
                i,
            )
    for name in {"click", "collect", "cart", "checkout"}.intersection(shock.quantity_names):
        step = "cart" if name == "checkout" else name
        # Cart and checkout shocks need items that remain in the cart after a visit, so exclude the cart additions
        # that are bought in the same visit.
        excluded_rate = log_summary.funnel_rates.get("carted_at_once", 0) * (step == "cart")
        if log_summary.funnel_rates.get(step, 0) <= excluded_rate:
            raise FieldError(
                f"this run has no funnel with {step}s, so this key would have no effect. Remove it.", name
            )


def _load_series_files(scenario_file: ScenarioFile, shock_index: int, shock: Shock) -> Shock:
    """Return a copy of `shock` with each "file[:column]" reference replaced by a mapping from day offset to value."""
    loaded_series = {}
    for name in (*SERIES_QUANTITIES, "curve"):
        if isinstance(reference := getattr(shock, name), str) and reference not in NAMED_CURVES:
            from footfall.datasets.shock_curves import read_curve

            file_name, _, column = (
                reference.rpartition(":") if "." in reference.rpartition(":")[0] else (reference, "", "")
            )
            try:
                path = (
                    scenario_file.get_base_directory("shocks", shock_index, name)
                    / Path(file_name).expanduser()
                )
                loaded_series[name] = read_curve(path, column or None, shock.start)
            except InputError as error:
                raise FieldError(str(error), name) from error
            minimum, maximum = (
                (-MAX_SHOCK_MULTIPLIER, MAX_SHOCK_MULTIPLIER)
                if name == "curve"
                else SERIES_QUANTITIES[name][1:3]
            )
            for value in (value for value in loaded_series[name].values() if not minimum <= value <= maximum):
                hint = "For relative changes like -0.3, use the file as the curve and set this quantity to 2."
                if name == "curve":
                    hint = "Scale the column so that 1 is the shock's full strength."
                raise FieldError(
                    f"the values in {file_name} must be from {minimum:g} to {maximum:g}, got {value:g}. {hint}",
                    name,
                )
    return shock.model_copy(update=loaded_series)
