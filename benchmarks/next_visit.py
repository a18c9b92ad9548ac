"""Recall@10 of each grocery household's first basket from November 2017 on.

python benchmarks/next_visit.py

The parameters of `buy-again` are selected by a grid search on the first baskets from September on.
"""

from itertools import product

import footfall

PARAMETER_GRID = {
    "half_life": (60, 120, 180),
    "past": (1024,),
    "small_baskets": (0, 0.3, 0.6),
    "popularity": (0, 0.15, 0.3),
}

if __name__ == "__main__":
    candidates = [
        {"name": str(values), "kind": "buy-again", "params": dict(zip(PARAMETER_GRID, values, strict=True))}
        for values in product(*PARAMETER_GRID.values())
    ]
    validation_scores = footfall.evaluate("grocery", candidates, cut="2017-09-01", until="2017-11-01")
    best_candidate = candidates[validation_scores["recall"].idxmax()]
    print(
        validation_scores.nlargest(5, "recall")[["recommender", "recall"]],
        "\nSelected:",
        best_candidate["params"],
    )
    test_scores = footfall.evaluate(
        "grocery", ["popular", "als", "buy-again", best_candidate], cut="2017-11-01"
    )
    print(test_scores[["recommender", "users", "recall", "recall_low", "recall_high"]].round(4))
