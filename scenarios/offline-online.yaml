# Produces the online results for a comparison with offline scores, which benchmarks/effects.py computes.
world: grocery
days: 91
replicates: 6
population: {size: 1000}
recommenders:
  - none
  - random
  - popular
  - content
  - {name: als-small, kind: als, params: {factors: 4}}
  - als
  - neighbours
  - buy-again
