"""One live line on the terminal while a scan is tracked."""

from collections.abc import Mapping
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from gadgets.messages import Tracked
from pipelines.chain import Chain
from pipelines.run import Watcher

REDRAWS_PER_S = 4
BAR_WIDTH = 20
RECEIVED = ("spokes_received", "noise_readouts", "other_readouts", "repeated_readouts")


class Progress(Watcher):
    """For a `with` block. It is drawn by a thread of its own, and only on a terminal. It tells `also` all it hears."""

    def __init__(self, waiting_for: str, readouts: int | None = None, also: Watcher | None = None) -> None:
        self._waiting_for, self._readouts, self._also = waiting_for, readouts, also or Watcher()
        self._chain: Chain | None = None
        self._latest: Tracked | None = None
        self._spinner = Spinner("dots")
        self._live = Live(self, console=Console(stderr=True), refresh_per_second=REDRAWS_PER_S, transient=True)

    def __enter__(self) -> Self:
        if self._live.console.is_terminal:
            self._live.start()
        elif self._waiting_for.startswith("tcp://"):
            self._live.console.print(Text(f"Waiting for {self._waiting_for}"))
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def started(self, chain: Chain, readouts: int | None) -> None:
        self._chain, self._readouts = chain, readouts or self._readouts
        self._also.started(chain, readouts)

    def saw(self, message: object) -> None:
        if isinstance(message, Tracked):
            self._latest = message
        self._also.saw(message)

    def __rich__(self) -> Table:
        facts = self._chain.facts() if self._chain else {}
        received = sum(facts.get(name, 0) for name in RECEIVED)
        bar = ProgressBar(self._readouts, received, BAR_WIDTH) if self._readouts else ""
        line = Table.grid(padding=(0, 1))
        line.add_row(self._spinner, bar, Text(self._words(facts), no_wrap=True))
        return line

    def _words(self, facts: dict) -> str:
        if tracked := self._latest:
            where = "".join(f" at ({x:.1f}, {y:.1f}, {z:.1f}) mm" for x, y, z in list(tracked.centres.values())[:1])
            skipped = f", {facts['frames_skipped']} skipped" if facts["frames_skipped"] else ""
            return f"frame {tracked.timing.frame}{where}{'' if tracked.trusted else ', UNTRUSTED'}{skipped}"
        return stage_words(facts, self._waiting_for)


def stage_words(facts: Mapping[str, Any], waiting_for: str) -> str:
    """What a chain with these facts is doing, before its first frame."""
    if "lead_in_spokes" not in facts:
        return f"waiting for {waiting_for}"
    if facts["spokes_received"] < facts["lead_in_spokes"]:
        return f"lead-in: {facts['spokes_received']:,} spokes"
    return "making the prior"
