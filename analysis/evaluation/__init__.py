"""Evaluation of recommenders outside a study: offline metrics on a log, and conformance checks."""
