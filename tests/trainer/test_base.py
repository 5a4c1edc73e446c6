from support.induction import trainer_of
from support.tiny import tiny_acros


def test_each_part_has_its_own_learning_rate(tmp_path):
    trainer = trainer_of(tiny_acros(), tmp_path, learning_rate=1.0, sense_learning_rate=2.0, gate_learning_rate=3.0)
    rates = [(p, group["lr"]) for group in trainer.create_optimizer().param_groups for p in group["params"]]
    for name, parameter in trainer.model.pathway.named_parameters():
        expected = {"contextualization": 1, "sense_network": 2, "gate": 3}[name.split(".")[0]]
        assert [rate for other, rate in rates if other is parameter] == [expected]
