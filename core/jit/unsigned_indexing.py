"""A numba compiler pipeline for code whose computed indices are never negative.

numba checks every signed index for negative wraparound. These checks take about 20% of the visit kernel's run time.
This pipeline removes them by casting computed indices to unsigned integers.

A constant scalar index is not cast, so `a[-1]` still works. The elements of a tuple index are cast, so `a[row, -1]` is
invalid: write `a[row][-1]` instead.
"""

from typing import Any, cast

from numba import types
from numba.core import compiler, compiler_machinery, ir, untyped_passes
from numba.extending import intrinsic


def _to_unsigned_type(index_type: Any) -> Any:
    """Return the numba type `index_type` with every integer type, also within tuples, replaced by `uintp`."""
    if isinstance(index_type, types.BaseTuple):
        return types.BaseTuple.from_types(
            [_to_unsigned_type(element_type) for element_type in cast(Any, index_type)]
        )
    return types.uintp if isinstance(index_type, types.Integer) else index_type


@intrinsic  # numba passes the typing context as the first argument.
def _cast_to_unsigned(_: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], index, signature.return_type)

    return _to_unsigned_type(index)(index), generate_code


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndexPass(compiler_machinery.FunctionPass):
    """A compiler pass that inserts an unsigned cast before each getitem and setitem with a computed index."""

    _name = "footfall_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            statements = block.body
            block.body = []
            for statement in statements:
                operation = statement.value if isinstance(statement, ir.Assign) else statement
                if isinstance(operation, ir.SetItem) or (
                    isinstance(operation, ir.Expr) and operation.op == "getitem"
                ):
                    location = operation.loc
                    cast_function = block.scope.make_temp(location)
                    unsigned_index = block.scope.make_temp(location)
                    block.append(
                        ir.Assign(
                            ir.Global("_cast_to_unsigned", _cast_to_unsigned, location),
                            cast_function,
                            location,
                        )
                    )
                    block.append(
                        ir.Assign(
                            ir.Expr.call(cast_function, [operation.index], (), location),
                            unsigned_index,
                            location,
                        )
                    )
                    operation.index = unsigned_index
                block.append(statement)
        return True


class UnsignedIndexCompiler(compiler.CompilerBase):
    """numba's default nopython pipeline, extended with `_UnsignedIndexPass`."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_UnsignedIndexPass, untyped_passes.LiteralPropagationSubPipelinePass)
        pipeline.finalize()
        return [pipeline]
