"""Buckets: the units in which trained weights, their gradients and their optimiser state are stored and sent.

A bucket holds tensors of one parameter group. Small tensors share one, and a large tensor has its own. A tensor is
cut only if it is too large for one bucket and its optimiser does not need it whole. Tensors that are needed whole
share a bucket only with others of their shape, as a stack.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.arrays import new_array
from ps_trainer.data.audio import Floats
from ps_trainer.engine.parameters import Parameters
from ps_trainer.tasks.base import ParameterGroup

# Sizes are in weights, of 4 bytes each.
_LARGEST, _SMALLEST_WORTH_STREAMING = 2**24, 2**18
_FROM_ALL_WORKERS = 2**25  # in one bucket from each, so that a ps's memory does not grow with their number
_STREAMED_BUCKETS, _BUCKETS_A_SHARD = 16, 4
_ALIGNMENT = 256  # TensorFlow slices a tensor without a copy only at an aligned place


class Piece(NamedTuple):
    """A range of a flattened tensor."""

    name: str
    start: int
    stop: int


@dataclass(eq=False)
class Bucket:
    number: int
    group: ParameterGroup
    pieces: list[Piece]
    whole_shape: tuple[int, ...] | None = None  # of each tensor, if its optimiser needs them as they are
    shard: int = 0

    @property
    def sizes(self) -> list[int]:
        return [piece.stop - piece.start for piece in self.pieces]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(self.sizes),) if self.whole_shape is None else (len(self.pieces), *self.whole_shape)

    def pack(self, arrays: Mapping[str, Floats], prefix: str = "") -> Floats:
        parts = [arrays[prefix + name].ravel()[start:stop] for name, start, stop in self.pieces]
        return np.concatenate(parts, dtype=np.float32).reshape(self.shape)


class Buckets(list[Bucket]):
    """In the order in which the model lists its tensors, which is taken as the order in which it uses them."""

    def __init__(self, parameters: Parameters, shards: int = 1, senders: int = 0, *, streamed: bool = True) -> None:
        """`senders` are the workers that send them over a network. `streamed` ones travel during each step."""
        self.parameters, total = parameters, parameters.trained_size
        largest = _LARGEST if senders else total
        if senders and streamed:
            largest = min(largest, max(_SMALLEST_WORTH_STREAMING, _FROM_ALL_WORKERS // senders))
        if shards > 1:
            largest = min(largest, math.ceil(total / (_BUCKETS_A_SHARD * shards)))
        shared = min(largest, max(_SMALLEST_WORTH_STREAMING, total // _STREAMED_BUCKETS)) if streamed else largest
        self._fill(shared, largest)
        loads = [0] * shards
        for bucket in sorted(self, key=lambda bucket: -sum(bucket.sizes)):
            bucket.shard = loads.index(min(loads))
            loads[bucket.shard] += sum(bucket.sizes)
        self.shards = 1 + max(bucket.shard for bucket in self)

    def tensors(self, values: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """In a graph: the named tensors, from each bucket's values."""
        parts = defaultdict(list)
        for bucket, value in zip(self, values, strict=True):
            split = tf.split(tf.reshape(value, [-1]), bucket.sizes) if len(bucket.pieces) > 1 else [value]
            for piece, part in zip(bucket.pieces, split, strict=True):
                parts[piece.name].append(part)
        specs = self.parameters.trained
        return {name: tf.reshape(tf.concat(parts[name], 0), spec.shape) for name, spec in specs.items()}

    def unpack(self, values: Iterable[tuple[Bucket, Floats]], prefix: str = "") -> Iterator[tuple[str, Floats]]:
        """Each named tensor, as soon as its last piece has come."""
        for bucket, value in values:
            parts = np.split(value.ravel(), np.cumsum(bucket.sizes)[:-1])
            for (name, start, stop), part in zip(bucket.pieces, parts, strict=True):
                if start == 0:
                    array = new_array(self.parameters.trained[name].shape)
                array.reshape(-1)[start:stop] = part
                if stop == array.size:
                    yield prefix + name, array

    def _fill(self, shared: int, largest: int) -> None:
        """Tensors share a bucket up to the size `shared`."""
        filling: dict[tuple[ParameterGroup, tuple[int, ...] | None], Bucket] = {}
        for name, spec in self.parameters.trained.items():
            group, size = spec.group, math.prod(spec.shape)
            whole_shape = None if self.parameters.optimisers[group].is_elementwise else spec.shape
            if size > shared and whole_shape is None:
                step = _ALIGNMENT * math.ceil(size / math.ceil(size / largest) / _ALIGNMENT)
                for start in range(0, size, step):
                    self.append(Bucket(len(self), group, [Piece(name, start, min(size, start + step))]))
                continue
            bucket = filling.get((group, whole_shape))
            if bucket is None or sum(bucket.sizes) + size > shared:
                bucket = filling[group, whole_shape] = Bucket(len(self), group, [], whole_shape)
                self.append(bucket)
            bucket.pieces.append(Piece(name, 0, size))
