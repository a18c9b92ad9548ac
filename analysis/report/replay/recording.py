"""The replay data of a sample of shoppers in the first replicate, and settings shared by the report and the GIF."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from footfall.core.errors import InputError
from footfall.simulation.results.file_names import REPLAY_AXES_FILE, REPLAY_FILE, REPLAY_VISITS_FILE

# Element i is the opacity of a shopper's marker i frames after the shopper has churned.
FADE_OPACITIES = (0.5, 0.3, 0.12)
MARKER_DIAMETER_PIXELS = 5  # for a shopper without visits in the frame
MAX_MARKER_GROWTH = 6  # maximum area that visits add to a marker, as a multiple of its base area
_COLUMNS_BY_FILE = {
    # `seat` is the shopper's index in the recorded sample.
    REPLAY_FILE: "date shopper seat present x y drift satisfaction intensity visits purchases recommended",
    # `chapter` is the index of the period in which the visit was sampled. `what` is the row type: "visit", "shown" or
    # "bought". `of` is the visit's total number of items of that type, which can exceed the number of stored rows.
    REPLAY_VISITS_FILE: "shopper chapter time what item recommended of",
    # `share` is the fraction of the taste variance that the axis explains. `low` and `high` label the axis's ends.
    REPLAY_AXES_FILE: "axis share low high",
}


class ReplayRecording(NamedTuple):
    """The three replay tables of a study. `_COLUMNS_BY_FILE` lists their columns."""

    shopper_states: pd.DataFrame  # one row per arm, frame and shopper
    visits: pd.DataFrame  # the sampled visits, with the items shown and bought
    axes: pd.DataFrame  # the axes of the two-dimensional projection of the shoppers' taste vectors

    @classmethod
    def load(cls, study_directory: Path) -> ReplayRecording | None:
        """Read the recording from `study_directory`. Return None if the study recorded no shopper."""
        if not (study_directory / REPLAY_FILE).exists():
            return None
        tables = []
        for file_name, column_names in _COLUMNS_BY_FILE.items():
            path = study_directory / file_name
            try:
                categorical_columns = (
                    ["recommender", "what", "item"] if file_name == REPLAY_VISITS_FILE else ["recommender"]
                )
                columns = ["recommender", *column_names.split()]
                tables.append(pd.read_parquet(path, columns=columns, read_dictionary=categorical_columns))
            except (OSError, ValueError) as error:
                raise InputError(f"{path} is missing or corrupt. Run the study again.") from error
        shopper_states, visits, axes = tables
        return cls(shopper_states, visits, axes.head(2)) if shopper_states["present"].any() else None

    @property
    def dates(self) -> pd.DatetimeIndex:
        """The timestamp of each frame, which is always a midnight."""
        return pd.DatetimeIndex(self.shopper_states["date"].unique()).sort_values()

    @property
    def captions(self) -> list[str]:
        """The date label of each frame. Frame 0 shows the start of the first day, and later frames the end of a day."""
        caption_dates = [self.dates[0], *(self.dates[1:] - pd.Timedelta(days=1))]
        return [f"{'' if i else 'Start of '}{date.day} {date:%b %Y}" for i, date in enumerate(caption_dates)]

    @property
    def reference_visit_count(self) -> float:
        """The number of visits between two frames that doubles a marker's area."""
        return max(1.0, float(self.shopper_states["visits"].mean()))

    def to_displacements(self) -> ReplayRecording:
        """Return a copy in which `x` and `y` are relative to each shopper's initial position."""
        states = self.shopper_states
        initial_positions = states.groupby(["recommender", "shopper"], observed=True)[["x", "y"]].transform(
            "first"
        )
        return self._replace(shopper_states=states.assign(**states[["x", "y"]] - initial_positions))

    @property
    def bounds(self) -> list[list[float]]:
        """The limits [[x_min, x_max], [y_min, y_max]] over all arms and frames, with an aspect ratio of at most 2."""
        low, high = self.shopper_states[["x", "y"]].agg(["min", "max"]).to_numpy(float)
        # The factor 0.55 is half of the range plus a margin of 5% on each side.
        half_widths = 0.55 * (high - low).clip(min=max((high - low).max() / 2, 0.01))
        return [
            [centre - half_width, centre + half_width]
            for centre, half_width in zip((low + high) / 2, half_widths, strict=True)
        ]

    def downsample_shoppers(self) -> ReplayRecording:
        """Return a copy with only the shoppers whose `seat` is even. These shoppers are still an unbiased sample."""
        states = self.shopper_states[self.shopper_states["seat"] % 2 == 0]
        visits = self.visits[self.visits["shopper"].isin(states["shopper"])]
        return ReplayRecording(states.assign(seat=states["seat"] // 2), visits, self.axes)


def select_default_arms(arms: list[str], baseline: str) -> list[str]:
    """Return `baseline` and the last of the other `arms`. Users usually list the arm under test last."""
    return [baseline, *[arm for arm in arms if arm != baseline][-1:]]
