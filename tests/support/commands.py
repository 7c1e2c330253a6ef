"""The command line, in this process."""

from typer.testing import CliRunner

from ksregnet.cli import app


def ksregnet(*words):
    """What it prints. A refusal is raised."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output
