"""Collaborative filtering recommenders, which learn only from user-item interactions."""
