"""All the tasks that the chief keeps in touch with: those that the cluster lists, and the workers that have called."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ps_trainer.cluster.spec import MOST_WORKERS, Address, Cluster, Role
from ps_trainer.errors import BadInput
from ps_trainer.membership.control_channel import Heartbeat, compressed_briefing
from ps_trainer.membership.peer import News, Peer
from ps_trainer.membership.worker_history import WorkerHistory

_TICK_SECONDS = 0.05


class Peers:
    """One thread starts each exchange when it is due. An exchange has a thread only for as long as it takes."""

    def __init__(
        self, cluster: Cluster, history: WorkerHistory | None = None, *, all_are_required: bool = True
    ) -> None:
        self.news, self._history = News(), history or WorkerHistory()
        self._listed, self._failures = len(cluster.roles("worker")), Counter[Role]()
        self._peers = {
            role: Peer(role, cluster.addresses[role], self.news, is_required=all_are_required or role.job == "ps")
            for role in cluster.roles("ps", "worker")
        }
        for index, address in self._history.unlisted().items():
            if self._history.state_of(index) != "absent":
                self._add(index, address)
        self._is_closed = False

    def __iter__(self) -> Iterator[Peer]:
        return iter(list(self._peers.values()))

    def start(self) -> None:
        if self._peers:
            threading.Thread(target=self._keep_in_touch, daemon=True).start()

    def brief(self, values: dict[str, Any]) -> None:
        """Tells each worker, while it prepares, what it cannot find out for itself."""
        self.news.briefing = compressed_briefing(values)
        for peer in self:
            if peer.status and peer.role.job == "worker":  # the time in which it waited is not held against it
                peer.progressed_at = time.monotonic()

    def invite(self, values: dict[str, Any]) -> None:
        """Leaves them where `ps-trainer join` looks."""
        self.news.invitation = compressed_briefing(values)

    def add_callers(self) -> None:
        """A machine that has been here before gets its index again, and so the same share of the corpus."""
        while self.news.callers:
            with suppress(BadInput):
                address = Address.parse(self.news.callers.pop(), "A caller")
                if all(peer.address != address for peer in self):
                    earlier = [index for index, old in self._history.unlisted().items() if old.host == address.host]
                    new = (index for index in range(self._listed, MOST_WORKERS) if not self._history.state_of(index))
                    if (index := next(filter(self._is_free, itertools.chain(earlier, new)), None)) is not None:
                        self._add(index, address)

    def forget(self, peer: Peer) -> None:
        """It calls again if it comes back."""
        self._peers.pop(peer.role, None)

    def has_failed_twice(self, peer: Peer) -> bool:
        """Counts a failure to take it in. One may be another task's fault."""
        self._failures[peer.role] += 1
        return self._failures[peer.role] > 1

    def note_success(self, peer: Peer) -> None:
        del self._failures[peer.role]
        if peer.is_unlisted:
            self._history.note_unlisted(peer.role.index, peer.address)

    def shut_down(self, exit_order: Heartbeat, seconds: float) -> None:
        """Orders every task to exit, and waits at most `seconds` in all for the orders to arrive."""
        self.news.exit_order, deadline = exit_order, time.monotonic() + seconds
        while time.monotonic() < deadline and not all(peer.is_dismissed for peer in self):
            time.sleep(_TICK_SECONDS)
        self._is_closed = True

    def _is_free(self, index: int) -> bool:
        peer = self._peers.get(Role("worker", index))
        return not peer or (peer.is_silent and self._history.state_of(index) == "absent")

    def _add(self, index: int, address: Address) -> None:
        role = Role("worker", index)
        self._peers[role] = Peer(role, address, self.news, is_required=False, is_unlisted=True)

    def _keep_in_touch(self) -> None:
        while not self._is_closed:
            for peer in self:
                peer.exchange_if_due()
            time.sleep(_TICK_SECONDS)
