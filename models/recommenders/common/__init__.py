"""Base classes, data structures and kernels that several recommenders use."""
