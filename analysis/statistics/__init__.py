"""Statistics of a study: paired comparisons, rankings, verdicts and the effects of shocks and A/B tests."""
