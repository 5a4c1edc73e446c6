import pytest
import torch
import torch.nn.functional as F

from acros import AcrosForCausalLM
from acros.senses.sense_reader import mean_over_pairs, sense_cosines
from acros.trainer import InductionArguments
from support.induction import trainer_of
from support.tiny import VOCABULARY, random_ids, tiny_acros, tiny_backbone


def planted_backbone(family):
    """Eight groups of similar tokens, hidden under one large direction that varies at random."""
    backbone = tiny_backbone(family)
    groups = torch.arange(VOCABULARY) % 8
    width = backbone.get_input_embeddings().weight.shape[1]
    rows = torch.randn(8, width)[groups] + 0.3 * torch.randn(VOCABULARY, width)
    rows = 0.1 * (rows + 3 * torch.randn(VOCABULARY, 1) * torch.randn(width) + 2 * torch.randn(width))
    backbone.get_input_embeddings().weight.data.copy_(rows)
    backbone.get_output_embeddings().weight.data.copy_(rows)
    return backbone, groups[:, None] == groups


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gemma3"])
@torch.no_grad()
def test_senses_start_apart_and_know_similar_tokens(family, tmp_path):
    backbone, alike = planted_backbone(family)
    model = trainer_of(AcrosForCausalLM.from_backbone(backbone, 4), tmp_path).model
    senses = model.senses_of(torch.arange(VOCABULARY))
    whole = F.normalize(senses[:, 0], dim=-1)
    cosines = whole @ whole.T
    assert cosines[alike].mean() > 0.2 and cosines[~alike].abs().mean() < 0.25
    assert senses.mean(0).norm() < 0.3 * senses.flatten(1).norm(dim=1).mean()
    assert mean_over_pairs(sense_cosines(senses)).mean().abs() < 0.2
    assert model.pathway.gate.item() == pytest.approx(InductionArguments("unused").gate_init)


@pytest.mark.parametrize(("gate", "preset"), [(0.7, "quick"), (0, "paper")])
def test_a_trained_pathway_and_the_paper_preset_are_left_as_they_are(gate, preset, tmp_path):
    model = trainer_of(tiny_acros(gate=gate), tmp_path, preset=preset, bf16=False).model
    torch.testing.assert_close(model.state_dict(), tiny_acros(gate=gate).state_dict())


@pytest.mark.parametrize("options", [{"sense_activation": "tanh"}, {"sense_intermediate_scale": 1}, {"num_senses": 1}])
def test_a_network_that_cannot_hold_the_embeddings_starts_at_random(options, tmp_path):
    with pytest.warns(UserWarning, match="start at random"):
        assert trainer_of(tiny_acros(gate=0, **options), tmp_path).run_settings()["sense_init"] == "random"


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
