"""The fitted world that a simulation runs on, and its storage format."""
