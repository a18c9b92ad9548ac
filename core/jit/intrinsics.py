"""Low-level operations for kernels: vectorised float32 reductions and CPU cache prefetching."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from footfall.core.jit.decorators import compile_nopython, inline_kernel

# The compiler may reorder the additions of a reduction in order to use SIMD instructions. Reductions are not
# inlined, so every caller gets the same summation order and therefore bit-identical results.
_compile_reduction = compile_nopython(fastmath={"reassoc", "contract"})


@_compile_reduction
def sum_float32(values: Any) -> Any:
    total = numba.float32(0)
    for k in range(len(values)):
        total += values[k]
    return total


@_compile_reduction
def dot(a: Any, b: Any) -> Any:
    total = numba.float32(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@_compile_reduction
def dot3(a: Any, b: Any, c: Any) -> Any:
    """Return the sum of the elementwise product of the vectors `a`, `b` and `c`."""
    total = numba.float32(0)
    for k in range(len(a)):
        total += a[k] * b[k] * c[k]
    return total


@intrinsic  # numba passes the typing context as the first argument.
def _prefetch_address(_: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer_type = ir.IntType(8).as_pointer()
        int32_type = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer_type, int32_type, int32_type, int32_type])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer_type], function_type)
        # The constant arguments select a read access (0), maximum temporal locality (3) and the data cache (1).
        builder.call(
            function,
            [builder.inttoptr(arguments[0], pointer_type), int32_type(0), int32_type(3), int32_type(1)],
        )

    return numba.void(numba.int64), generate_code


@inline_kernel
def prefetch_row(array: Any, row: int) -> None:
    """Start loading `array[row]` into the CPU cache. Without prefetching, memory latency dominates the run time."""
    # A cache line has 64 bytes, so shifting an address by 6 bits gives the index of its cache line.
    start_address = numba.int64(array.ctypes.data) + row * array.strides[0]
    for cache_line in range(start_address >> 6, ((start_address + array.strides[0] - 1) >> 6) + 1):
        _prefetch_address(cache_line << 6)  # type: ignore[call-arg]


@inline_kernel
def prefetch_cache_line(array: Any, row: int) -> None:
    """Start loading the cache line at which `array[row]` begins. Use this for rows that fit in one cache line."""
    _prefetch_address(numba.int64(array.ctypes.data) + row * array.strides[0])  # type: ignore[call-arg]
