"""Evaluation of a module-level constant from the module's source code, without importing the module."""

import ast
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def read_constant(module_name: str, constant_name: str, namespace: dict[str, Any]) -> Any:
    """Return the value of the top-level assignment to `constant_name` in one of Footfall's modules.

    No other statement of the module is executed, so the expression may use only the names in `namespace`.
    """
    module_spec = find_spec(module_name)
    if module_spec is None or module_spec.origin is None:
        raise ModuleNotFoundError(f"No module named '{module_name}'.")
    path = Path(module_spec.origin)
    for statement in ast.parse(path.read_bytes(), path).body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=expression)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as expression)
            ) if name == constant_name:
                try:
                    return eval(compile(ast.Expression(expression), path, "eval"), dict(namespace))
                except NameError as error:
                    error.add_note(f"{constant_name} may use only literals and {', '.join(namespace)}.")
                    raise
    raise LookupError(f"{path} has no top-level statement `{constant_name} = ...`.")
