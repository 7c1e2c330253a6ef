"""The holds that no frame brings: an "on" that lapses, the end of the stream, an error."""

import threading
import time
from typing import Self

from gadgets.messages import Tracked
from ksregnet_core.formats.messages import Close
from ksregnet_core.gating.decision import Decision, reason_for
from ksregnet_core.parallel import lock_and_condition
from pipelines.chain import Sink


class Holds:
    """A sink, for a `with` block. It passes every message on to `sink`, and puts a `Decision` in for each such hold.

    A live scan's lapse is passed on as it happens, from another thread; a file's, just before the next frame.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._lock, self._changed = lock_and_condition()
        self._last: Tracked | None = None
        self._on: Tracked | None = None  # the frame whose "on" is in force
        self._over = False
        self._failure: Exception | None = None
        self._timer = threading.Thread(target=self._watch, name="holds", daemon=True)

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            with self._lock:
                self._end(error)
        except OSError:  # the disk may be full, which `error` then says already
            if not error:
                raise
        finally:
            self._timer.join()

    def write(self, message: object) -> None:
        with self._lock:
            if self._failure:
                raise self._failure
            if isinstance(message, Tracked):
                self._lapse_by(message.verdict.time_s)
                self._last, self._on = message, message if message.beam else None
                self._changed.notify()
            elif isinstance(message, Close):
                self._end(None)
            self._sink(message)

    def _watch(self) -> None:
        with self._lock:
            while not self._over:
                left_s = self._on.valid_for_s(time.monotonic()) if self._on and not self._on.timing.offline else None
                if left_s is None or left_s > 0:
                    self._changed.wait(left_s)
                    continue
                try:
                    self._lapse_by(float("inf"))
                except Exception as error:
                    self._failure = error

    def _lapse_by(self, time_s: float) -> None:
        if self._on and (decision := self._on.verdict).until_s < time_s:
            self._on = None
            self._sink(decision.hold(decision.lapse, decision.until_s))

    def _end(self, error: BaseException | None) -> None:
        last, self._last, self._over = self._last, None, True
        self._changed.notify()
        if last:
            now_s = last.timing.scan_time_s(time.monotonic())
            self._lapse_by(now_s)
            hold: Decision = last.verdict.hold(reason_for(error), now_s)
            self._sink(hold)
