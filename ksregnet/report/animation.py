"""A stretch of the run as a GIF: what the spokes show on the left, the deformed prior and its contours on the right."""

from collections.abc import Iterator
from io import BytesIO
from itertools import repeat

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont
from scipy import ndimage

from gadgets.messages import Series
from ksregnet.report.planes import Plane, planes_through
from ksregnet.report.run import Run
from ksregnet_core.formats import messages
from ksregnet_core.formats.images import image_geometry
from ksregnet_core.formats.mrd_file import image_series, read_images
from pipelines.sinks.run_folder import IMAGES

MOST_BYTES, MOST_FRAMES = 1_400_000, 48
SHOWN_S, SHORTEST_FRAME_S = 5.0, 0.07  # about one breath, in real time
SIDE_2D, SIDE_3D, GAP, CAPTION = 256, 208, 4, 22  # pixels
GREYS, GAMMA = 29, 0.85
WHITE_PERCENTILE, STREAKY_PERCENTILE = 99.7, 98.5
STREAKY_STEP = 4  # the undersampled image uses every fourth grey: its streaks are most of the GIF's bytes
CONTOUR_COLOURS = ("#ffb000", "#35d0ba", "#ff6b9d", "#8ab4ff", "#b6e354", "#d6a2ff")
WHITE, UNTRUSTED, FIRST_CONTOUR = GREYS - 1, GREYS, GREYS + 1  # places in the palette
PALETTE = [
    *np.linspace(0, 255, GREYS).round().astype(int).repeat(3).tolist(),
    *(channel for colour in ("#ff4040", *CONTOUR_COLOURS) for channel in ImageColor.getrgb(colour)),
]


def animation(run: Run) -> bytes:
    """If the undersampled images were not written, the prior stands on the left."""
    pictures, times_s = zip(*_pictures(run), strict=True)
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
    """From the middle of the run."""
    step = max(round(SHORTEST_FRAME_S / period_s), 1)
    length = step * int(np.clip(SHOWN_S / (step * period_s), MOST_FRAMES // 3, MOST_FRAMES))
    start = max((count - length) // 2, 0)
    return slice(start, start + length, step)


def _pictures(run: Run) -> Iterator[tuple[Image.Image, float]]:
    path = run.folder / IMAGES
    counts, (prior,) = image_series(path), read_images(path, Series.PRIOR)
    period_s = np.ptp(run.times_s) / counts[Series.DEFORMED] or SHOWN_S
    geometry, chosen = image_geometry(prior), _chosen(counts[Series.DEFORMED], period_s)
    centre = np.median(run.traces[0].tracked, 0) if run.traces else np.array(geometry.position)
    planes = planes_through(centre, geometry, SIDE_2D if geometry.shape[0] == 1 else SIDE_3D)

    def series(number: Series) -> Iterator[messages.Image | None]:
        return read_images(path, number, chosen) if number in counts else repeat(None)

    others = series(Series.UNDERSAMPLED), series(Series.MASKS)
    for deformed, undersampled, masks in zip(read_images(path, Series.DEFORMED, chosen), *others, strict=False):
        meta = deformed.meta
        trusted, time_s = meta["trusted"] == "1", float(meta["time_s"])
        left = _panel(_windowed(undersampled or prior), (), planes, trusted, named=False)
        if undersampled:
            left = left.point(lambda grey: round(grey / STREAKY_STEP) * STREAKY_STEP)
        right = _panel(_windowed(deformed), masks.data if masks else (), planes, trusted, named=len(planes) > 1)
        _caption(left, f"Undersampled: {run.scan['spokes_per_frame']} spokes" if undersampled else "Prior", "")
        _caption(right, "Deformed prior" if trusted else "Deformed prior: UNTRUSTED", f"{time_s:.1f} s")
        picture = Image.new("P", (2 * left.width + GAP, left.height))
        picture.paste(left)
        picture.paste(right, (left.width + GAP, 0))
        picture.putpalette(PALETTE)
        yield picture, time_s


def _windowed(image: messages.Image) -> np.ndarray:
    """Magnitudes (z, y, x) in which 1 is white. Streaks are brighter than tissue, so each image has its own scale."""
    magnitude = abs(image.data[0])
    streaky = image.head.image_series_index == Series.UNDERSAMPLED
    return magnitude / (np.percentile(magnitude, STREAKY_PERCENTILE if streaky else WHITE_PERCENTILE) or 1)


def _panel(
    volume: np.ndarray, masks: np.ndarray | tuple[()], planes: list[Plane], trusted: bool, named: bool
) -> Image.Image:
    """The first plane, with any others beside it and below it."""
    first = planes[0].size
    upright = [plane for plane in planes[1:] if plane.size[0] < plane.size[1]][:1]
    below = [plane for plane in planes[1:] if plane not in upright]
    width = max([first[0] + sum(GAP + plane.size[0] for plane in upright), *(plane.size[0] for plane in below)])
    corners = {planes[0]: (0, CAPTION)} | dict.fromkeys(upright, (first[0] + GAP, CAPTION))
    height = CAPTION + max(plane.size[1] for plane in corners)
    for plane in below:
        corners[plane], height = (0, height + GAP), height + GAP + plane.size[1]
    panel = Image.new("P", (width, height))
    for plane, (x, y) in corners.items():
        levels = np.round(np.clip(plane.of(volume), 0, 1) ** GAMMA * WHITE).astype(np.uint8)
        for number, mask in enumerate(masks):
            inside = plane.of(mask) > 0.5
            edge = ndimage.binary_dilation(inside) & ~ndimage.binary_erosion(inside)
            levels[edge] = FIRST_CONTOUR + number % len(CONTOUR_COLOURS) if trusted else UNTRUSTED
        panel.paste(Image.frombytes("P", plane.size, levels.tobytes()), (x, y))
        if named:
            ImageDraw.Draw(panel).text((x + 3, y + 2), plane.name, WHITE, ImageFont.load_default(10))
    return panel


def _caption(panel: Image.Image, title: str, aside: str) -> None:
    strip = Image.new("L", (panel.width, CAPTION))
    draw, font = ImageDraw.Draw(strip), ImageFont.load_default(13)
    draw.text((6, CAPTION // 2), title, WHITE, font, "lm")
    draw.text((panel.width - 6, CAPTION // 2), aside, WHITE * 2 // 3, font, "rm")
    panel.paste(Image.frombytes("P", strip.size, strip.tobytes()))
