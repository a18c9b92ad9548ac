"""Tests that every example in README.md and docs/ runs on small inputs.

The examples are collected by scanning all pages for fenced code blocks.
"""

import re
import runpy
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import footfall
from footfall.api import calibration, environments, studies
from footfall.cli import main
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.worlds.source import WorldSource
from footfall.studies.market_factory import load_prepared_world
from support.logs import simulate_impression_log
from support.scenario_scaling import make_all_plans, make_downscale_overrides
from support.shipped_scenarios import SHIPPED_SCENARIO_NAMES

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
# An example that contains one of these substrings is not run.
SKIP_REASON_BY_SUBSTRING = {
    "--scheduler": "requires a Dask cluster at the example's address; test_resume_and_cluster.py starts a local one",
}
# Regular expression substitutions that replace the grocery world with the small test world and reduce large counts.
DOWNSCALE_SUBSTITUTIONS = {
    r"""(evaluate[ (]"?)grocery""": r"\1orders.csv",
    r"""(?<![\w-])grocery(?![\w-])""": "my-shop",
    r"2017-11-01": "2024-05-01",
    r"\b(10_000_000|100000|50000|10000|1000)\b": "100",
    r"range\(500\)": "range(20)",
}
# A YAML example without a `world` key is merged into the default scenario. If an example contains one of these
# substrings, it is valid only with the corresponding scenario keys, so those are merged in too.
REQUIRED_KEYS_BY_SUBSTRING = {
    "segments: [young]": {
        "population": {"segments": [{"name": "young", "given": {"age": "<35"}}, {"name": "others"}]}
    },
    "from: 2019-01-01": {"days": 730},
}


def collect_code_blocks(*languages):
    """Return a mapping from each distinct code block in `languages` to the first page that contains it."""
    page_by_block = {}
    for page in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))]:
        for _, language, block in re.findall(r"(?ms)^( *)```(\w*)\n(.*?)^\1```", page.read_text("utf-8")):
            if language in languages:
                page_by_block.setdefault(textwrap.dedent(block), page.stem)
    return page_by_block


def collect_commands():
    """Return a mapping from the arguments of each distinct `footfall` command to the first page that contains it."""
    page_by_command = {}
    for block, page in collect_code_blocks("sh", "bash", "console", "").items():
        script = re.sub(r"for (\w+) in (.*?); do (.*?); done", unroll_shell_loop, block.replace("\\\n", ""))
        for arguments in re.findall(r"(?m)^(?:\$ )?footfall (.*)", script):
            page_by_command.setdefault(shlex.join(shlex.split(arguments, comments=True)), page)
    return page_by_command


def unroll_shell_loop(loop_match):
    """Return the body of the matched shell `for` loop, repeated once for each value of the loop variable."""
    variable, values, body = loop_match.groups()
    return "\n".join(body.replace(f"${variable}", value) for value in values.split())


def parametrize_examples(page_by_example):
    """Return a pytest mark that parametrizes the argument `example` over the keys of `page_by_example`.

    Examples that contain a key of `SKIP_REASON_BY_SUBSTRING` are omitted.
    """
    runnable_examples = {
        example: page
        for example, page in page_by_example.items()
        if not any(substring in example for substring in SKIP_REASON_BY_SUBSTRING)
    }
    test_ids = [f"{page}: {example.splitlines()[0][:50]}" for example, page in runnable_examples.items()]
    return pytest.mark.parametrize("example", list(runnable_examples), ids=test_ids)


def downscale_example(example):
    for pattern, replacement in DOWNSCALE_SUBSTITUTIONS.items():
        example = re.sub(pattern, replacement, example)
    return example


PYTHON_BLOCKS = collect_code_blocks("python")
COMMANDS = collect_commands()
YAML_BLOCKS = collect_code_blocks("yaml")
# Maps a file name to its source code, for each Python block whose first line is a comment with that file name.
SOURCE_BY_FILE_NAME = {
    match[1]: block for block in PYTHON_BLOCKS if (match := re.match(r"# (\w+\.py)\n", block))
}


def run_command(command):
    with pytest.raises(SystemExit) as exit_info:
        main(shlex.split(downscale_example(command)))
    assert exit_info.value.code == 0, command


def run_required_studies(example):
    """Write a study to each output directory that `example` reads."""
    for output_directory in re.findall(r'(?:^report |Study\(")([\w/-]+)', example):
        footfall.run("shop.yaml", output_directory, set={"days": 1 if example.startswith("report") else 8})


def is_setup_command(command):
    """Return whether `command` fits a model that other examples read. The fixture `example_inputs` runs these."""
    return command.startswith(("fit ", "population fit ")) and "--out my-shop" not in command


def is_shipped_scenario_command(command):
    """Return whether `command` only runs a shipped scenario, which test_shipped_scenarios.py covers."""
    return command.removeprefix("run ") in ["run", *SHIPPED_SCENARIO_NAMES]


def is_example_class(value):
    return isinstance(value, type) and value.__module__ == "__main__"


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory, log):
    """Create the input files that the examples refer to.

    Return the directory of these files, and a mapping from each class name that the Python examples define to the name
    of the file that defines it.
    """
    input_directory = tmp_path_factory.mktemp("docs")
    rng = np.random.default_rng(0)
    file_name_by_class = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(input_directory)
        # Shift the test log by 213 weeks, to end in June 2024. It then includes 2024-05-01, which the examples use.
        lines = log.lines
        orders = lines[["quantity", "spend"]].assign(
            user=log.users["user"].to_numpy()[lines["user"]],
            time=log.visits["time"].to_numpy()[lines["visit"]] + np.timedelta64(7 * 213, "D"),
            item=log.items["item"].to_numpy()[lines["item"]].astype(str),
            category=np.array(log.log_summary.categories)[lines["category"]],
        )
        # The examples exclude the item POST (postage), so the log must contain it.
        orders.loc[orders.index[::500], "item"] = "POST"
        orders.to_csv("orders.csv", index=False)
        world = footfall.fit("orders.csv", "my-shop", exclude=["POST"], keep_customers=True)
        simulate_impression_log(world, 0, 100, 20).drop(columns="discount").to_parquet("impressions.parquet")
        customers = pd.DataFrame({"age": rng.integers(18, 80, 60), "size": rng.integers(1, 5, 60)})
        customers = customers.assign(spend=rng.gamma(2, 10, 60), visits=rng.poisson(9, 60))
        customers.to_csv("customers.csv", index=False)
        customers[:5].drop(columns=["age", "size"]).to_csv("partial.csv", index=False)
        for command in filter(is_setup_command, COMMANDS):
            run_command(command)
        Path("my.yaml").write_text("world: my-shop\nrecommenders: [none, popular]\n")
        Path("shop.yaml").write_text("world: my-shop\nrecommenders: [none, popular, als]\n")
        for block in YAML_BLOCKS:
            if match := re.match(r"# (\w+\.yaml)\n", block):
                Path(match[1]).write_text(block)
        for file_name, source in SOURCE_BY_FILE_NAME.items():
            Path(file_name).write_text(downscale_example(source))
            namespace = runpy.run_path(file_name, run_name="__main__")
            file_name_by_class |= {
                name: file_name for name, value in namespace.items() if is_example_class(value)
            }
    return input_directory, file_name_by_class


@pytest.fixture
def example_classes(example_inputs, tmp_path, monkeypatch):
    """Change to a copy of the input directory, and yield a mapping from class name to example class.

    `load_scenario` is patched to validate and plan each scenario as written, and then to downscale it.
    """
    input_directory, file_name_by_class = example_inputs
    working_directory = tmp_path / "home"
    shutil.copytree(input_directory, working_directory)
    monkeypatch.chdir(working_directory)
    monkeypatch.syspath_prepend(working_directory)

    def load_downscaled_scenario(source, overrides=()):
        scenario_file = load_scenario(source, overrides)
        make_all_plans(scenario_file)
        scenario = scenario_file.scenario
        period_overrides = {} if scenario.world == "my-shop" else {"days": 2}
        if scenario.shocks:
            period_overrides["start"] = scenario.shocks[0].start or scenario.start
        return scenario_file.apply_overrides(make_downscale_overrides(scenario) | period_overrides)

    for module in (studies, calibration, environments):
        monkeypatch.setattr(module, "load_scenario", load_downscaled_scenario)
    yield {
        class_name: getattr(__import__(Path(file_name).stem), class_name)
        for class_name, file_name in file_name_by_class.items()
    }
    for file_name in file_name_by_class.values():
        sys.modules.pop(Path(file_name).stem, None)


def test_examples_are_collected_and_every_special_case_matches_one():
    assert min(map(len, (PYTHON_BLOCKS, COMMANDS, YAML_BLOCKS))) >= 10 and SOURCE_BY_FILE_NAME
    for substring in (*SKIP_REASON_BY_SUBSTRING, *REQUIRED_KEYS_BY_SUBSTRING):
        assert any(substring in example for example in (*PYTHON_BLOCKS, *COMMANDS, *YAML_BLOCKS)), substring


@parametrize_examples(
    {block: page for block, page in PYTHON_BLOCKS.items() if block not in SOURCE_BY_FILE_NAME.values()}
)
def test_python_example_runs(example, example_classes, scenario):
    namespace = example_classes | {"footfall": footfall, "orders": "orders.csv"}
    run_required_studies(example)
    exec(downscale_example(example), namespace)
    if "excited_ids" in namespace:  # The example of Mesa's data collectors in docs/plugins.md.
        agent_data = namespace["agent_data"]
        assert len(namespace["days"]) == 7 and set(namespace["excited_ids"]) < set(agent_data["id"])
        assert namespace["expected_visits"] == pytest.approx(agent_data.loc[7, "intensity"].sum())
    if "reward" in namespace:
        env = footfall.ShopEnv(scenario, reward=namespace["reward"])
        env.reset(seed=0)
        assert np.isfinite(env.step(1)[1])
        env.close()


def test_example_plugins_pass_conformance_checks_and_run_in_study(
    example_classes, example_inputs, run_study, monkeypatch
):
    monkeypatch.setattr(studies, "load_scenario", load_scenario)
    _, file_name_by_class = example_inputs
    params_by_class = {
        "Cosine": {"model": "cosine.npz", "ids": "ids.npy"},
        "Linear": {"weights": "weights.npy"},
    }

    def get_plugin_configs(base_class):
        return [
            {"kind": f"{file_name_by_class[name]}:{name}", "params": params_by_class.get(name, {})}
            for name, plugin_class in example_classes.items()
            if issubclass(plugin_class, base_class)
        ]

    arms = get_plugin_configs((footfall.Recommender, footfall.Policy))
    for arm in arms:
        assert "Linear" in arm["kind"] or footfall.check_recommender(arm, "my-shop")["passed"].all()
    study = run_study(
        world="my-shop",
        start=None,
        recommenders=["random", *arms],
        measures=get_plugin_configs(footfall.Measure),
        days=5,
    )
    click_comparisons = study.comparisons.query("metric == 'slate_clicks'").set_index("recommender")
    assert click_comparisons.loc["Cosine", "relative"] > 0.5
    for shopper, appeal_component in zip(
        get_plugin_configs(footfall.Shopper), get_plugin_configs(footfall.ResponsePart), strict=True
    ):
        population = {"size": 30, "shopper": shopper["kind"]}
        study = run_study(
            population=population, response_part=appeal_component, recommenders=["popular"], days=2
        )
        assert study.metrics.query("metric == 'impressions'")["value"].sum() > 0


@parametrize_examples(
    {
        downscale_example(command): page
        for command, page in COMMANDS.items()
        if not is_shipped_scenario_command(command) and not is_setup_command(command)
    }
)
def test_command_example_succeeds_and_prints_output(example, example_classes, capsys):
    run_required_studies(example)
    run_command(example)
    assert capsys.readouterr().out


@parametrize_examples(YAML_BLOCKS)
def test_yaml_example_loads_and_plans(example, example_classes):
    example_data = YAML(typ="safe").load(example)
    if isinstance(example_data, list):
        example_data = {"recommenders": example_data}
    is_declared_world = "categories" in example_data or isinstance(example_data.get("funnel"), dict)
    if is_declared_world:
        YAML().dump({"categories": {"food": 4}} | example_data, Path("declared.yaml"))
        assert WorldSource("declared.yaml").log_summary.categories
        return
    base_data = {} if "world" in example_data else load_scenario("default").raw_data
    for substring, required_keys in REQUIRED_KEYS_BY_SUBSTRING.items():
        if substring in example:
            base_data |= required_keys
    inherited_data = {key: value for key, value in base_data.items() if key not in example_data}
    YAML().dump(inherited_data | example_data, Path("example.yaml"))
    scenario_file = load_scenario("example.yaml")
    plan, world_source = make_plan(scenario_file)
    assert make_all_plans(scenario_file)
    # Category names and segment conditions can be validated only against the loaded world.
    assert load_prepared_world(scenario_file, plan, world_source)
