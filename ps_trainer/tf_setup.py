"""What must be set in a process before TensorFlow is imported."""

import ctypes
import gc
import os
import platform
import sys
import tempfile
from collections.abc import Callable

from ps_trainer.processes import usable_cpus

LARGE_MODEL = 2**27  # weights, from which memory is scarcer than time
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_LARGE_BLOCK_BYTES = 2**23
# With these, the work of a frozen or cut-off worker goes to the others.
_KEEPALIVE = (
    "grpc.keepalive_time_ms=2000,grpc.http2.ping_timeout_ms=10000,"
    "grpc.http2.max_pings_without_data=0,grpc.min_reconnect_backoff_ms=2000"
)


def start_tensorflow(
    *, gpus: bool = True, keepalive: bool = False, trains: bool = True, fine_tunes: bool = False
) -> None:
    """Import TensorFlow, tuned and quiet. The user's own variables win over our defaults."""
    if not gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # TensorFlow counts cores and not the quota. A ps or a cluster's chief often shares its host with a worker.
    cpus = usable_cpus()
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cpus if trains else max(1, cpus // 2)))
    # A step hangs with only one such thread, which is what TensorFlow gives one core, and what some sites set.
    asked = os.environ.get("TF_NUM_INTEROP_THREADS", "")
    threads = int(asked) if asked.isdecimal() else 0
    os.environ["TF_NUM_INTEROP_THREADS"] = str(max(2, threads or cpus))
    if fine_tunes and platform.machine() == "x86_64":
        # TensorFlow turns it on only for recent processors. Without it, a wide matrix product can take twice as long.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if keepalive:
        options = [_KEEPALIVE, os.environ.get("TF_GRPC_DEFAULT_OPTIONS")]
        os.environ["TF_GRPC_DEFAULT_OPTIONS"] = ",".join(filter(None, options))
    keep_freed_memory(large_blocks=True)
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        _import_quietly()


def keep_freed_memory(*, large_blocks: bool) -> None:
    """glibc hands each large tensor back to the kernel, and the next step pays a page fault for every 4 kB of it.

    Keeping large blocks can double the memory, because an aligned block does not fit the hole that its like has left.
    """
    if mallopt := _from_glibc("mallopt"):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
        mallopt(_M_MMAP_MAX, 0 if large_blocks else 2**16)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    if malloc_trim := _from_glibc("malloc_trim"):
        malloc_trim(0)


def _from_glibc(function: str) -> Callable[..., int] | None:
    return getattr(ctypes.CDLL(None), function, None) if sys.platform == "linux" else None


def _import_quietly() -> None:
    """The import writes notices to the standard error descriptor before any log level applies."""
    standard_error = os.dup(2)
    with tempfile.TemporaryFile() as notices:
        os.dup2(notices.fileno(), 2)
        gc.disable()  # the import makes a great many objects and next to no garbage
        try:
            import tensorflow as tf
        finally:
            gc.freeze()
            gc.enable()
            os.dup2(standard_error, 2)
            os.close(standard_error)
    tf.get_logger().setLevel("CRITICAL")
