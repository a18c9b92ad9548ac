"""Unconditional sampling, conditional sampling and imputation with a fitted population model."""
