"""The live page, and the scene that it shares with the report's animation."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from pipelines.run import Watcher


@contextmanager
def live_view(wanted: bool, wait_s: float = 0) -> Iterator[Watcher | None]:
    """If `wanted`, serve the page for the length of the block, which starts when it is open or after `wait_s`."""
    if not wanted:
        yield None
        return
    from ksregnet.view.server import LiveView

    with LiveView() as view:
        typer.echo(f"Live view: {view.address}")
        if wait_s:
            typer.echo(f"The scan starts when you open it, or in {wait_s:g} s.")
            view.opened.wait(wait_s)
        yield view.feed
