# Measures the homogenisation and concentration of purchases when a recommender is retrained for one year on
# purchases that its slates influenced (a feedback loop). See docs/effects.md.
world: grocery
days: 364
replicates: 6
population: {size: 1000}
recommenders:
  - none
  - oracle
  - {name: als-once, kind: als, retrain: never}
  - {name: als, retrain: 7d}
