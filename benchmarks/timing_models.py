"""Held-out scores of each timing model: likelihood, time and lead category of the next visit, and visit counts.

python benchmarks/timing_models.py [ONLINE_RETAIL_CSV]

The BG/NBD baseline requires `pip install lifetimes`. docs/accuracy.md defines the scores.
"""

import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd

from footfall.datasets.grocery import read_grocery
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.reader import read_log
from footfall.models.timing.clock import to_hours
from footfall.models.timing.fitting.pipeline import fit_timing_model
from footfall.models.timing.forecast import compute_expected_visits, predict_next_visits
from footfall.models.timing.likelihood import compute_likelihood_terms, compute_mean_log_likelihood
from footfall.models.timing.options import TIMING_PRESETS
from footfall.models.timing.visit_log import VisitLog


def score_timing_fit(fit, test_visits):
    """Return the scores of the `TimingFit` `fit` on `test_visits`, which start at the end of its training period."""
    timing = fit.timing
    cutoff_state = fit.customer_state
    start_hours = test_visits.start[0]
    end_hours = test_visits.end[0]
    process = timing.build_process(start_hours, end_hours)
    # Each test visit is predicted from the state after the user's previous test visit, or else at the cutoff.
    is_first_visit = np.diff(test_visits.user, prepend=-1) != 0
    state_by_visit = cutoff_state.select_rows(test_visits.user)
    previous_excitation = np.roll(
        compute_likelihood_terms(process, timing.churn_hazards, cutoff_state, test_visits).excitation,
        1,
        axis=0,
    )
    state_by_visit = state_by_visit._replace(
        time=np.where(is_first_visit, start_hours, np.roll(test_visits.time, 1)),
        excitation=np.where(is_first_visit[:, None, None], state_by_visit.excitation, previous_excitation),
    )
    predicted_times, lead_probabilities = predict_next_visits(timing, state_by_visit)
    predicted_counts = compute_expected_visits(timing, cutoff_state, start_hours, end_hours)
    return {
        "nats": compute_mean_log_likelihood(process, timing.churn_hazards, cutoff_state, test_visits),
        "MAE h": np.abs(predicted_times.clip(max=end_hours) - test_visits.time).mean(),
        # These are the accuracies of a sampled lead category and of the most probable lead category.
        "drawn %": 100 * lead_probabilities[np.arange(len(predicted_times)), test_visits.lead].mean(),
        "likeliest %": 100 * (lead_probabilities.argmax(axis=1) == test_visits.lead).mean(),
        "count RMSE": np.sqrt(((predicted_counts - test_visits.visit_counts) ** 2).mean()),
        "residuals": fit.residuals["distance"],
    }


def score_bg_nbd(training_visits, test_visits):
    """Fit a BG/NBD model to `training_visits`, and return the RMSE of its visit counts on `test_visits`."""
    from lifetimes import BetaGeoFitter

    first_times = training_visits.time[training_visits.offsets[:-1]]
    last_times = training_visits.time[training_visits.offsets[1:] - 1]
    frequency = training_visits.visit_counts - 1
    recency_days = (last_times - first_times) / 24
    age_days = (training_visits.end - first_times) / 24
    horizon_days = (test_visits.end[0] - test_visits.start[0]) / 24
    model = BetaGeoFitter(penalizer_coef=0.001).fit(frequency, recency_days, age_days)
    predicted_counts = np.nan_to_num(
        model.conditional_expected_number_of_purchases_up_to_time(
            horizon_days, frequency, recency_days, age_days
        )
    )
    return {"count RMSE": np.sqrt(((predicted_counts - test_visits.visit_counts) ** 2).mean())}


def compare_timing_models(log, cutoff_date):
    """Fit each model to the visits of `log` before `cutoff_date`, and return the test scores as a formatted table."""
    visits = VisitLog.from_log(log, np.random.default_rng(0))
    training_visits, test_visits = visits.split_at_time(to_hours(cutoff_date))
    scores_by_model = {
        name: score_timing_fit(fit_timing_model(training_visits, options), test_visits)
        for name, options in TIMING_PRESETS.items()
    }
    if find_spec("lifetimes"):
        scores_by_model["BG/NBD"] = score_bg_nbd(training_visits, test_visits)
    return pd.DataFrame(scores_by_model).T.round(3).to_string()


if __name__ == "__main__":
    print("grocery", compare_timing_models(read_grocery(), "2017-11-01"), sep="\n")
    for path in sys.argv[1:]:
        print("Online Retail", compare_timing_models(read_log(path, LogOptions()), "2011-09-01"), sep="\n")
