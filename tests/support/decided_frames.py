"""Frames as the gate passes them on."""

import time

import numpy as np

from gadgets.messages import Tracked
from ksregnet_core.gating.decision import Decision
from ksregnet_core.stream.spokes import Timing


def decided(frame=0, valid_s=600.0, offline=False, trusted=True):
    """Frame n has just ended at n + 1 seconds, and turns the beam on unless it is not trusted."""
    timing = Timing(frame, frame + 0.9, frame + 1.0, time.monotonic(), offline=offline)
    centres = {"=Läsion": np.array([1.0, -2, 3]), "liver": np.zeros(3)}
    predicted = {name: centre + 0.5 for name, centre in centres.items()}
    verdict = (True, "", timing.end_s, valid_s) if trusted else (False, "doubt", timing.end_s)
    decision = Decision(*verdict, target="=Läsion", in_plane=True, outside=0.04, predicted=predicted)
    return Tracked(timing, centres, 0.9, trusted, decision.reason, decision)
