"""The prior and each frame as MRD images, cropped to the grid that the scan's header asks for."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gadgets.messages import GateBoundary, Gridded, Motion, Series, Tracked, beam_meta
from ksregnet_core.formats import console, dicom_export
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.messages import Image
from ksregnet_core.geometry import Geometry, Shape, central
from ksregnet_core.prior.model import Prior

if TYPE_CHECKING:
    from ksregnet_core.propagation import Frame

FORMAT = "ksregnet-images-1"
MAGNITUDES = (Series.PRIOR, Series.DEFORMED, Series.UNDERSAMPLED)


class Painter:
    """Makes the images of one prior, whose identity is `exported`. `extras` names the series made on request."""

    def __init__(self, prior: Prior, exported: dicom_export.Series, extras: Collection[str]) -> None:
        self._prior, self._exported, self._extras = prior, exported, extras

    def prior_images(self) -> list[Image]:
        prior, exported = self._prior, self._exported
        meta = {"gated": int(prior.gated), "prior_id": exported.id, "frame_of_reference": exported.frame_of_reference}
        images = [self._image(prior.image, Series.PRIOR, meta)]
        if "coil_maps" in self._extras:
            maps = np.ones_like(prior.image) if prior.coil_maps is None else prior.coil_maps.swapaxes(0, 1)
            images.append(self._image(maps, Series.COIL_MAPS, {}))
        return images

    def frame_images(self, frame: "Frame", tracked: Tracked, gridded: Gridded) -> list[Image]:
        meta = {
            "frame": tracked.timing.frame,
            "time_s": round(tracked.timing.time_s, 4),
            "end_s": round(tracked.timing.end_s, 4),
            "confidence": round(tracked.confidence, 3),
            "trusted": int(tracked.trusted),
            **beam_meta(tracked),
        }
        images = [self._image(abs(frame.image), Series.DEFORMED, meta | self._outlines(frame))]
        if tracked.centres:
            masks = np.stack([frame.masks[name] for name in tracked.centres])
            where = {"structures": list(tracked.centres), "centres_mm": np.array([*tracked.centres.values()], float)}
            images.append(self._image(masks, Series.MASKS, meta | where))
        if "undersampled" in self._extras:
            with np.errstate(invalid="ignore", over="ignore"):  # an untrusted frame may hold unusable samples
                magnitude = np.nan_to_num(abs(gridded.image), posinf=0)
            images.append(self._image(magnitude, Series.UNDERSAMPLED, meta))
        if "field" in self._extras:
            images.append(self._image(self._in_lps(frame.field_mm), Series.FIELD, meta))
        return images

    def coarse_field(self, motion: Motion) -> list[Image]:
        """The field on the grid that it was found on, from which any other follows. Nothing if it is zero."""
        deformation, grid = motion.estimate.deformation, self._prior.geometry
        if not deformation.range_mm.any():  # before any frame is trusted it stands in for a fit, on a grid of its own
            return []
        (nz, ny, nx), box = deformation.field.shape[2:], deformation.box
        coarse = grid.over(box.corner_mm, box.size_mm, (nz, ny, nx))
        field = self._in_lps(deformation.field_mm())
        return [_labelled(field, coarse, Series.COARSE_FIELD, {"frame": motion.gridded.timing.frame})]

    def _outlines(self, frame: "Frame") -> dict[str, Any]:
        """A console's outlines have no slice number, so a volume gets none."""
        if self._exported.geometry.shape[0] > 1:
            return {}
        return console.roi_meta({name: mask[self._prior.shown][0] for name, mask in frame.masks.items()})

    def _in_lps(self, field_mm: np.ndarray) -> np.ndarray:
        return np.tensordot(self._prior.geometry.axes.astype(np.float32), field_mm, 1)

    @cached_property
    def _window(self) -> dict[str, Any]:
        """One for the whole scan, so that frames do not flicker."""
        return console.window_meta(0, console.white_level(self._prior.image[self._prior.shown]))

    def _image(self, array: np.ndarray, series: Series, meta: dict[str, Any]) -> Image:
        (z, y, x), geometry = self._prior.shown, self._exported.geometry
        window = self._window if series in MAGNITUDES else {} if series is Series.FIELD else console.window_meta(0, 1)
        display = console.display_meta(geometry, f"KSREGNET_{series.name}")
        return _labelled(array[..., z, y, x], geometry, series, meta | display | window)


def gate_image(gate: GateBoundary, shape: Shape) -> Image:
    """The share of each voxel that is within the gate, cropped to `shape`."""
    shown = gate.inside[central(shape, gate.inside.shape)]
    return _labelled(shown, gate.geometry.resized(shape), Series.GATE, {"target": gate.target})


def _labelled(array: np.ndarray, geometry: Geometry, series: Series, meta: dict[str, Any]) -> Image:
    meta = {"format": FORMAT, "content": series.name.lower(), **meta}
    return to_image(array, geometry, series, meta, image_index=meta.get("frame", 0))
