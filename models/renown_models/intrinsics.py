"""Unchecked memory access for kernels, where numba's slices and views cost more than the work."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from renown_models.arrays import Floats


def _get_address(call: tuple[Any, ...], offset_argument: int) -> Any:
    """Return a pointer to an element of the call's first argument, an array."""
    context, builder, signature, arguments = call
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[offset_argument]])


def _view_record(_: Any, values: Any, offset: Any, dtype: Any) -> Any:
    def generate(*call: Any) -> Any:
        return call[1].bitcast(_get_address(call, 1), call[0].get_value_type(dtype.dtype))

    return dtype.dtype(values, types.int64, dtype), generate


def _move_floats(_: Any, values: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(*call: Any) -> None:
        cgutils.raw_memmove(call[1], _get_address(call, 1), _get_address(call, 2), call[3][3], 8)

    return types.none(values, types.int64, types.int64, types.int64), generate


# view_record(values, offset, dtype) returns the record that starts at `values[offset]`, in place.
view_record: Callable[[Floats, int, Any], Any] = intrinsic(_view_record)
# move_floats(values, target, source, count) copies within `values`. The ranges may overlap.
move_floats: Callable[[Floats, int, int, int], None] = intrinsic(_move_floats)
