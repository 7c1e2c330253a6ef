"""The oldest `ismrmrd` that setup.cfg admits gives the same bytes as the installed one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = """
import hashlib, sys
from importlib.metadata import version
from gadgets.inverse_nufft import prior_of
from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.formats import images, mrd_file, mrd_writers, wire
from ksregnet_core.settings import AccumulatorSettings
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan

phantom = PhantomScan(matrix=32, coils=2, duration=0.2, prior_spokes=40, seed=1)
mrd_writers.write_scan("scan.h5", (message for _, message in scan_messages(phantom)))
scan = list(mrd_file.read_scan("scan.h5"))
gadget = SpokeAccumulator(AccumulatorSettings(prior_spokes=40))
prior = prior_of([output for message in scan for output in gadget.process(message)][1])
with mrd_writers.ImageWriter("images.h5") as writer:
    writer.write(images.to_image(prior.image[:, 2:], prior.geometry.resized(prior.image[:, 2:].shape), 0, {"a": "ä"}))
(image,) = mrd_file.read_images("images.h5", 0)
sent = b"".join(wire.encode(wire.decode(wire.encode(message))) for message in (*scan, image))
print(version("ismrmrd"), image.data.shape, ascii(image.meta), hashlib.sha256(sent).hexdigest())
"""


def test_the_oldest_release_gives_the_same_output(tmp_path):
    if not (oldest := os.environ.get("KSREGNET_OLDEST_ISMRMRD")):
        pytest.skip("KSREGNET_OLDEST_ISMRMRD does not name a folder with the oldest ismrmrd")
    said = []
    for name, folders in {"old": [oldest, ROOT], "new": [ROOT]}.items():
        (tmp_path / name).mkdir()
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OMP_NUM_THREADS": "1"}
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path / name, env=env, text=True)
        said.append(output.split(" ", 1))
    (old, by_old), (new, by_new) = said
    assert old.removesuffix(".0") == re.search(r"ismrmrd>=(\S+)", (ROOT / "setup.cfg").read_text())[1] and old != new
    assert by_old == by_new
