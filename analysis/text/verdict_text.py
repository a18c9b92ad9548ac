"""Sentences that describe the `verdict`, `search` and `sensitivity` entries of summary.json.

The terminal and the report use the same sentences.
"""

import math

from footfall.analysis.statistics.verdicts import (
    MAX_REPLICATES,
    NO_DIFFERENCE,
    NO_INTERVAL,
    NOT_MEASURED,
    TOO_SMALL,
    UNCLEAR,
)
from footfall.analysis.text.formatting import (
    ResultRow,
    format_count,
    format_difference,
    format_relative_difference,
)
from footfall.simulation.results.metric_registry import get_metric_spec
from footfall.simulation.results.summary_schema import (
    DIFFERENCE_KEYS,
    SearchSummary,
    SensitivitySummary,
    Verdict,
    VerdictRow,
)

SIMULATION_DISCLAIMER = "The results apply to this simulated world, not to the real shop."


def format_metric_title(metric: str) -> str:
    """Return the title of `metric` for use within a sentence. Acronyms and custom names keep their case."""
    title = get_metric_spec(metric).title
    return title if title == metric or title[1:2].isupper() else title[0].lower() + title[1:]


def format_effect_size(row: ResultRow) -> str:
    """Format a difference with its confidence interval, in percent if `row` has a relative difference.

    `row` is any mapping with the keys of `Difference`. Missing keys count as NaN.
    """
    row = {key: math.nan if row.get(key) is None else row[key] for key in DIFFERENCE_KEYS}
    formatter = format_difference if math.isnan(row["relative"]) else format_relative_difference
    estimate, interval = formatter(row)
    return f"{estimate} ({interval})" if interval else estimate


def format_verdict_label(row: VerdictRow) -> str:
    """Return the verdict label, with a qualifier if a significant effect may be below the minimum relevant effect."""
    may_be_irrelevant = row["verdict"] in ("better", "worse", "higher", "lower") and not row["matters"]
    return row["verdict"] + ", perhaps by too little" * may_be_irrelevant


def format_replicates_hint(row: VerdictRow) -> str:
    """Explain how to resolve an unclear difference. Return an empty string for any other verdict."""
    if row["verdict"] != UNCLEAR:
        return ""
    if row["cause"] != "assumptions":
        return _format_required_replicates(row["replicates_needed"])
    if row["assumption"]:
        cause = (
            f"The difference depends on the assumption {row['assumption']} more than on random variation, "
            "so narrow the range of that assumption."
        )
    else:
        cause = (
            "The uncertainty probably comes from the assumptions rather than from random variation, "
            "so narrow their ranges."
        )
    goal = "a conclusive result on the mean difference over the assumed ranges"
    return f"{cause} {_format_required_replicates(row['replicates_needed'], goal)}"


def _format_required_replicates(replicate_count: float | None, goal: str = "a conclusive result") -> str:
    """State `replicate_count`, rounded to two significant digits. None means more than `MAX_REPLICATES`."""
    if replicate_count is None:
        return f"More than {MAX_REPLICATES:,} replicates are needed for {goal}."
    return f"About {float(f'{replicate_count:.2g}'):,.0f} replicates are needed for {goal}."


def format_verdict(row: VerdictRow, reference_arm: str) -> str:
    """Describe the verdict on one arm and metric, relative to `reference_arm`."""
    arm = row["recommender"]
    metric = format_metric_title(row["metric"])
    min_effect = f"the minimum relevant effect of {100 * row['smallest']:g}%"
    label = row["verdict"]
    between_arms = f"between {arm} and {reference_arm}"
    if label == NOT_MEASURED:
        return f"The {metric} was not measured in both {arm} and {reference_arm}."
    effect = format_effect_size(row)
    if label == NO_INTERVAL:
        return (
            f"{arm} changes {metric} by {effect} relative to {reference_arm} in a single replicate, "
            "which may be random variation."
        )
    if label == NO_DIFFERENCE:
        return f"No replicate shows a difference in {metric} {between_arms}."
    if label == TOO_SMALL:
        return f"The difference in {metric} {between_arms} is within {min_effect}: {effect}."
    if label == UNCLEAR:
        return f"There is no clear difference in {metric} {between_arms}: {effect}. {format_replicates_hint(row)}"
    extent = f"by more than {min_effect}" if row["matters"] else f"though perhaps by less than {min_effect}"
    return f"{arm} is {label} than {reference_arm} in {metric}, {extent}: {effect}."


def format_verdict_scope(verdict: Verdict) -> str:
    """State the verdict's date window, and which uncertainty its confidence intervals cover."""
    window = f"The verdicts cover {verdict['from']} to {verdict['to']}."
    if verdict["replicates"] < 2:
        return f"{window} One replicate gives no confidence intervals; set replicates to 2 or more."
    coverage = "random variation and the assumed ranges" if verdict["sampled"] else "random variation only"
    correction = format_count(verdict["comparisons"], "comparison")
    if verdict.get("winner"):
        correction += " (the best arm's advantage is corrected only for the number of other arms)"
    return (
        f"{window} Their 95% confidence intervals are corrected for {correction}, and account for {coverage}. "
        f"{SIMULATION_DISCLAIMER}"
    )


def format_winner(verdict: Verdict) -> str:
    """Describe the top-ranked arm and its difference from the second-ranked arm. Return "" if there is no ranking."""
    if not (winner := verdict["winner"]):
        return ""
    metric = format_metric_title(verdict["metric"])
    difference_text = f"{format_effect_size(winner)} better than {winner['runner_up']}"
    if winner["clear"]:
        qualifier = ", which is too small to matter" * winner["too_small"]
        return f"{winner['arm']} wins on {metric}, {difference_text}{qualifier}."
    sentence = f"There is no clear winner on {metric}: {winner['arm']} is {difference_text}"
    if winner["low"] is None:
        return f"{sentence} in the only replicate."
    if winner["close"] != [winner["runner_up"]]:
        sentence += f", and does not differ significantly from {' or '.join(winner['close'])}"
    if winner["too_small"]:
        return f"{sentence}. That difference is too small to matter."
    return f"{sentence}. {_format_required_replicates(winner['replicates_needed'])}"


def format_top_arm_changes(verdict: Verdict) -> list[str]:
    """Return one sentence for each significant change of the top-ranked arm between periods.

    If there is no such change, return a single sentence that says so. Return an empty list if the study has fewer than
    two periods, two replicates or two ranked arms.
    """
    if not verdict["winner"] or verdict["periods"] < 2 or verdict["replicates"] < 2:
        return []
    resolution = f"in periods of {verdict['period_days']} days"
    return [
        f"{change['new']} replaces {change['old']} as the top arm around {change['date']}, "
        f"and is significantly better from {change['clear_from']} ({resolution})."
        for change in verdict["lead_changes"]
    ] or [f"There is no significant change of the top arm ({resolution})."]


def format_short_test(verdict: Verdict) -> str:
    """State whether the first days of the run (the short test) select the same arm as the verdict's date window.

    Return an empty string if the verdict has no short test.
    """
    short_test = verdict["short_test"]
    winner = verdict["winner"]
    if not short_test or not winner:
        return ""
    winner_title = "the long-run winner" if winner["clear"] else "the long-run top arm"
    verb = "selected" if short_test["clear"] else "inconclusively favoured"
    sentence = f"A {short_test['days']}-day test would have {verb} {short_test['pick']}"
    if short_test["agrees"]:
        sentence += f", {winner_title}."
    elif short_test["misleads"]:
        sentence += f", which is significantly worse than {winner['arm']} in the long run."
    else:
        sentence += f", not {winner['arm']}; the two do not differ significantly in the long run."
    agreement = (
        f"{short_test['replicates_agreeing']} of {format_count(short_test['replicates'], 'replicate')}"
    )
    return f"{sentence} During the test period, {winner['arm']} ranked first in {agreement}."


def format_ranking_summary(verdict: Verdict) -> list[str]:
    """Return the non-empty sentences on the winner, the changes of the top arm and the short test, in that order."""
    texts = (format_winner(verdict), *format_top_arm_changes(verdict), format_short_test(verdict))
    return [text for text in texts if text]


def format_search_result(search: SearchSummary) -> list[str]:
    """Describe the best trial of a parameter search, and its confirmation run with a new seed."""
    arm = search["arm"]
    trials = search["tries"]
    metric = format_metric_title(search["metric"])
    trial_count_text = format_count(len(trials), "trial")
    if all(trial["difference"] is None for trial in trials):
        return [f"The search has no result: no trial could be compared with {arm} on {metric}."]
    if search["best"] is None:
        return [f"None of the {trial_count_text} improved on the original parameters of {arm} in {metric}."]
    best_trial = trials[search["best"]]
    effect = format_effect_size({"difference": best_trial["difference"], "relative": best_trial["relative"]})
    sentences = [
        f"The best of {trial_count_text} for {arm} is {best_trial['label']}. In the search it changed {metric} by "
        f"{effect}. This estimate is optimistic, because the trial was selected on the same runs."
    ]
    if not search["confirmation"]:
        return [*sentences, "The result could not be confirmed, because an arm failed with the new seed."]
    return [
        *sentences,
        "A confirmation run with a new seed gave the following results.",
        *(format_verdict(row, arm) for row in search["confirmation"]["rows"]),
    ]


def format_sensitivity_result(sensitivity: SensitivitySummary) -> list[str]:
    """Describe how often the study's top-ranked arm also ranks first when the assumptions are sampled at random.

    Further sentences state which changes of a single assumption make another arm significantly better.
    """
    winner = sensitivity["winner"]
    sentences = []
    for win_rate in sensitivity["draws"]:
        domain = {"ranges": "the assumed ranges", "weights": "all appeal weights"}[win_rate["across"]]
        other_arms_text = ", ".join(
            f"{arm} ranks first in {win_count}" for arm, win_count in win_rate["others"].items()
        )
        sentences.append(
            f"Across {domain}, {winner} ranks first in {win_rate['holds']} of {win_rate['count']} draws "
            f"({win_rate['share']:.0%}; 95% confidence interval {win_rate['low']:.0%} to {win_rate['high']:.0%})"
            + (f", in {win_rate['ties']} of them tied with another arm" if win_rate.get("ties") else "")
            + (f"; {other_arms_text}." if other_arms_text else ".")
        )
    # The first run in `probes` has all assumptions at their central values. Each other run changes one assumption.
    # `flips` is true if `rival`, the best other arm, is significantly better than `winner` in that run.
    central_run, *varied_runs = sensitivity["probes"]
    if central_run["flips"]:
        return [
            *sentences,
            f"Even with all assumptions at their central values, {central_run['rival']} is significantly better "
            f"than {winner}.",
        ]
    sentences += [
        f"{run['assumption']} = {run['value']:g} reverses the ranking: {winner} is then "
        f"{format_effect_size(run)} relative to {run['rival']}."
        for run in varied_runs
        if run["flips"]
    ]
    if stable_settings := [
        f"{run['assumption']} = {run['value']:g}" for run in varied_runs if not run["flips"]
    ]:
        sentences.append(
            "Applied one at a time, these values do not significantly reverse the ranking: "
            f"{', '.join(stable_settings)}."
        )
    return sentences
