"""Validation of a scenario against its world and plug-ins, and its resolution to an executable `Plan`."""
