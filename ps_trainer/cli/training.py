"""`ps-trainer train`."""

import os

from ps_trainer.cli.commands import CommandOptions
from ps_trainer.cli.options import Arguments
from ps_trainer.cluster.discovery import find_membership
from ps_trainer.roles.supervisor import supervise


def train(arguments: Arguments, _options: CommandOptions) -> int:
    settings = arguments.settings()
    return supervise(find_membership(settings, os.environ), settings)
