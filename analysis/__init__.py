"""Analysis of studies and worlds: statistics, text, charts, reports, validation, evaluation and calibration."""
