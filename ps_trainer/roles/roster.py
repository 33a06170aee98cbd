"""The chief's view of the other tasks: who is ready, who is lost, and telling them all when the run is over."""

import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

import tensorflow as tf

from ps_trainer.cluster.ports import NOTHING_LISTENS, why_unreachable
from ps_trainer.cluster.spec import Cluster, Role
from ps_trainer.errors import BadInput, Failure, exit_code_of
from ps_trainer.processes import stop_request
from ps_trainer.report import console
from ps_trainer.roles.agreement import disagreement
from ps_trainer.roles.mailbox import Beat, Card, Mailbox

LOST_AFTER_SECONDS = 12.0
_BEAT_SECONDS = 1.0
_REMINDER_SECONDS = 10.0
_FAREWELL_SECONDS = 8.0


class Roster:
    def __init__(self, cluster: Cluster | None, on_event: Callable[..., None]) -> None:
        """With no cluster there is nobody to watch."""
        self._on_event = on_event
        self._contacts = [_Contact(cluster, role) for role in cluster.roles("ps", "worker")] if cluster else []
        self._workers = [contact for contact in self._contacts if contact.role.job == "worker"]
        self._terms: dict[str, Any] = {}
        self.lost: set[int] = set()
        self.losses: list[int] = []  # a worker's index for each time that it was lost

    def __enter__(self) -> Self:
        for contact in self._contacts:
            contact.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        verdict = Beat(exit_code=exit_code_of(error), reason=str(error)) if error else Beat(exit_code=0)
        for contact in self._contacts:
            contact.dismiss(verdict)
        deadline = time.monotonic() + _FAREWELL_SECONDS
        for contact in self._contacts:
            contact.join(max(0.0, deadline - time.monotonic()))

    def await_ready(self, terms: dict[str, Any], timeout: float) -> list[Card]:
        """Wait for every task, for as long as each answers and makes progress. Returns the workers' cards."""
        self._terms = terms
        reminded_at = time.monotonic() - _REMINDER_SECONDS / 2
        while awaited := [contact for contact in self._contacts if not contact.is_ready(terms)]:
            stop_request.check()
            if late := [contact for contact in awaited if time.monotonic() - contact.progressed_at > timeout]:
                raise Failure(
                    f"Gave up after {timeout:g} s on {'; '.join(map(str, late))}. "
                    "Start each task, check its address and firewall, or raise --startup_timeout."
                )
            if time.monotonic() - reminded_at > _REMINDER_SECONDS:
                reminded_at = time.monotonic()
                console.say(f"Waiting for {'; '.join(map(str, awaited))}")
            time.sleep(0.1)
        for contact in self._workers:
            self._on_event("worker_joined", task=contact.role.index)
        return [contact.card for contact in self._workers if contact.card]

    def check(self) -> None:
        """Note the workers that went or came back, and fail if training cannot go on."""
        for contact in self._workers:
            index = contact.role.index
            is_ready = contact.is_ready(self._terms)  # which also refuses one that came back with other data
            if contact.is_lost and index not in self.lost:
                self.lost.add(index)
                self.losses.append(index)
                console.warn(f"Lost {contact}")
                self._on_event("worker_lost", task=index)
            elif is_ready and index in self.lost:
                self.lost.remove(index)
                console.say(f"{contact.name} answers again")
                self._on_event("worker_joined", task=index)
        essential = [contact for contact in self._contacts if contact.role.job == "ps" and contact.is_lost]
        if essential := essential or (self._workers if len(self.lost) == len(self._workers) else []):
            raise Failure(
                f"Cannot go on without {'; '.join(map(str, essential))}. Its own log may say why. "
                "Start the run again with the same commands, and it resumes from the last checkpoint."
            )


class _Contact(threading.Thread):
    """Exchanges a beat for a card with one task. A thread each, so that a silent task delays no other."""

    def __init__(self, cluster: Cluster, role: Role) -> None:
        super().__init__(name=cluster.name(role), daemon=True)
        self.role = role
        self.card: Card | None = None
        self.answered_at = self.progressed_at = time.monotonic()
        self._address = cluster.addresses[role]
        self._mailbox: Mailbox | None = None
        self._problem: str | None = "no answer yet"
        self._verdict: Beat | None = None
        self._dismissed = threading.Event()

    def __str__(self) -> str:
        return f"{self.name}: {self._problem or (self.card and self.card.message) or 'preparing'}"

    @property
    def is_lost(self) -> bool:
        # It takes a failed call, because time alone also passes while the chief's own process is suspended.
        return self._problem is not None and time.monotonic() - self.answered_at > LOST_AFTER_SECONDS

    def is_ready(self, terms: dict[str, Any]) -> bool:
        card = self.card
        if card and card.state == "failed" and not stop_request.signal:
            raise (BadInput if card.exit_code == BadInput.exit_code else Failure)(f"{self.name} failed: {card.message}")
        if card and (difference := disagreement(self.name, card.terms, terms)):
            raise BadInput(difference)
        return card is not None and card.state == "ready" and self._problem is None

    def dismiss(self, verdict: Beat) -> None:
        self._verdict = verdict
        self._dismissed.set()

    def run(self) -> None:
        while self._verdict is None:
            self._problem = self._exchange(Beat(time=time.time(), stopping=stop_request.signal is not None))
            starting = self.card is None or self.card.state == "preparing"
            self._dismissed.wait(_BEAT_SECONDS / 4 if starting else _BEAT_SECONDS)
        while (problem := self._exchange(self._verdict)) and self.card and problem != NOTHING_LISTENS:
            time.sleep(_BEAT_SECONDS / 4)  # for as long as the roster waits

    def _exchange(self, beat: Beat) -> str | None:
        """Returns what went wrong."""
        if self._mailbox is None:
            if problem := why_unreachable(self._address, timeout=3.0):
                return problem
            self._mailbox = Mailbox(self.role, f"grpc://{self._address}")
        try:
            self._mailbox.post(beat)
            if beat.exit_code is not None:
                return None
            card = self._mailbox.card()
        except (tf.errors.OpError, ValueError) as error:
            self._mailbox = None
            other_task = isinstance(error, tf.errors.InvalidArgumentError | ValueError)
            return "another task or program is at that address" if other_task else "it does not answer"
        self.answered_at = time.monotonic()
        if card != self.card or card.state == "ready":
            self.card, self.progressed_at = card, self.answered_at
        return None
