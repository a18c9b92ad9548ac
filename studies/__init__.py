"""Planning, execution and results of studies, which compare the arms of a scenario, and export of synthetic data."""
