"""Taking a worker into a cluster that is training, in a thread of its own, so that the others go on."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ps_trainer.cluster.spec import Address
from ps_trainer.membership.control_channel import PeerStatus
from ps_trainer.membership.peer import Peer
from ps_trainer.processes import in_background

_CONNECTING_SECONDS = 60.0
_SLOW_LINK_BYTES_A_SECOND = 10**7


class Roster(NamedTuple):
    """What training does with a worker, by its index, in this order."""

    connect: Callable[[int, Address], None]
    rehearse: Callable[[int], None]
    start: Callable[[int], None]
    dismiss: Callable[[int], None]
    rehearsal_bytes: int  # that a worker may have to fetch


class Arrival:
    def __init__(self, peer: Peer, status: PeerStatus, roster: Roster, timeout: float) -> None:
        self.status, self.roster, self._is_connected = status, roster, False
        self._deadline = time.monotonic() + _CONNECTING_SECONDS
        self._patience = max(timeout, _CONNECTING_SECONDS) + roster.rehearsal_bytes / _SLOW_LINK_BYTES_A_SECOND

        def arrive() -> None:
            roster.connect(peer.role.index, peer.address)
            self._is_connected, self._deadline = True, time.monotonic() + self._patience
            roster.rehearse(peer.role.index)

        self._outcome = in_background(arrive)

    @property
    def is_under_way(self) -> bool:
        return not self._outcome.done() and time.monotonic() < self._deadline

    @property
    def is_stuck(self) -> bool:
        """TensorFlow waits for a task that died while it was connecting, and admits no other meanwhile."""
        return not (self._is_connected or self._outcome.done() or self.is_under_way)

    @property
    def problem(self) -> str | None:
        """Once it is no longer under way."""
        error = self._outcome.exception() if self._outcome.done() else f"No end after {self._patience:.0f} s"
        if not error:
            return None
        return (
            "could not take a trial step. Check that it and every ps can reach each other's ports, and that it has "
            f"enough memory. TensorFlow said: {str(error).strip()[:300]}"
        )
