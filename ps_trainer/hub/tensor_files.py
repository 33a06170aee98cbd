"""Reading the tensors of a safetensors file, or of PyTorch's zip with a pickle, one at a time."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

from ps_trainer.errors import BadInput

_STORAGES = {"Float": "<f4", "Half": "<f2", "BFloat16": ml_dtypes.bfloat16, "Double": "<f8", "Long": "<i8"}


def tensors_in(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    try:
        yield from _from_safetensors(path) if path.suffix == ".safetensors" else _from_pickle(path)
    except (BadInput, MemoryError):
        raise
    except Exception as error:  # each damaged part has an error of its own
        raise BadInput(
            f"{path} is damaged, cut short, or in PyTorch's format from before 1.6. Download it again, "
            "with `git lfs pull` if it is from a clone, or save it as safetensors."
        ) from error


def _from_safetensors(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    with safetensors.safe_open(path, "numpy") as file:
        yield from ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118 (it is no dict)


class _Tensor(NamedTuple):
    storage: tuple[str, np.dtype[Any]]  # its name in the zip, and its type
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]


class _OnlyTensors(pickle.Unpickler):
    """A pickle can call any function. This one gets only stand-ins that note where a tensor is."""

    path: Path

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _Tensor(storage, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if (kind := name.removesuffix("Storage")) in _STORAGES:
                return kind
        raise BadInput(
            f"{self.path} asks to run {f'{module}.{name}'[:80]!r}, and ps-trainer never runs a model's code. "
            "If you trust the file, save it as safetensors."
        )

    def persistent_load(self, storage: Any) -> tuple[str, np.dtype[Any]]:
        _, kind, key, *_ = storage
        return key, np.dtype(_STORAGES[kind])


def _from_pickle(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    with zipfile.ZipFile(path) as archive:
        (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        unpickler = _OnlyTensors(archive.open(index))
        unpickler.path = path
        for name, ((key, dtype), offset, shape, strides) in unpickler.load().items():
            content, size = archive.read(f"{index.removesuffix('.pkl')}/{key}"), dtype.itemsize
            # NumPy refuses a view that reaches outside its buffer.
            yield name, np.ndarray(shape, dtype, content, offset * size, [stride * size for stride in strides])
