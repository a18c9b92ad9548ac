"""The public `Population` class. It stores no torch objects, and torch is imported only to fit or to sample."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy

from footfall.core.errors import InputError, format_suggestion
from footfall.models.population.sampling.conditions import ColumnConditions, parse_conditions
from footfall.models.population.schema.column_codec import normalize_table
from footfall.models.population.schema.metadata import PopulationMetadata, TableLayout

if TYPE_CHECKING:
    from footfall.models.population.sampling.sampler import TableSampler

METADATA_FILE_NAME = "population.json"
WEIGHTS_FILE_NAME = "population.safetensors"
MODEL_KINDS = ("auto", "mvae", "memvae")


@dataclass(frozen=True, eq=False)
class Population:
    """A generative model of the rows of a table. Create one with `fit` or `load`."""

    metadata: PopulationMetadata = field(repr=False)
    arrays: dict[str, np.ndarray] = field(repr=False)  # The contents of population.safetensors.

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        modalities: Mapping[str, Sequence[str]] | None = None,
        shares: Sequence[Sequence[str]] | None = None,
        *,
        ids: Sequence[str] | None = None,
        model: str = "auto",
        embed: int | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> Self:
        """Fit a population to `table`.

        A modality is a group of columns with a separate encoder and decoder. `modalities` maps each modality's name to
        its columns, and unlisted columns are grouped automatically. `shares` lists groups of columns that sum to 1 or
        100, and `ids` lists columns that must not be learned; both are detected if None. `model` is "mvae", "memvae",
        or "auto" to select by held-out likelihood. In a modality with more than `embed` numeric columns, those columns
        are compressed to `embed` dimensions.
        """
        _check_integer("seed", seed)
        if embed is not None:
            _check_integer("embed", embed, 1, 256)
        if model not in MODEL_KINDS:
            raise InputError(f"There is no model '{model}'. {format_suggestion(model, MODEL_KINDS)}")
        table = normalize_table(table)
        layout = TableLayout.from_table(table, modalities or {}, shares, ids, embed)

        from footfall.core.torch_runtime import select_device
        from footfall.models.population.fitting import fit_sampler

        sampler = fit_sampler(layout.encode_table(table), layout, model, int(seed), select_device(device))
        return cls(sampler.metadata, sampler.to_arrays())

    @property
    def columns(self) -> list[str]:
        return [codec.name for codec in self.metadata.layout.columns]

    @property
    def ids(self) -> list[str]:
        """Return the names of the id columns."""
        return [codec.name for codec in self.metadata.layout.columns if codec.first_id is not None]

    @property
    def modalities(self) -> dict[str, list[str]]:
        """Return a mapping from each modality's name to its column names."""
        return self.metadata.layout.modalities

    @property
    def shares(self) -> list[list[str]]:
        """Return the groups of columns that sum to 1 or 100."""
        return self.metadata.layout.share_groups

    @property
    def report(self) -> dict[str, Any]:
        """Return the fidelity and privacy metrics.

        The metrics were computed on held-out rows, before the final training phase, which uses all rows.
        """
        return self.metadata.report

    def parse_conditions(self, given: Mapping[str, Any]) -> ColumnConditions:
        """Parse and validate `given`, which maps column names to conditions, without sampling."""
        for name in self.ids if isinstance(given, Mapping) else ():
            if name in given:
                raise InputError(
                    f"'{name}' is an id, and an id cannot have a condition, because samples get new ids. "
                    f"Remove the condition, or fit again with --not-id {name}."
                )
        return parse_conditions(given, self.metadata.get_domains())

    def sample(
        self, n: int, seed: int = 0, given: Mapping[str, Any] | None = None, device: str = "auto"
    ) -> pd.DataFrame:
        """Return `n` synthetic rows that satisfy `given`, which maps column names to conditions.

        For the same `seed`, a smaller sample is a prefix of a larger sample.
        """
        return pd.concat(self.stream(n, seed, given, device))

    def stream(
        self, n: int, seed: int = 0, given: Mapping[str, Any] | None = None, device: str = "auto"
    ) -> Iterator[pd.DataFrame]:
        """Yield the same rows as `sample` in chunks of bounded size. If `n` is 0, yield one empty chunk."""
        _check_integer("n (the number of rows)", n)
        _check_integer("seed", seed)
        conditions = self.parse_conditions(given) if given else None
        sampler = self._create_sampler(device)
        row_count = 0
        if conditions is None:
            chunks = sampler.stream_chunks(int(seed), n)
        else:
            from footfall.models.population.sampling.conditional import sample_conditional

            chunks = sample_conditional(
                sampler.generate_rows, sampler.noise_dim, conditions, int(seed), self.shares
            )
        for chunk in chunks:
            chunk = chunk.iloc[: n - row_count].reset_index(drop=True)
            for column_index, codec in enumerate(self.metadata.layout.columns):
                if codec.first_id is not None:
                    chunk.insert(column_index, codec.name, codec.generate_ids(row_count, len(chunk)))
            yield chunk.set_axis(pd.RangeIndex(row_count, row_count + len(chunk)))
            row_count += len(chunk)
            if row_count == n:
                return

    def restore(
        self, table: pd.DataFrame, draws: int = 1, seed: int = 0, device: str = "auto"
    ) -> pd.DataFrame:
        """Impute the modalities that are entirely missing from each row of `table`, given its other modalities.

        The result has `draws` consecutive imputations of each row.
        """
        _check_integer("draws", draws, 1, 10_000)
        _check_integer("seed", seed)
        from footfall.models.population.sampling.imputation import impute_modalities

        return impute_modalities(self._create_sampler(device), table, draws, int(seed))

    def chances(self, table: pd.DataFrame, column: str, seed: int = 0, device: str = "auto") -> pd.DataFrame:
        """Return the probability of each level of `column` for each row of `table`, given its other modalities."""
        _check_integer("seed", seed)
        from footfall.models.population.sampling.imputation import predict_level_probabilities

        return predict_level_probabilities(self._create_sampler(device), table, column, int(seed))

    def _create_sampler(self, device: str) -> "TableSampler":
        from footfall.core.torch_runtime import select_device
        from footfall.models.population.sampling.sampler import TableSampler

        return TableSampler.from_arrays(self.metadata, self.arrays, select_device(device))

    def save(self, folder: Path) -> None:
        """Write population.json and population.safetensors to an existing directory. The write is not atomic."""
        weights = safetensors.numpy.save(self.arrays)
        document = self.metadata.model_dump() | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
        (Path(folder) / WEIGHTS_FILE_NAME).write_bytes(weights)
        (Path(folder) / METADATA_FILE_NAME).write_text(json.dumps(document), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read a population from a directory that `save` wrote, verifying the format version and the checksum."""
        try:
            document = json.loads((Path(folder) / METADATA_FILE_NAME).read_text(encoding="utf-8"))
            if document["version"] != 1:
                raise ValueError(
                    f"it has format version {document['version']}, but only version 1 is supported"
                )
            weights = (Path(folder) / WEIGHTS_FILE_NAME).read_bytes()
            if hashlib.sha256(weights).hexdigest() != document["weights_sha256"]:
                raise ValueError(f"{WEIGHTS_FILE_NAME} is corrupt or belongs to another model")
            return cls(PopulationMetadata.model_validate(document), safetensors.numpy.load(weights))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"Cannot read the population in {folder}: {error}. Check the path, or fit it again."
            ) from error


def _check_integer(name: str, value: int, minimum: int = 0, maximum: float = np.inf) -> None:
    if not isinstance(value, int | np.integer) or not minimum <= value <= maximum:
        constraint = f">= {minimum}" if maximum == np.inf else f"from {minimum} to {maximum:,}"
        raise InputError(f"{name} must be an integer {constraint}, got {value!r}.")
