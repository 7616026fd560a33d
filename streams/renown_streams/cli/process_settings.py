"""Process-wide settings for large batches. Only the command line applies them."""

import atexit
import ctypes
import gc
import platform

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_TRIM_THRESHOLD_BYTES = 1024 * 1024 * 1024


def tune_process() -> None:
    """Configure the garbage collector and glibc's allocator for throughput."""
    # Frequent collections would rescan Numba's long-lived objects and each batch's records.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # Retain freed memory. Otherwise each batch's arrays are unmapped, and fault in again.
        set_option = ctypes.CDLL(None).mallopt
        set_option(_ARENA_MAX, 1)
        set_option(_MMAP_MAX, 0)
        set_option(_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
