"""The queue between a live scan's intake and the rest of its chain, which is where `late_frames` acts."""

import time
from collections import deque
from dataclasses import replace

from gadgets.messages import Gridded, Motion
from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.formats.messages import Acquisition, Image, Waveform
from ksregnet_core.parallel import lock_and_condition
from ksregnet_core.stream.spokes import Spokes, Timing
from pipelines.chain import Chain
from pipelines.hosts.catching_up import HELD_BEHIND_S, CatchingUp

BACKLOG_BYTES, BACKLOG_FRAMES, BACKLOG_MESSAGES = 256 * 2**20, 64, 4096  # past any, the source is made to wait
REPLAY_PACE = 0.8  # a scan that has come in less than this share of its own duration is not being measured now


def is_replay(timing: Timing, elapsed_s: float) -> bool:
    """Whether a scan that has taken `elapsed_s` to come this far is faster than any scanner."""
    return elapsed_s < REPLAY_PACE * timing.end_s


class Backlog:
    """Messages that wait for the second gadget.

    With `late_frames=skip`, a new frame pushes out the waiting ones, unless the tracker can soon catch up with them.
    """

    def __init__(self, chain: Chain, by_pace: bool = False) -> None:
        self._by_pace, self._start_s = by_pace, time.monotonic()
        self._hears_source = any(isinstance(gadget, SpokeAccumulator) for gadget in chain.gadgets)  # no later node
        self._facts, self._lull = chain.host_facts, chain.lull
        self._facts["late_frames"] = chain.pipeline.settings.late_frames or "skip"
        self._waiting: deque[object] = deque()
        self._bytes = self._frames = 0
        self._lock, self._changed = lock_and_condition()
        self._catching_up = CatchingUp()
        self._handed_over_s: float | None = None  # when the frame that is being tracked was
        self._error: Exception | None = None
        self.abandoned = False

    def put(self, message: object) -> None:
        with self._lock:
            now_s = time.monotonic()
            if isinstance(message, Spokes):
                replayed = is_replay(message.timing, now_s - self._start_s)
                if self._hears_source:
                    message = replace(message, timing=replace(message.timing, replayed=replayed))
                if self._by_pace:
                    self._facts["late_frames"] = "keep" if replayed else "skip"
            if _frame_bytes(message) and self._facts["late_frames"] == "skip" and not self._may_queue(message):
                self._skip_waiting_frames()
            self._changed.wait_for(lambda: self.abandoned or self._has_room())
            self._start_s += time.monotonic() - now_s  # holding the source back says nothing of its pace
            self._waiting.append(message)
            self._bytes += _held_bytes(message)
            self._frames += bool(_frame_bytes(message))
            self._changed.notify_all()

    def get(self) -> object:
        """The oldest message. A failure of the intake comes ahead of the backlog, which is stale by then."""
        with self._lock:
            if self._handed_over_s is not None:
                self._catching_up.tracked(time.monotonic() - self._handed_over_s)
            if not self._waiting:
                self._lull.set()
            self._changed.wait_for(lambda: self._waiting or self._error)
            self._lull.clear()
            if self._error:
                raise self._error
            message = self._waiting.popleft()
            self._bytes -= _held_bytes(message)
            self._frames -= bool(_frame_bytes(message))
            self._handed_over_s = time.monotonic() if _frame_bytes(message) else None
            self._changed.notify_all()
            return self._marked(message) if isinstance(message, Spokes) and not message.is_lead_in else message

    def fail(self, error: Exception) -> None:
        with self._lock:
            self._error = error
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._lock:
            self.abandoned = True
            self._lull.set()
            self._skip_waiting_frames()
            self._changed.notify_all()

    def _may_queue(self, frame: object) -> bool:
        waiting = self._timings()
        if not (isinstance(frame, Spokes) and waiting and self._has_room()):
            return False
        return self._catching_up.is_worthwhile([*waiting, frame.timing])

    def _marked(self, frame: Spokes) -> Spokes:
        if self._facts["late_frames"] != "skip":
            return frame
        overtaken = any(newer.end_s - frame.timing.end_s > HELD_BEHIND_S for newer in self._timings())
        return replace(frame, timing=replace(frame.timing, urgent=True, overtaken=frame.timing.overtaken or overtaken))

    def _timings(self) -> list[Timing]:
        return [each.timing for each in self._waiting if isinstance(each, Spokes) and not each.is_lead_in]

    def _has_room(self) -> bool:
        return self._bytes < BACKLOG_BYTES and self._frames < BACKLOG_FRAMES and len(self._waiting) < BACKLOG_MESSAGES

    def _skip_waiting_frames(self) -> None:
        others = deque(message for message in self._waiting if not _frame_bytes(message))
        self._facts["frames_skipped"] += len(self._waiting) - len(others)
        self._waiting, self._frames, self._bytes = others, 0, sum(map(_held_bytes, others))


def _held_bytes(message: object) -> int:
    if isinstance(message, Image):
        return message.data.nbytes + len(message.attributes)
    return message.data.nbytes if isinstance(message, Acquisition | Waveform) else _frame_bytes(message)


def _frame_bytes(message: object) -> int:
    """0 for anything but a frame."""
    message = message.gridded if isinstance(message, Motion) else message  # these two come to later Gadgetron nodes
    if isinstance(message, Gridded) or (isinstance(message, Spokes) and not message.is_lead_in):
        return message.kspace.nbytes + message.trajectory.nbytes
    return 0
