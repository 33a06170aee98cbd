import threading
from concurrent.futures import Future
from unittest.mock import Mock

import pytest
import tensorflow as tf

from ps_trainer.cluster.spec import Role
from ps_trainer.errors import StartAgain
from ps_trainer.membership import server
from ps_trainer.membership.control_channel import ControlChannel, Heartbeat, PeerStatus


class Wedging:
    """A channel that answers once, and then blocks past any deadline."""

    def __init__(self):
        self.heartbeats, self.released = [Heartbeat(chief="a", time=1)], threading.Event()

    def post(self, _status):
        pass

    def read_heartbeat(self):
        if not self.heartbeats:
            self.released.wait()
        return self.heartbeats.pop()


def test_a_task_whose_own_server_is_stuck_starts_again(monkeypatch):
    monkeypatch.setattr(server, "_STUCK_SECONDS", 0.5)
    (ready := Future()).set_result(PeerStatus(state="ready"))
    channel = Wedging()
    try:
        with pytest.raises(StartAgain, match="is stuck"):
            server._await_exit_order(Role("worker"), channel, ready, server._Log("chief", None), timeout=100)
    finally:
        channel.released.set()


def test_a_call_that_is_taken_for_a_repeat_is_made_again(monkeypatch):
    repeat = tf.errors.AbortedError(None, None, "The same RunGraph (Worker) request was received twice.")
    session = Mock(run=Mock(side_effect=[repeat, None, repeat, b'{"steps": 7}']))
    monkeypatch.setattr(tf.compat.v1, "Session", lambda *_: session)
    channel = ControlChannel(Role("worker"), "")
    channel.post(PeerStatus())
    assert channel.read_heartbeat().steps == 7


def test_a_passing_error_of_its_own_server_does_not_end_a_task():
    (ready := Future()).set_result(PeerStatus(state="ready"))
    channel = Mock(
        read_heartbeat=Mock(side_effect=[tf.errors.UnavailableError(None, None, ""), Heartbeat(exit_code=0)])
    )
    assert (
        server._await_exit_order(Role("worker"), channel, ready, server._Log("chief", None), timeout=100).exit_code == 0
    )


def test_tasks_of_another_release_are_told_apart_by_their_version():
    own = tf.distribute.Server.create_local_server()
    channel = ControlChannel(Role("localhost"), own.target)
    with tf.Graph().as_default(), tf.compat.v1.Session(own.target) as session:
        variable = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name="ps_trainer_Card")
        session.run(tf.raw_ops.AssignVariableOp(resource=variable, value='{"terms": {"version": "0.2.0"}}'))
        status = channel.read_status()
        assert status.fingerprint == {"version": "0.2.0"}
        channel.post(status)
        assert b'"terms":{"version"' in session.run(tf.raw_ops.ReadVariableOp(resource=variable, dtype=tf.string))
