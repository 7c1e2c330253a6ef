"""The `ksregnet` command."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from ksregnet_core.errors import InputError

COMMANDS = ("demo", "simulate", "track", "train", "bench")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name in COMMANDS:
    if find_spec(f"ksregnet.commands.{name}"):
        app.command(name)(getattr(import_module(f"ksregnet.commands.{name}"), name))


@app.callback()
def about() -> None:
    """Track motion in real time from a few radial MRI spokes. Research software, not a medical device."""


def main() -> None:
    """Run a command. Bad input ends it with one line and exit status 1; Typer ends Ctrl-C with 130."""
    try:
        app(prog_name="ksregnet")
    except (InputError, OSError) as error:
        sys.exit(f"ksregnet: {' '.join(str(error).splitlines())}")
