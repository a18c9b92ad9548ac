# Measures popularity amplification when 80% of viewers prefer one genre and 20% prefer another. See docs/effects.md.
world: films
days: 364
replicates: 6
population:
  size: 2000
  segments:
    - {name: majority, weight: 0.8, given: {"taste:0": ">0.5"}}
    - {name: minority, weight: 0.2, given: {"taste:1": ">0.5"}}
recommenders:
  - none
  - {name: als-once, kind: als, retrain: never}
  - {name: als, retrain: 7d}
