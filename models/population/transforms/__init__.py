"""Transforms between table values and network inputs and outputs, and the calibration of those transforms."""
