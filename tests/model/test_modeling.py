"""The forward pass, for every family."""

import pytest
import torch
from torch.testing import assert_close
from transformers import LlamaConfig

import modeling_acros
from acros import AcrosConfig, AcrosForCausalLM
from support.plain import plain_forward
from support.tiny import FAMILIES, random_ids, tiny_acros, tiny_backbone

families = pytest.mark.parametrize("family", FAMILIES)
CLOSE = {"atol": 2e-4, "rtol": 1e-4}


@families
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_closed_gate_gives_the_backbones_logits_exactly(family, dtype):
    backbone = tiny_backbone(family).to(dtype)
    ids = random_ids(2, 9)
    expected = backbone(ids).logits
    model = AcrosForCausalLM.from_backbone(backbone, num_senses=4)
    assert torch.equal(model(ids).logits, expected)
    assert torch.equal(backbone(ids).logits, expected)


def millions_of_parameters(module):
    return round(sum(parameter.numel() for parameter in module.parameters()) / 1e6, 1)


def test_the_pathway_has_the_papers_size_on_smollm2_360m():
    shape = {"hidden_size": 960, "num_attention_heads": 15, "num_hidden_layers": 1}
    with torch.device("meta"):
        pathway = AcrosForCausalLM(AcrosConfig(LlamaConfig(**shape))).pathway
    assert [millions_of_parameters(part) for part in (pathway, *pathway.children())] == [130.9, 129.1, 1.8]


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gpt2"])
def test_blocks_and_distinct_tokens_give_the_plain_equations(family, monkeypatch):
    monkeypatch.setattr(modeling_acros, "QUERY_BLOCK", 4)
    model = tiny_acros(family)
    ids = random_ids(2, 11, high=6)
    output = model(ids, output_senses=True)
    assert_close((output.logits, output.senses, output.sense_weights), plain_forward(model, ids), **CLOSE)
    assert (output.logits - model.backbone(ids).logits).abs().max() > 0.1


@families
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_equals_its_rows_alone(family, side):
    model = tiny_acros(family)
    ids = random_ids(2, 9)
    mask = torch.ones_like(ids)
    mask[1, slice(0, 4) if side == "left" else slice(5, None)] = 0
    logits = model(ids, mask, position_ids=(mask.cumsum(1) - 1).clamp_min(0)).logits
    assert logits.isfinite().all()
    for row, real in enumerate(mask.bool()):
        assert_close(logits[row, real], model(ids[row, real][None]).logits[0], **CLOSE)


@families
def test_the_forward_contract(family):
    model = tiny_acros(family)
    ids = random_ids(2, 7)
    output = model(ids, labels=ids, output_hidden_states=True)
    assert_close(output.loss, torch.nn.functional.cross_entropy(output.logits[:, :-1].mT, ids[:, 1:]))
    assert_close(output.hidden_states, model.backbone(ids, output_hidden_states=True).hidden_states)
    assert_close(model(inputs_embeds=model.get_input_embeddings()(ids)).logits, output.logits, **CLOSE)
    assert_close(model(ids, logits_to_keep=2).logits, output.logits[:, -2:], **CLOSE)
    assert_close(model(ids, logits_to_keep=torch.tensor([4, 1])).logits, output.logits[:, [4, 1]], **CLOSE)
    by_row = torch.tensor([[4, 1], [0, 6]])
    assert_close(model(ids, logits_to_keep=by_row).logits, output.logits[[[0], [1]], by_row], **CLOSE)
    assert_close(model(ids, logits_to_keep=ids % 2 == 0).logits, output.logits[ids % 2 == 0], **CLOSE)
    assert_close(model(ids, return_dict=False)[0], output.logits)


def test_bfloat16_is_close_to_float32():
    model = tiny_acros()
    ids = random_ids(2, 7)
    expected = model(ids).logits
    logits = model.to(torch.bfloat16)(ids).logits
    assert logits.dtype == torch.bfloat16
    assert (logits - expected).norm() < 0.05 * expected.norm()


def test_a_frozen_backbone_never_uses_dropout():
    model = tiny_acros("gpt2").train()
    ids = random_ids(1, 6)
    assert model.pathway.training
    assert torch.equal(model(ids).logits, model(ids).logits)


def test_a_backpack_predicts_from_a_convex_mixture_of_senses_alone():
    model = tiny_acros(output_mode="backpack", gate=1)
    output = model(random_ids(2, 6), output_senses=True)
    assert_close(output.sense_weights.sum((1, 3)), torch.ones(2, 6))
    assert_close(output.logits, model.logits_of((output.sense_weights @ output.senses).sum(1)))
