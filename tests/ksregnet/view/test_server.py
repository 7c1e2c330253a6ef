import json
import weakref
from base64 import b64decode
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest

from ksregnet.view import camera
from ksregnet.view.feed import TRACE_ENTRIES, Feed
from ksregnet.view.server import LiveView
from ksregnet_core.gating.decision import FAILED, SILENT
from tests.support.viewed_scans import Viewed


@pytest.fixture
def view():
    with LiveView() as view:
        yield view


def get(view, name, root=None, **headers):
    with closing(HTTPConnection(*view.server_address)) as connection:
        connection.request("GET", (root or view.root) + name, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def ask(view, question):
    return json.loads(get(view, question)[1])


def test_it_answers_only_on_loopback_at_the_whole_address(view):
    assert view.server_address[0] == "127.0.0.1"
    hosts = {"localhost:8000": 200, "[::1]:1": 200, "site.example": 403, "localhost.site.example": 403, "": 403}
    for name in ("", "setup"):
        assert {host: get(view, name, Host=host)[0] for host in hosts} == hosts
    assert get(view, "", root="/")[0] == 404
    assert {get(view, name)[0] for name in ("server.py", "../cli.py", "state?after=x")} == {404}


def test_nothing_is_drawn_or_kept_until_a_browser_asks(view):
    scan = Viewed(view.feed)
    assert ask(view, "setup") == ask(view, "picture?after=-1") == {}
    frames = [weakref.ref(scan.frame(-6)) for _ in range(TRACE_ENTRIES + 5)]
    assert [bool(frame()) for frame in frames[-2:]] == [False, True]
    assert len(ask(view, "state?after=0")["entries"]) == TRACE_ENTRIES
    assert scan.drawn == []

    picture = ask(view, "picture?after=-1")
    assert ask(view, "picture?after=-1") == picture
    assert ask(view, f"picture?after={picture['frame']}") == {}
    assert scan.drawn == [TRACE_ENTRIES + 4]
    (cut,) = picture["cuts"]
    ((target,),), (gate,) = cut["structures"], cut["gate"]
    assert np.mean(target[1:], 0) - np.mean(gate[1:], 0) == pytest.approx([0, 6], abs=0.1)
    greys = np.frombuffer(b64decode(cut["deformed"]["greys"]), np.uint8).reshape(48, 48)
    assert np.argwhere(greys == 255).mean(0) == pytest.approx([27, 24])


@pytest.mark.parametrize(("cost_s", "apart_s"), [(0.001, 1 / 12), (0.3, 3.0)])
def test_pictures_are_bounded_in_rate_and_in_their_share_of_the_time(monkeypatch, cost_s, apart_s):
    clock, starts = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(camera, "time", SimpleNamespace(monotonic=lambda: clock.now))
    scan = Viewed(Feed())
    lens = camera.Camera(scan.feed)
    monkeypatch.setattr(lens._stopped, "wait", lambda seconds: setattr(clock, "now", clock.now + max(seconds, 0)))

    def draw(number):
        starts.append(clock.now)
        clock.now += cost_s

    scan.drawn = SimpleNamespace(append=draw)
    for shown in range(-1, 3):
        scan.frame()
        assert lens.picture(shown)["frame"] == shown + 1
    assert np.diff(starts) == pytest.approx([apart_s] * 3)


def test_an_on_is_withdrawn_by_its_age_by_a_hold_and_by_the_end():
    with pytest.raises(ValueError, match="Jane"), LiveView() as view:
        scan = Viewed(view.feed)
        scan.frame(valid_s=0)
        assert view.feed.state(0)["on_ms"] <= 0
        on = scan.frame()
        assert view.feed.state(0)["on_ms"] > 0
        view.feed.saw(on.decision.hold(SILENT, 1))
        state = view.feed.state(2)
        assert (state["on_ms"], [entry["reason"] for entry in state["entries"]]) == (0, [SILENT])
        scan.frame()
        raise ValueError("Jane Doe.h5")
    assert (view.feed.state(0)["on_ms"], view.feed.state(0)["ended"]) == (0, FAILED)
