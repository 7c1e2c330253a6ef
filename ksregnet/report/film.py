"""One picture of the animation: the scene, the beam's state and the motion trace. No text is the user's."""

from bisect import bisect_right
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from ksregnet.report.run import AXES, Run
from ksregnet.view.scene import GATE_COLOUR, STRUCTURE_COLOURS, UNTRUSTED_COLOUR, Cut, Lines, Scene, Tile

SIDE, GAP, TITLE, FOOT, BADGE = 256, 6, 28, 84, 150  # pixels
FINER = 3  # lines are drawn this much larger and then shrunk, which smooths them
GREYS, STREAKY_GREYS = 32, 5  # few, since the streaks are most of the GIF's bytes
TRACE_S, LEAST_RANGE_MM = 12.0, 5.0
ON, ON_BAND, HELD, QUIET = "#22c07a", "#0d4a2f", "#c2372f", "#a4a4a4"


class Film:
    def __init__(self, run: Run, scene: Scene, first_title: str, streaky: bool) -> None:
        self._run, self._scene, self._streaky = run, scene, streaky
        self._titles = [first_title, *(panel.title for panel in scene.panels[1:])]
        self._lefts = np.cumsum([GAP, *(round(SIDE * panel.width) + GAP for panel in scene.panels)]).tolist()
        self._starts_s = [spell.start_s for spell in run.spells]
        self._foot: Image.Image | None = None
        self._span_s = 0.0, 1.0
        self._last: dict[tuple[Tile, str], np.ndarray] = {}

    def picture(self, cuts: list[Cut], time_s: float, trusted: bool) -> Image.Image:
        """In the GIF's palette."""
        picture = Image.new("RGB", (self._lefts[-1], TITLE + SIDE + (FOOT if self._run.target else GAP)))
        draw = ImageDraw.Draw(picture)
        for panel, title, left in zip(self._scene.panels, self._titles, self._lefts, strict=False):
            draw.text((left + 2, TITLE // 2), title, "white", _font(14), "lm")
            for tile in panel.tiles:
                corner = round(left + SIDE * tile.place[0]), round(TITLE + SIDE * tile.place[1])
                picture.paste(self._tile(tile, cuts[tile.plane], panel.image, trusted), corner)
                if len(cuts) > 1 and panel is self._scene.panels[-1]:
                    draw.text((corner[0] + 4, corner[1] + 2), self._scene.planes[tile.plane].name, "white", _font(11))
        keys = [("target", STRUCTURE_COLOURS[0])] * (len(cuts[0].structures) == 1)
        keys = (keys if trusted else [("UNTRUSTED", UNTRUSTED_COLOUR)]) + [("gate", GATE_COLOUR)] * bool(cuts[0].gate)
        right = float(picture.width - GAP)
        for word, colour in reversed(keys):
            draw.text((right, TITLE // 2), word, colour, _font(14), "rm")
            right -= draw.textlength(word, _font(14)) + 12
        if self._run.target:
            self._add_foot(picture, time_s)
        return picture.quantize(palette=_palette(), dither=Image.Dither.NONE)

    def _tile(self, tile: Tile, cut: Cut, kind: str, trusted: bool) -> Image.Image:
        size = max(round(SIDE * tile.place[2]), 1), max(round(SIDE * tile.place[3]), 1)
        greys, (left, top, across, down) = getattr(cut, kind), tile.window_mm
        per_mm = np.divide(greys.shape[::-1], self._scene.planes[tile.plane].size_mm)
        extent = (per_mm * [[left, top], [left + across, top + down]]).ravel().tolist()
        streaky = self._streaky and kind == "undersampled"
        resample = Image.Resampling.NEAREST if streaky else Image.Resampling.BICUBIC
        shown = np.asarray(Image.fromarray(greys).transform(size, Image.Transform.EXTENT, extent, resample))
        shown = _posterised(shown, STREAKY_GREYS) if streaky else self._settled((tile, kind), shown)
        image = Image.fromarray(shown).convert("RGB")
        if kind == "deformed":
            width = 1.3 if across == self._scene.planes[tile.plane].size_mm[0] else 2.4
            colours = STRUCTURE_COLOURS if trusted else [UNTRUSTED_COLOUR]
            structures = [(lines, colours[number % len(colours)]) for number, lines in enumerate(cut.structures)]
            for lines, colour in [(cut.gate, GATE_COLOUR), *structures]:
                _stroke(image, [(line - (left, top)) * size[0] / across for line in lines], colour, width)
        return image

    def _settled(self, key: tuple[Tile, str], greys: np.ndarray) -> np.ndarray:
        """A pixel that is within a level of the last picture's stays as it was, which costs a GIF nothing."""
        rounded = _posterised(greys, GREYS)
        last = self._last.get(key, rounded)
        self._last[key] = np.where(abs(greys - last.astype(int)) < 255 // GREYS, last, rounded)
        return self._last[key]

    def _add_foot(self, picture: Image.Image, time_s: float) -> None:
        top, bottom = TITLE + SIDE + GAP, picture.height - GAP
        left = BADGE + 2 * GAP
        self._foot = self._foot or self._trace((picture.width - left - GAP, bottom - top), time_s)
        picture.paste(self._foot, (left, top))
        draw, x = ImageDraw.Draw(picture), left + float(self._x(time_s, self._foot.width))
        draw.line([(x, top), (x, bottom)], "white", 2)
        spell = bisect_right(self._starts_s, time_s) - 1
        on = spell >= 0 and not self._run.spells[spell].reason and time_s <= self._run.spells[spell].stop_s
        draw.rounded_rectangle((GAP, top, GAP + BADGE, bottom), 6, ON if on else HELD)
        middle, ink = GAP + BADGE / 2, "black" if on else "white"
        draw.text((middle, top + 27), "BEAM ON" if on else "BEAM HELD", ink, _font(21), "mm", stroke_width=0.4)
        plane = ", in-plane only" if len(self._scene.planes) == 1 else ""
        draw.text((middle, top + 51), f"{time_s:.1f} s{plane}", ink, _font(12), "mm")

    def _trace(self, size: tuple[int, int], first_s: float) -> Image.Image:
        """The target's largest component of motion, around the stretch that starts at `first_s`. Green is beam on."""
        run, target = self._run, self._run.target
        assert target
        start_s = max(first_s - TRACE_S / 4, run.times_s[0])
        self._span_s = start_s, max(min(start_s + TRACE_S, run.times_s[-1]), start_s + 0.1)
        image = Image.new("RGB", size, "#191919")
        draw = ImageDraw.Draw(image)
        for spell in run.spells:
            if not spell.reason and spell.stop_s > start_s and spell.start_s < self._span_s[1]:
                left, right = self._x(np.array([spell.start_s, spell.stop_s]), size[0])
                draw.rectangle((left, 0, right, size[1]), ON_BAND)
        shown = (run.times_s >= start_s) & (run.times_s <= self._span_s[1])
        if shown.any():
            axis = np.ptp(target.tracked[shown], axis=0).argmax()
            mm = target.tracked[shown, axis]
            y = 6 + (mm.max() - mm) / max(np.ptp(mm), LEAST_RANGE_MM) * (size[1] - 24)
            _stroke(image, [np.column_stack([self._x(run.times_s[shown], size[0]), y])], STRUCTURE_COLOURS[0], 2)
            words = f"{AXES[axis]}, {np.ptp(mm):.0f} mm"
            draw.text((size[0] - 5, size[1] - 4), words, QUIET, _font(12), "rd")
        return image

    def _x(self, time_s: np.ndarray | float, width: int) -> np.ndarray:
        return np.interp(np.asarray(time_s), self._span_s, (0, width))


def _posterised(greys: np.ndarray, levels: int) -> np.ndarray:
    """In bands of one width, the darkest of which is black."""
    return np.linspace(0, 255, levels).round().astype(np.uint8)[greys.astype(int) * levels // 256]


def _stroke(image: Image.Image, lines: Lines, colour: str, width: float) -> None:
    if lines:
        ink = Image.new("L", (image.width * FINER, image.height * FINER))
        for line in lines:
            ImageDraw.Draw(ink).line((line * FINER).ravel().tolist(), 255, round(width * FINER), "curve")
        image.paste(colour, mask=ink.reduce(FINER))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@cache
def _palette() -> Image.Image:
    """The greys, and each colour with its blends into black, grey and white."""
    colours = [*STRUCTURE_COLOURS, GATE_COLOUR, UNTRUSTED_COLOUR, ON, ON_BAND, HELD]
    pure = np.array([ImageColor.getrgb(colour) for colour in colours])
    blends = [share * pure + (1 - share) * grey for share in (0.25, 0.5, 0.75) for grey in (0, 85, 170, 255)]
    entries = np.vstack([np.linspace(0, 255, GREYS).repeat(3).reshape(-1, 3), pure, *blends])
    palette = Image.new("P", (1, 1))
    palette.putpalette(entries.round().astype(np.uint8).tobytes())
    return palette
