"""How the chief talks to a ps or worker outside training.

Each of those tasks holds string variables, reached through its TensorFlow port. It posts its status in one, and the
chief posts heartbeats in another. In a third, the chief briefs a worker once on what only it can know, and leaves
its invitation on the first ps. A worker that wants to join leaves its address in a table there.
"""

import json
import secrets
import zlib
from contextlib import suppress
from typing import Any, Literal

import tensorflow as tf
from pydantic import BaseModel, ConfigDict, Field

from ps_trainer.cluster.hardware import Hardware
from ps_trainer.cluster.spec import Address, Role
from ps_trainer.errors import StartAgain
from ps_trainer.telemetry.cpu_load import Load

THIS_PROCESS = secrets.token_hex(8)  # each role's process imports this module for itself
_DEADLINE_MS = 4000
_BRIEFING, _CALLERS = "ps_trainer_Briefing", "ps_trainer_Callers"


class PeerStatus(BaseModel):
    """What a ps or worker tells the chief."""

    model_config = ConfigDict(populate_by_name=True)

    process: str = ""  # a random name, which changes when the task restarts
    chief: str | None = None  # the process of the chief that it serves
    orphaned: bool = False  # that chief has gone silent, so another may take over
    state: Literal["preparing", "ready", "failed"] = "preparing"
    message: str = ""  # what it is doing, or why it failed
    exit_code: int = 1
    fingerprint: dict[str, Any] = Field({}, alias="terms")  # it must match the chief's
    hardware: Hardware | None = None
    step_seconds: float | None = None  # timed for --scheme auto
    multiplications_a_second: float | None = None  # timed instead, for --auto_size
    load: Load | None = None  # only a ps reports it
    is_leaving: bool = False  # an unlisted worker that has had a stop signal
    rows_left_out: dict[int, str] = {}  # a few of those that it found on first use, after the `rows_heard`
    rows_heard: int = 0
    findings: list[dict[str, str]] = []  # for the doctor


class Heartbeat(BaseModel):
    """What the chief tells a ps or worker each second. One with an exit code is an order to exit."""

    chief: str | None = None  # the chief's process
    time: float = 0.0  # it is only compared with the one before, so clocks need not agree
    stopping: bool = False  # the chief has had a stop signal, and is saving a checkpoint
    steps: int = 0  # the run's total
    task: int = 0  # the receiver's index, which an unlisted worker learns here
    rows_heard: int = 0  # of its `rows_left_out`
    exit_code: int | None = None
    reason: str = ""

    @property
    def asks_for_restart(self) -> bool:
        return self.exit_code == StartAgain.PLANNED


# These names and the key "terms" are the same in every release, so that tasks of two releases can report the mismatch.
_VARIABLES = {PeerStatus: "ps_trainer_Card", Heartbeat: "ps_trainer_Beat"}


class ControlChannel:
    """Calls raise `tf.errors.OpError` when the task does not answer in time."""

    def __init__(self, role: Role, target: str) -> None:
        graph, task = tf.Graph(), f"/job:{role.job}/task:{role.index}"
        self._reads: dict[object, Any] = {}
        self._writes: dict[object, Any] = {}
        with graph.as_default(), tf.device(f"{task}/device:CPU:0"):
            self._text = tf.compat.v1.placeholder(tf.string, [])
            for kind, name in (*_VARIABLES.items(), (_BRIEFING, _BRIEFING)):
                slot = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name=name)
                self._reads[kind] = tf.raw_ops.ReadVariableOp(resource=slot, dtype=tf.string)
                self._writes[kind] = tf.raw_ops.AssignVariableOp(resource=slot, value=self._text)
            callers = tf.raw_ops.MutableHashTableV2(key_dtype=tf.string, value_dtype=tf.int32, shared_name=_CALLERS)
            self._call = tf.raw_ops.LookupTableInsertV2(table_handle=callers, keys=self._text[None], values=[0])
            addresses, _ = tf.raw_ops.LookupTableExportV2(table_handle=callers, Tkeys=tf.string, Tvalues=tf.int32)
            self._answer = addresses, tf.raw_ops.LookupTableRemoveV2(table_handle=callers, keys=addresses)
        # Without the filter, a server that knows of other tasks would wait for them all.
        config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=_DEADLINE_MS, device_filters=[task])
        self._session = tf.compat.v1.Session(target, graph, config)

    def post(self, message: PeerStatus | Heartbeat) -> None:
        self._run(self._writes[type(message)], {self._text: message.model_dump_json(by_alias=True)})

    def read_status(self) -> PeerStatus:
        return PeerStatus.model_validate_json(self._read(PeerStatus))

    def read_heartbeat(self) -> Heartbeat:
        return Heartbeat.model_validate_json(self._read(Heartbeat))

    def post_briefing(self, compressed: bytes) -> None:
        self._run(self._writes[_BRIEFING], {self._text: compressed})

    def read_briefing(self) -> dict[str, Any] | None:
        content = self._read(_BRIEFING, absent=b"")
        return json.loads(zlib.decompress(content)) if content else None

    def leave_address(self, address: Address) -> None:
        self._run(self._call, {self._text: str(address)})

    def take_addresses(self) -> list[str]:
        return [address.decode(errors="replace") for address in self._run(self._answer)[0]]

    def close(self) -> None:
        self._session.close()

    def _read(self, kind: object, absent: bytes = b"{}") -> bytes:
        try:
            return bytes(self._run(self._reads[kind]))
        except (tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
            return absent  # nothing has been posted yet

    def _run(self, operation: Any, values: dict[Any, str | bytes] | None = None) -> Any:
        """Tries twice, because TensorFlow refuses a call whose random id happens to repeat a recent one."""
        with suppress(tf.errors.AbortedError):
            return self._session.run(operation, values)
        return self._session.run(operation, values)


def compressed_briefing(values: dict[str, Any]) -> bytes:
    return zlib.compress(json.dumps(values).encode())
