"""Declared worlds, which are built from the rates in a YAML file instead of being fitted to a purchase log."""
