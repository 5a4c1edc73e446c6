"""The head hook, packed documents, and the backbones that are refused."""

import threading

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from acros import AcrosForCausalLM
from support.tiny import FAMILIES, SHAPE, random_ids, tiny_acros

families = pytest.mark.parametrize("family", FAMILIES)
CLOSE = {"atol": 2e-4, "rtol": 1e-4}


@families
def test_logits_of_keeps_the_familys_scaling(family):
    model = tiny_acros(family)
    output = model(random_ids(2, 5), output_states=True)
    assert_close(model.logits_of(output.final_states), output.logits)


@families
@pytest.mark.parametrize("with_mask", [False, True])
def test_packed_documents_do_not_see_each_other(family, with_mask):
    model = tiny_acros(family)
    ids = random_ids(1, 13)
    lengths = [7, 1, 5]
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    packed = model(ids, torch.ones_like(ids) if with_mask else None, positions).logits
    assert_close(packed, torch.cat([model(part).logits for part in ids.split(lengths, 1)], 1), **CLOSE)


def test_threads_sharing_a_model_do_not_mix():
    model = tiny_acros()
    results = {}
    inputs = [random_ids(1, 5 + seed, seed=seed) for seed in range(4)]

    @torch.no_grad()
    def work(index):
        results[index] = [model(inputs[index]).logits for _ in range(10)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, ids in enumerate(inputs):
        assert_close(results[index], [model(ids).logits] * 10, **CLOSE)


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


def test_a_window_that_ignores_packing_is_found_out():
    shape = {**SHAPE, "intermediate_size": 8, "num_key_value_heads": 2, "num_local_experts": 4, "sliding_window": 4}
    model = AcrosForCausalLM.from_backbone(build(AutoModelForCausalLM, "gpt_oss", **shape), num_senses=4)
    ids = random_ids(1, 12)
    positions = torch.arange(6).repeat(1, 2)
    if model.can_pack(12):  # A later Transformers may teach it to.
        assert_close(model(ids, position_ids=positions).logits[:, 6:], model(ids[:, 6:]).logits, **CLOSE)
    else:
        with pytest.raises(ValueError, match="row of its own"):
            model(ids, position_ids=positions)
