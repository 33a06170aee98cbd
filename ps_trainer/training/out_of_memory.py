"""Recognising that memory ran out, and saying what to change."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ps_trainer.cluster.spec import Role
from ps_trainer.config.settings import Settings
from ps_trainer.errors import Failure

_DEVICE = re.compile(r"/job:(chief|ps|worker)/replica:0/task:(\d+)")
_TENSORFLOW_OOM = re.compile(
    r"OOM when allocating|[Oo]ut of memory|[Ff]ailed to allocate|bad_alloc|STATUS_ALLOC_FAILED"
    r"|Dst tensor is not initialized"
)
_CUDNN_FAILED = re.compile(r"Failed to call \w*Rnn\w+")  # it does not say why


@contextmanager
def explaining_out_of_memory(
    role: Role | None, settings: Settings, setting: str = "train_batch_size"
) -> Iterator[None]:
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        text = str(error)
        certain = isinstance(error, MemoryError) or _TENSORFLOW_OOM.search(text)
        found = _TENSORFLOW_OOM.search(text) or _CUDNN_FAILED.search(text)
        if not (certain or found):
            raise
        # An error from another task names that task's device, most exactly right after the cause.
        if role and found and (device := _DEVICE.search(text, found.start()) or _DEVICE.search(text)):
            role = Role(device[1], int(device[2]))
        doubt = "" if certain else "cuDNN's LSTM failed, and the usual cause is this: "
        raise Failure(doubt + out_of_memory(role, settings, setting)) from None


def out_of_memory(role: Role | None, settings: Settings, setting: str = "train_batch_size") -> str:
    who = "This process" if role is None else "The chief" if role.job == "chief" else str(role).capitalize()
    size = getattr(settings, setting)
    smaller_model = f"an --n_hidden below {settings.n_hidden}"
    if settings.pretrained:
        smaller_model = (
            "--tune lora or more --frozen_layers" if role and role.job == "ps" else "--recompute or --tune lora"
        )
    if role and role.job == "ps":
        return f"{who} ran out of memory. Add a ps to share the weights, or try {smaller_model}."
    if size == 1:
        return f"{who} ran out of memory with --{setting} 1. Try shorter clips, or {smaller_model}."
    return (
        f"{who} ran out of memory with --{setting} {size}. Try --{setting} {size // 2}; "
        f"if that is not enough, shorter clips or {smaller_model}."
    )


def kernel_memory_kills() -> int:
    """How many processes Linux has killed for memory since it started, those under a container's limit included."""
    with suppress(OSError):
        if count := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(count[1])
    return 0
