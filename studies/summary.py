"""Construction of the `StudySummary` that is stored in a study's `summary.json`."""

from pathlib import Path
from typing import TYPE_CHECKING

from footfall.core.versions import get_versions
from footfall.datasets.logs.summary import LogSummary
from footfall.models.response_parameters import ASSUMPTIONS
from footfall.simulation.config.scenario import Scenario
from footfall.simulation.planning.fingerprint import find_optional_libraries
from footfall.simulation.planning.plan import Plan
from footfall.simulation.results.file_names import GROUPS_FILE, METRICS_FILE, SEGMENTS_FILE, SHOCKS_FILE
from footfall.simulation.results.summary_schema import (
    STUDY_FORMAT_ID,
    STUDY_FORMAT_VERSION,
    OptionalResults,
    SegmentEntry,
    ShockEntry,
    ShockSpan,
    SplitEntry,
    StudySummary,
)
from footfall.simulation.shocks.time_series import get_active_intervals

if TYPE_CHECKING:
    from footfall.simulation.results.tables import ResultTables


def build_study_summary(
    study_name: str,
    plan: Plan,
    log_summary: LogSummary,
    tables: ResultTables,
    errors_by_arm: dict[str, str],
    timings: dict[str, float],
) -> StudySummary:
    """Return a summary with the settings of a study and the paired comparisons of its arms.

    `errors_by_arm` maps each failed arm to its error message; those arms are excluded from the comparisons. `timings`
    maps each phase to its elapsed seconds. `run_designs` later adds the verdict and any sweep, search or sensitivity
    results.
    """
    from footfall.analysis.statistics.paired_comparison import compare_arms, to_records
    from footfall.models.world.world import COMPONENT_DESCRIPTIONS
    from footfall.simulation.planning.assumption_sampling import get_assumption_ranges, sample_assumptions
    from footfall.simulation.results.metric_registry import get_metric_specs
    from footfall.simulation.results.shop_scale import compute_shop_scale_factors

    successful_arms = [arm for arm in plan.scenario.recommenders if arm.name not in errors_by_arm]
    scenario = plan.scenario.model_copy(update={"recommenders": successful_arms})
    shocks = [_summarize_shock(plan, shock_index) for shock_index in range(len(scenario.shocks))]
    assumptions_by_replicate = [
        sample_assumptions(scenario, replicate) for replicate in range(scenario.replicates)
    ]
    return {
        "format": STUDY_FORMAT_ID,
        "version": STUDY_FORMAT_VERSION,
        "name": study_name,
        "fingerprint": plan.fingerprint,
        "world": Path(scenario.world).name,
        "currency": log_summary.currency if log_summary.has_prices else "units",
        "notes": [f"The arm '{arm}' is excluded. {message}" for arm, message in errors_by_arm.items()]
        + _build_notes(plan, log_summary),
        "failed": errors_by_arm,
        "scale": compute_shop_scale_factors(log_summary, plan.shopper_count)
        if scenario.output.scale == "shop"
        else {},
        "start": str(plan.start_date),
        "days": scenario.days,
        "shoppers": plan.shopper_count,
        "replicates": scenario.replicates,
        "seed": scenario.seed,
        "baseline": scenario.comparison_baseline,
        "recommenders": [arm.name for arm in successful_arms],
        "not_repeatable": [
            arm for arm, requirements in plan.requirements.items() if not requirements.repeatable
        ],
        "shocks": shocks,
        "metrics": {name: metric.description for name, metric in get_metric_specs().items()},
        "fitted": [
            {"name": component, "meaning": description}
            for component, description in COMPONENT_DESCRIPTIONS.items()
            if not log_summary.is_declared and (component != "funnel" or log_summary.funnel_rates)
        ],
        "assumed": [
            {
                "name": name,
                "meaning": ASSUMPTIONS[name].description,
                "low": low,
                "high": high,
                "values": [assumptions[name] for assumptions in assumptions_by_replicate],
            }
            for name, (low, high) in get_assumption_ranges(scenario).items()
        ],
        "comparisons": to_records(compare_arms(tables[METRICS_FILE], scenario.comparison_baseline)),
        **_summarize_segments(scenario, tables),
        **_summarize_shock_effects(shocks, tables),
        **_summarize_splits(scenario, tables),
        "versions": get_versions(find_optional_libraries(plan.scenario, plan.plugin_sources)),
        "timings": timings,
    }


def _summarize_segments(scenario: Scenario, tables: ResultTables) -> OptionalResults:
    """Return the summary entries that list the segments and compare the arms within and between them."""
    from footfall.analysis.statistics.paired_comparison import to_records
    from footfall.analysis.statistics.segment_effects import compare_segments, compute_segment_gaps

    if (segment_metrics := tables.get(SEGMENTS_FILE)) is None:
        return {}
    mixture = scenario.population.segment_mixture
    total_weight = sum(segment.weight for segment in mixture)
    mixture_entries: list[SegmentEntry] = [
        {
            "name": segment.name,
            "weight": segment.weight / total_weight,
            "given": segment.model_dump(mode="json")["given"],
        }
        for segment in mixture
    ]
    return {
        "segments": mixture_entries
        or [{"name": name, "weight": None, "given": {}} for name in segment_metrics["segment"].unique()],
        "segment_comparisons": to_records(compare_segments(segment_metrics, scenario.comparison_baseline)),
        "segment_gaps": to_records(compute_segment_gaps(segment_metrics, scenario.comparison_baseline)),
    }


def _summarize_shock_effects(shocks: list[ShockEntry], tables: ResultTables) -> OptionalResults:
    """Return the summary entry that compares each arm with its counterfactual runs, if there are any."""
    from footfall.analysis.statistics.paired_comparison import to_records
    from footfall.analysis.statistics.shock_effects import compute_shock_effects

    if SHOCKS_FILE not in tables:
        return {}
    return {
        "shock_effects": to_records(compute_shock_effects(tables[METRICS_FILE], tables[SHOCKS_FILE], shocks))
    }


def _summarize_splits(scenario: Scenario, tables: ResultTables) -> OptionalResults:
    """Return the summary entries of the A/B splits, excluding each split whose control or treatment arm failed.

    `scenario` must list only the successful arms.
    """
    from footfall.analysis.statistics.ab_effects import compute_split_effects
    from footfall.analysis.statistics.paired_comparison import to_records

    successful_arms = {arm.name for arm in scenario.recommenders}
    splits: list[SplitEntry] = [
        {
            "name": arm.name,
            "control": arm.split.control,
            "treatment": arm.split.treatment,
            "share": arm.split.share,
            "data": arm.split.data,
        }
        for arm in scenario.recommenders
        if arm.split and successful_arms.issuperset(arm.split.arm_names)
    ]
    if not splits:
        return {}
    return {"splits": splits, "split_effects": to_records(compute_split_effects(tables[GROUPS_FILE], splits))}


def _summarize_shock(plan: Plan, shock_index: int) -> ShockEntry:
    """Return a shock's label and its active intervals within the run."""
    intervals = get_active_intervals(
        [series for series in plan.shock_series if series.shock_index == shock_index], plan.start_date
    )
    interval_entries: list[ShockSpan] = [
        {"start": str(start_date), "days": day_count} for start_date, day_count in intervals
    ]
    return {
        "label": plan.scenario.shocks[shock_index].label,
        **interval_entries[0],
        "spans": interval_entries,
    }


def _build_notes(plan: Plan, log_summary: LogSummary) -> list[str]:
    """Return notes on the settings and log properties that affect the interpretation of the results."""
    population_overrides = plan.scenario.population.overrides
    notes = []
    if plan.scenario.output.scale == "shop":
        has_guests = bool(log_summary.guest_totals.get("lines"))
        guest_clause = ", and to its guests, who are assumed to respond like customers" if has_guests else ""
        notes.append(
            f"Totals are scaled to the shop's {log_summary.counts['users']:,} customers{guest_clause}."
        )
    if not log_summary.has_prices:
        notes.append("The log has no prices, so revenue counts units.")
    if log_summary.action != "buy":
        notes.append(
            f"The log has no sales, so a purchase represents the log's action '{log_summary.action}'."
        )
    if log_summary.is_declared:
        notes.append("This world was declared by hand, not fitted from a log.")
    if plan.scenario.population.source == "observed":
        notes.append(
            "The shoppers are the log's real customers, plus generated new customers that resemble them."
        )
    if population_overrides:
        overrides_text = ", ".join(f"{key} {value:g}" for key, value in population_overrides.items())
        notes.append(f"The scenario declares {overrides_text}.")
    return notes
