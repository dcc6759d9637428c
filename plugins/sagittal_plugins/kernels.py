"""The decorator that compiles numba kernels, and the intrinsics that kernels can call."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from sagittal import require

require("numba", "research", "a memory, a codebook or mf-plp")

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, cache the machine code on disk, and release the GIL while it runs."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # neither the installation nor the user's cache directory is writable
        return cast(Function, numba.njit(nogil=True)(function))


def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access, max_locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, read_access, max_locality, data_cache])
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate_code


def _popcount(_typing: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


popcount = cast(Callable[[Any], Any], intrinsic(_popcount))
"""`popcount(word)` counts the set bits of an integer."""
prefetch = cast(Callable[[Any, Any], None], intrinsic(_prefetch))
"""`prefetch(array, index)` starts loading that element into the cache. An out-of-range `index` is safe."""
count_trailing_zeros = cast(Callable[[Any], Any], numbers.trailing_zeros)
"""`count_trailing_zeros(word)` returns the index of an integer's lowest set bit."""
