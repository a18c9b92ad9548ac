"""The built-in measures, which compute the daily and weekly metrics of a run without modifying its market.

simulation/results/metric_registry.py has the registry of measures, and describes how to add a measure.
"""
