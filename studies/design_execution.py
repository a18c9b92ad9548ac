"""Execution of a study and its designs: the sweep, the search and the sensitivity analysis.

A design is a set of additional studies (substudies) that vary the main scenario. Each design adds one entry to the main
study's `StudySummary`.
"""

import pandas as pd

from footfall.analysis.statistics.arm_ranking import ArmRanking, ArmScores, select_metric_rows
from footfall.analysis.statistics.paired_comparison import compare_arms, from_records, to_records
from footfall.analysis.statistics.sensitivity import compare_with_best_alternative, compute_win_rate
from footfall.analysis.statistics.sweep import SweepPointResult, compare_sweep_points, pivot_by_replicate
from footfall.analysis.statistics.verdicts import (
    check_metric_measured,
    compute_assumption_correlations,
    compute_verdict,
    get_sampled_assumptions,
)
from footfall.simulation.config.designs import VerdictConfig
from footfall.simulation.config.loader import locate_errors
from footfall.simulation.results.file_names import METRICS_FILE
from footfall.simulation.results.summary_schema import (
    Confirmation,
    OneAtATimeRun,
    SearchSummary,
    SensitivityDraws,
    SensitivitySummary,
    SubstudyLocation,
    SweepPoint,
    SweepSummary,
    Trial,
    TrialComparison,
)
from footfall.studies.design_planning import DesignPlan, plan_confirmation, plan_one_at_a_time_run
from footfall.studies.runner import StudyResult, StudyRunner
from footfall.studies.substudy import Substudy, format_overrides


def run_designs(runner: StudyRunner, main_study: Substudy, design_plan: DesignPlan) -> StudyResult:
    """Run `main_study` and the substudies of `design_plan`, and return the main study's result.

    The verdict and the result of each design are added to the result's summary.
    """
    verdict_config = main_study.plan.scenario.verdict
    # Check every substudy against its world before any simulation starts.
    for substudy in design_plan.substudies:
        runner.load_world(substudy)
    runner.run_substudies([main_study, *design_plan.sweep], "Simulating")
    result = runner.collect_result(main_study)
    metrics = result.tables[METRICS_FILE]
    summary = result.summary
    with locate_errors(main_study.scenario_file, "verdict", "metrics"):
        for metric in verdict_config.metrics or ():
            check_metric_measured(metrics, metric)
    summary["verdict"] = compute_verdict(
        metrics, verdict_config, summary["baseline"], get_sampled_assumptions(summary)
    )
    if sweep_summary := _summarize_sweep(runner, design_plan.sweep):
        summary["sweep"] = sweep_summary
    if design_plan.search:
        runner.run_substudies([design_plan.search], "Searching")
        if search_summary := _evaluate_search(runner, main_study, design_plan):
            summary["search"] = search_summary
    if design_plan.sensitivity_draws and (winner := summary["verdict"]["winner"]):
        runner.run_substudies(list(design_plan.sensitivity_draws.values()), "Sampling assumptions")
        if sensitivity_summary := _evaluate_sensitivity(runner, main_study, design_plan, winner["arm"]):
            summary["sensitivity"] = sensitivity_summary
    # The stored key "failed_in_parts" lists the error messages of the arms that failed in substudies.
    summary["failed_in_parts"] = runner.failure_messages
    summary["notes"] += [f"An arm is excluded. {message}" for message in runner.failure_messages]
    summary["notes"] += [
        f"The {design} has no result, because fewer than two arms were available for comparison."
        for design in ("sweep", "search", "sensitivity")
        if getattr(main_study.plan.scenario, design) and design not in summary
    ]
    return result


def _summarize_sweep(runner: StudyRunner, substudies: list[Substudy]) -> SweepSummary | None:
    """Return the sweep's summary entry, or None if no point has a result.

    `substudies` has one element per sweep point. A point at which all arms failed keeps its index, but has no
    comparisons.
    """
    results_by_point = {}
    point_entries: list[SweepPoint] = []
    for point_index, substudy in enumerate(substudies):
        baseline = substudy.plan.scenario.comparison_baseline
        point_entries.append(
            {
                "label": format_overrides(substudy.overrides),
                "set": substudy.overrides,
                "baseline": baseline,
                **_get_location_entry(substudy),
            }
        )
        if runner.get_successful_arms(substudy):
            tables, summary = runner.collect_result(substudy)
            results_by_point[point_index] = SweepPointResult(
                pivot_by_replicate(tables[METRICS_FILE]), from_records(summary["comparisons"]), baseline
            )
    if not results_by_point:
        return None
    return {"points": point_entries, "comparisons": to_records(compare_sweep_points(results_by_point))}


def _evaluate_search(
    runner: StudyRunner, main_study: Substudy, design_plan: DesignPlan
) -> SearchSummary | None:
    """Compare the search's trials with the original arm, and return the search's summary entry.

    If the best trial improves on the original arm, both are run again with a new seed as a confirmation. The result is
    None if the original arm failed.
    """
    assert design_plan.search
    assert main_study.plan.scenario.search
    verdict_config = main_study.plan.scenario.verdict
    original_arm = main_study.plan.scenario.search.arm
    if original_arm not in runner.get_successful_arms(design_plan.search):
        return None
    metric = verdict_config.metric_names[0]
    metrics = runner.collect_result(design_plan.search).tables[METRICS_FILE]
    comparisons = compare_arms(
        select_metric_rows(metrics, [metric]), original_arm, verdict_config.first, verdict_config.last
    )
    comparisons = (
        comparisons[comparisons["metric"] == metric]
        .set_index("recommender")
        .reindex(list(design_plan.trials))
    )
    improvements = (comparisons["difference"] * (verdict_config.get_direction(metric) or 1)).reset_index(
        drop=True
    )
    trial_comparisons: list[TrialComparison] = to_records(comparisons)
    trial_entries: list[Trial] = [
        {"recommender": trial_arm, "label": format_overrides(settings), "set": settings, **comparison}
        for (trial_arm, settings), comparison in zip(
            design_plan.trials.items(), trial_comparisons, strict=True
        )
    ]
    best_index = None
    confirmation = None
    if improvements.max() > 0:
        best_index = int(improvements.idxmax())
        confirmation = _confirm_trial(runner, main_study, original_arm, trial_entries[best_index])
    return {
        "arm": original_arm,
        "metric": metric,
        "tries": trial_entries,
        "best": best_index,
        "confirmation": confirmation,
        **_get_location_entry(design_plan.search),
    }


def _confirm_trial(
    runner: StudyRunner, main_study: Substudy, original_arm: str, trial: Trial
) -> Confirmation | None:
    """Run `trial` and `original_arm` with a new seed, and return the verdict, or None if either arm fails."""
    trial_arm = trial["recommender"]
    substudy = plan_confirmation(main_study, trial_arm, trial["set"])
    runner.run_substudies([substudy], "Confirming the best trial")
    if not {original_arm, trial_arm} <= set(runner.get_successful_arms(substudy)):
        return None
    tables, summary = runner.collect_result(substudy)
    verdict_config = main_study.plan.scenario.verdict.model_copy(
        update={"against": original_arm, "arms": [trial_arm]}
    )
    verdict = compute_verdict(
        tables[METRICS_FILE], verdict_config, original_arm, get_sampled_assumptions(summary)
    )
    return {**verdict, "seed": summary["seed"], **_get_location_entry(substudy)}


def _evaluate_sensitivity(
    runner: StudyRunner, main_study: Substudy, design_plan: DesignPlan, winner: str
) -> SensitivitySummary | None:
    """Measure how robust the arm `winner` is to the assumptions, and return the summary entry.

    First, the substudies with sampled assumptions give the win rate: the fraction of draws in which no arm scores
    higher than `winner`. Next, the assumptions are ranked by their correlation with the winner's margin, which is its
    score minus the best other score. For each of the first `sensitivity.suspects` assumptions, one more substudy runs
    with that assumption at the bound that is less favourable to `winner`.

    Return None if any of these substudies has no score for `winner`, or has no other arm with a score.
    """
    assert main_study.plan.scenario.sensitivity
    verdict_config = main_study.plan.scenario.verdict
    draw_entries: list[SensitivityDraws] = []
    # The dict is used as an ordered set. Each key is a pair of an assumption and its least favourable value.
    worst_cases = dict[tuple[str | None, float | None], None]()
    for sampled_group, substudy in design_plan.sensitivity_draws.items():
        if not runner.get_successful_arms(substudy):
            return None
        result = runner.collect_result(substudy)
        if not (arm_scores := _compute_arm_scores(result, verdict_config, winner)):
            return None
        correlations = compute_assumption_correlations(
            arm_scores.compute_margins(winner), get_sampled_assumptions(result.summary)
        )
        draw_entries.append(
            {
                "across": sampled_group,
                **compute_win_rate(arm_scores, winner),
                "correlations": correlations.to_dict(),
                **_get_location_entry(substudy),
            }
        )
        ranges = {entry["name"]: entry for entry in result.summary["assumed"]}
        for assumption, correlation in correlations.head(
            main_study.plan.scenario.sensitivity.suspects
        ).items():
            worst_cases[str(assumption), ranges[assumption]["low" if correlation > 0 else "high"]] = None
    # The case (None, None) keeps all assumptions at their central values.
    substudy_by_case = {
        case: plan_one_at_a_time_run(main_study, *case) for case in [(None, None), *worst_cases]
    }
    runner.run_substudies(list(substudy_by_case.values()), "Varying assumptions one at a time")
    one_at_a_time_entries: list[OneAtATimeRun] = []
    for (assumption, value), substudy in substudy_by_case.items():
        if not (
            runner.get_successful_arms(substudy)
            and (arm_scores := _compute_arm_scores(runner.collect_result(substudy), verdict_config, winner))
        ):
            return None
        one_at_a_time_entries.append(
            {
                "assumption": assumption,
                "value": value,
                **compare_with_best_alternative(arm_scores, winner, len(substudy_by_case)),
                **_get_location_entry(substudy),
            }
        )
    return {
        "winner": winner,
        "metric": verdict_config.metric_names[0],
        "draws": draw_entries,
        "probes": to_records(pd.DataFrame(one_at_a_time_entries)),
    }


def _compute_arm_scores(result: StudyResult, verdict_config: VerdictConfig, winner: str) -> ArmScores | None:
    """Score the verdict's arms on its first metric. Return None unless `winner` and another arm have scores."""
    metric = verdict_config.metric_names[0]
    arms = verdict_config.arms and [
        *verdict_config.arms,
        verdict_config.against or result.summary["baseline"],
    ]
    ranking = ArmRanking(result.tables[METRICS_FILE], metric, verdict_config.get_direction(metric) or 1, arms)
    arm_scores = ranking.compute_scores(verdict_config.first, verdict_config.last)
    return arm_scores if {winner} < set(arm_scores.rank_arms()) else None


def _get_location_entry(substudy: Substudy) -> SubstudyLocation:
    """Return the summary entry that stores the directory of `substudy`, relative to the main study's directory."""
    return {"folder": substudy.relative_directory.as_posix()}
