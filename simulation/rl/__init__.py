"""Reinforcement learning: the `Policy` base class, and the episodes that the Gymnasium environments simulate."""
