"""Every shipped pipeline under a real Gadgetron, with its own client.

The server listens on all interfaces, so it runs in a network namespace of its own, which ends with the test.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ksregnet_core.formats.mrd_file import image_series, read_images
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from pipelines.installation.home import Home
from pipelines.installation.install import install
from pipelines.loader import SHIPPED
from pipelines.run import run_scan
from tests.support.node_scans import COUNTS, example, scan
from tests.support.whole import read_track

pytestmark = pytest.mark.skipif(not shutil.which("gadgetron"), reason="gadgetron is not on the PATH")

PRIVATE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
SERVER = """
ip link set lo up
listening() { until ss -Hltn "sport = :$1" | grep -q .; do kill -0 $!; sleep 0.1; done; }
gadgetron --disable_storage true --port 9002 --home "$PWD" --dir "$PWD/work" >>server.log 2>&1 &
listening 9002
"""
# Now and then the client misses its own signal that it has connected, closes the socket and crashes, with nothing sent.
CLIENT = """
client() {
  for attempt in 1 2 3 4 5 6 7 8; do
    gadgetron_ismrmrd_client -a 127.0.0.1 -t 2000 -G dataset "$@" 2>client.log && return
    grep -q "write: Bad file descriptor" client.log || break
  done
  cat client.log >&2; return 1
}
"""
WARM = "python -m ksregnet gadgetron node --folder . >>server.log 2>&1 &\nlistening 18000\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A Gadgetron home with the pipelines installed, a scan for each, and what `track` makes of it."""
    if not shutil.which("unshare") or subprocess.run([*PRIVATE, "true"]).returncode:
        pytest.skip("no network namespace can be made")
    home = Home(tmp_path_factory.mktemp("gadgetron"))
    home.config.mkdir(parents=True)
    for name, kind in (("2d", "slice"), ("3d", "stack")):
        phantom, (header, _, *rest) = scan(kind)
        write_scan(home.root / f"{name}.h5", [header, *rest])
        write_nifti(contours := home.root / f"{name}.nii", phantom.mask(), phantom.geometry)
        settings = COUNTS | {"contours": contours, "late_frames": "keep", "threads": 1}
        run_scan(home.root / f"{name}.h5", home.root / name, settings)
        install(home, settings, prefix=f"{name}-started")
        install(home, settings | {"late_frames": "keep"}, connect="127.0.0.1", prefix=f"{name}-warm")
    return home


def reconstruct(site, *pipelines, before="", after=""):
    """What the client prints. Each pipeline's name begins with that of its scan, and names its output."""
    clients = [f"client -f {name[:2]}.h5 -c {name}.xml -o {name}.h5" for name in pipelines]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [*PRIVATE, "bash", "-ec", before + SERVER + after + CLIENT + "\n".join(clients)]
    done = subprocess.run(command, cwd=site.root, env=os.environ | {"PATH": path}, capture_output=True, timeout=900)
    assert done.returncode == 0, done.stderr.decode() + (site.root / "server.log").read_text()
    return done.stdout.decode()


def assert_as_tracked(site, name, extra=()):
    rows = read_track(site.root / name[:2] / "track.csv")
    assert image_series(site.root / f"{name}.h5") == {0: 1} | dict.fromkeys([1, 2, *extra], len(rows))
    found = [image.meta["centres_mm"] for image in read_images(site.root / f"{name}.h5", 2)]
    expected = np.array([[row[f"{axis}_mm"] for axis in "xyz"] for row in rows], float)
    assert np.ptp(expected, axis=0).max() > 0.1
    np.testing.assert_allclose(np.array(found, float), expected, atol=0.002)


@pytest.mark.parametrize("shipped", sorted(path.stem.removeprefix("ksregnet_") for path in SHIPPED.glob("*.xml")))
def test_a_shipped_pipeline_gives_the_positions_of_track(site, shipped):
    name = f"{shipped[:2]}-started_{shipped}"
    assert "ERROR" not in reconstruct(site, name)
    assert_as_tracked(site, name)


def test_so_does_a_warm_node_also_with_the_docs_node_between_ours(site):
    (site.python / "preview.py").write_text(example("preview.py"))
    nodes = (site.config / "2d-warm_2d_nodes.xml").read_text().split("</external>")
    nodes[2] = example("the node") + nodes[2]
    (site.config / "2d-preview.xml").write_text("</external>".join(nodes))
    names = ["2d-warm_2d", "3d-warm_3d", "3d-warm_3d_nodes"]
    assert "ERROR" not in reconstruct(site, *names, "2d-preview", after=WARM)
    for name in names:
        assert_as_tracked(site, name)
    assert_as_tracked(site, "2d-preview", extra=[100])


def test_a_failure_in_a_middle_node_reaches_the_client(site):
    text = (site.config / "2d-started_2d_nodes.xml").read_text()
    (site.config / "2d-wrong.xml").write_text(text.replace('"iterated"', '"iterate"'))
    assert "method cannot be 'iterate'" in reconstruct(site, "2d-wrong")


def test_so_does_a_failed_import(site):
    (site.root / "broken").mkdir()
    (site.root / "broken" / "pydantic.py").write_text("raise ImportError('pydantic is broken')")
    shutil.copy(SHIPPED / "ksregnet_2d.xml", site.config / "2d-shipped.xml")
    assert "pydantic is broken" in reconstruct(site, "2d-shipped", before='export PYTHONPATH="$PWD/broken"')
