"""Resolution of the `world` key of a scenario to a fitted or declared world."""
