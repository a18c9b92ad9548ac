# Simulates the Double-12 sale of 2014, over the dates of the log from which the marketplace world is derived.
world: marketplace
start: 2014-11-18
days: 31
replicates: 3
population: {size: 5000}
warmup: {days: 28}  # This is long enough for carts to accumulate items.
recommenders:
  - none
  - {name: popular, retrain: 1d}
  - {name: als, retrain: 7d}
shocks:
  - {preset: double12, date: 2014-12-12}
