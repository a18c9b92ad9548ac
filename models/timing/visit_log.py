"""The visit times and lead categories of all users, on which the timing model is fitted and scored."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from footfall.datasets.logs.log import PurchaseLog
from footfall.models.timing.clock import to_hours


@dataclass(frozen=True, eq=False)
class VisitLog:
    """Visits sorted by user and then by time. All times are local hours."""

    offsets: np.ndarray  # (users + 1,) user i has the visits `offsets[i]:offsets[i + 1]`
    time: np.ndarray  # (visits,)
    lead: np.ndarray  # (visits,) int8 lead category, which is the category of the visit's first line
    start: np.ndarray  # (users,) start of the observation window
    end: np.ndarray  # (users,) end of the observation window
    category_count: int
    has_known_start: np.ndarray  # (users,) whether the log gives the start of the user's observation window
    has_daily_resolution: bool = False  # if True, the log has only dates and the times of day are random

    @classmethod
    def from_log(cls, log: PurchaseLog, rng: np.random.Generator) -> "VisitLog":
        """Extract the visits of `log`, with times jittered within the log's time resolution."""
        user = log.visits["user"].to_numpy()
        log_summary = log.log_summary
        time = _jitter_times(to_hours(log.visits["time"]), log_summary.resolution_seconds / 3600, rng)
        order = np.lexsort((time, user))
        offsets = np.searchsorted(user, np.arange(len(log.users) + 1))
        start, end = (
            np.full(len(log.users), to_hours(day)) for day in (log_summary.first_day, log_summary.next_day)
        )
        has_known_start = np.zeros(len(start), bool)
        windows = log.observation_windows
        if windows is not None:
            has_known_start = windows["start"].notna().to_numpy()
            start = np.where(has_known_start, np.maximum(start, to_hours(windows["start"])), start)
            end = np.where(windows["end"].notna(), np.minimum(end, to_hours(windows["end"])), end)
            # Extend each window to include the user's first and last visits.
            start = np.minimum(start, time[order][offsets[:-1]])
            end = np.maximum(end, time[order][offsets[1:] - 1])
        return cls(
            offsets=offsets,
            time=time[order],
            lead=log.visits["lead"].to_numpy(np.int8)[order],
            start=start,
            end=end,
            category_count=len(log_summary.categories),
            has_known_start=has_known_start,
            has_daily_resolution=log_summary.resolution_seconds >= 86_400,
        )

    @cached_property
    def visit_counts(self) -> np.ndarray:
        """Return the number of visits of each user."""
        return np.diff(self.offsets)

    @property
    def user(self) -> np.ndarray:
        """Return the user index of each visit."""
        return np.repeat(np.arange(len(self.start), dtype=np.int32), self.visit_counts)

    def select_users(self, users: np.ndarray) -> "VisitLog":
        """Return the log restricted to the indices `users`, which must be in ascending order."""
        user_mask = np.zeros(len(self.start), bool)
        user_mask[users] = True
        visit_mask = np.repeat(user_mask, self.visit_counts)
        offsets = np.r_[0, np.cumsum(self.visit_counts[users])]
        user_columns = {name: getattr(self, name)[users] for name in ("start", "end", "has_known_start")}
        return replace(
            self, offsets=offsets, time=self.time[visit_mask], lead=self.lead[visit_mask], **user_columns
        )

    def sample_users(self, max_visits: float, max_user_hours: float = np.inf) -> np.ndarray:
        """Return the indices of an evenly spaced sample of users.

        The sample size is chosen so that the users have, in total, at most about `max_visits` visits and
        `max_user_hours` observed hours. The sample contains at least 20 users, or all users if there are fewer.
        """
        fraction = min(1, max_visits / len(self.time), max_user_hours / (self.end - self.start).sum())
        sample_size = max(int(fraction * len(self.start)), min(len(self.start), 20))
        return np.linspace(0, len(self.start) - 1, sample_size).astype(int)

    def split_at_time(self, split_time: float) -> tuple["VisitLog", "VisitLog"]:
        """Return one log with the visits before `split_time`, and one with the remaining visits.

        Both logs contain only the users who have a visit before `split_time`.
        """
        first_visit_times = self.time[self.offsets[:-1] % len(self.time)]
        selected = self.select_users(
            np.flatnonzero((self.visit_counts > 0) & (first_visit_times < split_time))
        )
        is_before = selected.time < split_time
        before_offsets = np.r_[0, np.cumsum(is_before)][selected.offsets]
        before = replace(
            selected,
            offsets=before_offsets,
            time=selected.time[is_before],
            lead=selected.lead[is_before],
            end=selected.end.clip(max=split_time),
        )
        after = replace(
            selected,
            offsets=selected.offsets - before_offsets,
            time=selected.time[~is_before],
            lead=selected.lead[~is_before],
            start=before.end,
        )
        return before, after


def _jitter_times(times: np.ndarray, resolution_hours: float, rng: np.random.Generator) -> np.ndarray:
    """Add uniform noise of up to `resolution_hours` to the local `times`, without changing their dates.

    The noise removes the ties and spurious peaks that rounded timestamps cause.
    """
    times = times.copy()
    is_midnight = times % 24 == 0
    # If more than 1% of the times are exactly midnight, those rows are assumed to have only a date. Impute their time
    # of day from the other rows.
    if resolution_hours < 1 and 0.01 < is_midnight.mean() < 1:
        times[is_midnight] += rng.choice(times[~is_midnight] % 24, is_midnight.sum())
    return np.minimum(
        times + resolution_hours * rng.random(len(times)), np.floor(times / 24) * 24 + 24 - 1e-9
    )
