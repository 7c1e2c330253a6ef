"""Which spokes a network is shown, and which it is judged by. No spoke that judges a stream is shown to that stream.

A network with a memory could otherwise lower its loss by remembering the noise of the spokes that it saw.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ksregnet.training.kspace.scans import Frame, RadialScan
from ksregnet_core.encoding.trajectories import is_volumetric, partitions
from ksregnet_core.errors import InputError

REACH_S = 0.05  # spokes as far before a frame as after it show, between them, the frame's own position
MOST_NEIGHBOURS = 4  # on each side
HELD_BACK = 3  # one spoke in so many, of a frame that has no neighbour within reach


class Split(NamedTuple):
    shown: Frame
    withheld: Frame


class Splits:
    """Short frames are shown in turn with one left out between, and the ones left out judge their neighbours.

    Long frames, as in 3D, are all shown, less a third of their spokes. A stream goes through `places` by `stride`.
    """

    def __init__(self, scan: RadialScan) -> None:
        self._frames = scan.frames
        self._offsets = range(1, int(min(REACH_S / scan.frame_s, 2 * MOST_NEIGHBOURS)) + 1, 2)
        self._margin = margin = max(self._offsets, default=0)
        self.stride = 2 if self._offsets else 1
        self.places = range(margin, len(scan.frames) - margin)
        if not self.places:
            raise InputError(f"a scan of {len(scan.frames)} frames is too short to learn from")
        if not self._offsets and _turns(scan.frames[0].trajectory).max() < HELD_BACK - 1:
            raise InputError(
                f"frames as slow as these need {HELD_BACK} spokes or more, to hold some back: raise --spokes"
            )

    def frames_for(self, shown: int) -> int:
        """How long a scan must be for one stream to be shown so many frames."""
        return shown * self.stride + 2 * self._margin

    def __getitem__(self, place: int) -> Split:
        frame = self._frames[place]
        if self._offsets:
            around = [self._frames[place + side * offset] for offset in self._offsets for side in (-1, 1)]
            return Split(frame, _joined(around))
        held = (_turns(frame.trajectory) + place) % HELD_BACK == 0  # early and late spokes by turns
        return Split(_chosen(frame, ~held), _chosen(frame, held))


def as_slices(frames: Sequence[Frame]) -> Frame:
    """A batch of frames, folded into the slice axis. With 3D encoding a batch is one frame."""
    if len(frames) == 1:
        return frames[0]
    return Frame(np.concatenate([frame.kspace for frame in frames]), np.concatenate([_by_slice(f) for f in frames]))


def _by_slice(frame: Frame) -> np.ndarray:
    """The trajectory with a slice axis, unless it is encoded in 3D."""
    if is_volumetric(frame.trajectory):
        return frame.trajectory
    return np.broadcast_to(frame.trajectory, (len(frame.kspace), *frame.trajectory.shape[-3:]))


def _joined(frames: Sequence[Frame]) -> Frame:
    shared = all(frame.trajectory.ndim == 3 for frame in frames)
    trajectories = [frame.trajectory if shared else _by_slice(frame) for frame in frames]
    return Frame(np.concatenate([frame.kspace for frame in frames], -2), np.concatenate(trajectories, -3))


def _chosen(frame: Frame, which: np.ndarray) -> Frame:
    return Frame(frame.kspace.compress(which, -2), frame.trajectory.compress(which, -3))


def _turns(trajectory: np.ndarray) -> np.ndarray:
    """Each spoke's number within its own slice or partition. In a stack-of-stars the partition changes fastest."""
    stars = partitions(trajectory)
    return np.arange(trajectory.shape[-3]) // (len(stars[0]) if stars else 1)
