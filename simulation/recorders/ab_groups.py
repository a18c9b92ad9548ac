"""The recorder of daily totals for the control and treatment groups of A/B splits.

An A/B split involves three arms. In the split arm, the two groups of users have different recommenders. In the control
arm and in the treatment arm, one recommender serves all users. The totals of the same two groups are recorded in all
three arms.
"""

from datetime import date
from typing import Self

import numpy as np

from footfall.simulation.config.experiments import SplitConfig
from footfall.simulation.market.model import Market
from footfall.simulation.measures.sales import compute_group_totals
from footfall.simulation.measures.series import convert_rows_to_frame
from footfall.simulation.plugins.measure import Day
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.results.file_names import GROUPS_FILE
from footfall.simulation.results.tables import ResultTables

GROUP_METRICS = ("revenue", "purchases", "visits", "slate_clicks", "utility")
ENROLLED_METRIC = "enrolled"  # number of users in a group who have been present at any time of the run so far


class AbGroupRecorder(Recorder):
    """The group totals of one run, for every A/B split that involves the run's arm."""

    output_files = (GROUPS_FILE,)

    def __init__(self, market: Market, groups_by_split: dict[str, np.ndarray]) -> None:
        """`groups_by_split` maps each split's name to the group of each user: 0 for control and 1 for treatment."""
        self._market = market
        self._groups_by_split = groups_by_split
        # A user stays enrolled after churning. Churn depends on the recommender, so removing churned users would bias
        # the comparison of per-user values between the groups.
        self._enrolled_mask = np.zeros(len(market.shop.users), bool)
        self._rows: list[tuple[date, str, str, str, float]] = []  # (date, split, group, metric, value)
        self._enrol_users()

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        groups_by_split = {
            split_arm.name: (run.replicate.assignment_draws < split_arm.split.share).astype(np.int8)
            for split_arm in run.plan.scenario.recommenders
            if split_arm.split and run.arm.name in (split_arm.name, *split_arm.split.arm_names)
        }
        return cls(run.market, groups_by_split) if groups_by_split else None

    def _enrol_users(self) -> None:
        users = self._market.shopper_table.state.user
        self._enrolled_mask[users[users >= 0]] = True

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Append the rows of the day that has just ended, and enrol the users who have just arrived."""
        for split_name, group_by_user in self._groups_by_split.items():
            enrolled_counts = np.bincount(group_by_user[self._enrolled_mask], minlength=2)
            group_totals = compute_group_totals(self._market, group_by_user, len(enrolled_counts))
            for group, enrolled_count, totals in zip(
                SplitConfig.roles, enrolled_counts, group_totals, strict=True
            ):
                self._rows += [
                    (day.date, split_name, group, metric, totals[metric]) for metric in GROUP_METRICS
                ]
                self._rows.append((day.date, split_name, group, ENROLLED_METRIC, int(enrolled_count)))
        self._enrol_users()

    def get_tables(self) -> ResultTables:
        return {GROUPS_FILE: convert_rows_to_frame(self._rows, "split", "group")}
