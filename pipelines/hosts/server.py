"""The MRD server: a thread for each client, and a chain for each scan."""

import itertools
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Self

from ksregnet_core.errors import InputError
from ksregnet_core.formats import tcp
from ksregnet_core.formats.messages import Close, Config, ConfigName, Error, Text
from pipelines.chain import Chain, Sink
from pipelines.hosts.catalogue import Catalogue
from pipelines.hosts.mrd import ERROR_PREFIX, UNKNOWN_QUERY, Conversation, NoScan, cause_of
from pipelines.run import in_turn
from pipelines.sinks.holds import Holds
from pipelines.sinks.publisher import Publisher
from pipelines.sinks.run_folder import RunFolder, check_folder
from pipelines.threads import use_threads

MOST_SCANS, MOST_CONNECTIONS = 4, 64
IDLE_S = 60.0  # between two messages of a scan
ACCEPT_POLL_S = 0.1

log = logging.getLogger(__name__)


class Server:
    """Listens from the start, and serves until `stop` or the end of its `with` block. Scans are kept under `out`."""

    node = False  # whether its clients are Gadgetron servers

    def __init__(
        self,
        catalogue: Catalogue,
        host: str = tcp.LOOPBACK,
        port: int = tcp.DEFAULT_PORT,
        *,
        out: Path | None = None,
        publisher: Publisher | None = None,
        most_scans: int = MOST_SCANS,
        idle_s: float = IDLE_S,
        stall_s: float = tcp.STALL_S,
    ) -> None:
        if out:
            check_folder(out, overwrite=True)  # only new folders are made in it
        self._catalogue, self._out, self._idle_s, self._stall_s = catalogue, out, idle_s, stall_s
        self._publisher = publisher or Publisher()
        self._most_scans, self._places = most_scans, threading.Semaphore(most_scans)
        self._clients: dict[threading.Thread, tcp.Connection] = {}
        self._numbers, self._stopping = itertools.count(1), threading.Event()
        self._listener = tcp.listen(host, port)
        self._listener.settimeout(ACCEPT_POLL_S)
        self.address = tcp.address_of(self._listener)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Scans that are still running are cut, and their run folders closed."""
        self.stop()
        self._listener.close()
        for connection in self._clients.values():
            connection.cut()
        for thread in self._clients:
            thread.join()

    def stop(self) -> None:
        self._stopping.set()

    def serve(self) -> None:
        while not self._stopping.is_set():
            try:
                self._admit(self._listener.accept()[0])
            except TimeoutError:
                continue
            except OSError as error:  # out of file descriptors, say: the scans under way go on
                log.warning("A connection could not be accepted: %s", error.strerror)
                time.sleep(ACCEPT_POLL_S)

    def _admit(self, accepted: socket.socket) -> None:
        self._clients = {thread: connection for thread, connection in self._clients.items() if thread.is_alive()}
        connection = tcp.Connection(accepted, "the client", self._stall_s, self._stall_s)
        if len(self._clients) >= MOST_CONNECTIONS:
            with connection, suppress(InputError):
                busy = f"the server is busy: it has {MOST_CONNECTIONS} connections"
                connection.send(Error(busy) if self.node else Text(ERROR_PREFIX + busy))
                connection.send(Close())
            return
        thread = threading.Thread(target=self._attend, args=(connection,), name="client", daemon=True)
        thread.start()
        self._clients[thread] = connection

    def _attend(self, connection: tcp.Connection) -> None:
        with connection:
            with Conversation(connection, node=self.node, answer=self._answer) as conversation:
                self._scan(conversation, connection)
            connection.hang_up()

    def _scan(self, conversation: Conversation, connection: tcp.Connection) -> None:
        with ExitStack() as stack:
            with _logged("A client was turned away"):
                config, _ = conversation.opening()
                if not self._places.acquire(blocking=False):
                    raise InputError(f"the server is busy: it tracks at most {self._most_scans} scans at once")
            stack.callback(self._places.release)
            with _logged("A client's pipeline, or a file that it needs, was refused", private=True):
                chain = self._chain(config)
            number, chain.host_facts["threads"] = next(self._numbers), use_threads(chain.pipeline.settings.threads)
            log.info("Scan %d has begun.", number)
            connection.expect_within(self._patience_s(chain))
            with _logged(f"Scan {number} failed"), self._outputs(chain, number) as sink:
                conversation.feed(chain, sink)
        facts = chain.facts()
        counts = (facts.get(name, 0) for name in ("frames_measured", "frames_skipped", "frames_not_sent"))
        log.info("Scan %d is complete: %d frames, %d skipped, %d more not sent.", number, *counts)

    def _chain(self, config: Config | ConfigName) -> Chain:
        return Chain(self._catalogue.pipeline(config))

    def _patience_s(self, chain: Chain) -> float:
        return self._idle_s

    @contextmanager
    def _outputs(self, chain: Chain, number: int) -> Iterator[Sink]:
        """The publisher hears first, and is left first: the beam holds before any file is closed."""
        with ExitStack() as stack:
            sinks: list[Sink] = []
            if self._out:
                run = stack.enter_context(RunFolder(self._new_folder(number), chain))
                sinks.append(stack.enter_context(Holds(run.write)).write)
            yield in_turn(stack.enter_context(self._publisher.scan()), *sinks)

    def _new_folder(self, number: int) -> Path:
        """Nothing that the client says goes into its name. The port keeps apart servers that share `out`."""
        port = self.address.rpartition(":")[2]
        return Path(self._out or "", f"{datetime.now().astimezone():%Y-%m-%d_%H%M%S}_port{port}_scan{number}")

    def _answer(self, query: str) -> str:
        """Clients of Gadgetron ask under its names."""
        ours = version("ksregnet")
        answers = {
            "ksregnet::version": ours,
            "ksregnet::pipelines": " ".join(self._catalogue.shipped),
            "gadgetron::version": ours,
            "gadgetron::info": f"ksregnet {ours}",
            "gadgetron::info::python": "1",
            "ismrmrd::version": version("ismrmrd"),
        }
        return answers.get(query, UNKNOWN_QUERY)


@contextmanager
def _logged(what: str, private: bool = False) -> Iterator[None]:
    """A `private` cause is only for the client: files are often named after the patient."""
    try:
        yield
    except NoScan:
        raise
    except Exception as error:
        log.warning("%s: %s", what, "the client is told why" if private else cause_of(error))
        raise
