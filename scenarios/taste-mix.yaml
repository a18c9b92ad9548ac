# Sweeps the fraction of viewers with broad taste from 0 to 1. All other viewers have the same dominant genre.
# See docs/effects.md.
world: films
days: 28
replicates: 3
warmup: {days: 28}
population:
  size: 10000
  segments:
    - &broad
      name: broad
      given: {"taste:0": "<0.4", "taste:1": "<0.4", "taste:2": "<0.4", "taste:3": "<0.4", "taste:4": "<0.4", "taste:5": "<0.4", "taste:6": "<0.4", "taste:7": "<0.4"}
    - &narrow
      name: narrow
      given: {"taste:0": ">0.8"}
recommenders: [ucb]
sweep:
  - {population.segments: [*narrow]}
  - {population.segments.0.weight: 1, population.segments.1.weight: 9}
  - {population.segments.0.weight: 2, population.segments.1.weight: 8}
  - {population.segments.0.weight: 3, population.segments.1.weight: 7}
  - {population.segments.0.weight: 4, population.segments.1.weight: 6}
  - {}  # Without overrides, both segments have equal weights.
  - {population.segments.0.weight: 6, population.segments.1.weight: 4}
  - {population.segments.0.weight: 7, population.segments.1.weight: 3}
  - {population.segments.0.weight: 8, population.segments.1.weight: 2}
  - {population.segments.0.weight: 9, population.segments.1.weight: 1}
  - {population.segments: [*broad]}
