"""Definitions that the writers and readers of study results have in common: file names, metrics and scale factors."""
