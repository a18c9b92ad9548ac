"""Scenario configuration and planning, the market simulation, its metrics, and the execution of runs."""
