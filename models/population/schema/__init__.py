"""Inference of a table's column roles and types, and conversion between tables and the model's arrays."""
