"""The conclusion of a study in a few sentences: the winner, its effect size, the uncertainty and the trade-offs."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from footfall.analysis.statistics.shock_effects import get_shock_effect
from footfall.analysis.statistics.verdicts import (
    NO_DIFFERENCE,
    NO_INTERVAL,
    TOO_SMALL,
    UNCLEAR,
    compute_verdict,
    get_sampled_assumptions,
)
from footfall.analysis.text.formatting import format_number
from footfall.analysis.text.verdict_text import (
    format_effect_size,
    format_metric_title,
    format_sensitivity_result,
    format_short_test,
    format_top_arm_changes,
    format_winner,
)
from footfall.simulation.config.designs import VerdictConfig
from footfall.simulation.results.metric_registry import get_metric_spec
from footfall.simulation.results.summary_schema import (
    OneAtATimeRun,
    StudySummary,
    Verdict,
    VerdictRow,
    Winner,
)

# The values of these keys in summary.json are arm names or lists of arm names.
_ARM_NAME_KEYS = ("against", "recommender", "winner", "arm", "runner_up", "close", "new", "old", "pick")


def get_verdict(summary: StudySummary, metrics: pd.DataFrame) -> Verdict:
    """Return the verdict stored in `summary`, or else compute one from `metrics` with the default settings.

    The summary of a substudy, such as one point of a sweep, has no verdict.
    """
    return summary.get("verdict") or compute_verdict(
        metrics, VerdictConfig(), summary["baseline"], get_sampled_assumptions(summary)
    )


def format_conclusion(summary: StudySummary, verdict: Verdict) -> list[str]:
    """Return the sentences of the conclusion. The first element is self-contained and serves as the headline."""
    if not verdict["winner"]:
        return [
            _format_no_comparison(summary, verdict),
            *_format_largest_shock_effect(summary, summary["baseline"]),
        ]
    unquoted_winner = verdict["winner"]["arm"]
    winner: Winner = _quote_arm_names(verdict["winner"])
    verdict = _quote_arm_names(verdict)
    sentences = [
        *_format_winner_effect(summary, verdict, winner),
        *_format_secondary_effects(verdict, winner["arm"]),
        *_format_worse_arms(verdict),
    ]
    if verdict["lead_changes"]:
        sentences += format_top_arm_changes(verdict)[-1:]
    if (short_test := verdict["short_test"]) and short_test["misleads"]:
        sentences.append(format_short_test(verdict))
    if sensitivity := summary.get("sensitivity"):
        sentences.append(format_sensitivity_result(_quote_arm_names(sensitivity))[0])
    return [*sentences, *_format_largest_shock_effect(summary, unquoted_winner)]


def get_metric_unit(metric: str, summary: StudySummary) -> str:
    """Return the unit of `metric`, with the placeholder "money" replaced by the study's currency if it has one."""
    return get_metric_spec(metric).unit.replace("money", summary["currency"] or "money")


def format_assumption_label(run: OneAtATimeRun) -> str:
    """Return the chart label of a `run` of a sensitivity analysis, which changes at most one assumption."""
    return f"{run['assumption']} = {run['value']:g}" if run["assumption"] else "central values"


def _quote_arm_names(node: Any, is_arm_name: bool = False) -> Any:
    """Return a copy of the JSON structure `node` with every arm name in quotation marks.

    Without quotation marks, an arm named "none" would be misread as a negation, as in "none is significantly worse".
    """
    if isinstance(node, dict):
        return {key: _quote_arm_names(value, key in _ARM_NAME_KEYS) for key, value in node.items()}
    if isinstance(node, list):
        return [_quote_arm_names(value, is_arm_name) for value in node]
    return f"“{node}”" if is_arm_name and isinstance(node, str) else node


def _format_no_comparison(summary: StudySummary, verdict: Verdict) -> str:
    if len(summary["recommenders"]) > 1:
        return f"No two recommenders could be compared on {format_metric_title(verdict['metric'])}."
    (row,) = (row for row in summary["comparisons"] if row["metric"] == "revenue")
    revenue = f"{format_number(row['mean'])} {get_metric_unit('revenue', summary)}"
    return (
        f"Only “{summary['baseline']}” ran, so there is nothing to compare it with. Its revenue is {revenue}."
    )


def _format_winner_effect(summary: StudySummary, verdict: Verdict, winner: Winner) -> Iterator[str]:
    """Yield sentences on the winner and on its difference from the reference arm in the verdict's first metric."""
    reference_arm = verdict["against"]
    metric = verdict["metric"]
    yield format_winner(verdict)
    if winner["arm"] == reference_arm:
        yield f"On average, no compared recommender outperforms {reference_arm} on {format_metric_title(metric)}."
    for row in _filter_verdict_rows(verdict, arm=winner["arm"], metric=metric):
        assert row["difference"] is not None  # ensured by `_filter_verdict_rows`
        amount = f"{'+' * (row['difference'] > 0)}{format_number(row['difference'])}"
        amount = (
            f"{amount} {get_metric_unit(metric, summary)}" if "money" in get_metric_spec(metric).unit else ""
        )
        if winner["runner_up"] == reference_arm:
            # `format_winner` has already stated this difference, so only the monetary amount is added.
            yield from [f"That difference amounts to {amount}."] if amount else []
            continue
        qualifier_by_verdict = {
            UNCLEAR: ", which is not statistically significant",
            TOO_SMALL: ", which is too small to matter",
        }
        yield (
            f"Relative to {reference_arm}, {winner['arm']} changes {format_metric_title(metric)} by "
            f"{format_effect_size(row)}{f', or {amount}' if amount else ''}"
            f"{qualifier_by_verdict.get(row['verdict'], '')}."
        )


def _format_secondary_effects(verdict: Verdict, arm: str) -> Iterator[str]:
    """Yield sentences on the effects of `arm` on the verdict's other metrics, grouped by verdict label."""
    rows = [row for row in _filter_verdict_rows(verdict, arm=arm) if row["metric"] != verdict["metric"]]
    unchanged_rows = [
        row for row in rows if row["verdict"] in (NO_DIFFERENCE, NO_INTERVAL) and not row["difference"]
    ]
    for labels, sentence_start, separator in (
        (("worse",), "The trade-off is a worse result in", ","),
        (("better",), f"Relative to {verdict['against']}, it also improves", ","),
        (("higher", "lower", NO_INTERVAL), "It changes", " by"),
        ((UNCLEAR,), "There is no clear change in", ","),
        ((TOO_SMALL,), "The change is too small to matter in", ","),
    ):
        matching_rows = [row for row in rows if row["verdict"] in labels and row not in unchanged_rows]
        if effects := [
            f"{format_metric_title(row['metric'])}{separator} {format_effect_size(row)}"
            for row in matching_rows
        ]:
            yield f"{sentence_start} {', and '.join(effects)}."
    if unchanged_rows:
        unchanged_metrics = " or ".join(format_metric_title(row["metric"]) for row in unchanged_rows)
        yield f"No replicate shows a change in {unchanged_metrics}."


def _format_worse_arms(verdict: Verdict) -> Iterator[str]:
    worse_arms = [
        row["recommender"]
        for row in _filter_verdict_rows(verdict, metric=verdict["metric"])
        if row["verdict"] == "worse"
    ]
    if worse_arms:
        yield (
            f"{', '.join(worse_arms)} {'is' if len(worse_arms) == 1 else 'are'} significantly worse than "
            f"{verdict['against']} on {format_metric_title(verdict['metric'])}."
        )


def _format_largest_shock_effect(summary: StudySummary, arm: str) -> Iterator[str]:
    """Yield a sentence on the shock with the largest absolute effect on the revenue of `arm`, if there is one."""
    rows = [
        row for row in summary.get("shock_effects", []) if row["recommender"] == arm and row["revenue_during"]
    ]
    if rows:
        row = max(rows, key=lambda row: abs(row["revenue_during"] or 0))
        effect = format_effect_size(get_shock_effect(row, "revenue", "during"))
        shock_name = f"the shock “{row['label']}”" if row["shock"] else "the shocks"
        pronoun = "it" if row["shock"] else "them"
        yield (
            f"During {shock_name}, revenue under “{arm}” is {effect} relative to the counterfactual run "
            f"without {pronoun}."
        )


def _filter_verdict_rows(
    verdict: Verdict, arm: str | None = None, metric: str | None = None
) -> list[VerdictRow]:
    """Return the rows of `verdict` that have a difference and match `arm` and `metric`. None matches any value."""
    return [
        row
        for row in verdict["rows"]
        if arm in (None, row["recommender"])
        and metric in (None, row["metric"])
        and row["difference"] is not None
    ]
