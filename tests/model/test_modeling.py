"""The forward pass, for every family."""

import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, LlamaConfig

import modeling_acros
from acros import AcrosConfig, AcrosForCausalLM
from support.plain import plain_forward
from support.tiny import FAMILIES, SHAPE, random_ids, tiny_acros, tiny_backbone

families = pytest.mark.parametrize("family", FAMILIES)
CLOSE = {"atol": 2e-4, "rtol": 1e-4}


@families
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_closed_gate_gives_the_backbones_logits_exactly(family, dtype):
    backbone, ids = tiny_backbone(family).to(dtype), random_ids(2, 9)
    expected = backbone(ids).logits
    model = AcrosForCausalLM.from_backbone(backbone, num_senses=4)
    assert torch.equal(model(ids).logits, expected)
    assert torch.equal(backbone(ids).logits, expected)


def test_the_pathway_has_the_papers_size_on_smollm2_360m():
    shape = {"hidden_size": 960, "num_attention_heads": 15, "num_hidden_layers": 1}
    with torch.device("meta"):
        pathway = AcrosForCausalLM(AcrosConfig(LlamaConfig(**shape))).pathway
    millions = [round(sum(p.numel() for p in part.parameters()) / 1e6, 1) for part in (pathway, *pathway.children())]
    assert millions == [130.9, 129.1, 1.8]


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gpt2"])
def test_blocks_and_distinct_tokens_give_the_plain_equations(family, monkeypatch):
    monkeypatch.setattr(modeling_acros, "QUERY_BLOCK", 4)
    model, ids = tiny_acros(family), random_ids(2, 11, high=6)
    output = model(ids, output_senses=True)
    assert_close((output.logits, output.senses, output.sense_weights), plain_forward(model, ids), **CLOSE)
    assert (output.logits - model.backbone(ids).logits).abs().max() > 0.1


@families
def test_logits_of_keeps_the_familys_scaling(family):
    model = tiny_acros(family)
    output = model(random_ids(2, 5), output_states=True)
    assert_close(model.logits_of(output.final_states), output.logits)


@families
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_equals_its_rows_alone(family, side):
    model, ids = tiny_acros(family), random_ids(2, 9)
    mask = torch.ones_like(ids)
    mask[1, slice(0, 4) if side == "left" else slice(5, None)] = 0
    logits = model(ids, mask, position_ids=(mask.cumsum(1) - 1).clamp_min(0)).logits
    assert logits.isfinite().all()
    for row, real in enumerate(mask.bool()):
        assert_close(logits[row, real], model(ids[row, real][None]).logits[0], **CLOSE)


@families
@pytest.mark.parametrize("with_mask", [False, True])
def test_packed_documents_do_not_see_each_other(family, with_mask):
    model, ids, lengths = tiny_acros(family), random_ids(1, 13), [7, 1, 5]
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    packed = model(ids, torch.ones_like(ids) if with_mask else None, positions).logits
    assert_close(packed, torch.cat([model(part).logits for part in ids.split(lengths, 1)], 1), **CLOSE)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 99))
def test_any_split_through_the_cache_equals_one_pass(lengths, seed):
    model, ids, cache, parts = tiny_acros(), random_ids(2, sum(lengths), seed=seed, high=8), None, []
    with torch.no_grad():
        for part in ids.split(lengths, 1):
            output = model(part, past_key_values=cache)
            cache = output.past_key_values
            parts.append(output.logits)
        assert_close(torch.cat(parts, 1), model(ids, use_cache=False).logits, **CLOSE)
    assert len(cache.layers[-1].senses) == len(ids.unique())


@families
def test_the_forward_contract(family):
    model, ids = tiny_acros(family), random_ids(2, 7)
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


@pytest.mark.parametrize("name", ["past_key_values", "cache"])
def test_the_cache_is_taken_under_both_of_its_names(name):
    model, ids = tiny_acros(), random_ids(2, 7)
    cache = model(ids[:, :4]).past_key_values
    assert_close(model(ids[:, 4:], **{name: cache}).logits, model(ids).logits[:, 4:], **CLOSE)
    with pytest.raises(ValueError, match="give one of them"):
        model(ids, cache=cache, past_key_values=cache)


def test_bfloat16_is_close_to_float32():
    model, ids = tiny_acros(), random_ids(2, 7)
    expected = model(ids).logits
    logits = model.to(torch.bfloat16)(ids).logits
    assert logits.dtype == torch.bfloat16
    assert (logits - expected).norm() < 0.05 * expected.norm()


def test_threads_sharing_a_model_do_not_mix():
    model, results = tiny_acros(), {}
    inputs = [random_ids(1, 5 + seed, seed=seed) for seed in range(4)]

    @torch.no_grad()
    def work(index):
        results[index] = [model(inputs[index]).logits for _ in range(10)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for index, ids in enumerate(inputs):
        assert_close(results[index], [model(ids).logits] * 10, **CLOSE)


def test_a_frozen_backbone_never_uses_dropout():
    model, ids = tiny_acros("gpt2").train(), random_ids(1, 6)
    assert model.pathway.training
    assert torch.equal(model(ids).logits, model(ids).logits)


def test_a_cache_filled_by_the_bare_backbone_is_refused():
    model, ids = tiny_acros(), random_ids(1, 5)
    with pytest.raises(ValueError, match="not its backbone"):
        model(ids, past_key_values=model.backbone(ids).past_key_values)


def build(auto, model_type, **shape):
    return auto.from_config(AutoConfig.for_model(model_type, vocab_size=50, **shape))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: build(AutoModelForSeq2SeqLM, "t5", d_model=32, d_ff=8, num_layers=1), "expected a decoder"),
        (lambda: build(AutoModel, "llama", intermediate_size=8, **SHAPE), "AutoModelForCausalLM"),
        (lambda: build(AutoModelForCausalLM, "bert", intermediate_size=8, **SHAPE), "later tokens"),
        (lambda: build(AutoModelForCausalLM, "mamba", hidden_size=32, num_hidden_layers=1), "past_key_values"),
        (tiny_acros, "already"),
        (lambda: torch.nn.Linear(2, 2), "Transformers model"),
    ],
)
def test_what_cannot_be_wrapped_is_refused(make, reason):
    with pytest.raises(ValueError, match=reason):
        AcrosForCausalLM.from_backbone(make(), num_senses=4)


@pytest.mark.parametrize(("count", "message"), [(5, "use 1, 2, 4, 8, 16, 32"), (0, "from 1 to"), (10**6, "from 1 to")])
def test_a_bad_number_of_senses_is_refused(count, message):
    with pytest.raises(ValueError, match=message):
        AcrosForCausalLM.from_backbone(tiny_backbone(), num_senses=count)


def test_a_backpack_predicts_from_a_convex_mixture_of_senses_alone():
    model = tiny_acros(output_mode="backpack", gate=1)
    output = model(random_ids(2, 6), output_senses=True)
    assert_close(output.sense_weights.sum((1, 3)), torch.ones(2, 6))
    assert_close(output.logits, model.logits_of((output.sense_weights @ output.senses).sum(1)))


def test_a_window_that_ignores_packing_is_found_out():
    shape = {**SHAPE, "intermediate_size": 8, "num_key_value_heads": 2, "num_local_experts": 4, "sliding_window": 4}
    model = AcrosForCausalLM.from_backbone(build(AutoModelForCausalLM, "gpt_oss", **shape), num_senses=4)
    ids, positions = random_ids(1, 12), torch.arange(6).repeat(1, 2)
    if model.can_pack(12):  # A later Transformers may teach it to.
        assert_close(model(ids, position_ids=positions).logits[:, 6:], model(ids[:, 6:]).logits, **CLOSE)
    else:
        with pytest.raises(ValueError, match="row of its own"):
            model(ids, position_ids=positions)
