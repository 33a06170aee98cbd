"""The click command that parses words into `Arguments`, and runs its handler on them."""

import pkgutil
import re
import sys
from collections.abc import Iterable
from itertools import pairwise
from urllib.parse import unquote

import click

from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import CommandOptions
from ps_trainer.cli.options import build_option
from ps_trainer.compat.command_line import Translation
from ps_trainer.config import shipped, typography
from ps_trainer.config.settings import GROUPS, Settings
from ps_trainer.config.sources import refuse_pasted_value, validate
from ps_trainer.errors import BadInput
from ps_trainer.launch.command import QUOTED
from ps_trainer.terminal import console


class Command(click.Command):
    allow_extra_args = True  # they get a message of ours

    def __init__(
        self,
        name: str,
        handler: str,
        summary: str,
        options: Iterable[str] = (),
        argument: click.Argument | None = None,
        required: str = "",
        own: type[CommandOptions] = CommandOptions,
    ) -> None:
        """The handler, in ps_trainer.cli, may return an exit code. It is imported late, so that --help is quick.

        It takes all the flags that its `own` schema adds.
        """
        self._handler, self._argument, self._own = handler, argument, own
        self.added = {name: field for name, field in own.by_flag().items() if name not in CommandOptions.by_flag()}
        self.fields = self.added | {name: own.by_flag().get(name) or Settings.model_fields[name] for name in options}
        super().__init__(
            name,
            params=[*(build_option(*each) for each in self.fields.items()), *([argument] if argument else [])],
            help=summary,
            short_help=summary.partition("\n")[0],
            options_metavar=f"{required} [OPTIONS]".strip(),
            epilog="Hyphens may stand for underscores in a flag's name." if self.fields else None,
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # for completion
            return super().parse_args(ctx, args)
        if "--help" in args:  # whatever mistakes stand beside it
            console.output(ctx.get_help())
            ctx.exit()
        self._refuse_missing_values(args := list(map(_unquoted, args)))
        translation = Translation(args, self.fields, ctx.command_path)
        try:
            super().parse_args(ctx, translation.words)
        except click.NoSuchOption as error:
            raise translation.refusal(error.option_name) from None
        except click.BadArgumentUsage as error:  # which does not say of which command
            ctx.fail(error.message)
        positional, flags = self._positional(ctx), translation.flags(self._typed_flags(ctx))
        options = {name: flags.pop(name) for name in self._own.by_flag() if name in flags}
        options.pop("config", None)
        configs = [shipped.find("recipe", name) for name in ctx.params.get("config", ())]
        ctx.obj = Arguments(positional, validate(self._own, options), configs, flags, translation.notes)
        return []

    def invoke(self, ctx: click.Context) -> int:
        for note in dict.fromkeys(ctx.obj.notes):
            console.write(sys.stderr, f"Note: {note}")
        return int(pkgutil.resolve_name(f"ps_trainer.cli.{self._handler}")(ctx.obj) or 0)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """A section for each group of the schema."""
        records = {option.name: option.get_help_record(ctx) for option in self.params if option.name in self.fields}
        sections = {"Options": self._own.by_flag()} | {str(group.__doc__): group.model_fields for group in GROUPS}
        for title, names in sections.items():
            if rows := [record for name in names if (record := records.pop(name, None))]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _refuse_missing_values(self, words: list[str]) -> None:
        """click would take the next flag as the value, and an empty shell variable would become a folder's name."""
        for word, following in pairwise([*words, "--"]):
            field = self.fields.get(word.lstrip("-").replace("-", "_")) if word.startswith("-") else None
            if field and field.annotation is not bool and re.match("--|-[A-Za-z]", following):
                raise BadInput(f"{word} needs a value after it.")

    def _positional(self, ctx: click.Context) -> list[str]:
        value = ctx.params[self._argument.name] if self._argument else None
        words = [value] if isinstance(value, str) else list(value or ())
        for word in (*words, *ctx.args):
            typography.refuse_pasted(word)
        if ctx.args:
            raise BadInput(
                f"Unexpected argument {ctx.args[0]!r} (join a list with commas)."
                + (typography.advice(" ".join(ctx.args)) or f" See `{ctx.command_path} --help`.")
            )
        return words

    def _typed_flags(self, ctx: click.Context) -> dict[str, str]:
        flags: dict[str, str] = {}
        for name, given in ctx.params.items():
            if name in self.fields and ctx.get_parameter_source(name) is click.ParameterSource.COMMANDLINE:
                for value in given if isinstance(given, tuple) else [given]:
                    text = str(value).lower() if isinstance(value, bool) else value
                    refuse_pasted_value(name, text, f"--{name}")
                    flags[name] = f"{flags[name]},{text}" if text and flags.get(name) else text  # "" clears a list
        return flags


def _unquoted(word: str) -> str:
    """A launcher quotes a word that its platform would expand."""
    return unquote(word.removeprefix(QUOTED), errors="surrogateescape") if word.startswith(QUOTED) else word
