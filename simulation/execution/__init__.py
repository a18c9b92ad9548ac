"""Execution and storage of a study's runs.

Runs are executed in the current process, in worker processes or on a Dask cluster.
"""
