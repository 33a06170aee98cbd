"""A command's words as its handler would get them."""

from ps_trainer.cli.commands import PROGRAM
from scripts.update_docs import commands

COMMANDS = dict(commands(PROGRAM))


def parse(words, command="train"):
    return COMMANDS[command].make_context(f"ps-trainer {command}", list(words)).obj
