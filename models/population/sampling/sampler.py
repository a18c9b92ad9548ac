"""The sampler that converts uniform noise to rows with the columns and dtypes of the user's table."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import torch

from footfall.core.torch_runtime import deterministic_torch
from footfall.models.population.sampling.generator import DecodedBatch, RowGenerator
from footfall.models.population.schema.metadata import PopulationMetadata
from footfall.models.population.schema.table_decoder import TableDecoder
from footfall.models.population.transforms.embedding import EMBEDDING_KEY_BY_FIELD, PcaEmbedding

# A chunk is a block of rows whose noise is drawn together. The cell limit reduces its row count for wide tables.
MAX_CHUNK_ROWS = 8192
_MAX_CHUNK_CELLS = 2**21
_GPU_CHUNK_COUNT = 32  # A GPU decodes this many chunks at once.


class TableSampler:
    """Generates table rows, without id columns, from uniform noise of shape (noise_dim, rows).

    The first `generator.noise_dim` noise dimensions are the input of `generator`. Next, each categorical variable has
    one dimension that selects among its rare levels. Finally, each column that is compressed by a PCA embedding has one
    dimension that determines its residual.
    """

    def __init__(
        self, metadata: PopulationMetadata, generator: RowGenerator, embeddings: list[PcaEmbedding]
    ) -> None:
        self.metadata = metadata
        self.generator = generator
        self.embeddings = embeddings
        self.device = generator.transform.score_curves.device
        self._table_decoder = TableDecoder(metadata.model_schema)
        decoding_noise_dims = [
            len(metadata.model_schema.categorical_variables),
            *(len(spec.numeric_variables) for spec in metadata.layout.embedded_groups),
        ]
        self._noise_offsets = np.cumsum(decoding_noise_dims)
        self.noise_dim = generator.noise_dim + int(self._noise_offsets[-1])

    @classmethod
    def from_arrays(
        cls, metadata: PopulationMetadata, arrays: dict[str, np.ndarray], device: torch.device
    ) -> "TableSampler":
        """Rebuild a sampler from the result of `to_arrays`. The embeddings remain on the CPU."""
        with deterministic_torch():
            generator = RowGenerator.from_arrays(arrays, metadata.model_schema, metadata.model_kind, device)
        embeddings = [
            PcaEmbedding._make(
                torch.tensor(arrays[_get_embedding_key(k, field)]) for field in PcaEmbedding._fields
            )
            for k in range(len(metadata.layout.embedded_groups))
        ]
        return cls(metadata, generator, embeddings)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return a mapping from each key in population.safetensors to its fitted array."""
        return self.generator.to_arrays() | {
            _get_embedding_key(k, field): tensor.contiguous().numpy()
            for k, embedding in enumerate(self.embeddings)
            for field, tensor in embedding._asdict().items()
        }

    def stream_chunks(self, seed: int, expected_row_count: int = 1) -> Iterator[pd.DataFrame]:
        """Yield an infinite sequence of tables. `expected_row_count` only determines the number of threads.

        Chunks are always generated in full, so that a row is bit-identical for any sample size. The noise comes
        from NumPy, which uses all 64 bits of `seed` and gives the same noise on every device.
        """
        chunk_rows = int(np.clip(_MAX_CHUNK_CELLS // self.noise_dim, 256, MAX_CHUNK_ROWS))
        noise_shape = self.noise_dim, chunk_rows
        chunks_per_batch = 1 if self.device.type == "cpu" else _GPU_CHUNK_COUNT
        thread_count = (
            int(np.clip(expected_row_count // chunk_rows, 1, torch.get_num_threads()))
            if chunks_per_batch == 1
            else 1
        )

        def generate_batch(start_chunk: int) -> pd.DataFrame:
            chunk_seeds = (
                np.random.SeedSequence(seed, spawn_key=(start_chunk + k,)) for k in range(chunks_per_batch)
            )
            return self.generate_rows(
                np.hstack(
                    [
                        np.random.default_rng(chunk_seed).random(noise_shape, np.float32)
                        for chunk_seed in chunk_seeds
                    ]
                )
            )

        with ThreadPoolExecutor(thread_count) as pool:
            map_batches = pool.map if thread_count > 1 else map
            for start in count(0, chunks_per_batch * thread_count):
                # `deterministic_torch` is entered once for all threads. Otherwise the first thread to finish would
                # restore torch's global settings while the other threads are still running.
                with deterministic_torch():
                    tables = list(map_batches(generate_batch, range(start, start + thread_count)))
                yield from tables

    def generate_rows(self, noise: np.ndarray) -> pd.DataFrame:
        return self.to_typed_frame(self.generate_columns(noise))

    def generate_columns(self, noise: np.ndarray) -> dict[str, Any]:
        """Convert `noise` (noise_dim, rows) to a mapping from column name to a float array or a categorical."""
        generator_noise_dim = self.generator.noise_dim
        with deterministic_torch():
            batch = self.generator.generate(
                torch.from_numpy(np.ascontiguousarray(noise[:generator_noise_dim])).to(self.device)
            )
            return self.decode_batch(batch, noise[generator_noise_dim:])

    def decode_batch(self, batch: DecodedBatch, decoding_noise: np.ndarray) -> dict[str, Any]:
        """Convert `batch` to a mapping from column name to values, and reconstruct the embedded columns.

        `decoding_noise` contains the noise dimensions that follow those of the generator.
        """
        rare_level_noise, *embedding_noise = np.split(decoding_noise, self._noise_offsets[:-1])
        columns: dict[str, Any] = self._table_decoder.decode_columns(
            batch.to_encoded_table(), rare_level_noise
        )
        for spec, embedding, residual_noise in zip(
            self.metadata.layout.embedded_groups, self.embeddings, embedding_noise, strict=True
        ):
            coordinates = np.array([columns.pop(name) for name in spec.dimension_names], float)
            columns |= embedding.reconstruct_columns(coordinates, residual_noise, spec)
        return columns

    def to_typed_frame(self, columns: dict[str, Any]) -> pd.DataFrame:
        """Return `columns` as a DataFrame with the column order and dtypes of the user's table."""
        codecs = (codec for codec in self.metadata.layout.columns if codec.name in columns)
        return pd.DataFrame({codec.name: codec.decode(columns[codec.name]) for codec in codecs}, copy=False)


def _get_embedding_key(embedding_index: int, field: str) -> str:
    """Return the key in population.safetensors for one `field` of a `PcaEmbedding`."""
    return f"embedding.{embedding_index}.{EMBEDDING_KEY_BY_FIELD[field]}"
