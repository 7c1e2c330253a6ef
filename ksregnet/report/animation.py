"""A breath from the middle of the run, as a GIF."""

from collections.abc import Iterator
from io import BytesIO
from itertools import repeat

import numpy as np
from PIL import Image

from gadgets.messages import Series
from ksregnet.report.film import Film
from ksregnet.report.run import Run
from ksregnet.view.scene import Scene
from ksregnet_core.formats import messages
from ksregnet_core.formats.images import image_geometry
from ksregnet_core.formats.mrd_file import image_series, read_images
from pipelines.sinks.run_folder import IMAGES

MOST_BYTES, MOST_FRAMES = 1_400_000, 48
SHOWN_S, SHORTEST_FRAME_S = 4.5, 0.13  # about one breath, in real time


def animation(run: Run) -> bytes | None:
    """None if no frame's images were written. Without the undersampled images, the prior stands in their place."""
    if not (found := list(_pictures(run))):
        return None
    pictures, times_s = zip(*found, strict=True)
    while True:
        gaps_ms = np.diff(times_s) * 1000
        durations = np.clip([*gaps_ms, gaps_ms[-1] if len(gaps_ms) else 0], 20, 1000).round(-1).tolist()
        gif = BytesIO()
        pictures[0].save(gif, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)
        if gif.tell() <= MOST_BYTES or len(pictures) == 1:
            return gif.getvalue()
        fewer = max(len(pictures) * MOST_BYTES // gif.tell(), 1)
        kept = np.linspace(0, len(pictures) - 1, fewer).round().astype(int)
        pictures, times_s = tuple(pictures[i] for i in kept), tuple(times_s[i] for i in kept)


def _chosen(count: int, period_s: float) -> slice:
    step = max(round(SHORTEST_FRAME_S / period_s), 1)
    length = step * int(np.clip(SHOWN_S / (step * period_s), MOST_FRAMES // 3, MOST_FRAMES))
    start = max((count - length) // 2, 0)
    return slice(start, start + length, step)


def _pictures(run: Run) -> Iterator[tuple[Image.Image, float]]:
    path = run.folder / IMAGES
    counts = image_series(path)
    if not counts.get(Series.DEFORMED):
        return

    def series(number: Series, select: slice = slice(1)) -> Iterator[messages.Image | None]:
        return read_images(path, number, select) if counts.get(number) else repeat(None)

    (prior,), gate, first = read_images(path, Series.PRIOR), next(series(Series.GATE)), next(series(Series.MASKS))
    scene = Scene(image_geometry(prior), first.data[0] if first else None, gate.data[0] if gate else None)
    title = f"Undersampled: {run.scan['spokes_per_frame']} spokes" if Series.UNDERSAMPLED in counts else "Prior"
    film = Film(run, scene, title, streaky=Series.UNDERSAMPLED in counts)
    chosen = _chosen(counts[Series.DEFORMED], np.ptp(run.times_s) / counts[Series.DEFORMED] or SHOWN_S)
    others = series(Series.UNDERSAMPLED, chosen), series(Series.MASKS, chosen)
    for deformed, undersampled, masks in zip(read_images(path, Series.DEFORMED, chosen), *others, strict=False):
        cuts = scene.cuts(deformed.data[0], (undersampled or prior).data[0], masks.data if masks else ())
        time_s = float(deformed.meta["time_s"])
        yield film.picture(cuts, time_s, deformed.meta["trusted"] == "1"), time_s
