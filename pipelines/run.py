"""Track one scan into a run folder: a host, the chain and the sinks, put together."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ksregnet_core.errors import InputError
from pipelines.chain import Chain, Chains, Sink
from pipelines.collector import loading_libraries
from pipelines.hosts.file import FileHost
from pipelines.hosts.zeromq import ZeroMQHost
from pipelines.sinks.holds import Holds
from pipelines.sinks.publisher import Publisher
from pipelines.sinks.run_folder import RunFolder, check_folder
from pipelines.threads import sleep_when_idle, use_threads


class Watcher:
    """Is told how a run goes, and by default does not care."""

    def started(self, chain: Chain, readouts: int | None) -> None:
        """The header has come. `readouts` is the length of the scan, where that is known."""

    def saw(self, message: object) -> None:
        """The chain has put out a message, and the run folder has taken it. Of the gate, there come:

        - a `GateBoundary`, once, if there is a target;
        - each frame's `Decision`, as `Tracked.decision`: on or held, why, and for how long it is valid;
        - a bare `Decision` for each hold between frames: an "on" that lapsed, the end of the stream, an error.
          A lapse may come on another thread, but never during another call of this method.

        Afterwards, `pipelines.sinks.beam_log.read_decisions(folder / "beam.csv")` gives them all, and
        `ksregnet_core.gating.scoring` turns them into the duty cycle, the holds and the figures against a truth.
        """


def run_scan(
    source: str | Path,
    folder: Path,
    settings: Mapping[str, Any],
    *,
    pipeline: str | None = None,
    group: str | None = None,
    overwrite: bool = False,
    watcher: Watcher | None = None,
    publisher: Publisher | None = None,
) -> None:
    """Track an MRD file or a `tcp://` stream. `settings` override the properties of the pipeline.

    Whatever can be refused or loaded without the header is, before a live scanner is joined.
    """
    if str(source).startswith("mrd://"):
        raise InputError("track reads a file or a tcp:// stream: for a scanner on mrd://, run `ksregnet serve`")
    if re.fullmatch(r"[\w.-]*:\d+", str(source)) and not Path(source).exists():
        raise InputError(f"{source}: no such file. For a live scanner, write tcp://{source}")
    watcher = watcher or Watcher()
    sleep_when_idle()
    check_folder(folder, overwrite)
    live = str(source).startswith("tcp://")
    host = ZeroMQHost(str(source)) if live else FileHost(source, group)
    with host:
        with loading_libraries():
            chains = Chains(pipeline, settings)
        chain = chains.choose(host.header())
        chain.host_facts["threads"] = use_threads(chain.pipeline.settings.threads)
        watcher.started(chain, host.readouts)
        with (
            RunFolder(folder, chain, overwrite, None if live else Path(source)) as run,
            Holds(in_turn(run.write, watcher.saw)) as holds,
            (publisher or Publisher()).scan() as publish,  # left first: the beam holds before any file is closed
        ):
            host.feed(chain, in_turn(publish, holds.write))
    if not run.frames:
        raise InputError(f"{chain.pipeline.name} tracked no frame: a pipeline needs contour_propagation for that")


def in_turn(*sinks: Sink) -> Sink:
    def sink(message: object) -> None:
        for each in sinks:
            each(message)

    return sink
