"""Every fenced command and example of the manual is run, section by section, or else listed here with the reason."""

import logging
import re
import shlex
from pathlib import Path

import pytest
import torch

from ksregnet.training.kspace.verdict import Verdict
from pipelines.loader import parse_pipeline
from tests.docs.pages import ROOT, Section, all_sections, commands
from tests.docs.parsing import parse_any
from tests.docs.reader import Reader

# How a command begins, and why it is only parsed
NOT_RUN = {
    "make": "installs packages; .ci/run runs it",
    "ssh": "needs another machine",
    "gadgetron_ismrmrd_client": "is Gadgetron's; test_under_gadgetron.py runs it where it is installed",
    "torchrun": "starts processes; test_processes.py runs it",
    "ksregnet gadgetron check": "starts another Python; test_installation.py runs it",
    "ksregnet demo": "starts another Python, and keeps the scanner's pace; test_track.py runs it",
    "ksregnet bench": "takes minutes; test_bench.py runs parts of it",
}
# These pages say how their figures were made, from public data and in hours. Their commands are only parsed too.
RECORDS = ("docs/figures.md", "docs/methods.md", "ksregnet_core/weights/MODEL_CARD.md")
# The examples of these pages need more around them, and the tests named take them from the page
RUN_ELSEWHERE = {
    "docs/own-gadget.md": "node_scans.py",
    "docs/zeromq.md": "test_zeromq.py",
}
SMALLER = {
    "ksregnet.training.cines.PHANTOM_SEEDS": [101],
    "ksregnet.training.cines.PHANTOM_PHASES": 2,
    "ksregnet.training.iterated.abdomens.SLICES": 24,
    "ksregnet.training.iterated.course.PROTOCOLS": (((1, 32, 48), 1, 5, 1),),
    "ksregnet.training.paper.course.MATRICES": (32,),
    "ksregnet.training.kspace.adapting.FEWEST_FRAMES": 1,
    "ksregnet.training.kspace.verdict.Judge.verdict": lambda *_: Verdict(),  # one step gains nothing, but is kept
    "simulators.ocmr.download.fetch": lambda name, *_: pytest.fail(f"{name} is not in INPUTS"),  # nothing is fetched
}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gadgetron" / "share" / "gadgetron").mkdir(parents=True)
    monkeypatch.setenv("GADGETRON_HOME", str(tmp_path / "gadgetron"))
    for name, value in SMALLER.items():
        monkeypatch.setattr(name, value)
    threads, level = torch.get_num_threads(), logging.getLogger("pipelines.hosts.server").level

    def follow(section):
        with Reader(monkeypatch) as reader:
            for language, text in section.blocks:
                follow_block(reader, section.page, language, text)

    yield follow
    torch.set_num_threads(threads)
    logging.getLogger("pipelines.hosts.server").setLevel(level)


def follow_block(reader, page, language, text):
    if language == "sh":
        for words in commands(text):
            if page in RECORDS or shlex.join(words).startswith(tuple(NOT_RUN)):
                parse_any(words)
            else:
                reader.type(words)
    elif language == "python":
        reader.run(text)
    elif language == "xml":
        assert parse_pipeline(text.encode(), page, Path()).stages
    else:
        assert language in ("text", ""), "a block is sh, python or xml, which are run, or else text"
        assert not re.search(r"^(\$|ksregnet|make|import|from) ", text, re.M), "mark it as sh or python"


@pytest.mark.parametrize("section", [s for s in all_sections() if s.blocks and s.page not in RUN_ELSEWHERE], ids=str)
def test_the_section_can_be_followed(follow, section):
    follow(section)


def test_what_is_left_to_other_tests_has_them():
    tests = {path.name: path for path in (ROOT / "tests").rglob("*.py")}
    assert set(re.findall(r"\w+\.py", " ".join(NOT_RUN.values()))) <= set(tests)
    for page, test in RUN_ELSEWHERE.items():
        assert f'"{Path(page).name}"' in tests[test].read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("language", "text", "said"),
    [
        ("sh", "ksregnet trak scan.h5", "there is no `ksregnet trak`"),
        ("sh", "ksregnet bench --frame 3", "No such option"),
        ("sh", "ksregnet simulate phantom --matrix 9000 --to scan.h5", "matrix cannot be"),
        ("sh", "ksregnet track scan.h5 --contours RS.dcm --structures CTV --out run", "CTV"),
        ("sh", "ksregnet inspect scna.h5", "scna.h5"),
        ("sh", "torchrun -m ksregnet train DATA", "Missing"),
        ("sh", "make nothing", "nothing"),
        ("sh", "curl example", "neither run nor listed"),
        ("python", "from ksregnet_core import Trakcer", "Trakcer"),
        ("xml", "<configuration><gadget name='gates'/></configuration>", "unknown gadget"),
        ("console", "$ ksregnet demo", "a block is"),
        ("", "ksregnet demo", "mark it as sh"),
    ],
)
def test_a_wrong_example_fails(follow, language, text, said):
    with pytest.raises(Exception, match=said):
        follow(Section("wrong.md", "wrong", [(language, text)]))
