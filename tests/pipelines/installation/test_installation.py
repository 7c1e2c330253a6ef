import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from ksregnet.cli import app
from ksregnet_core.errors import InputError
from pipelines.hosts.gadgetron import config_folder, rehearse
from pipelines.installation.check import faults
from pipelines.installation.home import find_home
from pipelines.installation.install import install
from pipelines.loader import SHIPPED, load_pipeline, parse_pipeline
from tests.support.node_scans import example

NAMES = sorted(path.name for path in SHIPPED.glob("*.xml"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "share" / "gadgetron").mkdir(parents=True)
    monkeypatch.setenv("GADGETRON_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return find_home(None)


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("name", ["ksregnet_2d", "ksregnet_3d"])
def test_both_forms_are_one_chain(name):
    whole, nodes = load_pipeline(f"{name}.xml"), load_pipeline(f"{name}_nodes.xml")
    assert (nodes.stages, nodes.settings) == (whole.stages, whole.settings)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('part="last"', 'part="middle"', 'node 5 of 5 must have part="last"'),
        ('part="first"', 'part="frist"', "the nearest is 'first'"),
        ("</stream>", example("the node") + "</stream>", "only Gadgetron can run this <external>"),
        ('"ksregnet_node"', '"os"', "only Gadgetron can run this <external>"),
    ],
    ids=["wrong part", "misspelt part", "a site's node", "another module"],
)
def test_a_chain_of_nodes_that_cannot_run_is_refused(old, new, words):
    with pytest.raises(InputError, match=words):
        parse_pipeline((SHIPPED / NAMES[1]).read_text().replace(old, new).encode(), "mine.xml", SHIPPED)


def test_the_home_is_found_as_the_server_finds_it(home, tmp_path, monkeypatch):
    monkeypatch.delenv("GADGETRON_HOME")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(InputError, match="--home"):
        find_home(None)
    program(tmp_path / "bin" / "gadgetron", "")
    assert find_home(None).root == tmp_path.resolve()
    with pytest.raises(InputError, match="no share/gadgetron"):
        find_home(tmp_path / "bin")
    monkeypatch.setenv("PYTHONPATH", f"elsewhere:{home.python}")
    assert config_folder() == home.config


def test_an_edited_file_is_kept_and_nothing_else_is_written(home):
    assert install(home, {}) == install(home, {})
    (home.config / NAMES[0]).unlink()
    (home.config / NAMES[2]).write_text("edited")
    with pytest.raises(InputError, match=f"nothing was installed.*{NAMES[2]}"):
        install(home, {})
    assert ((home.config / NAMES[2]).read_text(), (home.config / NAMES[0]).exists()) == ("edited", False)
    install(home, {}, overwrite=True)
    assert all((home.config / name).read_bytes() == (SHIPPED / name).read_bytes() for name in NAMES)


def test_flags_become_properties(home, tmp_path):
    Path("a & b.nii").touch()
    flags = ["--contours", "a & b.nii", "--structures", '"Läsion, <b>",GTV', "--spokes", "5", "--contours-fit"]
    done = CliRunner().invoke(app, ["gadgetron", "install", "--prefix", "liver", "--late-frames", "keep", *flags])
    assert done.exit_code == 0, done.output
    expected = {"contours": str(tmp_path / "a & b.nii"), "structures": ["Läsion, <b>", "GTV"], "spokes": 5}
    for name in NAMES:
        path = home.config / name.replace("ksregnet", "liver")
        assert load_pipeline(path).values().items() >= (expected | {"contours_fit": True}).items()
        assert path.read_text().count('"keep"') == path.read_text().count("<external>")


def test_connect_replaces_execute(home):
    install(home, {"contours": "on/the/node.nii"}, connect="gpu-box:18001")
    root = ElementTree.parse(home.config / NAMES[1])
    assert [each.attrib for each in root.iter("connect")] == [{"address": "gpu-box", "port": "18001"}] * 5
    assert root.find(".//execute") is None
    assert root.find(".//property[@name='contours']").get("value") == "on/the/node.nii"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"settings": {"spokes": "0"}}, "spokes cannot be '0'"),
        ({"settings": {"contours": "gone.nii"}}, "there is no file"),
        ({"settings": {}, "prefix": "../up"}, "cannot begin a file's name"),
        ({"settings": {}, "connect": "box:port"}, "is not an address"),
    ],
)
def test_bad_options_write_nothing(home, options, words):
    with pytest.raises(InputError, match=words):
        install(home, **options)
    assert not home.config.exists()


def test_check_names_what_the_servers_python_lacks(home, tmp_path, monkeypatch):
    install(home, {})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert faults(home) == ["there is no Python 3 on the PATH"]
    program(tmp_path / "bin" / "python3", f'exec "{sys.executable}" -S -E "$@"')
    program(tmp_path / "bin" / "python", "echo Python 3.8.10")
    assert "is Python 3.8, and 3.11 or later is needed" in faults(home)[0]
    program(tmp_path / "bin" / "python", "echo Python 2.7.18 >&2")
    done = CliRunner().invoke(app, ["gadgetron", "check"])
    assert done.exit_code == 1
    assert all(word in done.output for word in ("python3", "are missing: ksregnet,", "gadgetron,", "torch,")), (
        done.output
    )


def test_check_loads_each_pipeline_in_the_servers_python(home, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert "run `ksregnet gadgetron install`" in faults(home)[0]
    home.config.mkdir()
    (home.config / "mine.xml").write_text((SHIPPED / NAMES[0]).read_text().replace('"13"', '"0"'))
    (fault,) = faults(home)
    assert fault.startswith("mine.xml, line ")
    assert "spokes cannot be '0'" in fault


def test_a_pipeline_with_a_sites_node_is_checked_too(home):
    install(home, {})
    path = home.config / NAMES[1]
    path.write_text(text := path.read_text().replace("</external>", "</external>" + example("the node"), 1))
    assert rehearse(str(path)) == ""
    path.write_text(
        text.replace('<!-- <property name="contours"', '<property name="contours"').replace('"/> -->', '"/>')
    )
    assert str(home.config / "target.nii.gz") in rehearse(str(path))
