"""Tuning of the C allocator. It affects the whole process, so only commands and their workers apply it."""

import ctypes
import platform
from functools import cache

# The parameter numbers of mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3
MALLOC_PARAMETERS = {M_TRIM_THRESHOLD: 512 << 20, M_TOP_PAD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20}  # in bytes


@cache
def tune_allocator() -> None:
    """Make glibc keep freed memory for reuse.

    By default it returns large blocks to the OS at once, and the resulting page faults take about 10% of a forward
    pass on the CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, byte_count in MALLOC_PARAMETERS.items():
            ctypes.CDLL(None).mallopt(parameter, byte_count)
