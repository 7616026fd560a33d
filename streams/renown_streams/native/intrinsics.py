"""Memory operations that numba does not offer to kernels. They do not check bounds."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from renown_models.arrays import Bytes


def _get_address(call: tuple[Any, ...], array: int) -> Any:
    """Return the address given by the argument at index `array` and the offset that follows it."""
    context, builder, signature, arguments = call
    data = context.make_array(signature.args[array])(context, builder, arguments[array]).data
    return builder.gep(data, [arguments[array + 1]])


def _define_copy(
    _: Any, target: Any, target_offset: Any, source: Any, offset: Any, length: Any
) -> Any:
    def generate_code(*call: Any) -> None:
        cgutils.raw_memcpy(call[1], _get_address(call, 0), _get_address(call, 2), call[3][4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate_code


def _define_load_int64(_: Any, data: Any, offset: Any) -> Any:
    def generate_code(*call: Any) -> Any:
        builder = call[1]
        pointer = builder.bitcast(_get_address(call, 0), ir.IntType(64).as_pointer())
        return builder.load(pointer, align=1)

    return types.int64(data, types.int64), generate_code


# copy(target, target_offset, source, offset, length)
copy_bytes = cast(Callable[[Bytes, int, Bytes, int, int], None], intrinsic(_define_copy))
# load_int64(data, offset): an unaligned load of eight bytes
load_int64 = cast(Callable[[Bytes, int], int], intrinsic(_define_load_int64))
