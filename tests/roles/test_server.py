import threading
from concurrent.futures import Future

import pytest

from ps_trainer.cluster.spec import Role
from ps_trainer.errors import StartAgain
from ps_trainer.roles import server
from ps_trainer.roles.mailbox import Beat, Card


class Wedging:
    """A mailbox that answers once, and then blocks past any deadline."""

    def __init__(self):
        self.beats, self.released = [Beat(chief="a", time=1)], threading.Event()

    def post(self, _card):
        if not self.beats:
            self.released.wait()

    def beat(self):
        return self.beats.pop()


def test_a_task_whose_own_server_is_stuck_starts_again(monkeypatch):
    monkeypatch.setattr(server, "_STUCK_SECONDS", 0.5)
    (ready := Future()).set_result(Card(state="ready"))
    mailbox = Wedging()
    try:
        with pytest.raises(StartAgain, match="is stuck"):
            server._await_verdict(Role("worker"), mailbox, ready, server._Log("chief", None), timeout=100)
    finally:
        mailbox.released.set()
