"""The population model: a multimodal variational autoencoder (MVAE) that generates rows such as shopper profiles."""

from footfall.models.population.population import Population

__all__ = ["Population"]
