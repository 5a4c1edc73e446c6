"""The table of remembered senses saves work, stays bounded and never goes stale."""

import pytest
import torch
from torch.testing import assert_close

from support.plain import plain_forward
from support.tiny import random_ids, tiny_acros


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
def test_the_table_never_goes_stale(change):
    model, ids = tiny_acros(), torch.tensor([[1, 2, 3, 1]])
    before = model(ids, output_senses=True).senses
    CHANGES[change](model)
    after = model(ids, output_senses=True).senses
    assert_close(after, plain_forward(model, ids)[1])
    assert after.dtype != before.dtype or not torch.allclose(after, before)


@torch.no_grad()
def test_known_tokens_skip_the_sense_network():
    model, ids, computed = tiny_acros(), torch.tensor([[1, 2, 3]]), []
    model(ids)
    cache = model(torch.tensor([[9]])).past_key_values
    model.pathway.sense_network.register_forward_hook(lambda module, args, output: computed.append(len(output)))
    model(torch.tensor([[1, 2, 9, 7, 7]]), past_key_values=cache)
    assert computed == [1]


@pytest.mark.parametrize("size", [0, 3])
@torch.no_grad()
def test_the_table_is_bounded(size):
    model, ids = tiny_acros(sense_table_size=size), random_ids(2, 20)
    for _ in range(2):
        assert_close(model(ids).logits, plain_forward(model, ids)[0], atol=1e-4, rtol=1e-4)
    assert len(model.sense_table.rows) == size
