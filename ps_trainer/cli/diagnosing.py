"""`ps-trainer doctor`."""

import json
import os
import sys
from dataclasses import replace

from ps_trainer.cli.commands import CommandOptions
from ps_trainer.cli.options import Arguments
from ps_trainer.cluster.discovery import find_membership
from ps_trainer.doctor import host, network, visit
from ps_trainer.doctor.findings import Diagnosis
from ps_trainer.launch.by_hand import by_hand_commands
from ps_trainer.launch.command import listing
from ps_trainer.launch.topology import SeveralHosts, read_topology
from ps_trainer.report import console

_TIMEOUT_SECONDS = 30  # unless the flag is given: nobody waits five minutes for a diagnosis


def doctor(arguments: Arguments, options: CommandOptions) -> int:
    console.reserve_output_for_data()
    settings = replace(arguments, flags={"startup_timeout": str(_TIMEOUT_SECONDS), **arguments.flags}).settings()
    named = arguments.positional[0] if arguments.positional else None
    cluster, roles = (None, []) if named else find_membership(settings, os.environ)
    topology = read_topology(named).for_scheme(settings.scheme)

    diagnosis = Diagnosis()
    diagnosis.add(visit.THIS_HOST, host.installation())
    if isinstance(topology, SeveralHosts):
        diagnosis.add(visit.THIS_HOST, *map(network.name, dict.fromkeys(topology.hosts)))
        commands = by_hand_commands(topology, ["doctor", *arguments.for_train()], chief_gpu=False)
        console.say(f"# For the other checks, run these together, each on its host.\n{listing(commands)}")
    elif cluster and not diagnosis.failures:
        visit.as_tasks(cluster, {role: {} for role in roles}, settings, diagnosis)
    elif not diagnosis.failures:
        visit.on_this_host(topology, settings, diagnosis)
    console.write(sys.stdout, json.dumps(diagnosis.as_json()) if options.as_json else str(diagnosis))
    return int(bool(diagnosis.failures))
