"""Decorators that compile kernels with numba and cache them on disk."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import IndexDataCacheFile
from numba.extending import register_jitable

_PROJECT_IMPORT_PATTERN = re.compile(rb"^from (renown_\w+)\.([\w.]+) import", re.MULTILINE)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` without allocation: the caller passes in every array.

    This disables reference counting, which would cost more than a filter step. Fast-math stays off,
    because scores must not depend on how the compiler orders a sum.
    """
    return _compile(function, _nrt=False)


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with array allocation enabled. A `kernel` cannot call it."""
    return _compile(function, _nrt=True)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` only as part of the kernels that call it.

    It gets no Python entry point, which would take longer to compile than its body.
    """
    options = {"_nrt": False, "error_model": "numpy", "forceinline": True, "no_cfunc_wrapper": True}
    return cast(Function, register_jitable(**options)(function))


def template[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline `function` at the IR level, so that it can take kernels and still be cached."""
    return cast(Function, numba.njit(inline="always")(function))


def _compile[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    # Numba invalidates its cache only when the kernel's own file changes, which would keep stale
    # callees. The hash is also in the file name: an older index may refer to deleted modules.
    disk_cache = compiled._cache
    source_hash = compute_source_hash(Path(function.__code__.co_filename))
    file_name = f"{disk_cache._impl.filename_base}.{source_hash[:12]}"
    disk_cache._cache_file = IndexDataCacheFile(disk_cache.cache_path, file_name, source_hash)
    return cast(Function, compiled)


@cache
def compute_source_hash(path: Path) -> str:
    """Return a hash of the file at `path` and of the Renown modules that it imports from."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for package, module in _PROJECT_IMPORT_PATTERN.findall(source):
        imported = sys.modules.get(f"{package.decode()}.{module.decode()}")
        if imported and imported.__file__:
            digest.update(compute_source_hash(Path(imported.__file__)).encode())
    return digest.hexdigest()
