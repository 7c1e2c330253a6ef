"""Room for spokes, set aside before they arrive."""

import numpy as np

from ksregnet_core import limits


def check_room(spokes: int, readout: tuple[int, ...], axes: int = 2) -> None:
    """Refuse to hold too many spokes of shape `readout`, which is (coil, sample)."""
    coils, samples = readout
    limits.COILS.check(coils, "a readout")
    limits.SPOKE_BYTES.check(spokes * samples * (8 * coils + 4 * axes), f"a window of {spokes:,} spokes")


class SpokeBuffer:
    """The latest `depth` spokes of each lane: a lane is one slice, one partition or a whole koosh ball.

    Every array is indexed (lane, spoke, ...). `data` lies in memory as its reader wants it, so that the lead-in is
    handed on without a copy.
    """

    def __init__(self, lanes: int, depth: int, readout: tuple[int, int], axes: int, volumetric: bool) -> None:
        coils, samples = readout
        check_room(lanes * depth, readout, axes)
        if volumetric:
            self.data = np.zeros((coils, depth, lanes, samples), np.complex64).transpose(2, 1, 0, 3)
        else:
            self.data = np.zeros((lanes, coils, depth, samples), np.complex64).transpose(0, 2, 1, 3)
        self.trajectory = np.zeros((lanes, depth, samples, axes), np.float32)
        self.times_s = np.zeros((lanes, depth))
        self.places = np.full((lanes, depth), -np.inf)  # how many readouts came before each
        self.counts = [0] * lanes
        self.depth, self._volumetric = depth, volumetric

    def put(self, lane: int, data: np.ndarray, trajectory: np.ndarray, time_s: float, place: int) -> None:
        """One spoke: `data` (coil, sample) and `trajectory` (sample, axis)."""
        at = lane, self.counts[lane] % self.depth
        self.data[at], self.trajectory[at], self.times_s[at], self.places[at] = data, trajectory, time_s, place
        self.counts[lane] += 1

    def reorder(self, order: list[int]) -> None:
        """Move lane `order[i]` to lane i, in place."""
        now = list(range(len(order)))
        for lane, wanted in enumerate(order):
            other = now.index(wanted)
            if other != lane:
                for array in self._arrays():
                    array[[lane, other]] = array[[other, lane]]
                now[lane], now[other] = now[other], now[lane]
        self.counts = [self.counts[lane] for lane in order]

    def copy(self, order: list[int]) -> "SpokeBuffer":
        """The lanes in `order`, each with its oldest spoke first."""
        lanes, depth, coils, samples = self.data.shape
        copy = SpokeBuffer(lanes, depth, (coils, samples), self.trajectory.shape[-1], self._volumetric)
        for new, old in zip(copy._arrays(), self._arrays(), strict=True):
            for lane, source in enumerate(order):
                turn = self.counts[source] % depth
                new[lane, : depth - turn], new[lane, depth - turn :] = old[source, turn:], old[source, :turn]
        return copy

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.data, self.trajectory, self.times_s, self.places
