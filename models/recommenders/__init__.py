"""Built-in recommenders and their registry.

To add a recommender, create a module in this package and register its class in `RECOMMENDERS`, which maps each kind
to "module:class". A module is imported only when a scenario uses its kind.
"""

RECOMMENDERS = {
    "none": "footfall.models.recommenders.baselines:NoRecommender",
    "random": "footfall.models.recommenders.baselines:RandomRecommender",
    "popular": "footfall.models.recommenders.popular:PopularityRecommender",
    "buy-again": "footfall.models.recommenders.buy_again:BuyAgainRecommender",
    "als": "footfall.models.recommenders.collaborative.als:AlsRecommender",
    "bpr": "footfall.models.recommenders.collaborative.bpr:BprRecommender",
    "autoencoder": "footfall.models.recommenders.collaborative.autoencoder:AutoencoderRecommender",
    "siamese": "footfall.models.recommenders.content.siamese:SiameseRecommender",
    "content": "footfall.models.recommenders.content.tfidf:TfidfRecommender",
    "neighbours": "footfall.models.recommenders.collaborative.user_knn:UserKnn",
    "ensemble": "footfall.models.recommenders.ensemble:EnsembleRecommender",
    "transformer": "footfall.models.recommenders.sequential.transformer:TransformerRecommender",
    "xgboost": "footfall.models.recommenders.sequential.boosted_trees:XgboostRecommender",
    "basket-cnn": "footfall.models.recommenders.next_basket.cnn:BasketCnnRecommender",
    "logistic": "footfall.models.recommenders.next_basket.baselines:LogisticRecommender",
    "svm": "footfall.models.recommenders.next_basket.baselines:SvmRecommender",
    "forest": "footfall.models.recommenders.next_basket.baselines:RandomForestRecommender",
    "boosting": "footfall.models.recommenders.next_basket.baselines:BoostingRecommender",
    "latest-cart": "footfall.models.recommenders.next_basket.baselines:LatestCartRecommender",
    "fusion": "footfall.models.recommenders.next_basket.cnn:FusionRecommender",
    "ucb": "footfall.models.recommenders.bandits:UcbRecommender",
    "thompson": "footfall.models.recommenders.bandits:ThompsonRecommender",
    "timed-offers": "footfall.models.recommenders.timed_offers:TimedOffersRecommender",
    "oracle": "footfall.models.recommenders.oracle:OracleRecommender",
}
