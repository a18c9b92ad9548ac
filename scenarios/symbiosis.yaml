# Compares A/B tests that use shared or separate training data with a full launch. See docs/effects.md.
world: films
days: 91
replicates: 8
population: {size: 2000}
recommenders:
  - {name: greedy, kind: ucb, params: {exploration: 0}}
  - ucb
  - popular
  - als
  - {name: ucb-shared, split: {control: greedy, treatment: ucb, data: shared}}
  - {name: ucb-separate, split: {control: greedy, treatment: ucb, data: separate}}
  - {name: als-shared, split: {control: popular, treatment: als, data: shared}}
  - {name: als-separate, split: {control: popular, treatment: als, data: separate}}
