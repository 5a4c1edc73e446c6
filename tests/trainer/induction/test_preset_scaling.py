import pytest

from acros import AcrosForCausalLM
from support.induction import trainer_of
from support.tiny import random_ids, tiny_acros, tiny_backbone


def test_the_quick_preset_slows_down_for_large_states_and_few_senses(tmp_path):
    def started(size, **options):
        backbone = tiny_backbone()
        backbone.model.norm.weight.data.fill_(size)
        return trainer_of(AcrosForCausalLM.from_backbone(backbone, 8), tmp_path, **options)

    usual = started(1)
    large = started(200)
    given = started(200, learning_rate=0.5, sense_learning_rate=0.25)
    assert (usual.args.learning_rate, usual.args.sense_learning_rate, usual.args.min_gate) == (1e-3, 2.5e-6, 0.005)
    assert (given.args.learning_rate, given.args.sense_learning_rate) == (0.5, 0.25)
    assert large.args.learning_rate < 2e-4
    weights = large.model(random_ids(1, 16), output_senses=True).sense_weights[0, :, -1]
    assert weights.amax(-1).mean() < 0.9


def test_the_gate_never_falls_below_its_floor(tmp_path):
    options = {"max_steps": 8, "gate_learning_rate": 0.05, "clm_weight": 0, "save_strategy": "no", "logging_steps": 1}
    trainer = trainer_of(tiny_acros(gate=0), tmp_path, **options)
    trainer.train()
    assert min(log["gate"] for log in trainer.state.log_history if "gate" in log) == pytest.approx(0.005)
