# Measures whether more accurate recommenders cause faster taste drift, and whether exploration and new items reduce
# the drift. See docs/effects.md.
world: films
days: 182
replicates: 6
population: {size: 1000}
recommenders:
  - random
  - als
  - oracle
  - {name: oracle-exploring, kind: oracle, explore: 0.3}
sweep:
  catalogue.growth_per_year: [0, 1]
