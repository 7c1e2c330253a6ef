"""A radial MRD file as training meets it: the prior, and the frames that follow, just as tracking would get them."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gadgets.inverse_nufft import InverseNufft
from gadgets.messages import Gridded
from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.errors import InputError
from ksregnet_core.formats.mrd_file import read_scan
from ksregnet_core.prior.model import Prior
from ksregnet_core.settings import AccumulatorSettings, Settings
from pipelines.chain import flow
from simulators.sources import PHANTOM, is_mrd, is_radial


class Frame(NamedTuple):
    """Spokes in the prior's virtual coils, shaped as `Tracker.step` takes them."""

    kspace: np.ndarray
    trajectory: np.ndarray


class RadialScan(NamedTuple):
    prior: Prior
    frames: list[Frame]  # in the order of time
    frame_s: float  # from one to the next


@dataclass(frozen=True)
class Sources:
    """Radial MRD files, and how to read them."""

    paths: Sequence[Path]
    settings: Mapping[str, Any]  # of `AccumulatorSettings`, as typed
    group: str | None = None
    seconds: float | None = None  # of each scan, after its lead-in; None for all

    @classmethod
    def among(
        cls, data: Sequence[str], settings: Mapping[str, Any], group: str | None, seconds: float | None
    ) -> Self | None:
        """None if the data are cines."""
        if missing := next((name for name in data if name != PHANTOM and not Path(name).exists()), None):
            raise InputError(f"{missing}: no such file or folder")
        raw = [Path(name) for name in data if _holds_spokes(Path(name), group, "angles" in settings)]
        if not raw:
            asked = {**settings, "group": group, "scan_seconds": seconds}
            if name := next((name for name, value in asked.items() if value is not None), None):
                raise InputError(f"--{name.replace('_', '-')} is for radial MRD files, and none is given")
            return None
        if other := next((name for name in data if Path(name) not in raw), None):
            raise InputError(f"{other} is not a radial MRD file, as the rest are: train on those or on cines")
        if "stride" in settings:
            raise InputError("--stride does not apply to training, whose frames must share no spokes")
        return cls(raw, settings, group, seconds)

    def read(self, path: Path, spokes: int | None, deadline: float = math.inf) -> RadialScan:
        """It ends early at `deadline`, on `time.monotonic()`. Frames that are empty or not finite are left out."""
        frames: list[Gridded] = []
        seconds = math.inf if self.seconds is None else self.seconds
        for frame in self._frames(path, spokes):
            if frames and (frame.timing.time_s - frames[0].timing.time_s >= seconds or time.monotonic() > deadline):
                break
            if np.isfinite(frame.kspace).all() and frame.kspace.any():
                frames.append(frame)
        if len(frames) < 2:
            raise InputError(f"{path} has fewer than two usable frames to learn from")
        frame_s = float(np.median(np.diff([frame.timing.time_s for frame in frames])))
        return RadialScan(frames[0].prior, [Frame(frame.kspace, frame.trajectory) for frame in frames], frame_s)

    def _frames(self, path: Path, spokes: int | None) -> Iterator[Gridded]:
        settings = AccumulatorSettings.parse({**self.settings, "spokes": spokes})
        gadgets = [SpokeAccumulator(settings), InverseNufft(Settings())]
        for message in read_scan(path, self.group):
            yield from (output for output in flow(gadgets, message) if isinstance(output, Gridded))


def _holds_spokes(path: Path, group: str | None, declared: bool) -> bool:
    """With `declared` angles, an MRD file does whatever its header says."""
    return is_mrd(path) and (declared or is_radial(path, group))
