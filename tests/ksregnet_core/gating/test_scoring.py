import pytest

from ksregnet_core.gating.decision import SILENT, Decision
from ksregnet_core.gating.scoring import Score, Spell, duty_cycle, score, spells

DECISIONS = [
    Decision(True, "", 0, 1.5),
    Decision(True, "", 1, 2),  # lapses at 3
    Decision(False, "outside", 4),
    Decision(True, "", 6, 9),
    Decision(False, "ended", 10),
]


def test_an_on_lasts_until_the_next_decision_or_its_lapse():
    assert spells(DECISIONS) == [Spell(0, 3, ""), Spell(3, 4, SILENT), Spell(4, 6, "outside"), Spell(6, 10, "")]
    assert duty_cycle(DECISIONS) == pytest.approx(0.7)


def test_the_time_between_decisions_counts_and_a_fault_excuses_only_holds():
    def is_outside(times_s):
        return (times_s > 4.5) & (times_s < 6.5)

    assert score(DECISIONS, is_outside) == Score(pytest.approx(0.25), pytest.approx(6.5 / 8))
    assert score(DECISIONS, is_outside, [(3, 7)]) == Score(pytest.approx(0.25), 1)


def test_no_time_gives_no_figure():
    assert score(DECISIONS, lambda times_s: times_s < 0).on_while_outside is None
    assert (score([], bool), duty_cycle(DECISIONS[:1])) == (Score(None, None), 0)
