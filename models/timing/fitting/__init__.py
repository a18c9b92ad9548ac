"""Estimation of the timing model from a visit log. The entry point is `pipeline.fit_timing_model`."""
