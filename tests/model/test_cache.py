"""The KV cache's sense layer, which computes each token's senses once a text, and keeps none for the next."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from support.plain import plain_forward
from support.tiny import random_ids, tiny_acros

CLOSE = {"atol": 2e-4, "rtol": 1e-4}


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 99))
def test_any_split_through_the_cache_equals_one_pass(lengths, seed):
    model = tiny_acros()
    ids = random_ids(2, sum(lengths), seed=seed, high=8)
    cache = None
    parts = []
    with torch.no_grad():
        for part in ids.split(lengths, 1):
            output = model(part, past_key_values=cache)
            cache = output.past_key_values
            parts.append(output.logits)
        assert_close(torch.cat(parts, 1), model(ids, use_cache=False).logits, **CLOSE)
    assert len(cache.layers[-1].senses) == len(ids.unique())


@pytest.mark.parametrize("name", ["past_key_values", "cache"])
def test_the_cache_is_taken_under_both_of_its_names(name):
    model = tiny_acros()
    ids = random_ids(2, 7)
    cache = model(ids[:, :4]).past_key_values
    assert_close(model(ids[:, 4:], **{name: cache}).logits, model(ids).logits[:, 4:], **CLOSE)
    with pytest.raises(ValueError, match="give one of them"):
        model(ids, cache=cache, past_key_values=cache)


def test_a_cache_filled_by_the_bare_backbone_is_refused():
    model = tiny_acros()
    ids = random_ids(1, 5)
    with pytest.raises(ValueError, match="not its backbone"):
        model(ids, past_key_values=model.backbone(ids).past_key_values)


def fused_step(model):
    for parameter in model.pathway.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW(model.pathway.parameters(), lr=0.01, fused=True).step()


CHANGES = {
    "optimizer": fused_step,
    "write through .data": lambda model: model.pathway.sense_network.block_up.weight.data.mul_(2),
    "one embedding": lambda model: model.get_input_embeddings().weight.data[1].neg_(),
    "load": lambda model: model.load_state_dict({key: value * 1.1 for key, value in model.state_dict().items()}),
    "dtype": lambda model: model.double(),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_senses_never_go_stale(change):
    model = tiny_acros()
    ids = torch.tensor([[1, 2, 3, 1]])
    before = model(ids, output_senses=True).senses
    CHANGES[change](model)
    after = model(ids, output_senses=True).senses
    assert_close(after, plain_forward(model, ids)[1])
    assert after.dtype != before.dtype or not torch.allclose(after, before)


@torch.no_grad()
def test_known_tokens_skip_the_sense_network():
    model = tiny_acros()
    ids = torch.tensor([[1, 2, 3, 9]])
    computed = []
    cache = model(ids).past_key_values
    model.pathway.sense_network.register_forward_hook(lambda module, args, output: computed.append(len(output)))
    model(torch.tensor([[1, 2, 9, 7, 7]]), past_key_values=cache)
    assert computed == [1]
