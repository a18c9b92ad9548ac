"""A baseline for the transformer: XGBoost on the same monthly tokens, flattened into one feature vector."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, csr_matrix, hstack

from footfall.core.arguments import check_scalar
from footfall.core.errors import make_missing_extra_error
from footfall.models.recommenders.sequential.base import MonthlyRecommender
from footfall.models.recommenders.sequential.tokens import MonthlyTokens


@dataclass(eq=False, kw_only=True)
class XgboostRecommender(MonthlyRecommender):
    """Trains one gradient-boosted classifier per product. There is no warm start."""

    trees: int = 30  # number of trees per product
    depth: int = 3  # maximum tree depth
    rate: float = 0.2  # learning rate

    def __post_init__(self) -> None:
        super().__post_init__()
        check_scalar("trees", self.trees, 1, 10_000, integer=True)
        check_scalar("depth", self.depth, 1, 16, integer=True)
        check_scalar("rate", self.rate, 1e-4, 1)
        try:
            import xgboost  # noqa: F401
        except ImportError:
            raise make_missing_extra_error("The recommender xgboost", "xgboost") from None

    def _fit_model(self, tokens: MonthlyTokens, targets: csr_array, changed_mask: np.ndarray) -> None:
        import xgboost

        parameters = {
            "objective": "binary:logistic",
            "max_depth": self.depth,
            "eta": self.rate,
            "nthread": 1,
            # A rare product has a very low base score, which would make an unbounded Newton step too large.
            "max_delta_step": 2,
            "max_bin": 32,
        }
        training_data = xgboost.DMatrix(_flatten_tokens(tokens), nthread=1)
        self._boosters = []
        for labels in targets.T.tocsr():
            training_data.set_label(labels.toarray().ravel())
            product_parameters = {"base_score": (labels.nnz + 0.5) / (targets.shape[0] + 1)}
            self._boosters.append(
                xgboost.train(parameters | product_parameters, training_data, self.trees if labels.nnz else 0)
            )

    def _predict_probabilities(self, tokens: MonthlyTokens) -> np.ndarray:
        features = _flatten_tokens(tokens)
        return np.column_stack([booster.inplace_predict(features) for booster in self._boosters])


def _flatten_tokens(tokens: MonthlyTokens) -> csr_matrix:
    """Return one row per sample: the holdings of all months, the attributes and the last month's calendar features.

    The calendar features of the earlier months are omitted, because they can be derived from the last month's.
    """
    return csr_matrix(
        hstack([tokens.holdings, csr_array(np.hstack([tokens.attributes, tokens.calendar[:, -1]]))])
    )
