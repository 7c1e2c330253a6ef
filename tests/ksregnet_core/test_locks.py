"""Python raises Ctrl-C's `KeyboardInterrupt` as a function begins or a call returns. Try each such moment in turn."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from ksregnet.view.feed import Feed
from ksregnet_core.formats.messages import Close
from ksregnet_core.parallel import lock_and_condition
from pipelines.hosts.backlog import Backlog
from pipelines.sinks.holds import Holds
from pipelines.sinks.publisher import Publisher
from tests.pipelines.hosts.test_live import chain_with
from tests.support.decided_frames import decided


def interrupted(action, moment):
    """Whether `action` was still running at that moment."""
    moments = count()

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    gc.disable()  # or a collection's callbacks would take the interrupt that is meant for `action`
    try:
        sys.setprofile(interrupt)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    return False


def leaves_held(make):
    """The moments at which an interrupt leaves the lock held. `make` gives a lock, and an action that takes it."""
    found = []
    with ThreadPoolExecutor(1) as other:
        for moment in count():
            lock, action = make()
            if not interrupted(action, moment):
                break
            if not other.submit(lock.acquire, blocking=False).result():
                found.append(moment)
    assert moment > 0
    return found


def notifying(lock, condition):
    def action():
        with lock:
            condition.notify_all()

    return lock, action


def test_a_plain_condition_can_be_left_held_and_ours_cannot():
    assert leaves_held(lambda: notifying(*[threading.Condition()] * 2))
    assert not leaves_held(lambda: notifying(*lock_and_condition()))


USERS = {
    "backlog": (lambda: Backlog(chain_with(None)), lambda backlog: (backlog.put(Close()), backlog.get())),
    "holds": (lambda: Holds(lambda message: None), lambda holds: holds.write(decided())),
    "publisher": (Publisher, lambda publisher: publisher._take(None, Close())),
    "feed": (Feed, lambda feed: feed.saw(decided())),
}


@pytest.mark.parametrize("name", USERS)
def test_ctrl_c_leaves_no_lock_of_the_tracking_thread_held(name):
    make, use = USERS[name]

    def made():
        user = make()
        return user._lock, lambda: use(user)

    assert not leaves_held(made)
