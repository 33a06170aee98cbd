"""How tasks talk outside training: two text variables on each ps and worker, reached through its TensorFlow port."""

from typing import Any, Literal

import tensorflow as tf
from pydantic import BaseModel

from ps_trainer.cluster.spec import Role
from ps_trainer.schemes.base import Hardware

_DEADLINE_MS = 5000


class Card(BaseModel):
    """From a ps or worker to the chief."""

    state: Literal["preparing", "ready", "failed"] = "preparing"
    message: str = ""  # what it is doing, or why it failed
    exit_code: int = 1
    terms: dict[str, Any] = {}  # what must equal the chief's
    hardware: Hardware | None = None
    step_seconds: float | None = None  # timed for --scheme auto


class Beat(BaseModel):
    """From the chief, each second."""

    time: float = 0.0  # only ever compared with the one before, so clocks need not agree
    stopping: bool = False
    exit_code: int | None = None  # set when the run is over
    reason: str = ""


class Mailbox:
    """Calls raise `tf.errors.OpError` when the task does not answer in time."""

    def __init__(self, role: Role, target: str) -> None:
        graph = tf.Graph()
        self._reads, self._writes = {}, {}
        with graph.as_default(), tf.device(f"/job:{role.job}/task:{role.index}/device:CPU:0"):
            self._text = tf.compat.v1.placeholder(tf.string, [])
            for kind in (Card, Beat):
                slot = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name=f"ps_trainer_{kind.__name__}")
                self._reads[kind] = tf.raw_ops.ReadVariableOp(resource=slot, dtype=tf.string)
                self._writes[kind] = tf.raw_ops.AssignVariableOp(resource=slot, value=self._text)
        config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=_DEADLINE_MS)
        self._session = tf.compat.v1.Session(target, graph, config)

    def post(self, message: Card | Beat) -> None:
        self._session.run(self._writes[type(message)], {self._text: message.model_dump_json()})

    def card(self) -> Card:
        return Card.model_validate_json(self._read(Card))

    def beat(self) -> Beat:
        return Beat.model_validate_json(self._read(Beat))

    def _read(self, kind: type[Card] | type[Beat]) -> bytes:
        try:
            return bytes(self._session.run(self._reads[kind]))
        except (tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
            return b"{}"  # nothing has been posted yet
