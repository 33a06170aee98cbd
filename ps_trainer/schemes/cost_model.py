"""The share of ideal speed that each scheme reaches on a cluster. docs/benchmarks.md compares it with real runs.

Ideal is the same workers with no cluster. Steps are each worker's, and take a batch on each of its devices.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ps_trainer.schemes.local import rounds

# Seconds a weight, on one CPU core.
_UPDATE, _ENCODE, _DECODE = 2e-9, 12e-9, 3e-9
_MULTIPLICATION = 4e-11  # seconds, in a matrix product


@dataclass(frozen=True)
class Costs:
    workers: int
    parameter_servers: int
    weights: int
    pull_bytes: int  # a weight, at the workers' precision
    message_bits: float  # a weight, in a local round
    step_seconds: float  # the harmonic mean over the workers
    slowest_seconds: float  # the slowest worker's
    spread: float  # the standard deviation of the batches' times, over their mean
    epoch_steps: float
    bandwidth: float  # bytes a second in each direction, between all the workers and all the ps tasks
    latency: float  # seconds to hand out a closure and hear back
    run_steps: float = math.inf
    epochs_to_validate: float = 1  # local rounds can cross the ends of the others
    orthogonalising: float = 0  # Muon's multiplications in an update
    round_growth: float = 1 / 8  # the share of the steps so far that a local round may take

    def asynchronous(self) -> float:
        """Mean value analysis of workers that queue for each direction of the ps's link."""
        services = [self._seconds(self.pull_bytes), self._seconds(4)]
        alone = self.step_seconds + self.latency + self._update + (self._links - 1) * sum(services)
        queues = [0.0, 0.0]
        for population in range(1, self.workers + 1):
            waits = [service * (1 + queue) for service, queue in zip(services, queues, strict=True)]
            queues = [population * wait / (alone + sum(waits)) for wait in waits]
        return self.step_seconds / max(alone + sum(waits) + self._snapshot, self.workers * self._update)

    def synchronous(self) -> float:
        """The pulls share the link. A push hides behind the slowest batch, unless the pushes fill the link."""
        pushes = max(self._links * self._seconds(4), self.workers * self._seconds(4) - self._straggling)
        on_ps = self._update + self._on_ps(_UPDATE) * self.workers / 2
        waiting = self._straggling + self.workers * self._seconds(self.pull_bytes) + pushes + on_ps + 2 * self.latency
        return self.step_seconds / (self.step_seconds + waiting + self._snapshot)

    def all_reduce(self) -> float:
        """For workers whose own links are each as fast as a ps's."""
        ring = 2 * (self.workers - 1) / self.workers * self._links * self._seconds(4)
        return self.step_seconds / (self.step_seconds + self._straggling + ring + self._links * self._snapshot)

    def local(self, most_steps: int, *, overlap: bool = True) -> float:
        """Once the rounds have grown to their length."""
        stretch = self.epoch_steps * min(self.epochs_to_validate, rounds.epochs_at_once(self.epoch_steps, most_steps))
        count = math.ceil(max(1, int(stretch)) / most_steps)  # of rounds between two snapshots
        steps = stretch / count
        message = self._seconds(self.message_bits / 8)
        hidden = rounds.overlapped_steps(steps) * self.step_seconds if overlap else 0.0
        pull = max(0.0, self.workers * message - hidden)
        push = (pull * (count - 1) + self.workers * message) / count  # the last is not overlapped
        last_batch = self.slowest_seconds * (1 + self.spread**2) * (1 - 1 / self.workers) / 2
        coding = self.weights * (_ENCODE + 2 * _DECODE) + self._on_ps(_ENCODE + (self.workers + 1) * _DECODE)
        waiting = pull + push + self._links * message + last_batch + coding + 2 * self.latency
        waiting += steps * self.orthogonalising * _MULTIPLICATION
        return steps * self.step_seconds / (steps * self.step_seconds + waiting)

    def local_from_the_start(self, most_steps: int, *, overlap: bool = True) -> float:
        """Over the whole run, with the short rounds of its beginning."""
        done, taken = 0, 0.0
        while (
            done < self.run_steps and (steps := rounds.longest_round(done, self.round_growth, most_steps)) < most_steps
        ):
            done, taken = done + steps, taken + steps / self.local(steps, overlap=overlap)
        early = min(1.0, done / self.run_steps)
        return 1 / (early * taken / max(1, done) + (1 - early) / self.local(most_steps, overlap=overlap))

    @property
    def steps_for_a_transfer(self) -> int:
        """That hide the workers' local messages in one direction, with their coding."""
        seconds = self.workers * self._seconds(self.message_bits / 8) + self.weights * _ENCODE + self.latency
        return math.ceil(seconds / self.step_seconds)

    def _seconds(self, bytes_a_weight: float) -> float:
        return bytes_a_weight * self.weights / self.bandwidth

    def _on_ps(self, seconds_a_weight: float) -> float:
        return seconds_a_weight * self.weights / max(1, self.parameter_servers)

    @property
    def _update(self) -> float:
        return self._on_ps(_UPDATE + self.orthogonalising * _MULTIPLICATION / self.weights)

    @property
    def _links(self) -> int:
        """That make up the bandwidth. A transfer on its own has only one."""
        return max(1, min(self.workers, self.parameter_servers))

    @property
    def _snapshot(self) -> float:
        """The weights and the optimiser's state, once an epoch."""
        return self._seconds(12) / self.epoch_steps

    @property
    def _straggling(self) -> float:
        """How much longer than the mean the slowest of an update's batches takes, by Blom's rule for a maximum."""
        deviations = NormalDist().inv_cdf((self.workers - 0.375) / (self.workers + 0.25))
        return max(self.slowest_seconds - self.step_seconds, self.step_seconds * self.spread * deviations)
