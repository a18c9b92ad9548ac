"""`StudySummary`, the schema of a study's `summary.json`, and the types of its nested entries.

The keys are part of the stored format and must not be renamed. Dates are ISO strings. A statistic is None if it is
undefined. For example, a study with a single replicate has no confidence intervals.
"""

from typing import Any, Literal, NotRequired, TypedDict

STUDY_FORMAT_ID = "footfall-study"
STUDY_FORMAT_VERSION = 1


class Mean(TypedDict):
    """The mean of a metric over replicates, with its confidence interval."""

    mean: float | None
    mean_low: float | None
    mean_high: float | None


class AbsoluteDifference(TypedDict):
    """A paired difference from a reference arm in the metric's unit, with its confidence interval."""

    difference: float | None
    low: float | None
    high: float | None


class Difference(AbsoluteDifference):
    """An `AbsoluteDifference` that is also expressed as a fraction of the reference arm's absolute mean."""

    relative: float | None
    relative_low: float | None
    relative_high: float | None


DIFFERENCE_KEYS = tuple(Difference.__annotations__)


class Comparison(Mean, Difference):
    """The comparison of one arm with the baseline on one metric: a row of `compare_arms`."""

    metric: str
    recommender: str  # arm name
    replicates: float  # number of contributing replicates; a float in a sweep, and an integer otherwise


class SubstudyLocation(TypedDict):
    """The reference to a substudy, which has its own `summary.json`."""

    folder: str  # output directory of the substudy, relative to the main study's output directory


# The world and its assumptions


class FittedComponent(TypedDict):
    """A component of the world that was fitted from a log."""

    name: str
    meaning: str  # description for the report


class AssumptionEntry(TypedDict):
    """A response parameter that is sampled from a range instead of being fitted."""

    name: str
    meaning: str  # description for the report
    low: float  # lower bound of the range
    high: float  # upper bound of the range
    values: list[float]  # value in each replicate


# Segments


class SegmentEntry(TypedDict):
    """A segment of the population."""

    name: str
    weight: float | None  # fraction of the population; None unless the scenario lists the segments
    given: dict[str, Any]  # maps a profile column to its condition; empty if `weight` is None


class SegmentComparison(Comparison):
    """A `Comparison` within one segment."""

    segment: str


class SegmentGap(Mean, AbsoluteDifference):
    """The gap between one segment and the other segments: a row of `compute_segment_gaps`.

    The gap is the segment's value minus the mean of the other segments. `mean` is the mean gap over replicates.
    """

    segment: str
    metric: str
    recommender: str  # arm name
    replicates: int  # number of contributing replicates


# Shocks


class ShockSpan(TypedDict):
    """An interval of consecutive days in which a shock is active."""

    start: str  # first date
    days: int  # length of the interval


class ShockEntry(ShockSpan):
    """A shock of the scenario. `start` and `days` repeat the first element of `spans`."""

    label: str
    spans: list[ShockSpan]  # all active intervals within the run


class ShockEffect(TypedDict):
    """The effects of one shock on one arm: a row of `compute_shock_effects`."""

    shock: int  # shock number, counted from 1; 0 denotes all shocks together
    label: str
    recommender: str  # arm name
    # Each of the following effects is the relative difference from the counterfactual run, which omits the shock.
    # It is measured either during or after the shock. The keys that end in "_low" and "_high" are the bounds of the
    # confidence intervals.
    revenue_during: float | None
    revenue_during_low: float | None
    revenue_during_high: float | None
    purchases_during: float | None
    purchases_during_low: float | None
    purchases_during_high: float | None
    visits_during: float | None
    visits_during_low: float | None
    visits_during_high: float | None
    revenue_after: float | None
    revenue_after_low: float | None
    revenue_after_high: float | None
    purchases_after: float | None
    purchases_after_low: float | None
    purchases_after_high: float | None
    visits_after: float | None
    visits_after_low: float | None
    visits_after_high: float | None
    recovery: str  # status label, such as "recovered"
    # The largest drop in slate quality (utility per impression), as a fraction of the counterfactual run's quality.
    quality_fall: float | None
    days_down: float | None  # days from the start of the drop to the recovery
    days_to_recover: float | None  # days from the shock's end to the recovery


# A/B tests


class SplitEntry(TypedDict):
    """An arm that splits the users between two other arms."""

    name: str
    control: str  # arm name
    treatment: str  # arm name
    share: float  # fraction of the users in the treatment group
    data: Literal["shared", "separate"]  # whether the two recommenders train on the same events


class SplitEffect(Difference):
    """One quantity of an A/B test, per shopper and day: a row of `compute_split_effects`."""

    split: str  # name of the `SplitEntry`
    metric: str
    # "estimate": the treatment group minus the control group.
    # "launch": the true effect, which compares the two arms when each one serves all users.
    # "bias": the systematic error of the estimate.
    # "imbalance": the sampling error of the assignment of users to groups.
    quantity: str
    replicates: int  # number of contributing replicates


# The verdict. See docs/verdicts.md.

VarianceCause = Literal["luck", "assumptions"]  # The stored value "luck" means random variation.


class Classification(TypedDict):
    """The interpretation of a paired difference."""

    verdict: str  # label, such as "better" or "no clear difference"
    smallest: float  # minimum relevant effect, as a fraction of the reference arm's mean
    matters: bool | None  # whether the effect exceeds that minimum; None if the data are inconclusive
    # The remaining values apply only if the confidence interval is inconclusive. Each is None if it does not apply or
    # cannot be estimated.
    replicates_needed: float | None  # estimated replicate count for a conclusive interval
    cause: VarianceCause | None  # main source of the variance between replicates
    assumption: str | None  # name of the assumption that explains most of that variance


class VerdictRow(Difference, Classification):
    """The verdict on one arm and metric. The intervals are corrected for multiple comparisons."""

    metric: str
    recommender: str  # arm name
    mean: float | None  # mean of the arm over replicates
    replicates: int  # number of contributing replicates


class TopArm(Difference):
    """The arm with the best mean, and its paired difference from the second-best arm, `runner_up`.

    The sign is chosen so that a positive difference means that `arm` is better.
    """

    arm: str
    clear: bool  # whether `arm` is significantly better than every other arm
    close: list[str]  # arms that are not significantly worse than `arm`
    runner_up: str  # arm name
    comparisons: int  # number of comparisons for which the intervals are corrected


class Winner(TopArm):
    """The arm with the best mean in the verdict's date window."""

    too_small: bool  # whether the upper bound of the difference is at most the minimum relevant effect
    # The estimated number of replicates for a conclusive comparison with `runner_up`. The key is absent if `clear` or
    # `too_small` is true.
    replicates_needed: NotRequired[int | None]


class TopArmChange(TypedDict):
    """A significant change of the best arm, from `old` to `new`, between two periods of the run."""

    # The crossover date. In every period from `date` to `clear_from`, `new` has a better mean than `old`.
    date: str
    clear_from: str  # first date of the period in which `new` is significantly better than `old`
    old: str  # arm name
    new: str  # arm name


class ShortTest(TypedDict):
    """The outcome of a test that covers only the first days of the run."""

    days: int  # length of the test
    pick: str  # arm with the best mean in the test
    clear: bool  # whether `pick` is significantly better than every other arm in the test
    agrees: bool  # whether `pick` is the verdict's winner
    misleads: bool  # whether `pick` is significantly worse than the winner in the verdict's date window
    replicates_agreeing: int  # number of replicates in which the verdict's winner is the best arm of the test
    replicates: int  # total number of replicates


# The inclusive first and last date. The class syntax cannot declare the key "from", which is a Python keyword.
DateWindow = TypedDict("DateWindow", {"from": str, "to": str})


class Verdict(DateWindow):
    """The comparison of the arms on the metrics and the date window of the scenario's `verdict` settings."""

    against: str  # reference arm of `rows`
    metric: str  # metric that determines the winner
    replicates: int  # total number of replicates
    sampled: bool  # whether the assumptions vary between replicates
    comparisons: int  # number of comparisons for which the intervals of `rows` are corrected
    rows: list[VerdictRow]
    winner: Winner | None  # None if fewer than two arms have a value of `metric`
    period_days: int  # length of the periods into which the run is divided to detect `lead_changes`
    periods: int  # number of those periods
    lead_changes: list[TopArmChange]  # significant changes of the best arm
    # None if the window ends before day `2 * test_days` of the run, or if fewer than two arms have a value of `metric`.
    short_test: ShortTest | None


# The designs. See docs/designs.md.


class SweepPoint(SubstudyLocation):
    """One combination of the swept values."""

    label: str
    set: dict[str, Any]  # maps each swept scenario key to its value
    baseline: str  # name of the baseline arm in the substudy's plan, even if that arm failed


class SweepComparison(Comparison):
    """A `Comparison` at one sweep point, with its paired changes from point 0 and their confidence intervals."""

    point: int  # index into `SweepSummary.points`
    shift: float | None  # change in the mean
    shift_low: float | None
    shift_high: float | None
    difference_shift: float | None  # change in the difference from the baseline
    difference_shift_low: float | None
    difference_shift_high: float | None


class SweepSummary(TypedDict):
    """The result of a sweep."""

    points: list[SweepPoint]
    comparisons: list[SweepComparison]  # omits the points at which all arms failed


class TrialComparison(Mean, Difference):
    """The comparison of a search trial with the original arm. All values are None if the trial failed."""

    metric: str | None
    replicates: float | None  # number of contributing replicates


class Trial(TrialComparison):
    """One combination of the searched settings, with its result."""

    recommender: str  # name of the trial's arm
    label: str
    set: dict[str, Any]  # maps each searched setting to its value


class Confirmation(Verdict, SubstudyLocation):
    """The comparison of the best trial with the original arm, computed from separate runs with a new `seed`."""

    seed: int


class SearchSummary(SubstudyLocation):
    """The result of a search over the settings of one arm."""

    arm: str  # name of the original arm, whose settings are searched
    metric: str  # metric that the search optimises
    tries: list[Trial]
    best: int | None  # index of the best trial; None if no trial improves on the original arm
    confirmation: Confirmation | None  # None if there is no best trial or a confirmation run failed


class WinRate(TypedDict):
    """How often the main study's winner remains the best arm when the assumptions are sampled repeatedly."""

    holds: int  # number of draws in which no arm scores higher than the winner
    count: int  # total number of draws
    share: float  # `holds` divided by `count`
    low: float  # lower bound of the exact binomial confidence interval of `share`
    high: float  # upper bound of that interval
    ties: int  # number of draws in which the winner and another arm both have the best score
    others: dict[str, int]  # maps each other arm to the number of draws in which it is the best arm


class SensitivityDraws(WinRate, SubstudyLocation):
    """The `WinRate` in a substudy that samples one group of assumptions."""

    across: str  # "ranges" if the assumptions are sampled from their ranges; "weights" for the appeal weights
    # Maps each assumption to its correlation with the difference between the winner and the best other arm.
    correlations: dict[str, float]


class Margin(Difference):
    """The paired difference between the winner and the best other arm. It is positive if the winner is better."""

    rival: str  # best other arm
    flips: bool  # whether the winner is significantly worse than `rival`


class OneAtATimeRun(Margin, SubstudyLocation):
    """The `Margin` in a substudy that varies a single assumption.

    That assumption is set to the bound of its range that is less favourable to the winner. All other assumptions have
    their central values, which are the midpoints of their ranges.
    """

    assumption: str | None  # None if all assumptions have their central values
    value: float | None  # value of `assumption`


class SensitivitySummary(TypedDict):
    """The result of a sensitivity analysis."""

    winner: str  # arm name
    metric: str
    draws: list[SensitivityDraws]
    probes: list[OneAtATimeRun]  # The first run has all assumptions at their central values.


# The top level


class OptionalResults(TypedDict, total=False):
    """The keys of `StudySummary` that exist only if the study has segments, counterfactual runs or A/B tests."""

    segments: list[SegmentEntry]
    segment_comparisons: list[SegmentComparison]
    segment_gaps: list[SegmentGap]
    shock_effects: list[ShockEffect]
    splits: list[SplitEntry]
    split_effects: list[SplitEffect]


class StudySummary(OptionalResults):
    """The contents of `summary.json`."""

    format: str  # `STUDY_FORMAT_ID`
    version: int  # `STUDY_FORMAT_VERSION` of the release that wrote the study
    name: str
    fingerprint: str  # `Plan.fingerprint`
    world: str  # name of the world, without its parent directories
    currency: str | None  # "units" if the log has no prices; None if the currency is unknown
    notes: list[str]  # sentences that affect the interpretation of the results
    failed: dict[str, str]  # maps each failed arm to its error message
    scale: dict[str, float]  # factor applied to each metric; empty unless `output.scale` is "shop"
    start: str  # first date of the run
    days: int  # length of the run
    shoppers: int  # population size
    replicates: int  # total number of replicates
    seed: int
    baseline: str  # reference arm of `comparisons`
    recommenders: list[str]  # names of the successful arms
    not_repeatable: list[str]  # arms whose recommender declares `repeatable = False`
    shocks: list[ShockEntry]
    metrics: dict[str, str]  # maps each metric's name to its description
    fitted: list[FittedComponent]
    assumed: list[AssumptionEntry]
    comparisons: list[Comparison]
    versions: dict[str, str]  # version of Python and of each library
    timings: dict[str, float]  # maps each phase to its elapsed seconds; empty in a substudy
    # A substudy has none of the remaining keys. The main study has `sweep`, `search` or `sensitivity` only if that
    # analysis produced a result.
    verdict: NotRequired[Verdict]
    sweep: NotRequired[SweepSummary]
    search: NotRequired[SearchSummary]
    sensitivity: NotRequired[SensitivitySummary]
    failed_in_parts: NotRequired[list[str]]  # error messages of the arms that failed in substudies
