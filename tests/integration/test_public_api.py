"""Tests of signature introspection for the names that `footfall` exports, and for plug-ins."""

import inspect

import pytest

import footfall


@pytest.mark.parametrize("name", [*footfall.__all__, "ShopEnv", "ShopVectorEnv"])
def test_signatures_can_be_inspected(name):
    """`help` and notebooks evaluate annotations, which fails for a name imported only under TYPE_CHECKING."""
    exported = getattr(footfall, name)
    assert exported.__name__ == name
    members = vars(exported).values() if inspect.isclass(exported) else [exported]
    for member in members:
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function):
            inspect.signature(function)


def test_plugin_annotations_may_use_undefined_names(scenario, tmp_path):
    (tmp_path / "annotated.py").write_text(
        "import footfall\n"
        "class Annotated(footfall.Measure):\n"
        "    def __init__(self, value: NotImported):\n"
        "        self.value = value\n"
        "    def measure(self, day):\n"
        "        return {'constant': self.value}\n"
    )
    measure = {"kind": f"{tmp_path / 'annotated.py'}:Annotated", "params": {"value": 3}}
    study = footfall.run(
        scenario | {"recommenders": ["none"], "measures": [measure]}, tmp_path / "study", jobs=1
    )
    assert set(study.metrics.query("metric == 'constant'")["value"]) == {3}
