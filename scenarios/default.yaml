# Simulates one year of the bundled grocery world, with as many shoppers as its log has customers.
world: grocery
days: 365
replicates: 5
recommenders:
  - none
  - random
  - popular
  - buy-again
  - {name: als, retrain: 7d}
