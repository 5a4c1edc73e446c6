import pytest

from acros.trainer.sensia.phases import LOSSES, phase_at


def test_the_phases_follow_the_papers_schedule():
    def at(progress, *losses):
        phase = phase_at(progress, 0.2, 0.5, *losses)
        return phase.name, pytest.approx([*phase.weights.values(), *phase.temperatures.values()])

    assert at(0) == ("alignment", [0.45 / 1.02, 0.55 / 1.02, 0.02 / 1.02, 0.07, 0.05])
    assert at(0.2) == ("joint", [0.4, 0.4, 0.2, 0.04, 0.03])
    assert at(0.35) == ("joint", [0.275, 0.275, 0.45, 0.04, 0.03])
    assert at(0.5) == ("polish", [0.15, 0.15, 0.7, 0.04, 0.03]) == at(0.99)
    assert at(0.2, LOSSES, 6) == ("joint", [0.2, 0.2, 0.6, 0.04, 0.03])
    assert at(0, ["lm"]) == ("alignment", [0, 0, 1, 0.07, 0.05])
