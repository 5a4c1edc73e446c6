import math

import pytest
from transformers import AutoModelForCausalLM

from support.callbacks import At
from support.induction import trained_weights, trainer_of
from support.tiny import tiny_acros


def test_each_part_has_its_own_learning_rate(tmp_path):
    trainer = trainer_of(tiny_acros(), tmp_path, learning_rate=1.0, sense_learning_rate=2.0, gate_learning_rate=3.0)
    rates = [(p, group["lr"]) for group in trainer.create_optimizer().param_groups for p in group["params"]]
    for name, parameter in trainer.model.pathway.named_parameters():
        expected = {"contextualization": 1, "sense_network": 2, "gate": 3}[name.split(".")[0]]
        assert [rate for other, rate in rates if other is parameter] == [expected]


@pytest.mark.parametrize(
    ("what", "spoil"),
    [
        ("loss", lambda model: model.pathway.gate.data.fill_(math.nan)),
        ("gradient", lambda model: model.pathway.gate.register_hook(lambda gradient: gradient * math.inf)),
    ],
)
def test_a_non_finite_step_stops_the_run_and_keeps_the_last_checkpoint(tmp_path, what, spoil):
    with pytest.raises(FloatingPointError, match=f"{what} is not finite at step 3.*checkpoint-2"):
        trained_weights(tmp_path, callbacks=[At(2, spoil)], save_steps=1, save_total_limit=1)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-2"]
    assert all(p.isfinite().all() for p in AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-2").parameters())
