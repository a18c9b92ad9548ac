"""The public Python API, which the command-line interface also calls.

Slow imports are deferred until the arguments have been validated.
"""
