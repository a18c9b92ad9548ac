"""Validation of a world: logs simulated without a recommender are compared with a real log."""
