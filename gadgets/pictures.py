"""The prior and each frame as MRD images, cropped to the grid that the scan's header asks for."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from gadgets.messages import Gridded, Series, Tracked
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.messages import Image
from ksregnet_core.prior.model import Prior

if TYPE_CHECKING:
    from ksregnet_core.propagation import Frame

FORMAT = "ksregnet-images-1"


def prior_images(prior: Prior, extras: Collection[str]) -> list[Image]:
    images = [_image(prior, prior.image, Series.PRIOR, {"gated": int(prior.gated)})]
    if "coil_maps" in extras:
        maps = np.ones_like(prior.image) if prior.coil_maps is None else prior.coil_maps.swapaxes(0, 1)
        images.append(_image(prior, maps, Series.COIL_MAPS, {}))
    return images


def frame_images(frame: "Frame", tracked: Tracked, gridded: Gridded, extras: Collection[str]) -> list[Image]:
    prior, timing = gridded.prior, tracked.timing
    meta = {
        "frame": timing.frame,
        "time_s": round(timing.time_s, 4),
        "confidence": round(tracked.confidence, 3),
        "trusted": int(tracked.trusted),
    }
    images = [_image(prior, abs(frame.image), Series.DEFORMED, meta)]
    if tracked.centres:
        masks = np.stack([frame.masks[name] for name in tracked.centres])
        where = {"structures": list(tracked.centres), "centres_mm": np.round([*tracked.centres.values()], 3)}
        images.append(_image(prior, masks, Series.MASKS, meta | where))
    if "undersampled" in extras:
        with np.errstate(invalid="ignore", over="ignore"):  # an untrusted frame may hold unusable samples
            magnitude = np.nan_to_num(abs(gridded.image), posinf=0)
        images.append(_image(prior, magnitude, Series.UNDERSAMPLED, meta))
    if "field" in extras:
        lps = np.tensordot(prior.geometry.axes.astype(np.float32), frame.field_mm, 1)
        images.append(_image(prior, lps, Series.FIELD, meta))
    return images


def _image(prior: Prior, array: np.ndarray, series: Series, meta: dict[str, Any]) -> Image:
    z, y, x = prior.shown
    shown = array[..., z, y, x]
    nz, ny, nx = shown.shape[-3:]
    meta = {"format": FORMAT, "content": series.name.lower(), **meta}
    return to_image(shown, prior.geometry.resized((nz, ny, nx)), series, meta, image_index=meta.get("frame", 0))
