"""Sequential recommenders, which predict next month's product holdings from a user's monthly history."""
