"""Save the fixtures of this directory, and their expected values, with a released version of Footfall.

Check the release out into a separate directory, install it in its own virtual environment with the Python
version that it required (3.11 for a9fee90), and run this script with that environment and an empty cache:

    git worktree add ../release a9fee90
    python3.11 -m venv ../release/.venv
    ../release/.venv/bin/pip install -c ../release/constraints.txt -e '../release[gym,xgboost]'
    FOOTFALL_CACHE=../release/cache ../release/.venv/bin/python tests/release/generate_fixtures.py \
        ../release tests/release/fixtures/NAME

The output directory must not exist. Never regenerate a release's fixtures with later code: they represent files
that users already have. All data is synthetic.

The release's output is saved unchanged, with two exceptions. First, the absolute path of the working directory is
replaced by a relative path in JSON and YAML files. Second, reports, charts and the per-run tables under `.runs/` are
deleted to save space. The per-run tables serve only to resume a study, which requires the same version of Footfall.
The remaining files are stored in one compressed archive, because each population model is larger than 600 kB.
"""

import argparse
import inspect
import json
import os
import pkgutil
import re
import shutil
import tarfile
import tempfile
import textwrap
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from release_support import (
    ARCHIVE_NAME,
    compute_digests,
    compute_file_digests,
    measure_run,
    run_command,
    to_columns,
)

import footfall

COMMANDS = ["run", "fit", "validate", "forecast", "evaluate", "calibrate", "export", "report"]
COMMANDS += ["population fit", "population sample", "population restore"]
ARCHIVE_MEMBERS = ["world", "world-with-customers", "population", "study", "design-study", "export"]
ARCHIVE_MEMBERS += ["orders.csv", "users.csv", "partial.parquet"]
UNDOCUMENTED_PARAMETERS = {"progress", "on_read"}
FAILING_PLUGIN = """import footfall


class Failing(footfall.Recommender):
    def recommend(self, request):
        raise ValueError("deliberate failure")
"""
STUDY_SCENARIO = {
    "world": "world",
    "days": 29,
    "replicates": 3,
    "warmup": {"days": 28},
    "population": {
        "size": 40,
        "segments": [{"name": "young", "given": {"age": "young"}}, {"name": "others"}],
    },
    "network": "small-world",
    "response": {"take": [0.6, 0.8], "word_of_mouth": 0.5},
    "recommenders": [
        "none",
        "popular",
        {"name": "test", "split": {"control": "none", "treatment": "popular"}},
    ],
    "shocks": [{"name": "storm", "start": "2017-11-30", "days": 3, "traffic": 0.4}],
    "output": {"events": "all"},
}
DESIGN_SCENARIO = {
    "world": "world",
    "days": 3,
    "replicates": 2,
    "warmup": {"days": 7},
    "population": {"size": 30},
    "response": {"take": 0.8},
    "recommenders": ["random", {"kind": "popular", "explore": 0.6}, "failing.py:Failing"],
    "verdict": {"metrics": ["slate_clicks", "revenue"]},
    "sweep": {"response.take": [0.4, 0.8]},
    "search": {"arm": "popular", "settings": {"explore": [0, 0.3]}},
    "sensitivity": {"draws": 5, "suspects": 1, "weights": False},
    "output": {"scale": "shop"},
}


def make_orders(user_count=80, day_count=112):
    """Return a synthetic event log that exercises the optional features of a fitted world.

    Users with even and odd indices buy different items, and a quarter of the visits are followed by another visit
    about an hour later. The log also has click and cart actions, item costs, an anonymous user ("guest") and a
    postage item ("POST").
    """
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(user_count), 1 + rng.poisson(rng.gamma(4, 0.05, user_count) * day_count))
    hours = 24 * rng.integers(day_count, size=len(users)) + rng.uniform(8, 18, len(users))
    has_return_visit = rng.random(len(users)) < 0.25
    users = np.append(users, users[has_return_visit])
    hours = np.append(hours, hours[has_return_visit] + 0.6 + rng.exponential(0.5, has_return_visit.sum()))
    visits = np.repeat(np.arange(len(users)), 1 + rng.poisson(2, len(users)))
    categories = rng.choice(3, len(visits), p=[0.6, 0.3, 0.1])
    items = 20 * categories + 2 * (10 * rng.random(len(visits)) ** 1.5).astype(int) + users[visits] % 2
    purchases = pd.DataFrame(
        {
            "user": [f"customer-{user:03}" for user in users[visits]],
            "time": pd.Timestamp("2017-08-07") + pd.to_timedelta((hours[visits] * 3600).round(), "s"),
            "item": [f"item-{item:02}" for item in items],
            "category": np.array(["FOOD", "DRINK", "TOYS"])[categories],
            "action": "buy",
            "quantity": rng.geometric(0.7, len(visits)),
            "price": 1.0 + items % 5 + 4 * categories,
            "cost": 0.5 + items % 5 / 2,
        }
    ).drop_duplicates(["user", "time", "item"])
    event_tables = [purchases]
    for action, fraction, time_before_purchase in [
        ("click", 0.6, "3min"),
        ("cart", 0.3, "1min"),
        ("click", 0.1, "2h"),
    ]:
        rows = purchases.sample(frac=fraction, random_state=len(event_tables))
        event_tables.append(
            rows.assign(action=action, time=rows["time"] - pd.Timedelta(time_before_purchase))
        )
    event_tables.append(purchases.sample(30, random_state=0).assign(user="guest"))
    event_tables.append(purchases.sample(10, random_state=9).assign(item="POST"))
    return pd.concat(event_tables).sort_values("time", kind="stable")


def make_customers(row_count=300):
    """Return a synthetic customer table that has every column type that a population model supports."""
    rng = np.random.default_rng(1)
    age = rng.integers(18, 80, row_count)
    order_count = rng.poisson(age / 2) + 1
    table = pd.DataFrame(
        {
            "customer_id": np.arange(row_count) + 1000,
            "age": age,
            "size": 1 + rng.binomial(3, age / 100),
            "region": rng.choice(["north", "south", "east"], row_count),
            "tier": pd.Categorical(rng.choice(["low", "high"], row_count), ["low", "high"], ordered=True),
            "is_member": rng.random(row_count) < age / 100,
            "joined": pd.Timestamp("2016-01-01") + pd.to_timedelta(rng.integers(500, size=row_count), "D"),
            "spend": (rng.gamma(4, age) * (rng.random(row_count) > 0.2)).round(2),
            "order_count": order_count,
            "return_rate": rng.binomial(order_count, 0.2) / order_count,
            "rating": np.where(rng.random(row_count) < 0.3, np.nan, rng.uniform(1, 5, row_count)),
        }
    )
    table[["share_food", "share_drink", "share_toys"]] = rng.dirichlet([6, 3, 1], row_count)
    vectors = age[:, None] / 30 * rng.normal(size=10) + rng.normal(0, 0.3, (row_count, 10))
    vectors[rng.random(row_count) < 0.15] = np.nan
    table[[f"vector_{index}" for index in range(10)]] = vectors.astype(np.float32)
    return table


def save_worlds():
    make_orders().to_csv("orders.csv", index=False)
    users = pd.DataFrame({"user": [f"customer-{index:03}" for index in range(80)]})
    users.assign(age=["young", "old"] * 40).to_csv("users.csv", index=False)
    expected = {}
    for name, population in [("world", {"size": 300}), ("world-with-customers", {"source": "observed"})]:
        options = {"users": "users.csv", "exclude": ["POST"], "currency": "GBP"}
        footfall.fit("orders.csv", name, keep_customers=name != "world", **options)
        world = footfall.load_world(name)
        expected[name] = {
            "catalogue": compute_digests(world.catalogue),
            "residuals": world.residuals,
            "sample": to_columns(footfall.sample_population(name, 5, seed=1)),
            "population": population,
            "run": measure_run(name, population, f"run-{name}"),
        }
    expected["forecast"] = to_columns(footfall.forecast("world-with-customers", 28))
    return expected


def save_population():
    modalities = {"who": ["age", "size", "region", "tier", "is_member"], "vector": ["vector_*"]}
    footfall.fit_population(make_customers(), "population", modalities=modalities, model="memvae", embed=8)
    population = footfall.Population.load("population")
    partial_rows = pd.DataFrame({"spend": [20.0, 400.0], "order_count": [10, 40], "return_rate": [0.1, 0.2]})
    partial_rows = population.sample(2, seed=2).drop(columns=modalities["who"]).assign(**partial_rows)
    partial_rows.to_parquet("partial.parquet")
    return {
        "report": population.report,
        "sample": to_columns(population.sample(8, seed=1)),
        "conditional_sample": to_columns(population.sample(3, seed=1, given={"age": "<35"})),
        "restored": to_columns(population.restore(partial_rows, draws=2)),
        "chances": to_columns(population.chances(partial_rows, "size")),
    }


def save_studies():
    footfall.run(STUDY_SCENARIO, "study", jobs=1, threads=1)
    Path("failing.py").write_text(FAILING_PLUGIN)
    try:
        footfall.run(DESIGN_SCENARIO, "design-study", jobs=1, threads=1)
    except footfall.ArmsFailed as error:
        print(f"Failed as intended: {error.study.failures[0]}")
    chart_counts = {}
    for name in ("study", "design-study"):
        chart_counts[name] = len(list(Path(name, "charts").glob("*.png")))
        remove_derived_files(Path(name))
        replace_absolute_paths(Path(name))
    study = footfall.Study("study")
    design_study = footfall.Study("design-study")
    derived_tables = ["comparisons", "verdicts", "segment_comparisons", "segment_gaps"]
    derived_tables += ["shock_effects", "split_effects"]
    design_tables = ["verdicts", "sweep", "search", "confirmation", "sensitivity", "flips"]
    return {
        "study": {
            "chart_count": chart_counts["study"],
            "stored": {
                name: compute_digests(getattr(study, name)) for name in ("metrics", "segments", "twins")
            },
            "derived": {name: to_columns(getattr(study, name)) for name in derived_tables},
            "events": {
                arm: [compute_digests(study.events(arm, replicate)) for replicate in range(3)]
                for arm in study.summary["recommenders"]
            },
        },
        "design-study": {
            "chart_count": chart_counts["design-study"],
            "stored": {"metrics": compute_digests(design_study.metrics)},
            "derived": {name: to_columns(getattr(design_study, name)) for name in design_tables},
            "points": [compute_digests(design_study.point(index).metrics) for index in range(2)],
            "failures": design_study.failures,
        },
    }


def save_export():
    scenario = {"world": "world", "days": 42, "population": {"size": 60}, "recommenders": ["popular"]}
    export = footfall.export(scenario, "export", recommender="popular")
    return {name: compute_digests(getattr(export, name)) for name in ("events", "users", "items")}


def remove_derived_files(study_directory):
    (study_directory / "report.html").unlink()
    shutil.rmtree(study_directory / "charts")
    for path in list(study_directory.glob("**/.runs/*")):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != "study.json":
            path.unlink()


def replace_absolute_paths(study_directory):
    """In each JSON and YAML file, replace the working directory's absolute path with a path relative to that file."""
    for path in [*study_directory.rglob("*.json"), *study_directory.rglob("*.yaml")]:
        relative_path = os.path.relpath(Path.cwd(), path.parent)
        path.write_bytes(path.read_bytes().replace(bytes(Path.cwd()), relative_path.encode()))


def save_examples(release_directory):
    """Copy each Python code block of the manual verbatim to a file in the directory `examples`.

    The files have the suffix `.txt`, so that linters and refactoring tools do not modify them.
    """
    Path("examples").mkdir()
    for page in [release_directory / "README.md", *release_directory.glob("docs/*.md")]:
        blocks = re.findall(r"(?ms)^( *)```python\n(.*?)^\1```", page.read_text("utf-8"))
        for number, (_, block) in enumerate([] if page.stem == "architecture" else blocks, start=1):
            source = textwrap.dedent(block)
            file_name = re.match(r"# (\w+)\.py\n", source)
            stem = file_name[1] if file_name else f"{page.stem}-{number}"
            Path("examples", f"{stem}.py.txt").write_text(source, "utf-8")


def describe_signature(function):
    parameters = inspect.signature(function).parameters.values()
    documented_parameters = [
        parameter for parameter in parameters if parameter.name not in UNDOCUMENTED_PARAMETERS
    ]
    return {
        "positional": [
            p.name for p in documented_parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"
        ],
        "keyword": [p.name for p in documented_parameters if p.kind is p.KEYWORD_ONLY],
    }


def get_constructor_defaults(recommender_class):
    """Return a mapping from each constructor parameter of `recommender_class` to its default value.

    If the constructor accepts `*args` or `**kwargs`, the parameters of its base classes are included.
    """
    defaults = {}
    for base in recommender_class.__mro__[:-1]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(base.__init__).parameters.values())[1:]
            named_parameters = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            defaults = {p.name: p.default for p in named_parameters} | defaults
            if len(named_parameters) == len(parameters):
                break
    return defaults


def find_command_flags():
    """Return a mapping from each command to the flags that it accepts.

    The candidates are all flags that appear in the help text of any command. A command accepts a flag if running
    it with --help and that flag gives the exit code 0.
    """
    os.environ["COLUMNS"] = "300"
    help_text = "".join(run_command(*command.split(), "--help")[1] for command in COMMANDS)
    flags = sorted(set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-[a-z]\b)", help_text)))
    return {
        command: [flag for flag in flags if run_command(*command.split(), "--help", flag, "1")[0] == 0]
        for command in COMMANDS
    }


def describe_api():
    # This is the only import of an internal module. The release has no public list of its recommender classes.
    from footfall.models.recommenders import RECOMMENDERS

    callables = [name for name in footfall.__all__ if name.islower()]
    callables += [
        "ShopEnv",
        "ShopVectorEnv",
        "TimingOptions",
        "Slates",
        "Study",
        "Study.events",
        "Study.point",
    ]
    callables += [f"Study.{name}" for name in vars(footfall.Study) if name.startswith("plot_")]
    callables += [
        f"Population.{name}" for name in ("fit", "sample", "stream", "restore", "chances", "save", "load")
    ]
    return {
        "exports": footfall.__all__,
        "signatures": {
            name: describe_signature(pkgutil.resolve_name(f"footfall:{name}")) for name in callables
        },
        "commands": find_command_flags(),
        "recommenders": {
            kind: get_constructor_defaults(pkgutil.resolve_name(path)) for kind, path in RECOMMENDERS.items()
        },
    }


def remove_owner_and_time(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_json(path, value):
    path.write_text(json.dumps(value, indent=None if path.stem == "expected" else 1) + "\n", "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("release_directory", type=lambda text: Path(text).resolve())
    parser.add_argument("output_directory", type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    if not Path(footfall.__file__).is_relative_to(arguments.release_directory):
        parser.error(f"footfall must be imported from release_directory, got {footfall.__file__}.")
    output_directory = arguments.output_directory
    output_directory.mkdir(parents=True)
    if "FOOTFALL_CACHE" in os.environ:
        os.environ["FOOTFALL_CACHE"] = str(Path(os.environ["FOOTFALL_CACHE"]).resolve())
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        save_examples(arguments.release_directory)
        write_json(output_directory / "api.json", describe_api())
        expected = save_worlds()
        expected["population"] = save_population()
        expected |= save_studies()
        expected["export"] = save_export()
        write_json(output_directory / "expected.json", expected)
        shutil.copytree("examples", output_directory / "examples")
        with tarfile.open(output_directory / ARCHIVE_NAME, "w:xz") as archive:
            for name in ARCHIVE_MEMBERS:
                archive.add(name, filter=remove_owner_and_time)
    write_json(output_directory / "digests.json", compute_file_digests(output_directory))


if __name__ == "__main__":
    main()
