import math

import pytest
import torch
from torch.testing import assert_close

from acros.trainer.sensia.batches import collate_pairs, share_a_sentence
from acros.trainer.sensia.objective import LOSSES, info_nce, phase_at


def test_a_repeated_sentence_is_no_negative():
    keys = collate_pairs([[[1, 2], [3, 4]], [[1, 2], [5, 6]], [[7, 8], [9, 9]]])["keys"]
    alike = share_a_sentence(keys)
    same = torch.ones(3, 1)
    assert_close(info_nce(same, same, 1.0, alike).item(), (2 * math.log(2) + math.log(3)) / 3)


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
