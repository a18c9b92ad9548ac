"""The product-of-experts multimodal VAE (MVAE; Wu and Goodman, 2018), with an encoder and decoder per modality.

A modality is a group of columns. In the MEMVAE variant, each encoder also emits a private latent that only the decoder
of that modality reads.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from footfall.models.population.network.autoregressive import MadeDecoder
from footfall.models.population.schema.variables import ModelSchema

SHARED_LATENT_DIM = 8
PRIVATE_LATENT_DIMS = {"mvae": 0, "memvae": 3}
_ENCODER_HIDDEN_DIM = 48
# A numeric variable's score is a mixture of logistic distributions. A zero-inflated variable needs at least two
# components.
_MIXTURE_COMPONENT_COUNT = 3

# The name of each submodule within the keys of population.safetensors. The stored names are frozen. An attribute
# that is not listed ("experts", "encoder", "weight", "bias") is stored under its attribute name.
_STORED_NAME_BY_ATTRIBUTE = {
    "numeric_decoder": "number_chain",
    "categorical_decoder": "label_chain",
    "absence_head": "absence",
    "hidden_layer": "hidden",
    "output_layer": "out",
    "skip_layer": "direct",
}


def get_network_key(parameter_name: str) -> str:
    """Return the key in population.safetensors for the `parameter_name` of an entry in `MVAE.state_dict()`."""
    stored_names = [_STORED_NAME_BY_ATTRIBUTE.get(name, name) for name in parameter_name.split(".")]
    return ".".join(["network", *stored_names])


class ModalityBatch(NamedTuple):
    """The network's inputs and targets for one modality. See `transforms.normal_scores` for the scores."""

    # (rows, 2 * numeric variables) Each variable has two features: the value's mid-rank score, and a flag that is set
    # if the value belongs to a point mass at the variable's minimum.
    numeric_features: Tensor
    one_hot_levels: Tensor  # (rows, codes of all categorical variables)
    lower_scores: Tensor  # (rows, numeric variables) lower bound of the value's score interval.
    upper_scores: Tensor  # (rows, numeric variables) upper bound of the value's score interval.
    present: Tensor  # (rows,) whether the row has the modality.

    def select_rows(self, row_indices: Tensor) -> "ModalityBatch":
        """Return the rows at `row_indices`, with every tensor converted to float32."""
        return ModalityBatch._make(tensor.index_select(0, row_indices).float() for tensor in self)


def compute_product_of_experts(means: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of the product of a standard normal prior and the Gaussian experts on axis 0.

    An expert with zero precision has no effect.
    """
    variance = 1 / (1 + precisions.sum(0))
    return (means * precisions).sum(0) * variance, variance


def _unpack_mixture(outputs: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Split decoder `outputs` along `axis` into the logits, locations and log scales of the mixture components."""
    logits, locations, log_scales = outputs.chunk(3, axis)
    # Distinct offsets break the symmetry between the components at initialisation. Subtracting 0.7 from the log scales
    # makes the initial scales about 0.5.
    offsets = torch.linspace(-0.5, 0.5, _MIXTURE_COMPONENT_COUNT, device=outputs.device)[:, None]
    return logits, locations + offsets, (log_scales - 0.7).clamp(-5, 1)


def sample_mixture(outputs: Tensor, uniform_noise: Tensor) -> Tensor:
    """Sample one score per row from the logistic mixtures given by `outputs` (3 * components, rows).

    One value of `uniform_noise` (rows,) makes both random choices. The interval of the cumulative weights that contains
    the value selects the component. The value's relative position in that interval is the probability at which the
    component's inverse CDF is evaluated.
    """
    logits, locations, log_scales = _unpack_mixture(outputs, 0)
    weights = logits.clamp(-20, 20).exp_()
    remainder = uniform_noise * weights.sum(0)
    weight = weights[0]
    location = locations[0]
    log_scale = log_scales[0]
    for k in range(1, _MIXTURE_COMPONENT_COUNT):
        should_advance = (remainder >= weight).float()
        remainder = remainder - should_advance * weight
        weight = weight.lerp(weights[k], should_advance)
        location = location.lerp(locations[k], should_advance)
        log_scale = log_scale.lerp(log_scales[k], should_advance)
    return location + log_scale.exp() * (remainder / weight).logit(1e-6)


class ModalityExpert(nn.Module):
    """The encoder and decoders of one modality.

    `numeric_indices` and `categorical_indices` are the indices of the modality's variables in the schema.
    """

    def __init__(self, schema: ModelSchema, modality: int, private_dim: int) -> None:
        super().__init__()
        self.numeric_indices = [
            i for i, variable in enumerate(schema.numeric_variables) if variable.modality == modality
        ]
        self.categorical_indices = [
            i for i, variable in enumerate(schema.categorical_variables) if variable.modality == modality
        ]
        self.code_counts = [schema.categorical_variables[i].code_count for i in self.categorical_indices]
        numeric_count = len(self.numeric_indices)
        latent_dim = SHARED_LATENT_DIM + private_dim
        self.encoder = nn.Sequential(
            nn.Linear(2 * numeric_count + sum(self.code_counts), _ENCODER_HIDDEN_DIM),
            nn.SiLU(),
            nn.Linear(_ENCODER_HIDDEN_DIM, 2 * latent_dim),
        )
        self.numeric_decoder = MadeDecoder(
            latent_dim, [2] * numeric_count, [3 * _MIXTURE_COMPONENT_COUNT] * numeric_count
        )
        self.categorical_decoder = MadeDecoder(
            latent_dim + 2 * numeric_count, self.code_counts, self.code_counts
        )
        # The two outputs are the logits of the modality being present and absent.
        self.absence_head = nn.Linear(SHARED_LATENT_DIM, 2) if schema.is_optional[modality] else None

    def compute_nll(self, latent: Tensor, batch: ModalityBatch) -> Tensor:
        """Return the negative log-likelihood (rows,) of each row's values, or of the modality's absence."""
        inputs = torch.cat([latent, batch.numeric_features], 1)
        nll = torch.zeros_like(batch.present)
        if self.numeric_indices:
            outputs = (
                self.numeric_decoder(inputs).T.unflatten(0, (-1, 3 * _MIXTURE_COMPONENT_COUNT)).contiguous()
            )
            logits, locations, log_scales = _unpack_mixture(outputs, 1)
            inverse_scales = (-log_scales).exp()
            lower = (batch.lower_scores.T[:, None] - locations) * inverse_scales
            width = (batch.upper_scores - batch.lower_scores).T[:, None] * inverse_scales
            # This is a numerically stable form of log(sigmoid(lower + width) - sigmoid(lower)).
            log_masses = (-(-width).expm1()).log() - softplus(lower) - softplus(-lower - width)
            nll = nll - (logits.log_softmax(1) + log_masses).logsumexp(1).sum(0)
        if self.categorical_indices:
            outputs = self.categorical_decoder(torch.cat([inputs, batch.one_hot_levels], 1))
            log_probabilities = torch.cat(
                [variable_logits.log_softmax(1) for variable_logits in outputs.split(self.code_counts, 1)], 1
            )
            nll = nll - (log_probabilities * batch.one_hot_levels).sum(1)
        if self.absence_head is None:
            return nll
        log_present, log_absent = self.absence_head(latent[:, :SHARED_LATENT_DIM]).log_softmax(1).T
        return torch.lerp(-log_absent, nll - log_present, batch.present)


class MVAE(nn.Module):
    """The network of the given `kind`, "mvae" or "memvae".

    The latent vector is the shared latent followed by each modality's private latent. In the methods, `batches`
    has one entry per modality, and `modality_mask` (modalities, rows) is 1 for the modalities that a row uses.
    """

    def __init__(self, schema: ModelSchema, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self._private_dim = PRIVATE_LATENT_DIMS[kind]
        self.modality_experts = [
            ModalityExpert(schema, modality, self._private_dim) for modality in range(len(schema.modalities))
        ]
        self.experts = nn.ModuleList(self.modality_experts)  # This registers the experts' parameters.
        self.latent_dim = SHARED_LATENT_DIM + self._private_dim * len(self.modality_experts)

    def select_modality_latent(self, modality: int, latent: Tensor) -> Tensor:
        """Return the shared dimensions of `latent` (rows, latent_dim) and the private dimensions of `modality`."""
        start = SHARED_LATENT_DIM + modality * self._private_dim
        return torch.cat([latent[:, :SHARED_LATENT_DIM], latent[:, start : start + self._private_dim]], 1)

    def compute_posterior(self, batches: list[ModalityBatch], modality_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean and variance (rows, latent_dim), given the present modalities in the mask."""
        encoder_outputs = [
            expert.encoder(torch.cat([batch.numeric_features, batch.one_hot_levels], 1))
            for expert, batch in zip(self.modality_experts, batches, strict=True)
        ]
        means, log_precisions = torch.stack(encoder_outputs).chunk(2, -1)
        active_mask = modality_mask * torch.stack([batch.present for batch in batches])
        precisions = log_precisions.clamp(max=8).exp() * active_mask[..., None]
        shared_moments = compute_product_of_experts(
            means[..., :SHARED_LATENT_DIM], precisions[..., :SHARED_LATENT_DIM]
        )
        private_moments = compute_product_of_experts(
            means[None, ..., SHARED_LATENT_DIM:], precisions[None, ..., SHARED_LATENT_DIM:]
        )
        mean, variance = (
            torch.cat([shared, *private], 1)
            for shared, private in zip(shared_moments, private_moments, strict=True)
        )
        return mean, variance

    def compute_nll(self, latent: Tensor, batches: list[ModalityBatch]) -> Tensor:
        """Return the negative log-likelihoods (modalities, rows) of `batches`, given `latent` (rows, latent_dim)."""
        return torch.stack(
            [
                expert.compute_nll(self.select_modality_latent(modality, latent), batches[modality])
                for modality, expert in enumerate(self.modality_experts)
            ]
        )

    def compute_loss(
        self, batches: list[ModalityBatch], modality_mask: Tensor, noise: Tensor, kl_weight: float
    ) -> Tensor:
        """Return the negative evidence lower bound of the modalities in `modality_mask`, averaged over the rows.

        `noise` (rows, latent_dim) is standard normal. A modality that is in the mask but absent from a row
        is excluded from the product of experts, but its decoder must still predict the absence. This is how the model
        learns the dependence of missingness on the other modalities.
        """
        mean, variance = self.compute_posterior(batches, modality_mask)
        nll = self.compute_nll(mean + variance.sqrt() * noise, batches)
        kl_divergence = 0.5 * (variance + mean.square() - 1 - variance.log()).sum(1)
        return ((nll * modality_mask).sum(0) + kl_weight * kl_divergence).mean()

    def sample_importance_weights(
        self, batches: list[ModalityBatch], modality_mask: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return posterior samples and their log importance weights (draws, rows).

        The standard normal `noise` and the samples have shape (draws, rows, latent_dim).
        """
        mean, variance = self.compute_posterior(batches, modality_mask)
        latent = mean + variance.sqrt() * noise
        nll = torch.stack([(self.compute_nll(draw, batches) * modality_mask).sum(0) for draw in latent])
        return latent, 0.5 * (noise.square() - latent.square() + variance.log()).sum(2) - nll

    def estimate_log_evidence(self, batches: list[ModalityBatch], noise: Tensor) -> Tensor:
        """Return the importance-weighted lower bound on the mean log-likelihood of the rows.

        `noise` (draws, rows, latent_dim) is standard normal.
        """
        _, log_weights = self.sample_importance_weights(
            batches, noise.new_ones(len(batches), noise.shape[1]), noise
        )
        return log_weights.logsumexp(0).mean() - math.log(len(noise))
