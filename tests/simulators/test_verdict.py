import pytest

from simulators.client import Exchange, Result
from simulators.sampler import Sampler
from simulators.settings import ScanSettings, ServerTestSettings
from simulators.verdict import judge

SAMPLER = Sampler((1, 32, 32), ScanSettings(tr_ms=10, spokes=10, prior_spokes=10, duration=1))


def judged(back_s, paced=True, **limits):
    """Frame n leaves at n / 10 s."""
    times_s = SAMPLER.frame_times_s
    results = {frame: Result(times_s[frame], frame / 10, back, True, None) for frame, back in back_s.items()}
    return judge(Exchange(None, results, [], False), SAMPLER, None, ServerTestSettings.parse(limits), paced)


def prompt(frames):
    return {frame: frame / 10 + 0.004 for frame in frames}


def test_frames_skipped_while_the_prior_is_made_count_against_the_start_up_limit_alone():
    answers = {2: 0.45, 4: 0.46} | prompt(range(5, 10))
    verdict = judged(answers, max_latency_ms=5)
    assert not verdict.failures
    assert "7 of 10, 3 skipped in the 0.45 s before the first result, 0 missing" in verdict.lines[0]
    assert "median 4.00 ms" in verdict.lines[1]
    assert "on in 0 of 7 frames" in verdict.lines[2] and "--contours-fit" in verdict.lines[2]
    assert "first result took" in judged(answers, max_startup_seconds=0.4).failures[0]
    assert judged(answers, paced=False).failures == ["3 frames are missing"]


@pytest.mark.parametrize("lost", [1, 5, 9])
def test_any_later_frame_is_missed(lost):
    answers = prompt(set(range(10)) - {lost})
    assert judged(answers).failures == ["1 frames are missing"]
    assert not judged(answers, max_missing=1).failures
