"""The `ksregnet` command."""

import sys
from importlib import import_module

import typer

from ksregnet.interrupts import insistent_ctrl_c
from ksregnet_core.errors import InputError
from pipelines.collector import hide_libraries, paused
from pipelines.threads import bound_libraries

COMMANDS = (
    "demo",
    "simulate",
    "inspect",
    "track",
    "report",
    "prior",
    "export",
    "serve",
    "gadgetron",
    "train",
    "evaluate",
    "bench",
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
with paused():
    for name in COMMANDS:
        command = getattr(import_module(f"ksregnet.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)


@app.callback()
def about() -> None:
    """Track motion in real time from a few radial MRI spokes. Research software, not a medical device."""


def main() -> None:
    """Run a command. Bad input ends it with one line and exit status 1; Typer ends Ctrl-C and SIGTERM with 130."""
    hide_libraries("command line")  # walking through them, now and at exit, is a third of the time of `--help`
    bound_libraries()
    try:
        with insistent_ctrl_c():
            app(prog_name="ksregnet")
    except (InputError, OSError) as error:
        sys.exit(f"ksregnet: {' '.join(str(error).splitlines())}")
    except MemoryError:
        sys.exit("ksregnet: this needs more memory than the machine gives it")
