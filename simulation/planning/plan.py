"""The `Plan`, which is a fully resolved scenario, and the requirements of its recommenders."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

from footfall.core.errors import InputError
from footfall.simulation.config.scenario import Arm, Scenario, parse_period_hours
from footfall.simulation.plugins.file_snapshot import FileSnapshot
from footfall.simulation.plugins.loader import make_recommender
from footfall.simulation.shocks.time_series import ShockSeries

if TYPE_CHECKING:
    from footfall.models.recommenders.base import Recommender
    from footfall.simulation.planning.edge_list import EdgeList


# To measure a shock's effect, each run is repeated without that shock (a counterfactual run). If a scenario has more
# shocks than this limit, each run is instead repeated only once, without any shock.
MAX_COUNTERFACTUALS = 4
_IN_MEMORY_WORLD = "in-memory"  # The value of `Scenario.world` if the caller supplies the `World` object.


@dataclass(frozen=True)
class RecommenderRequirements:
    """The retraining schedule and the history that the market must provide to an arm's recommender."""

    retrain_hours: float  # The interval between retrainings; infinite for "never".
    window_days: float  # The length of the event history that is retained for training.
    incremental: bool  # Whether each `fit` receives only the events since the previous `fit`.
    # The number of the shopper's most recent purchase lines that a slate request contains.
    past_line_count: int
    repeatable: bool  # Whether the same events and request always produce the same slate.
    min_history_days: int  # The days of event history that the recommender requires before its first slate.
    fits_in_chunks: bool = False  # Whether the history can be passed to `fit` in several calls.

    @classmethod
    def from_recommender(
        cls, recommender: Recommender, retrain: str | None = None
    ) -> RecommenderRequirements:
        """Read and validate the attributes of `recommender`. If given, `retrain` overrides `recommender.retrain`."""
        from footfall.core.arguments import check_scalar

        try:
            retrain_hours = parse_period_hours(retrain or recommender.retrain)
        except ValueError as error:
            raise InputError(f"the class attribute retrain {error}") from error
        window_days = check_scalar("window", recommender.window, 0, math.inf)
        past_line_count = check_scalar("past", recommender.past, 0, 10_000, True)
        min_history_days = math.ceil(check_scalar("needs_days", recommender.needs_days, 0, 3_650))
        fits_in_chunks = bool(recommender.piecemeal and recommender.incremental)
        return cls(
            retrain_hours=retrain_hours,
            window_days=window_days,
            incremental=bool(recommender.incremental),
            past_line_count=past_line_count,
            repeatable=bool(recommender.repeatable),
            min_history_days=min_history_days,
            fits_in_chunks=fits_in_chunks,
        )

    def merge(self, other: RecommenderRequirements) -> RecommenderRequirements:
        """Return the requirements of an experiment arm that uses both this recommender and `other`."""
        return RecommenderRequirements(
            min(self.retrain_hours, other.retrain_hours),
            max(self.window_days, other.window_days),
            self.incremental and other.incremental,
            max(self.past_line_count, other.past_line_count),
            self.repeatable and other.repeatable,
            max(self.min_history_days, other.min_history_days),
        )


class ResolvedArm(NamedTuple):
    """An arm with its requirements, for use as the baseline or as a component of an experiment."""

    arm: Arm
    requirements: RecommenderRequirements


@dataclass(frozen=True)
class Plan:
    """All inputs of a run except the world. A plan can be pickled and sent to another process."""

    scenario: Scenario  # Defaults are resolved, and paths are absolute.
    start_date: date
    shopper_count: int
    shock_series: list[ShockSeries]
    requirements: dict[str, RecommenderRequirements]  # Keyed by arm name.
    plugin_sources: dict[str, bytes]  # The content of each plug-in file, keyed by path.
    fingerprint: str  # See `compute_study_fingerprint`.
    baseline_arm: ResolvedArm | None = None  # The arm that serves slates during the warm-up, if any.
    edge_list: EdgeList | None = None  # The social network, if the scenario reads it from a file.
    # The files that plug-ins depend on, keyed by path.
    file_snapshots: dict[str, FileSnapshot] = field(default_factory=dict)
    # The arms that experiments refer to, keyed by name.
    component_arms: dict[str, ResolvedArm] = field(default_factory=dict)

    @classmethod
    def for_arms(
        cls,
        arms: Sequence[Arm],
        *,
        start_date: date,
        day_count: int,
        shopper_count: int,
        seed: int,
        funnel: bool,
    ) -> Plan:
        """Return a plan that runs `arms` on a world that the caller has already loaded, without a scenario file.

        The plan has no shocks, and uses the midpoint of each assumption's range. `arms` must not contain experiments.
        The plan refers to no saved world and has no fingerprint, so its runs cannot be stored. To create a plan from a
        scenario file, use `make_plan` instead.
        """
        scenario = Scenario.model_validate(
            {
                "world": _IN_MEMORY_WORLD,
                "start": start_date,
                "days": day_count,
                "seed": seed,
                "replicates": 1,
                "population": {"size": shopper_count},
                "funnel": funnel,
            }
        )
        plan = cls(
            scenario=scenario,
            start_date=start_date,
            shopper_count=shopper_count,
            shock_series=[],
            requirements={},
            plugin_sources={},
            fingerprint="",
        )
        resolved_arms = []
        for arm in arms:
            recommender = make_recommender(arm, plan.plugin_sources)
            resolved_arms.append(
                ResolvedArm(arm, RecommenderRequirements.from_recommender(recommender, arm.retrain))
            )
        return plan.replace_arms(resolved_arms)

    def replace_arms(self, resolved_arms: Sequence[ResolvedArm]) -> Plan:
        """Return a plan that runs `resolved_arms` instead of this plan's arms. The baseline is unchanged."""
        return replace(
            self,
            scenario=self.scenario.model_copy(update={"recommenders": [arm for arm, _ in resolved_arms]}),
            requirements={arm.name: requirements for arm, requirements in resolved_arms},
        )

    def select_arm(self, name: str) -> Plan:
        """Return a plan for only the arm `name`. If the arm is an experiment, its component arms are included.

        The arm's events are the same as in the full plan. The returned plan has no counterfactual runs.
        """
        arms = [arm for arm in self.scenario.recommenders if arm.name == name]
        if experiment := arms[0].experiment:
            arms += [self.component_arms[arm_name].arm for arm_name in dict.fromkeys(experiment.arm_names)]
        output = self.scenario.output.model_copy(update={"shock_effects": False})
        scenario = self.scenario.model_copy(update={"output": output})
        resolved_arms = [ResolvedArm(arm, self.requirements[arm.name]) for arm in arms]
        return replace(self, scenario=scenario).replace_arms(resolved_arms)

    @property
    def counterfactuals(self) -> dict[int, list[int]]:
        """A mapping from the number of each counterfactual run to the indices of the shocks that the run omits.

        The number is the omitted shock's index plus 1, or 0 for a run that omits all shocks.
        """
        shock_indices = list(range(len(self.scenario.shocks))) if self.scenario.output.shock_effects else []
        if len(shock_indices) > MAX_COUNTERFACTUALS:
            return {0: shock_indices}
        return {index + 1: [index] for index in shock_indices}

    @property
    def row_count(self) -> int:
        """The number of rows of the shopper table, which is the maximum population size during the run."""
        growth_per_year = max(self.scenario.population.growth_per_year, 0)
        return round(self.shopper_count * (1 + growth_per_year) ** (self.scenario.days / 365))

    @property
    def max_link_count(self) -> int:
        """An upper bound on the number of edges in the social network."""
        network = self.scenario.network
        if network and network.neighbours:
            return self.row_count * network.neighbours // (1 if network.kind == "likeness" else 2)
        return len(self.edge_list.edges) if self.edge_list else 0

    def count_new_items(self, item_count: int) -> int:
        """Return the number of items added during the run if the catalogue initially has `item_count` items."""
        return round(item_count * compute_catalogue_growth(self.scenario))

    @property
    def _all_requirements(self) -> list[RecommenderRequirements]:
        return [*self.requirements.values(), *([self.baseline_arm.requirements] if self.baseline_arm else [])]

    @property
    def past_line_count(self) -> int:
        """The maximum number of recent lines per shopper that any arm or the baseline requires."""
        return max(requirements.past_line_count for requirements in self._all_requirements)

    @property
    def window_days(self) -> float:
        """The longest training window that any arm or the baseline requires."""
        return max(requirements.window_days for requirements in self._all_requirements)


def compute_catalogue_growth(scenario: Scenario) -> float:
    """Return the number of items that are added during the run, as a fraction of the initial catalogue size.

    The exponent is capped at 99 to avoid overflow.
    """
    return math.expm1(min(math.log1p(scenario.catalogue.growth_per_year) * scenario.days / 365, 99))
