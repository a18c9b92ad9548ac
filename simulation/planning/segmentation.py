"""Assignment of shoppers to segments, either from a weighted mixture of segments or by a profile attribute."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.core.natural_sort import to_natural_order
from footfall.models.world.world import World
from footfall.simulation.config.scenario import MAX_SEGMENTS, PopulationConfig, SegmentConfig

DEFAULT_SEGMENT_ATTRIBUTE = "segment"
MISSING_SEGMENT_NAME = "(missing)"


class Segmentation(NamedTuple):
    """The segment of each shopper, as an index into `names`.

    If the population has no segments, `names` is empty and all indices are 0.
    """

    names: list[str]
    index_by_row: np.ndarray  # (rows,) One element per row of the shopper table.
    index_by_user: np.ndarray  # (users,) One element per user of the shop, including users who join later.

    @classmethod
    def from_attributes(
        cls, config: PopulationConfig, attributes: pd.DataFrame, row_by_user: np.ndarray
    ) -> Segmentation:
        """Assign segments as `config.segments` specifies.

        Row i of `attributes` contains the attributes of row i of the shopper table. `row_by_user` maps each user index
        to a row index.
        """
        column = DEFAULT_SEGMENT_ATTRIBUTE if config.segments is None else config.segments
        if not isinstance(column, str):
            names = [segment.name for segment in config.segment_mixture]
            segment_indices = interleave_segments(config.segment_mixture, len(attributes))
        elif (name := column.removeprefix("user:")) in attributes and is_segmentable(attributes[name]):
            segment_indices, levels = pd.factorize(
                to_natural_order(attributes[name]), sort=True, use_na_sentinel=False
            )
            names = [MISSING_SEGMENT_NAME if pd.isna(level) else str(level) for level in levels]
        else:
            return cls.create_unsegmented(len(attributes), len(row_by_user))
        segment_indices = segment_indices.astype(np.int16)
        return cls(names, segment_indices, segment_indices[row_by_user])

    @classmethod
    def create_unsegmented(cls, row_count: int, user_count: int) -> Segmentation:
        return cls([], np.zeros(row_count, np.int16), np.zeros(user_count, np.int16))


def interleave_segments(segments: Sequence[SegmentConfig], row_count: int) -> np.ndarray:
    """Return the segment index of each row, with shape (row_count,).

    Rows are apportioned by the Sainte-Laguë method. In every prefix of the result, the number of rows of each segment
    is therefore proportional to the segment's weight, up to rounding.
    """
    if not segments:
        return np.zeros(row_count, int)
    weights = np.array([segment.weight for segment in segments])
    max_counts = np.ceil(weights / weights.sum() * (row_count + len(segments))).astype(int)
    sort_keys = np.concatenate(
        [(np.arange(count) + 0.5) / weight for count, weight in zip(max_counts, weights, strict=True)]
    )
    return np.repeat(np.arange(len(segments)), max_counts)[np.argsort(sort_keys, kind="stable")[:row_count]]


def sample_segment_profiles(
    world: World, segments: Sequence[SegmentConfig], row_count: int, seed: int
) -> pd.DataFrame:
    """Sample `row_count` shopper profiles.

    `interleave_segments` assigns a segment to each row, and the row's profile satisfies that segment's conditions.
    """
    segment_indices = interleave_segments(segments, row_count)
    column_by_alias = get_column_aliases(world)
    segment_tables = []
    for segment, count in zip(segments, np.bincount(segment_indices, minlength=len(segments)), strict=True):
        # The seed depends on the segment's name, so that adding a segment does not change the other segments' profiles.
        segment_seed = int(np.random.default_rng([seed, *segment.name.encode()]).integers(2**63))
        conditions = {column_by_alias[alias]: condition for alias, condition in segment.given.items()}
        segment_tables.append(world.population.sample(int(count), segment_seed, conditions))
    source_rows = np.argsort(np.argsort(segment_indices, kind="stable"))
    return pd.concat(segment_tables, ignore_index=True).take(source_rows).reset_index(drop=True)


def is_segmentable(values: pd.Series) -> bool:
    """Return whether `values` are neither numbers nor dates, and have at most `MAX_SEGMENTS` distinct values."""
    is_categorical = not pd.api.types.is_any_real_numeric_dtype(values) and values.dtype.kind != "M"
    return is_categorical and values.nunique() <= MAX_SEGMENTS


def get_column_aliases(world: World) -> dict[str, str]:
    """Return a mapping from each column name that a scenario may use to the full name of the profile column.

    A scenario may omit the prefix "user:", so both "age" and "user:age" map to "user:age".
    """
    columns = world.population.columns
    short_aliases = {column.removeprefix("user:"): column for column in columns}
    return short_aliases | {column: column for column in columns}
