"""Generation of encoded rows with the network and its output transform, on one torch device."""

from typing import NamedTuple, Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from footfall.models.population.network.autoregressive import AutoregressivePass
from footfall.models.population.network.mvae import MVAE, SHARED_LATENT_DIM, get_network_key, sample_mixture
from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.schema.variables import ModelSchema
from footfall.models.population.transforms.calibration import TransformFitter
from footfall.models.population.transforms.normal_scores import evaluate_curves
from footfall.models.population.transforms.output_transform import (
    TRANSFORM_KEY_BY_FIELD,
    OutputTransform,
    apply_exponential_tilt,
    get_level_slices,
    get_share_slices,
)

# Calibration generates 25 synthetic rows per real row, subject to these limits. The minimum takes precedence.
_MIN_CALIBRATION_DRAWS = 8192
_MAX_CALIBRATION_DRAWS = 100_000
_MAX_CALIBRATION_CELLS = 12_000_000


class DecodedBatch(NamedTuple):
    """The fields of `EncodedTable` as tensors, and the probabilities from which the codes were sampled."""

    values: Tensor
    codes: Tensor
    present: Tensor
    level_probabilities: list[Tensor]  # One tensor (codes, rows) per categorical variable.

    def to_encoded_table(self) -> EncodedTable:
        return EncodedTable(self.values.cpu().numpy(), self.codes.cpu().numpy(), self.present.cpu().numpy())


class RowGenerator(NamedTuple):
    """Maps uniform noise of shape (noise_dim, rows) deterministically to encoded rows.

    The noise has one dimension for each latent dimension, numeric variable, modality and categorical variable,
    in that order.
    """

    schema: ModelSchema
    network: MVAE
    transform: OutputTransform

    @classmethod
    def create_calibrated(
        cls, network: MVAE, encoded_table: EncodedTable, schema: ModelSchema, rng: np.random.Generator
    ) -> Self:
        """Return a generator for `network` whose output transform is calibrated to `encoded_table`."""
        device = next(network.parameters()).device
        fitter = TransformFitter(encoded_table, schema, device)
        generator = cls(schema, network, fitter.transform)
        max_draws = min(
            _MAX_CALIBRATION_DRAWS,
            _MAX_CALIBRATION_CELLS // (generator.noise_dim + len(fitter.transform.is_level_observed)),
        )
        draw_count = max(min(25 * encoded_table.present.shape[1], max_draws), _MIN_CALIBRATION_DRAWS)
        with threadpool_limits(1):
            generator.generate(
                torch.from_numpy(rng.random((generator.noise_dim, draw_count), np.float32)).to(device), fitter
            )
        return generator

    @property
    def noise_dim(self) -> int:
        return (
            self.network.latent_dim
            + len(self.schema.numeric_variables)
            + len(self.schema.modalities)
            + len(self.schema.categorical_variables)
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return a mapping from each key in population.safetensors to an array of the network or the transform."""
        tensors = {get_network_key(name): tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {
            TRANSFORM_KEY_BY_FIELD[field]: tensor for field, tensor in self.transform._asdict().items()
        }
        return {key: tensor.cpu().contiguous().numpy() for key, tensor in tensors.items()}

    @classmethod
    def from_arrays(
        cls, arrays: dict[str, np.ndarray], schema: ModelSchema, model_kind: str, device: torch.device
    ) -> Self:
        """Rebuild a generator on `device` from the result of `to_arrays`."""
        network = MVAE(schema, model_kind)
        network.load_state_dict(
            {name: torch.tensor(arrays[get_network_key(name)]) for name in network.state_dict()}
        )
        transform = OutputTransform._make(
            torch.tensor(arrays[TRANSFORM_KEY_BY_FIELD[field]], device=device)
            for field in OutputTransform._fields
        )
        return cls(schema, network.to(device), transform)

    def generate(self, noise: Tensor, fitter: TransformFitter | None = None) -> DecodedBatch:
        """Sample the latent from the standard normal prior with the leading dimensions of `noise`, and decode it."""
        latent = (2 * noise[: self.network.latent_dim] - 1).clamp_(-1 + 1e-7, 1 - 1e-7).erfinv_() * 2**0.5
        return self.decode(latent.T, noise[self.network.latent_dim :], fitter)

    @torch.no_grad()
    def decode(
        self,
        latent: Tensor,
        noise: Tensor,
        fitter: TransformFitter | None = None,
        observed_amounts: Tensor | None = None,
    ) -> DecodedBatch:
        """Sample the numeric variables, then the presence of each modality, then the categorical variables.

        `latent` has shape (rows, latent_dim), and `noise` omits the latent's dimensions. If `fitter` is given, each
        stage of the transform is calibrated before use. An amount is a numeric variable that is not in a share group.
        If `observed_amounts` (amounts, rows) is given, its non-NaN entries replace the sampled amounts, and every
        modality is present.
        """
        schema = self.schema
        transform = self.transform
        numeric_noise, presence_noise, categorical_noise = noise.split(
            [len(schema.numeric_variables), len(schema.modalities), len(schema.categorical_variables)]
        )
        presence_probabilities = {
            modality: expert.absence_head(latent[:, :SHARED_LATENT_DIM]).T.softmax(0)
            for modality, expert in enumerate(self.network.modality_experts)
            if expert.absence_head is not None and observed_amounts is None
        }
        # `present` is provisional. It is sampled again below from the exponentially tilted probabilities, which cannot
        # be computed until the amounts are known.
        present = torch.ones_like(presence_noise, dtype=torch.bool)
        for modality, probabilities in presence_probabilities.items():
            present[modality] = presence_noise[modality] < probabilities[0]

        scores, contexts = self._sample_scores(latent, numeric_noise, present, fitter)
        if fitter:
            fitter.fit_numeric_values(scores, present)
        amounts = transform.compute_amounts(scores)
        if observed_amounts is not None:
            amounts = torch.where(
                observed_amounts.isnan(),
                amounts,
                observed_amounts.clamp(*transform.bounds[: len(observed_amounts)].split(1, 1)),
            )
        weights = transform.compute_weights(amounts)
        values = torch.cat(
            [
                amounts,
                *(transform.compute_shares(scores, weights, group) for group in get_share_slices(schema)),
            ]
        )

        for modality, probabilities in presence_probabilities.items():
            if fitter:
                fitter.fit_absence_tilt(modality, probabilities, weights)
            tilted = apply_exponential_tilt(probabilities, transform.absence_tilts[modality], weights)
            present[modality] = presence_noise[modality] < tilted[0]
        codes, level_probabilities = self._sample_levels(
            contexts, categorical_noise, weights, present, fitter
        )
        return DecodedBatch(values, codes, present, level_probabilities)

    def _sample_scores(
        self, latent: Tensor, noise: Tensor, present: Tensor, fitter: TransformFitter | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the scores (numeric variables, rows), and the context of each modality's categorical decoder."""
        scores = torch.empty_like(noise)
        contexts = []
        for modality, expert in enumerate(self.network.modality_experts):
            decoder_pass = AutoregressivePass(
                expert.numeric_decoder, self.network.select_modality_latent(modality, latent).T
            )
            for step, i in enumerate(expert.numeric_indices):
                raw_scores = sample_mixture(decoder_pass.predict(step), noise[i])
                if fitter:
                    fitter.fit_score_curve(i, raw_scores, present[modality])
                scores[i] = decoder_pass.observe(step)[0] = evaluate_curves(
                    self.transform.score_curves[i], raw_scores
                )
                decoder_pass.observe(step)[1] = scores[i] <= self.transform.floor_scores[i]
            contexts.append(decoder_pass.inputs)
        return scores, contexts

    def _sample_levels(
        self,
        contexts: list[Tensor],
        noise: Tensor,
        weights: Tensor,
        present: Tensor,
        fitter: TransformFitter | None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the sampled codes (categorical variables, rows), and each variable's level probabilities."""
        codes = torch.empty_like(noise, dtype=torch.int32)
        level_probabilities = []
        level_slices = get_level_slices(self.schema)
        previous_levels = noise.new_empty(len(self.transform.is_level_observed), noise.shape[1])
        for modality, expert in enumerate(self.network.modality_experts):
            decoder_pass = AutoregressivePass(expert.categorical_decoder, contexts[modality])
            for step, i in enumerate(expert.categorical_indices):
                raw_probabilities = decoder_pass.predict(step).softmax(0)
                if fitter:
                    fitter.fit_level_tilt(i, raw_probabilities, weights, previous_levels, present[modality])
                level_probabilities.append(
                    self.transform.compute_level_probabilities(
                        raw_probabilities, weights, level_slices[i], previous_levels
                    )
                )
                cdf = level_probabilities[-1].cumsum(0)
                # The factor 0.9999999 keeps the threshold below the total, so a code with probability 0 is not sampled.
                codes[i] = (cdf[:-1] <= noise[i] * 0.9999999 * cdf[-1]).sum(0)
                decoder_pass.observe(step)[:] = (
                    codes[i] == torch.arange(len(cdf), device=noise.device)[:, None]
                )
                previous_levels[level_slices[i]] = decoder_pass.observe(step) * present[modality]
        return codes, level_probabilities
