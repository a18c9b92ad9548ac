"""Tests of the analytic gradient that the calibration passes to the optimiser."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from footfall.analysis.calibration.likelihood import _ImpressionLikelihood
from support.factories import ZERO_RESPONSE

IMPRESSION_COUNT = 300


@pytest.mark.parametrize("has_attribution", [True, False])
def test_scores_sum_to_the_numerical_gradient(has_attribution):
    """A score is the gradient of one impression's log-likelihood with respect to the parameter vector `theta`."""
    rng = np.random.default_rng(0)
    # Outcome 0 is a response to the impression, 1 is an organic purchase of the item, and 2 is neither.
    outcomes = rng.integers(3, size=IMPRESSION_COUNT)
    impressions = pd.DataFrame(
        {
            "discount": rng.choice([0, 0.3], IMPRESSION_COUNT),
            "position": rng.integers(1, 6, IMPRESSION_COUNT),
            "has_response": outcomes == 0,
            "bought_organically": (outcomes == 1) & has_attribution,
        }
    )
    latent_state = pd.DataFrame(rng.random((IMPRESSION_COUNT, 3)), columns=["prior", "learned", "planned"])
    log = SimpleNamespace(impressions=impressions, has_attribution=has_attribution)
    model = _ImpressionLikelihood(log, latent_state, ZERO_RESPONSE | {"attention": 0.7, "elasticity": 1})
    # The offset raises the appeal weights, so that the acceptance probability of some impressions is clipped to 1.
    theta = model.initial_theta + 0.4

    _, scores = model.evaluate_log_likelihood(theta)

    expected = approx_fprime(theta, lambda point: model.evaluate_log_likelihood(point)[0])
    np.testing.assert_allclose(scores.sum(axis=1), expected, rtol=1e-4)
