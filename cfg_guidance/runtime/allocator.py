"""glibc hands each large tensor's pages back to the system, and faults them in again for the next one."""

import ctypes
import platform

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_MAX, NEVER = -1, -4, -1


def keep_freed_pages() -> None:
    if GLIBC:
        GLIBC.mallopt(M_MMAP_MAX, 0)
        GLIBC.mallopt(M_TRIM_THRESHOLD, NEVER)


def return_freed_pages() -> None:
    if GLIBC:
        GLIBC.malloc_trim(0)
