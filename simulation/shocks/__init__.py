"""Conversion of the shocks and appeal weights of a scenario to the daily modifiers that a market applies."""
