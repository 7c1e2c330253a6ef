from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from ksregnet.benchmark import commands, live, prior
from ksregnet.benchmark.tracking import Streamed
from ksregnet.cli import app
from ksregnet_core.errors import InputError
from simulators.scanner import Played

TINY = {"matrix": 48, "coils": 2}


def table(*words):
    output = CliRunner().invoke(app, ["bench", *words], catch_exceptions=False).output
    heads, rule, *rows = [line[1:-1].split("|") for line in output.splitlines() if line.startswith("|")]
    assert rule == ["---"] * len(heads)
    return [{head.strip(): cell.strip() for head, cell in zip(heads, row, strict=True)} for row in rows]


def test_the_pace_is_read_from_when_spokes_left_and_positions_came():
    sent_s = [0.01 * spoke for spoke in range(20 + 10 * 5)]  # the lead-in ends at 0.19 s, and frame 0 at 0.24 s
    tracked_s = {2: 0.37, 3: 0.46, 5: 0.51, 6: 0.57, 7: 0.62, 8: 0.67, 9: 0.72}
    cells = live.pace(Streamed(sent_s, tracked_s, Played(70, 0.7, 0)), 20, 5)
    assert cells == ["50 ms", "0.18 s", "30.0 / 67.6 ms", "2", "1 of 10"]


def test_a_live_row(monkeypatch):
    monkeypatch.setitem(live.ROWS, "2d", live.Case("tiny", TINY | {"prior_spokes": 89}, 20))
    monkeypatch.setattr(live, "own_process", lambda: ThreadPoolExecutor(1))
    settings = live.tracking_settings  # with every frame kept, or a busy machine would be scored on the last alone
    monkeypatch.setattr(live, "tracking_settings", lambda *given: settings(*given) | {"late_frames": "keep"})
    (row,) = table("live", "--row", "2d", "--seconds", "2")
    assert row["Skipped later"].endswith("of 55")
    assert float(row["Error"].removesuffix(" mm")) < float(row["No tracking"].removesuffix(" mm")) / 2


def test_commands_make_the_files_that_they_need(monkeypatch):
    monkeypatch.setitem(commands.SIZES, "small", commands.Size("tiny", TINY | {"duration": 0.2}, 1e6, 1))
    monkeypatch.setattr(commands, "own_process", lambda: ThreadPoolExecutor(1))
    rows = table("commands", "--size", "small", "--row", "read", "--row", "first-position", "--row", "simulate")
    assert [row["Step"] for row in rows] == [commands.ROWS[name][0] for name in ("read", "first-position", "simulate")]
    assert all(float(row["tiny"].split()[0]) > 0 for row in rows)


def test_a_command_that_fails_is_not_timed():
    with pytest.raises(InputError, match="`ksregnet nothing` failed"):
        commands.command("nothing")


def test_contours_reach_a_prior_at_inhale_and_come_back_from_a_file():
    words = prior.planning_position({"matrix": 96, "coils": 2, "prior_spokes": 150, "duration": 0.8}, "cpu").split()
    assert float(words[2]) < 1 < 7 < float(words[-2])
    assert float(prior.round_trip({"matrix": 64}, "cpu").split()[1]) == 1


@pytest.mark.parametrize(("words", "said"), [(["live"], "choose from 2d, "), (["engine"], "--row is for")])
def test_a_wrong_row_is_refused(words, said):
    with pytest.raises(InputError, match=said):
        table(*words, "--row", "3d")
