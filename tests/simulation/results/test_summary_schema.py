"""Tests that summary.json matches the `StudySummary` schema, for new studies and for those of an earlier release.

The validation includes the keys of table rows, which mypy cannot check.
"""

import json
import tarfile
from pathlib import Path

import pytest
from pydantic import TypeAdapter, ValidationError

from footfall.analysis.report.writer import REQUIRED_SUMMARY_KEYS
from footfall.simulation.results.summary_schema import StudySummary

RELEASE_ARCHIVE = Path(__file__).parents[2] / "release" / "fixtures" / "a9fee90" / "saved.tar.xz"
SUMMARY_ADAPTER = TypeAdapter(StudySummary)


def validate_summary(summary):
    """Raise `ValidationError` for a missing key, an undeclared key or a value of the wrong type, at any depth."""
    SUMMARY_ADAPTER.validate_python(summary, strict=True, extra="forbid")


@pytest.fixture(scope="module")
def released_summaries():
    """Return a mapping from archive path to parsed content, for each summary.json written by release a9fee90."""
    with tarfile.open(RELEASE_ARCHIVE) as archive:
        return {
            member.name: json.load(archive.extractfile(member))
            for member in archive
            if member.name.endswith("/summary.json")
        }


def test_released_summaries_match_the_schema(released_summaries):
    for summary in released_summaries.values():
        validate_summary(summary)
    assert set().union(*released_summaries.values()) == set(StudySummary.__annotations__)


def test_an_undeclared_key_in_a_table_row_is_rejected(released_summaries):
    summary = released_summaries["study/summary.json"]
    with pytest.raises(ValidationError, match="median"):
        validate_summary(summary | {"comparisons": [summary["comparisons"][0] | {"median": 1.0}]})


@pytest.mark.parametrize("replicate_count", [1, 3])
def test_a_new_summary_with_every_optional_entry_matches_the_schema(run_study, replicate_count):
    study = run_study(
        days=4,
        replicates=replicate_count,
        population={"size": 60, "segments": [{"name": "first"}, {"name": "second"}]},
        recommenders=[
            "none",
            "popular",
            {"name": "test", "split": {"control": "none", "treatment": "popular"}},
        ],
        shocks=[{"start": "2021-03-02", "days": 2, "traffic": 0.5}],
        output={"shock_effects": True},
        verdict={"metrics": ["slate_clicks", "revenue"], "arms": ["popular"], "test_days": 2},
        sweep={"response.take": [0.4]},
        search={"arm": "popular", "settings": {"explore": [0.5]}},
        sensitivity={"draws": 5, "suspects": 1},
    )
    assert type(study.summary) is dict
    assert set(study.summary) == set(StudySummary.__annotations__)
    validate_summary(study.summary)


def test_the_report_requires_only_keys_that_every_summary_has():
    assert StudySummary.__required_keys__.issuperset(REQUIRED_SUMMARY_KEYS)
