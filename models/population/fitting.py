"""The fitting procedure: select and assess the model on held-out rows, then finish training on all rows."""

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from footfall.core.torch_runtime import deterministic_torch
from footfall.models.population.assessment import assess_synthetic_table
from footfall.models.population.network.batches import build_modality_batches
from footfall.models.population.network.mvae import MVAE, PRIVATE_LATENT_DIMS
from footfall.models.population.network.trainer import ASSESSMENT_PROGRESS, SELECTION_PROGRESS, MvaeTrainer
from footfall.models.population.sampling.generator import RowGenerator
from footfall.models.population.sampling.sampler import TableSampler
from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.schema.metadata import PopulationMetadata, TableLayout
from footfall.models.population.schema.variables import infer_schema
from footfall.models.population.transforms.embedding import PcaEmbedding
from footfall.models.population.transforms.normal_scores import sort_numeric_columns

# A table that exceeds either limit is fitted on a random sample of its rows.
MAX_ROWS = 100_000
_MAX_CELLS = 40_000_000
# One fifth of the rows is held out, but at most _MAX_HELD_OUT_ROWS. If one fifth is fewer than _MIN_HELD_OUT_ROWS, no
# rows are held out.
_MIN_HELD_OUT_ROWS = 10
_MAX_HELD_OUT_ROWS = 1000


def fit_sampler(
    table: pd.DataFrame, layout: TableLayout, model_kind: str, seed: int, device: torch.device
) -> TableSampler:
    """Train and calibrate a model of `table`, which is the result of `layout.encode_table`.

    `model_kind` is "mvae", "memvae" or "auto". Unless `layout` has embedded groups, the schema covers the levels
    and ranges of all rows, even if only a sample of the rows is used for training.
    """
    rng = np.random.default_rng(seed)
    sample_indices = rng.permutation(len(table))[: min(MAX_ROWS, _MAX_CELLS // len(table.columns))]
    row_count = len(sample_indices)
    # The held-out rows are the first rows of the shuffled sample.
    held_out_count = min(row_count // 5, _MAX_HELD_OUT_ROWS) if row_count >= 5 * _MIN_HELD_OUT_ROWS else 0
    with deterministic_torch(), threadpool_limits(1):
        sample = table.iloc[sample_indices]
        embeddings = []
        schema_table = sample if layout.embedded_groups else table
        for spec in layout.embedded_groups:
            embeddings.append(PcaEmbedding.fit(sample, spec, rng))
            schema_table = embeddings[-1].compress_columns(schema_table, spec)
        schema = infer_schema(schema_table, *layout.get_model_groups())
        encoded_table = EncodedTable.from_table(schema_table if layout.embedded_groups else sample, schema)

        if model_kind != "auto":
            candidate_kinds = [model_kind]
        elif held_out_count and len(schema.modalities) > 1:
            candidate_kinds = list(PRIVATE_LATENT_DIMS)
        else:
            candidate_kinds = ["mvae"]
        # Layers initialise their weights from the global generator.
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        training_seed = int(rng.integers(2**63))
        trainers = {
            kind: MvaeTrainer(MVAE(schema, kind).to(device), row_count, training_seed)
            for kind in candidate_kinds
        }
        batches = build_modality_batches(
            encoded_table, sort_numeric_columns(encoded_table, schema), trainers[candidate_kinds[0]].network
        )
        row_indices = torch.arange(row_count, device=device)
        log_likelihoods = {}
        for kind in candidate_kinds if held_out_count else ():
            trainers[kind].train_until(batches, row_indices[held_out_count:], SELECTION_PROGRESS)
            log_likelihoods[kind] = trainers[kind].estimate_log_likelihood(
                batches, row_indices[:held_out_count]
            )
        selected_kind = max(log_likelihoods, key=log_likelihoods.__getitem__, default=candidate_kinds[0])
        trainer = trainers[selected_kind]
        metadata = PopulationMetadata(layout=layout, model_schema=schema, model_kind=selected_kind)

        def create_sampler(start_row: int) -> TableSampler:
            """Return a sampler for the current network, calibrated on the rows from `start_row` onward."""
            calibration_table = encoded_table.select_rows(np.arange(start_row, row_count))
            generator = RowGenerator.create_calibrated(trainer.network, calibration_table, schema, rng)
            return TableSampler(metadata, generator, embeddings)

        report = {"model": selected_kind, "held_out_log_probability": log_likelihoods}
        if held_out_count:
            trainer.train_until(batches, row_indices[held_out_count:], ASSESSMENT_PROGRESS)
            assessment_sampler = create_sampler(held_out_count)
            noise = rng.random(
                (assessment_sampler.noise_dim, min(row_count - held_out_count, 4000)), np.float32
            )
            synthetic = pd.DataFrame(assessment_sampler.generate_columns(noise))
            float_dtypes = {name: float for name in sample if sample[name].dtype.kind in "iuf"}
            synthetic = synthetic.astype(float_dtypes)[list(sample)]
            report |= assess_synthetic_table(
                synthetic, sample.iloc[held_out_count:], sample.iloc[:held_out_count]
            )
        trainer.train_until(batches, row_indices, 1)
        metadata = metadata.model_copy(update={"report": report})
        return create_sampler(0)
