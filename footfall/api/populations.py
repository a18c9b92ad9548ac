"""Functions that fit a generative model to any table, sample synthetic rows from it and impute missing modalities."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import pandas as pd

from footfall.core.errors import InputError, format_suggestion
from footfall.core.filesystem import atomic_directory_write, check_output_directory
from footfall.datasets.parsing.type_inference import TextFormatOptions, read_typed_table
from footfall.datasets.writers.synthetic_rows import check_synthetic_output_path, save_synthetic_rows
from footfall.models.population import Population
from footfall.models.population.population import METADATA_FILE_NAME, WEIGHTS_FILE_NAME
from footfall.models.population.schema.column_roles import find_id_columns
from footfall.simulation.worlds.source import DECLARED_WORLDS, FITTED_WORLDS, WorldSource

if TYPE_CHECKING:
    from footfall.models.world.world import World

    PopulationSource = str | Path | Population | World

_POPULATION_FORMAT_ID = "footfall-population"


def fit_population(
    table: str | Path | pd.DataFrame,
    out: str | Path | None = None,
    *,
    modalities: Mapping[str, Sequence[str]] | None = None,
    shares: Sequence[Sequence[str]] | None = None,
    ids: Sequence[str] = (),
    not_ids: Sequence[str] = (),
    model: str = "auto",
    embed: int | None = None,
    seed: int = 0,
    device: str = "auto",
    on_read: Callable[[pd.DataFrame, list[str]], None] = lambda table, notes: None,
    **format_options: Any,
) -> Population:
    """Fit a generative model to `table`, and save it in the directory `out` unless that is None.

    `modalities` maps a name to each group of related columns. `shares` lists groups of columns whose values have a
    constant sum in every row. Id columns are detected automatically; `ids` names additional ones, and `not_ids` names
    columns that must not be treated as ids. Every list of columns may contain patterns such as `topic_*`.

    `model` is "mvae", "memvae", or "auto" to select the better of the two. `embed` is the number of dimensions to which
    wide modalities are compressed. `format_options` accepts `encoding`, `header`, `decimal` and `day_first`. `on_read`
    is called with the parsed table and the parser's notes before the fit. See docs/population.md.
    """
    directory = None if out is None else Path(out).expanduser()
    if directory:
        _check_population_directory(directory)
    typed_table, notes = read_typed_table(table, TextFormatOptions.from_mapping(format_options))
    on_read(typed_table, notes)
    id_columns = {*find_id_columns(typed_table), *_expand_column_patterns(ids, typed_table)}
    id_columns -= {*_expand_column_patterns(not_ids, typed_table)}
    population = Population.fit(
        typed_table,
        modalities
        and {name: _expand_column_patterns(columns, typed_table) for name, columns in modalities.items()},
        shares and [_expand_column_patterns(columns, typed_table) for columns in shares],
        ids=[column for column in typed_table if column in id_columns],
        model=model,
        embed=embed,
        seed=seed,
        device=device,
    )
    if directory:
        # Check again, because the directory may have changed during the fit.
        _check_population_directory(directory)
        with atomic_directory_write(directory, marker_name=METADATA_FILE_NAME) as staging_directory:
            population.save(staging_directory)
    return population


@overload
def sample_population(model: PopulationSource, n: int, out: None = None, **options: Any) -> pd.DataFrame: ...
@overload
def sample_population(model: PopulationSource, n: int, out: str | Path, **options: Any) -> Path: ...
def sample_population(
    model: PopulationSource, n: int, out: str | Path | None = None, **options: Any
) -> pd.DataFrame | Path:
    """Sample `n` synthetic rows from `model`, which is a population or a world, or the name or path of either.

    `options` accepts `given` (conditions on column values), `seed` and `device`. If `out` is None, return the rows.
    Otherwise, write the rows in chunks to the .csv or .parquet file `out`, and return the file's path.
    """
    if out is None:
        return _load_population(model).sample(n, **options)
    path = Path(out).expanduser()
    check_synthetic_output_path(path)
    save_synthetic_rows(_load_population(model).stream(n, **options), path)
    return path


def restore_population(
    model: PopulationSource,
    table: str | Path | pd.DataFrame,
    out: str | Path | None = None,
    *,
    draws: int = 1,
    seed: int = 0,
    device: str = "auto",
    **format_options: Any,
) -> pd.DataFrame:
    """Impute the missing modalities of each row of `table`, and return `draws` completed versions of each row.

    A modality is a named group of related columns. The result is also written to `out`, a .csv or .parquet file, unless
    `out` is None. `format_options` is the same as in `fit_population`.
    """
    path = None if out is None else Path(out).expanduser()
    if path:
        check_synthetic_output_path(path)
    population = _load_population(model)
    # A column that was text in training, such as "1", "2" and "3+", must stay text even if `table` has only numbers.
    empty_sample = population.sample(0, device=device)
    text_columns = [name for name, values in empty_sample.items() if _is_text_column(values)]
    typed_table, _ = read_typed_table(table, TextFormatOptions.from_mapping(format_options), text_columns)
    imputed_table = population.restore(typed_table, draws, seed, device)
    if path:
        save_synthetic_rows(iter([imputed_table]), path)
    return imputed_table


def _load_population(model: PopulationSource) -> Population:
    if not isinstance(model, str | Path):
        return model if isinstance(model, Population) else model.population
    path = Path(model).expanduser()
    bundled_names = [*FITTED_WORLDS, *DECLARED_WORLDS]
    if (path / METADATA_FILE_NAME).exists():
        return Population.load(path)
    if str(model) in bundled_names or path.suffix.lower() in (".yaml", ".yml"):
        return WorldSource(str(model)).load().population
    raise InputError(
        f"'{model}' contains no {METADATA_FILE_NAME}. Specify a directory that `population fit` or `fit` wrote, "
        f"or a bundled world: {', '.join(bundled_names)}."
    )


def _check_population_directory(directory: Path) -> None:
    check_output_directory(
        directory, METADATA_FILE_NAME, _POPULATION_FORMAT_ID, (METADATA_FILE_NAME, WEIGHTS_FILE_NAME)
    )


def _expand_column_patterns(patterns: Sequence[str], table: pd.DataFrame) -> list[str]:
    """Return the columns of `table` that match the glob `patterns`. An exact column name is not treated as a glob."""
    columns = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = (
            [pattern]
            if pattern in table
            else [column for column in table if fnmatchcase(str(column), str(pattern))]
        )
        if not matches:
            raise InputError(
                f"The table has no column '{pattern}'. {format_suggestion(pattern, map(str, table))}"
            )
        columns += matches
    return columns


def _is_text_column(values: pd.Series) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return bool(values.cat.categories.inferred_type == "string")
    return bool(values.dtype.kind == "O")
