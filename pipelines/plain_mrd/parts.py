"""A message's large arrays as MRD acquisitions and images, and back."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import ismrmrd
import numpy as np

from gadgets.messages import Series
from ksregnet_core.errors import InputError
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.messages import TICK_S, Acquisition, Image, flag_mask
from ksregnet_core.geometry import Geometry
from ksregnet_core.stream.spokes import Timing

Part = Acquisition | Image

MARK_AT, MARK = 7, int.from_bytes(b"KSRN")  # which `user_int` of a header says that it is a part, and its value
LAST = flag_mask(ismrmrd.ACQ_LAST_IN_REPETITION)
COIL_MAPS = "Prior.coil_maps"  # the one array whose channels are not its first axis
SERIES = {
    "Prior.image": Series.PRIOR,
    COIL_MAPS: Series.COIL_MAPS,
    "Gridded.image": Series.UNDERSAMPLED,
    "Deformation.velocity": Series.FIELD,
    "Deformation.field": Series.FIELD,
    "Plan.masks": Series.MASKS,
    "Tracked.make_masks": Series.MASKS,
}
OTHER_SERIES, NOTE_SERIES = 98, 99


def is_part(message: object) -> bool:
    return isinstance(message, Part) and message.head.user_int[MARK_AT] == MARK


def marked(part: Any, mark: int = MARK) -> Any:
    head = type(part.head).from_buffer_copy(part.head)
    head.user_int[MARK_AT] = mark
    return replace(part, head=head)


def acquisitions(kspace: np.ndarray, trajectory: np.ndarray, timing: Timing, grid: Geometry) -> Iterator[Acquisition]:
    """One for each spoke of a window, slice by slice. The shapes are those of `Spokes`."""
    slices = kspace.reshape(-1, *kspace.shape[-3:])
    paths = np.broadcast_to(trajectory, (len(slices), *trajectory.shape[-3:]))
    centres = abs(paths).sum(-1).argmin(-1)
    window = grid.pose | {"repetition": timing.frame or 0, "acquisition_time_stamp": round(timing.time_s / TICK_S)}
    for z, spoke in np.ndindex(centres.shape):
        flags = LAST if (z + 1, spoke + 1) == centres.shape else 0
        own = {"slice": z, "kspace_encode_step_1": spoke, "center_sample": centres[z, spoke], "flags": flags}
        yield marked(Acquisition.of(slices[z, :, spoke], paths[z, spoke], **window, **own))


def image(array: np.ndarray, grid: Geometry, field: str) -> Image:
    """`array` is (..., z, y, x), or coil maps. `field` is its place in a message, such as `Prior.image`."""
    channels = array.swapaxes(0, 1) if field == COIL_MAPS else array.reshape(-1, *array.shape[-3:])
    nz, ny, nx = channels.shape[1:]
    series = SERIES.get(field, OTHER_SERIES)
    return marked(to_image(channels, grid.resized((nz, ny, nx)), series, {"part": field}))


def note(meta: Mapping[str, Any]) -> Image:
    return marked(to_image(np.zeros((1, 1, 1), np.float32), Geometry((1, 1, 1), (1, 1, 1)), NOTE_SERIES, meta))


class Arrivals:
    """The parts that have come since the last note."""

    def __init__(self) -> None:
        self._spokes: deque[Acquisition] = deque()
        self._images: dict[int, deque[Image]] = defaultdict(deque)

    def add(self, part: Part) -> None:
        if isinstance(part, Image):
            self._images[part.head.image_series_index].append(marked(part, 0))
        else:
            self._spokes.append(part)

    def window(self, kspace_shape: Sequence[int], trajectory_shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `acquisitions`. It takes them all, since a message has one window."""
        *slices, _, count, samples = kspace_shape
        spokes, self._spokes = self._spokes, deque()
        if len(spokes) != (due := count * (slices[0] if slices else 1)):
            raise InputError(f"{len(spokes)} acquisitions came where {due} were sent")
        kspace = np.stack([spoke.data for spoke in spokes]).reshape(*slices, count, -1, samples).swapaxes(-3, -2)
        paths = np.stack([spoke.trajectory for spoke in spokes])
        shared = len(trajectory_shape) == paths.ndim
        return np.ascontiguousarray(kspace), paths[:count] if shared else paths.reshape(trajectory_shape)

    def image(self, series: int) -> Image:
        if not self._images[series]:
            raise InputError(f"an image of series {series} is missing")
        return self._images[series].popleft()

    def array(self, field: str, shape: Sequence[int]) -> np.ndarray:
        """The inverse of `image`."""
        data = self.image(SERIES.get(field, OTHER_SERIES)).data
        return (data.swapaxes(0, 1) if field == COIL_MAPS else data).reshape(shape)

    def spare_images(self) -> list[Image]:
        """Those that no note asked for: another node made them, from a copy of a part's header."""
        return [image for images in self._images.values() for image in images]
