# Measures the effect of the retraining interval on a recommender for card payments during the COVID-19 pandemic.
world: bank-cards
start: 2020-01-01
days: 547  # The last day is 30 June 2021.
replicates: 3
population: {size: 1000}
recommenders:
  - none
  - {name: daily, kind: als, retrain: 1d}
  - {name: monthly, kind: als, retrain: 30d}
  - {name: never, kind: als, retrain: never}
shocks:
  - {preset: covid, date: 2020-01-01}
