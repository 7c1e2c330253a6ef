"""The live page in headless Chromium."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageColor
from playwright.sync_api import expect, sync_playwright

from ksregnet.view.scene import GATE_COLOUR, STRUCTURE_COLOURS, UNTRUSTED_COLOUR
from ksregnet.view.server import LiveView
from ksregnet_core.gating.decision import ENDED, OUTSIDE, SILENT
from tests.support.viewed_scans import NAME, Viewed

CHROMIUM, PATIENCE_MS = shutil.which("chromium"), 120_000
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")
PIXELS_OF = """([red, green, blue]) => {
  const canvas = document.getElementById("pictures"), found = [];
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (let n = 0; n < data.length; n += 4)
    if (data[n] == red && data[n + 1] == green && data[n + 2] == blue)
      found.push([(n / 4) % width, (n / 4 / width) | 0]);
  return found;
}"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1100, "height": 700}) as page:
        errors = []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def shows(page, beam, words):
    """Each is asked in one look, since on a busy machine the page may say for a moment that it has no answer."""
    body = page.locator(f"body[data-beam={beam}]")
    expect(body.locator("#banner")).to_contain_text(words)
    expect(body.locator("main")).to_have_css("filter", re.compile("grayscale" if beam == "unknown" else "^none$"))


def pixels_of(page, colour):
    return np.array(page.evaluate(PIXELS_OF, ImageColor.getrgb(colour))).reshape(-1, 2)


def test_a_scan_from_its_lead_in_to_its_end(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with LiveView() as view:
        scan = Viewed(view.feed)
        page.goto(view.address)
        shows(page, "unknown", "lead-in: 130 spokes")
        scan.frame()
        shows(page, "on", "BEAM ON")
        expect(page.locator("header")).to_contain_text("In-plane only")
        expect(page.locator("header")).to_contain_text("Prior not gated")
        expect(page.locator("#structures")).to_contain_text(NAME)
        assert page.locator("img").count() == 0

        scan.frame(-12, hold=OUTSIDE)
        shows(page, "held", OUTSIDE)
        expect(page.locator("#outside b")).to_have_text("42%")
        expect(page.locator("#confidence b")).to_have_text("0.93")
        expect(page.locator("output")).to_have_text(["0.0", "unseen", "-12.0"])
        expect(page.locator("#shown")).to_contain_text("frame 1,")
        target, gate = (pixels_of(page, colour) for colour in (STRUCTURE_COLOURS[0], GATE_COLOUR))
        per_mm = np.ptp(gate[:, 1]) / 26  # in the close-up, which is the larger
        assert (target[:, 1].max() - gate[:, 1].max()) / per_mm == pytest.approx(12 + 10 - 13, abs=1.5)

        scan.frame(valid_s=0.05)
        shows(page, "held", SILENT)
        scan.frame(window_s=0.04)
        shows(page, "unknown", "frames have stopped coming")
        scan.frame()
        shows(page, "on", "BEAM ON")
        view.feed.end(ENDED)
        shows(page, "unknown", ENDED)
    assert all(url.startswith(view.address) for url in asked)


def test_a_volume_has_three_planes_and_an_untrusted_contour_is_red(page):
    with LiveView() as view:
        Viewed(view.feed, slices=12, gated=True).frame(hold="doubt", trusted=False)
        page.goto(view.address)
        expect(page.locator("#shown")).to_contain_text("UNTRUSTED")
        expect(page.locator("header")).to_contain_text("3D decision")
        expect(page.locator("header")).to_contain_text("Prior gated")
        assert [plane["name"] for plane in view.camera.setup()["planes"]] == ["coronal", "axial", "sagittal"]
        assert len(pixels_of(page, UNTRUSTED_COLOUR)) > 100
        assert not len(pixels_of(page, STRUCTURE_COLOURS[0]))


def test_a_tracker_that_freezes_or_is_killed_never_leaves_the_beam_on(page):
    command, pipe = [sys.executable, "-m", "tests.support.viewed_scans"], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], stdin=pipe, stdout=pipe, text=True) as tracker:
        try:
            page.goto(tracker.stdout.readline().strip())
            for fault in (signal.SIGSTOP, signal.SIGKILL):
                tracker.send_signal(signal.SIGCONT)
                shows(page, "on", "BEAM ON")
                tracker.send_signal(fault)
                shows(page, "unknown", "no answer from the tracker")
        finally:
            tracker.kill()
