"""Content-based recommenders, which use the attributes of items and users."""
