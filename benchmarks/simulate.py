"""Tries the local scheme's rules quickly: its own rounds, with workers that follow one another in one process.

    python benchmarks/simulate.py mboshi 6 n_hidden=80 n_layers=4 epochs=12 local_steps=16

The settings are on top of the general recipe's, with no --auto_size. One worker is a plain single process. For the
sync control, give one worker W times the batch. Edit ps_trainer/schemes/local/tuning.py to try another rule.
"""

import argparse
import os
import threading
import time
from typing import Any

from ps_trainer.tf_setup import start_tensorflow

start_tensorflow()

import harness
import tensorflow as tf
import yaml

from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.config.settings import Settings
from ps_trainer.engine.backend import SingleProcessBackend
from ps_trainer.engine.feed import Feed
from ps_trainer.engine.shares import Shares
from ps_trainer.engine.step import Stepper
from ps_trainer.schemes.asynchronous import Async
from ps_trainer.schemes.local.scheme import Local
from ps_trainer.schemes.local.turns import TAKEN, Turns
from ps_trainer.tasks.base import initial_weights
from ps_trainer.tasks.registry import create_task, resolve_options
from ps_trainer.telemetry.scores import describe_scores


class Simulated(Local):
    """Before each worker's closure, its own variables are put back. The workers are all equally fast."""

    def __init__(self, stepper: Stepper, start: Snapshot) -> None:
        self._lock, self._put_away = threading.Lock(), {}
        Turns.rank_of_anothers = TAKEN  # or the first worker would take all the turns
        super().__init__(stepper, start)
        self._run, stepper.backend.run = stepper.backend.run, self._as_its_worker
        graph = self._closure.graph.as_graph_def()
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        found = {node.attr["shared_name"].s: node.attr for node in nodes if node.op == "VarHandleOp"}
        found = {name: each for name, each in found.items() if name.decode().startswith(self._name)}
        self._variables = [
            (tf.raw_ops.VarHandleOp(dtype=dtype, shape=tf.TensorShape(each["shape"].shape), shared_name=name), dtype)
            for name, each in found.items()
            for dtype in [tf.as_dtype(each["dtype"].type)]
        ]

    def _as_its_worker(self, closure: Any, *arguments: Any) -> Any:
        slot = arguments[0][1]
        with self._lock:
            for place, (handle, _) in enumerate(self._variables):
                if slot in self._put_away:
                    tf.raw_ops.AssignVariableOp(resource=handle, value=self._put_away[slot][place])
                else:
                    tf.raw_ops.DestroyResourceOp(resource=handle)
            result = self._run(closure, *arguments)
            self._put_away[slot] = [
                tf.raw_ops.ReadVariableOp(resource=each, dtype=kind) for each, kind in self._variables
            ]
            return result


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("corpus")
parser.add_argument("workers", type=int)
parser.add_argument("settings", nargs="*", metavar="NAME=VALUE")
arguments = parser.parse_args()

values = yaml.safe_load((harness.RECIPES / "general.yaml").read_text())
del values["format_version"], values["auto_size"]
values |= {f"{split}_files": [harness.corpus(arguments.corpus) / f"{split}.csv"] for split in ("train", "dev")}
values |= {"cache_dir": harness.RUNS / "cache", **dict(each.split("=", 1) for each in arguments.settings)}
settings = resolve_options(Settings(**values))
task = create_task(settings)
train, dev = (task.corpus(split, quiet=True) for split in ("train", "dev"))
batches, weights = len(task.plan(train, 0)), initial_weights(task.weight_specs, settings.random_seed)
Feed(task, train, worker=0, ahead=2)
backend = SingleProcessBackend(Hardware(kind="CPU", devices=1, precision="float32"))
backend.workers, backend.parameter_servers = arguments.workers, int(arguments.workers > 1)
stepper = Stepper(settings, task, backend, batches, {}, weights=weights, shares=Shares(task, train, arguments.workers))
scheme = (Simulated if arguments.workers > 1 else Async)(stepper, Snapshot(weights, {}, Progress()))

began, at_once = time.process_time(), settings.epochs if arguments.workers > 1 else 1
for epoch in range(0, settings.epochs, at_once):
    scheme.train(epoch, range(at_once * batches), lambda: False, lambda _: None)
seconds = time.process_time() - began
scores = task.evaluate(scheme.weights(), dev, settings.dev_batch_size).scores
print(f"Dev {describe_scores(scores)}, after {seconds:.0f} s of CPU for all the workers", flush=True)
os._exit(0)  # the feed may still be reading ahead
