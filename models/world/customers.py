"""The observed customers that a world optionally stores: their ids, profiles, timing state and purchases."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from footfall.datasets.logs.log import PurchaseLog
from footfall.datasets.logs.summary import LogSummary
from footfall.models.timing.clock import to_datetime64, to_hours
from footfall.models.timing.customer_state import CustomerState
from footfall.models.timing.forecast import compute_expected_visits, predict_next_visits
from footfall.models.timing.hawkes import ShopperRates
from footfall.models.timing.model import TimingModel
from footfall.models.world.manifest import CUSTOMER_FILES
from footfall.models.world.storage_keys import CUSTOMER_STATE_KEYS, SHOPPER_RATE_KEYS, from_stored, to_stored

_PROFILES_FILE, _HISTORY_FILE, _STATE_FILE = CUSTOMER_FILES
# If a customer's probability of not having churned is below this value, no next visit time is forecast.
_MIN_ALIVE_PROBABILITY = 0.01


@dataclass(frozen=True, eq=False)
class ObservedCustomers:
    """The customers of the log to which a world was fitted."""

    profiles: pd.DataFrame  # a profile table, indexed by the shop's customer ids
    state: CustomerState  # at the end of the log
    # The lines in time order, with the columns time, visit, user, item, lead, quantity and price. The columns user and
    # item contain row indices.
    history: pd.DataFrame

    @classmethod
    def from_log(cls, log: PurchaseLog, profiles: pd.DataFrame, state: CustomerState) -> "ObservedCustomers":
        """Combine the lines of `log` with the fitted `profiles` and `state`, which have one row per user."""
        lines = log.lines
        line_visits = log.visits.iloc[log.lines["visit"]]
        history = lines[["visit", "user", "item"]].assign(
            time=line_visits["time"].to_numpy(),
            lead=line_visits["lead"].to_numpy(),
            quantity=lines["quantity"].round().astype(np.int32),
            price=(lines["spend"] / lines["quantity"].round()).astype(np.float32),
        )
        history = history.sort_values(["time", "visit"], kind="stable", ignore_index=True)
        log_end = to_hours(log.log_summary.next_day)
        # A customer whose observation window ends before the end of the log has churned.
        state = state._replace(
            time=np.full_like(state.time, log_end),
            alive_probability=state.alive_probability * (state.time >= log_end),
        )
        return cls(profiles.set_axis(pd.Index(log.users["user"], name="id")), state, history)

    def forecast(self, timing: TimingModel, log_summary: LogSummary, day_count: int) -> pd.DataFrame:
        """Return each customer's expected visits in the `day_count` days after the log, and predicted next visit."""
        start = to_hours(log_summary.next_day)
        next_times, lead_probabilities = predict_next_visits(timing, self.state)
        next_times[self.state.alive_probability < _MIN_ALIVE_PROBABILITY] = np.inf
        return pd.DataFrame(
            {
                "user": self.profiles.index,
                "expected_visits": compute_expected_visits(timing, self.state, start, start + 24 * day_count),
                "next_time": np.where(
                    next_times < np.inf, to_datetime64(next_times.clip(max=1e7)), np.datetime64("NaT", "us")
                ).astype("M8[s]"),
                "next_category": np.array(log_summary.categories)[lead_probabilities.argmax(axis=1)],
            }
        )

    def save(self, directory: Path) -> None:
        self.profiles.to_parquet(directory / _PROFILES_FILE)
        self.history.to_parquet(directory / _HISTORY_FILE)
        arrays = to_stored(self.state, CUSTOMER_STATE_KEYS) | to_stored(self.state.rates, SHOPPER_RATE_KEYS)
        contiguous_arrays = {key: np.array(array, order="C") for key, array in arrays.items()}
        (directory / _STATE_FILE).write_bytes(save(contiguous_arrays))

    @classmethod
    def load(cls, directory: Path) -> "ObservedCustomers":
        arrays = load_file(directory / _STATE_FILE)
        rates = ShopperRates(**from_stored(arrays, SHOPPER_RATE_KEYS))
        state = CustomerState(rates, **from_stored(arrays, CUSTOMER_STATE_KEYS))
        return cls(
            pd.read_parquet(directory / _PROFILES_FILE), state, pd.read_parquet(directory / _HISTORY_FILE)
        )
