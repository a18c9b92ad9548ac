"""The decorators that compile kernels with numba.

Kernels never allocate: callers pass in the output and scratch arrays. This lets numba omit reference counting,
which would otherwise cost more than the computation when named tuples of arrays are passed between functions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

from footfall.core.filesystem import get_cache_directory
from footfall.core.jit.unsigned_indexing import UnsignedIndexCompiler
from footfall.core.source_hash import hash_modules

compile_nopython: Any = partial(
    numba.njit, _nrt=False, no_cfunc_wrapper=True, error_model="numpy", nogil=True
)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a kernel that Python can call, and cache the machine code on disk."""
    config: Any = numba.config
    # numba's cache key covers only the kernel's source file, not the functions and constants that the file imports. The
    # directory name therefore includes a hash of the module and its imports.
    cache_directory = get_cache_directory() / "kernels" / hash_modules(function.__module__)
    previous_cache_directory = config.CACHE_DIR
    config.CACHE_DIR = str(cache_directory)
    try:
        return compile_nopython(cache=True, fastmath=False)(function)
    finally:
        config.CACHE_DIR = previous_cache_directory


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for inlining into other kernels.

    The result cannot be called from Python; omitting the Python wrapper halves the compile time. Indices that
    `function` computes must not be negative; see unsigned_indexing.py.
    """
    options = {"forceinline": True, "fastmath": False, "no_cpython_wrapper": True}
    return compile_nopython(**options, pipeline_class=UnsignedIndexCompiler)(function)
