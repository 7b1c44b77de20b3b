"""Keeps a worker's memory level. glibc holds megabytes in each of its pools, and each retry's threads use others."""

import ctypes
import gc

_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)  # only glibc has it


def release() -> None:
    """For the end of an attempt, whose failure's traceback holds all its position and state in a cycle."""
    gc.collect()
    _trim(0)
