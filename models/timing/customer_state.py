"""The timing state of observed customers, which summarises their history for predicting future visits."""

from typing import NamedTuple

import numpy as np

from footfall.models.timing.hawkes import ShopperRates


class CustomerState(NamedTuple):
    """The state of the visit process, one row per customer."""

    rates: ShopperRates
    time: np.ndarray  # local time to which the state refers
    excitation: np.ndarray  # (customers, decays, categories) visit intensity that earlier visits cause
    alive_probability: np.ndarray  # probability that the customer has not churned
    hazard_probabilities: np.ndarray  # (customers, hazards) probability of each churn hazard, if still alive

    def select_rows(self, rows: np.ndarray) -> "CustomerState":
        return CustomerState(self.rates.select_rows(rows), *(column[rows] for column in self[1:]))
