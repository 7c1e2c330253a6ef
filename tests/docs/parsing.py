"""Read a command as its program would, without running it."""

import re
from functools import cache

import typer
from torch.distributed.run import get_args_parser

from ksregnet.cli import app
from ksregnet_core.gating.settings import GateSettings
from ksregnet_core.settings import GROUPS
from simulators.settings import CineSettings, FaultSettings, PhantomSettings, ServerTestSettings
from tests.docs.pages import text

SIMULATED = (PhantomSettings, CineSettings, FaultSettings, ServerTestSettings)


@cache
def program():
    return typer.main.get_command(app)


def command_of(words):
    """The command that the words after `ksregnet` name, its name, and the words that are left."""
    command, name, rest = program(), [], list(words)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        assert rest[0] in command.commands, f"there is no `ksregnet {' '.join([*name, rest[0]])}`"
        name.append(rest.pop(0))
        command = command.commands[name[-1]]
    return command, " ".join(name), rest


def flags_of(command):
    """With those of its subcommands."""
    own = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    return own.union(["--help"], *map(flags_of, getattr(command, "commands", {}).values()))


def parse(words):
    """The name of a `ksregnet` command, and its values. Settings are still text then, so they are checked here."""
    command, name, rest = command_of(words)
    values = command.make_context(name, rest).params
    typed = {key: value for key, value in values.items() if isinstance(value, str)}
    for group in SIMULATED if name == "simulate" else (*GROUPS, GateSettings):
        group.parse({key: value for key, value in typed.items() if key in group.model_fields})
    return name, values


def parse_any(words):
    """Other programs' words are taken as they stand, but for the targets of `make` and what `torchrun` starts."""
    if words[0] == "ksregnet":
        parse(words[1:])
    elif words[0] == "make":
        unknown = set(words[1:]) - set(re.findall(r"^(\w+):", text("Makefile"), re.M))
        assert not unknown, f"the Makefile has no {unknown}"
    elif words[0] == "torchrun":
        launch = get_args_parser().parse_args(words[1:])
        assert (launch.module, launch.training_script) == (True, "ksregnet")
        parse(launch.training_script_args)
