"""The structures of one scan, wherever they come from: a file, the stream or a sphere."""

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry, by_name
from ksregnet_core.formats.contours.reading import choose, file_entries
from ksregnet_core.formats.dicom_export import Series
from ksregnet_core.formats.messages import Image
from ksregnet_core.formats.streamed import contour_entries
from ksregnet_core.formats.volumes import read_volume
from ksregnet_core.planning.plan import Placed, make_plan
from ksregnet_core.planning.structures import Structure, sphere
from ksregnet_core.prior.model import Prior
from ksregnet_core.settings import PropagationSettings

SPHERE = "sphere"


class Contours:
    """Files are read, and refused, when this is made: before the scan starts."""

    def __init__(self, settings: PropagationSettings) -> None:
        self._settings = settings
        self._streamed: list[Entry] = []
        self._names = [name for name in settings.structures if not (settings.sphere and name == SPHERE)]
        entries = file_entries(settings.contours) if settings.contours else []
        self._read = choose(entries, self._names, settings.contours) if settings.contours else {}
        self.in_file = list(by_name(entries))
        self.tracked = list(self._structures()) if settings.contours else []  # with no file, the stream may bring more
        self._planning = read_volume(settings.planning_image) if settings.planning_image else None
        self._placed = False

    def receive(self, image: Image) -> None:
        if self._settings.contours:
            raise InputError("contours come both in the stream and from the setting contours: give one of them")
        if self._placed:
            raise InputError("contours came in the stream after the prior was made: send them before the first spoke")
        entries = contour_entries(image)
        if twice := {entry.name for entry in entries} & {entry.name for entry in self._streamed}:
            raise InputError(f"structure `{min(twice)}` comes twice in the stream: send all its slices as one image")
        self._streamed += entries
        limits.TRACKED.check(len(self._streamed), "the set of contours in the stream")

    def place(self, prior: Prior, series: Series) -> dict[str, Placed]:
        """`series` is the prior's own."""
        structures, self._placed = self._structures(), True
        series.check_frames(structures, self._planning)
        on_prior = [name for name, structure in structures.items() if series.bears(structure)]
        return make_plan(structures, prior, self._planning, on_prior, self._settings.contours_fit)

    def _structures(self) -> dict[str, Structure]:
        structures = choose(self._streamed, self._names, "the stream") if self._streamed else self._read
        if self._names and not structures:
            raise InputError("structures are named, but there are no contours to choose them from")
        if ball := self._settings.sphere:
            if SPHERE in structures:
                raise InputError(f"the contours already have a structure `{SPHERE}`")
            return structures | {SPHERE: sphere(ball[:3], ball[3])}
        return structures
