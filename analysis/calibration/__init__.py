"""Calibration of a scenario's `response` parameters to a click rate, a lift or a log with impressions."""
