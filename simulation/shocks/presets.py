"""Shock presets. Each file in scenarios/shocks defines shock templates whose dates are relative to an anchor date."""

import json
from collections.abc import Iterator
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import Field
from ruamel.yaml import YAML

from footfall.core.errors import format_suggestion
from footfall.datasets.logs.summary import LogSummary
from footfall.simulation.config.shocks import Shock
from footfall.simulation.config.validators import ConfigModel, DateField, FieldError
from footfall.simulation.shocks.time_series import ShockSeries, get_active_intervals

PRESETS = {
    path.stem: path for path in sorted(Path(str(files("footfall.scenarios") / "shocks")).glob("*.yaml"))
}

# A dict with the same keys as a `Shock`, except that `start` is an offset in days from the preset's anchor date.
ShockTemplate = dict[str, Any]


class AnnualDate(ConfigModel):
    """A date that recurs every year.

    If `weekday` is set (Monday is 0), the date is the first such weekday on or after the given `month` and `day`.
    """

    month: int
    day: int
    weekday: int | None = None

    def get_date(self, year: int) -> date:
        earliest_date = date(year, self.month, self.day)
        if self.weekday is None:
            return earliest_date
        return earliest_date + timedelta((self.weekday - earliest_date.weekday()) % 7)


class ShockPreset(ConfigModel):
    """The schema of a preset file."""

    parts: list[ShockTemplate]  # The templates that apply to every world.
    # Additional templates for worlds with and without carts that persist between visits.
    with_carts: list[ShockTemplate] = Field(default_factory=list)
    without_carts: list[ShockTemplate] = Field(default_factory=list)
    yearly: AnnualDate | None = None  # The anchor date of an annual event.
    date: DateField | None = None  # The anchor date of a historical event.
    # If neither `yearly` nor `date` applies, the anchor date is `onset` days before the run starts.
    onset: int = 0

    def select_templates(self, log_summary: LogSummary) -> list[ShockTemplate]:
        """Return the templates that apply to the world that `log_summary` describes."""
        # Carts persist between visits if not every cart addition is bought in the same visit ("carted_at_once").
        funnel_rates = log_summary.funnel_rates
        has_persistent_carts = funnel_rates.get("cart", 0) > funnel_rates.get("carted_at_once", 0)
        return self.parts + (self.with_carts if has_persistent_carts else self.without_carts)

    def get_default_date(self, start_date: DateField, day_count: int) -> DateField:
        """Return the anchor date for a run of `day_count` days from `start_date`, if the scenario specifies none.

        An annual event uses its first occurrence on or after `start_date`. A historical event uses its original date,
        if its shocks overlap the run. In all other cases, the anchor date is `onset` days before `start_date`.
        """
        if self.yearly:
            return next(
                day
                for year_offset in (0, 1)
                if (day := self.yearly.get_date(start_date.year + year_offset)) >= start_date
            )
        if self.date:
            historical_series = [
                ShockSeries.from_shock(0, _instantiate_template(template, self.date), start_date, day_count)
                for template in self.parts
            ]
            if get_active_intervals(historical_series, start_date):
                return self.date
        return start_date - timedelta(self.onset)


def load_preset(name: str) -> ShockPreset:
    if name not in PRESETS:
        raise FieldError(f"there is no preset '{name}'. {format_suggestion(name, PRESETS)}", "preset")
    return ShockPreset(**YAML(typ="safe", pure=True).load(PRESETS[name]))


def expand_preset(shock: Shock, log_summary: LogSummary, start_date: date, day_count: int) -> list[Shock]:
    """Expand `shock.preset` to concrete shocks for a world and a run of `day_count` days from `start_date`."""
    assert shock.preset
    preset = load_preset(shock.preset)
    templates = list(
        _map_template_categories(preset.select_templates(log_summary), shock, log_summary.categories)
    )
    first_date = shock.date or preset.get_default_date(start_date, day_count)
    annual_date = preset.yearly
    anchor_dates = [first_date]
    period = shock.every
    if (
        period
        and period.endswith("y")
        and annual_date
        and annual_date.weekday is not None
        and first_date == annual_date.get_date(first_date.year)
    ):
        # List the occurrences explicitly, because the same date in a later year falls on a different weekday.
        years = range(first_date.year, (start_date + timedelta(day_count)).year + 1, int(period[:-1]))
        anchor_dates = [first_date, *map(annual_date.get_date, years[1:])]
        period = None
    return [
        _instantiate_template(template | {"every": period, "segments": shock.segments}, anchor_date)
        for anchor_date in anchor_dates
        for template in templates
    ]


def _instantiate_template(template: ShockTemplate, anchor_date: date) -> Shock:
    # Validate with a placeholder date, because the actual start may be just outside the years that `parse_date` allows.
    shock = Shock.model_validate(template | {"start": "2000-01-01"})
    return shock.model_copy(update={"start": anchor_date + timedelta(template["start"])})


def _map_template_categories(
    templates: list[ShockTemplate], shock: Shock, world_categories: list[str]
) -> Iterator[ShockTemplate]:
    """Yield `templates` with the preset's category names replaced by names from `world_categories`.

    A template is skipped if none of its categories maps to a world category.
    """
    preset_categories = list(
        dict.fromkeys(name for template in templates for name in template.get("categories", []))
    )
    mapping = _resolve_category_mapping(shock, preset_categories, world_categories)
    for template in templates:
        if "categories" not in template:
            yield template
        elif categories := [category for name in template["categories"] for category in mapping[name]]:
            yield template | {"categories": categories}


def _resolve_category_mapping(
    shock: Shock, preset_categories: list[str], world_categories: list[str]
) -> dict[str, list[str]]:
    """Return a mapping from each preset category to a list of world categories.

    A preset category that `shock.mapping` omits is mapped to the world categories that have the same name.
    """
    if shock.mapping and not preset_categories:
        raise FieldError(f"{shock.preset} applies to all categories. Remove this key.", "mapping")
    mapping = {
        name: matches for name in preset_categories if (matches := _match_categories(name, world_categories))
    }
    for key, names in shock.mapping.items():
        if key.casefold() not in preset_categories:
            raise FieldError(
                f"{shock.preset} has no such category. {format_suggestion(key, preset_categories)}",
                "mapping",
                key,
            )
        for name in (name for name in names if not _match_categories(name, world_categories)):
            raise FieldError(
                f"this world has no category '{name}'. {format_suggestion(name, world_categories)}",
                "mapping",
                key,
            )
        mapping[key.casefold()] = list(
            dict.fromkeys(
                category for name in names for category in _match_categories(name, world_categories)
            )
        )

    if unmapped_categories := [name for name in preset_categories if name not in mapping]:
        example_entries = ", ".join(
            f"{name}: {json.dumps(mapping.get(name, []), ensure_ascii=False)}" for name in preset_categories
        )
        overflow_text = f" and {len(world_categories) - 30:,} more" * (len(world_categories) > 30)
        raise FieldError(
            f"this world lacks the preset's categories {', '.join(unmapped_categories)}. "
            f"It has {', '.join(world_categories[:30])}{overflow_text}. "
            "Map each preset category to the world's categories, or to [] to omit it:"
            f"\n  mapping: {{{example_entries}}}",
            "mapping",
        )
    if preset_categories and not any(mapping.values()):
        hint = f"Map at least one, like {{{preset_categories[0]}: [{world_categories[0]}]}}."
        raise FieldError(f"omits every category, so {shock.preset} would have no effect. {hint}", "mapping")
    for category in (category for names in mapping.values() for category in names):
        if len(mapped_from := [name for name in preset_categories if category in mapping[name]]) > 1:
            problem = f"both {mapped_from[0]} and {mapped_from[1]} map to '{category}'."
            hint = f"Map one of them to a different category or to none, like {mapped_from[0]}: []."
            raise FieldError(f"{problem} {hint}", "mapping")
    return mapping


def _match_categories(name: str, categories: list[str]) -> list[str]:
    """Return the exact match of `name` in `categories` if there is one, else all case-insensitive matches."""
    if name in categories:
        return [name]
    return [category for category in categories if category.casefold() == name.casefold()]
