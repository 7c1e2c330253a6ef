"""What the pages say outside their examples: links, names of commands and flags, and tables that mirror the code."""

import re
from pathlib import Path
from posixpath import dirname, join, normpath

import pytest
from torch.distributed.run import get_args_parser

from ksregnet.cli import COMMANDS
from ksregnet.commands.bench import Part
from ksregnet.flags import table
from ksregnet.inspection import describe
from ksregnet_core.gating import decision
from ksregnet_core.gating.settings import GateSettings
from ksregnet_core.settings import AccumulatorSettings
from pipelines.run import run_scan
from pipelines.sinks.run_folder import read_record
from pipelines.sinks.track_csv import COLUMNS
from tests.docs import inputs
from tests.docs.pages import PAGES, ROOT, all_sections, sections, text
from tests.docs.parsing import command_of, flags_of, program

CODE = [*ROOT.glob("*.py"), *ROOT.glob("[a-z]*/**/*.py"), *ROOT.glob("pipelines/*.xml")]
FLAG = re.compile(r"(?<!\S)--[a-z0-9][a-z0-9-]*")
OF_OTHER_PROGRAMS = {"--case", "--cpus", *FLAG.findall(get_args_parser().format_help())}  # the fuzzer, Docker, torchrun


def targets(section):
    """(file, anchor) of each link within the repository."""
    local = (link.partition("#") for link in section.links if "://" not in link)
    return [
        (normpath(join(dirname(section.page), file)) if file else section.page, anchor) for file, _, anchor in local
    ]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    def exists(file, anchor):
        return (ROOT / file).exists() and (not anchor or anchor in [section.anchor for section in sections(file)])

    assert [target for section in sections(page) for target in targets(section) if not exists(*target)] == []


def test_the_manuals_table_lists_every_page():
    (manual,) = (section for section in sections("README.md") if section.anchor == "manual")
    assert {file for file, _ in targets(manual)} == set(PAGES) - {"README.md"}


def test_the_pages_that_the_code_names_exist():
    named = {page for file in CODE for page in re.findall(r"docs/[\w-]+\.md", file.read_text(encoding="utf-8"))}
    assert named and named <= set(PAGES)


def test_the_modules_that_the_pages_name_exist():
    modules = {span for section in all_sections() for span in section.spans if re.fullmatch(r"[\w/]+\.py", span)}
    assert modules and [name for name in modules if not any(file.match(name) for file in CODE)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page != "CHANGELOG.md"])
def test_commands_and_flags_within_a_line_exist(page):
    for span in (span for section in sections(page) for span in section.spans):
        words = span.split()
        if words[0] == "ksregnet" or (words[0] in COMMANDS and FLAG.search(span)):
            known = flags_of(command_of(words[words[0] == "ksregnet" :])[0])
        else:
            known = flags_of(program()) | OF_OTHER_PROGRAMS
        assert set(FLAG.findall(span)) <= known, span


def test_every_command_and_part_of_bench_is_shown():
    manual = "".join(map(text, PAGES))
    assert [name for name in COMMANDS if f"ksregnet {name}" not in manual] == []
    assert [part for part in Part if f"| `{part}` |" not in text("docs/bench.md")] == []


def test_the_tables_of_settings_are_current():
    assert table() in text("docs/tracking.md"), "paste the output of `python -m ksregnet.flags`"
    assert table([GateSettings]) in text("docs/gating.md")


def test_every_reason_to_hold_is_explained():
    reasons = [words.partition(":")[0] for name, words in vars(decision).items() if name.isupper()]
    assert [reason for reason in reasons if reason not in text("docs/gating.md")] == []


def test_what_inspect_and_track_give_is_what_the_pages_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs.scan(Path("scan.h5"))
    inputs.mask(Path("tumour.nii"))
    (shown,) = (block for s in all_sections() for _, block in s.blocks if block.startswith("Holds "))
    assert re.findall(r"^(.+?)  ", shown, re.M) == list(describe(Path("scan.h5"), AccumulatorSettings(), None))
    run_scan("scan.h5", Path("run"), {"contours": "tumour.nii", "threads": 1})
    record = read_record(Path("run"))
    assert [name for name in (*COLUMNS, *record, *record["scan"]) if f"`{name}`" not in text("docs/outputs.md")] == []
