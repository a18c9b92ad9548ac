"""The `Market` model, its catalogue, inventory and churn, and the `Replicate` class that creates markets."""
