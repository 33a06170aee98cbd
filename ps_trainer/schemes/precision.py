"""Choosing a worker's devices and precision, and scaling the loss for float16."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import Precision, Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.schemes.base import Hardware, Workforce
from ps_trainer.schemes.timing import step_seconds
from ps_trainer.tasks.base import Task

_TENSOR_CORES_FROM = (7, 0)
_WORTHWHILE_SPEEDUP = 1.15


def find_hardware(settings: Settings, task: Task, corpus: Corpus) -> Hardware:
    gpus = tf.config.get_visible_devices("GPU")
    if settings.precision != "auto":
        precision = settings.precision
    elif gpus:
        capabilities = [tf.config.experimental.get_device_details(gpu).get("compute_capability", ()) for gpu in gpus]
        precision = "float16" if min(capabilities) >= _TENSOR_CORES_FROM else "float32"
    else:
        precision = faster_on_cpu(task, corpus) if cpu_has_bfloat16() else "float32"
    return Hardware(kind="GPU" if gpus else "CPU", devices=len(gpus) or settings.cpu_devices, precision=precision)


def cpu_has_bfloat16(cpu_info: Path = Path("/proc/cpuinfo")) -> bool:
    """Without such instructions bfloat16 is emulated, and not worth timing."""
    return cpu_info.exists() and bool(re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", cpu_info.read_text()))


def faster_on_cpu(task: Task, corpus: Corpus) -> Precision:
    def seconds(precision: Precision) -> float:
        return step_seconds(task, corpus, Hardware(kind="CPU", devices=1, precision=precision))

    return "bfloat16" if seconds("float32") > _WORTHWHILE_SPEEDUP * seconds("bfloat16") else "float32"


class LossScale:
    """Keeps float16 gradients from vanishing: halved by an overflow, and doubled over 1,000 steps without one.

    Its logarithm is stored, so that workers change it by additions, which do not overwrite each other.
    """

    _NAME = "log2_loss_scale"
    _START = 7.0

    def __init__(self, workforce: Workforce, optimiser: Arrays) -> None:
        needed = workforce.hardware.precision == "float16"
        self._log2 = workforce.variable(np.float32(optimiser.get(self._NAME, self._START)), 0) if needed else None

    def value(self) -> tf.Tensor | float:
        return 1.0 if self._log2 is None else 2.0 ** self._log2.read_value()

    def update(self, finite: tf.Tensor) -> None:
        if self._log2 is not None:
            self._log2.assign_add(tf.where(finite, 0.001, -1.0), read_value=False)

    def state(self) -> Arrays:
        return {} if self._log2 is None else {self._NAME: np.asarray(self._log2.numpy())}
