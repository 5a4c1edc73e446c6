import pytest
from torch.testing import assert_close

from acros.senses.sense_reader import with_untrained_control
from support.tiny import tiny_acros


def test_the_untrained_control_is_seeded_and_knows_nothing_of_the_model():
    model = tiny_acros()
    other = tiny_acros(gate=0.1)
    other.pathway.contextualization.weight.data.neg_()
    control = with_untrained_control(model)["untrained"]
    other_control = with_untrained_control(other)["untrained"]
    assert_close(control.state_dict(), other_control.state_dict())
    assert model.pathway.gate.item() == pytest.approx(0.7)
