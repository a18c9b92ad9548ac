"""Conversion of an encoded table to the network's input tensors."""

import numpy as np
import torch

from footfall.models.population.network.mvae import MVAE, ModalityBatch
from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.transforms.normal_scores import compute_floor_scores, compute_score_intervals


def build_modality_batches(
    encoded_table: EncodedTable, sorted_columns: list[np.ndarray], network: MVAE
) -> list[ModalityBatch]:
    """Return one batch per modality with all rows of `encoded_table`, on the device of `network`.

    `sorted_columns` contains each numeric variable's sorted training values or quantiles, from which the variable's
    normal scores are computed.
    """
    device = next(network.parameters()).device
    row_count = encoded_table.present.shape[1]
    batches = []
    floor_scores = compute_floor_scores(sorted_columns)
    for expert, present in zip(network.modality_experts, encoded_table.present, strict=True):
        intervals = [
            compute_score_intervals(encoded_table.values[i], sorted_columns[i])
            for i in expert.numeric_indices
        ]
        lower_scores, scores, upper_scores = (
            np.reshape(intervals, (len(intervals), 3, row_count)).astype(np.float32).transpose(1, 2, 0)
        )
        is_at_floor = scores <= floor_scores[expert.numeric_indices]
        numeric_features = np.stack([scores, is_at_floor], axis=2).reshape(row_count, 2 * len(intervals))
        one_hot_blocks = [
            encoded_table.codes[i][:, None] == np.arange(code_count)
            for i, code_count in zip(expert.categorical_indices, expert.code_counts, strict=True)
        ]
        one_hot_levels = np.hstack([np.empty((row_count, 0), bool), *one_hot_blocks])
        arrays = numeric_features, one_hot_levels, lower_scores, upper_scores, present
        batches.append(
            ModalityBatch._make(torch.tensor(np.ascontiguousarray(array), device=device) for array in arrays)
        )
    return batches
