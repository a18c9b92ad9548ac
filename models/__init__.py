"""Models that are fitted to a log: timing, choice, population and recommenders, and the world that combines them."""
