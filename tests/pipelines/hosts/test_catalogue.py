"""What a client's configuration can and cannot reach."""

import os
import sys

import pytest

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Config, ConfigName
from pipelines.hosts.catalogue import Catalogue
from tests.support.servers import config

FIRST = (("spoke_accumulator", {}), ("inverse_nufft", {}), ("ksregnet_registration", {}))


def propagating(**properties):
    return config(*FIRST, ("contour_propagation", properties))


@pytest.fixture
def root(tmp_path, monkeypatch):
    for folder in ("open/deep", "open/series", "open-not", "home"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("open/deep/gtv.nii", "open-not/secret.nii", "home/secret.nii", "secret.nii"):
        (tmp_path / file).touch()
    for file in ("open/mine.xml", "secret.xml"):
        (tmp_path / file).write_bytes(propagating(contours="deep/gtv.nii").xml)
    links = {"in.nii": "deep/gtv.nii", "secret.nii": "../secret.nii", "up": "..", "series/1.dcm": "../../secret.nii"}
    for name, target in (links | {"loop.nii": "loop.nii"}).items():
        (tmp_path / "open" / name).symlink_to(target)
    os.mkfifo(tmp_path / "open/pipe.nii")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def catalogue(root):
    return Catalogue({}, [root / "open"])


def refusal(catalogue, chosen):
    with pytest.raises(InputError) as refused:
        catalogue.pipeline(chosen)
    return str(refused.value)


@pytest.mark.parametrize("name", ["deep/gtv.nii", "./deep/gtv.nii", "in.nii", "{root}/open/deep/gtv.nii"])
def test_a_file_in_the_operators_folder_is_found(root, catalogue, name):
    found = catalogue.pipeline(propagating(contours=name.format(root=root))).values()["contours"]
    assert (root / "open/deep/gtv.nii").samefile(found)


@pytest.mark.parametrize(
    "name", ["../{}", "deep/../../{}", "{root}/{}", "{root}/open-not/{}", "{}", "up/{}", "~/{}", "~nobody-here/{}"]
)
def test_a_file_outside_is_refused_in_the_same_words_whether_it_exists_or_not(root, catalogue, name):
    there, absent = (
        refusal(catalogue, propagating(contours=name.format(file, root=root))) for file in ("secret.nii", "absent.nii")
    )
    assert "not in a folder" in there and there.replace("secret", "absent") == absent


@pytest.mark.parametrize("name", ["series", "loop.nii", "pipe.nii", "x" * 5000])
def test_a_folder_with_a_way_out_and_what_is_no_file_are_refused(catalogue, name):
    assert "not in a folder" in refusal(catalogue, propagating(planning_image=name))


def test_every_setting_that_names_a_file_is_confined_and_no_folder_is_open_by_default(root):
    catalogue = Catalogue({})
    for chosen in (
        config(("spoke_accumulator", {"prior": "secret.nii"})),
        config(*FIRST[:2], ("ksregnet_registration", {"weights": "secret.nii"})),
        propagating(contours="secret.nii"),
        ConfigName("secret.xml"),
        ConfigName(str(root / "secret.xml")),
    ):
        assert "not in a folder" in refusal(catalogue, chosen)


def test_a_pipeline_is_named_with_or_without_its_suffix(root, catalogue):
    assert catalogue.pipeline(ConfigName("mine")).values()["contours"] == str(root / "open/deep/gtv.nii")
    (root / "ksregnet_2d.xml").write_text("not the shipped one")
    assert catalogue.pipeline(ConfigName("ksregnet_2d.xml")).name == "ksregnet_2d.xml"
    assert "not in a folder" in refusal(catalogue, ConfigName("../secret.xml"))


def test_a_name_in_two_folders_is_not_guessed(root):
    both = Catalogue({}, [root / "home", root / "open-not"])
    assert "several" in refusal(both, propagating(contours="secret.nii"))


def test_a_pipeline_imports_nothing_and_binds_nothing(catalogue):
    stream = '<configuration><stream><external><execute name="tabnanny" target="main" type="python"/></external>'
    assert "only Gadgetron" in refusal(catalogue, Config(f"{stream}</stream></configuration>".encode()))
    assert "unknown gadget" in refusal(catalogue, config(("tabnanny:main", {})))
    assert "tabnanny" not in sys.modules
    for name in ("publish_zeromq", "publish_openigtlink", "out"):
        assert "unknown property" in refusal(catalogue, config(*FIRST, **{name: "0"}))


def test_flags_override_shipped_pipelines_and_fill_in_others(root):
    flags = {"spokes": 5, "prior_spokes": 99, "device": "cpu", "contours": "secret.nii", "contours_fit": True}
    catalogue = Catalogue(flags, [root / "open"])
    for chosen in (ConfigName("ksregnet_3d.xml"), propagating()):
        assert catalogue.pipeline(chosen).values().items() >= flags.items()
    own = config(
        ("spoke_accumulator", {"spokes": 9, "prior_seconds": 2}),
        ("inverse_nufft", {}),
        ("ksregnet_registration", {"device": "cuda"}),
        ("contour_propagation", {"contours": "in.nii"}),
    )
    expected = {"spokes": 9, "prior_spokes": None, "device": "cpu", "contours_fit": False}
    assert catalogue.pipeline(own).values().items() >= expected.items()
