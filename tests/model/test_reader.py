import json

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from reader_acros import REACH
from support.paths import FIXTURES
from support.tiny import random_ids, tiny_acros, tiny_reader


@pytest.fixture(scope="module")
def model():
    return tiny_reader().requires_grad_(False)


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gemma2"])
def test_shares_change_no_other_output(family):
    model, ids = tiny_reader(family), random_ids(2, 9)
    plain, read = model(ids), model(ids, output_shares=True)
    assert torch.equal(plain.logits, read.logits) and read.hidden_states is None
    assert read.sense_atoms.shape == (2, 9, 4)
    assert_close(read.sense_shares.sum(-1), torch.ones(2, 9))
    assert model(ids, output_shares=True, output_hidden_states=True).hidden_states


def test_a_word_is_read_with_what_follows_it_within_reach(model):
    ids = random_ids(1, 3 * REACH)
    changed = ids.clone()
    changed[0, -10] += 1
    first, second = (model(each, output_shares=True).meanings[0] for each in (ids, changed))
    assert (first != second).any(-1).nonzero().min() == 3 * REACH - 10 - REACH


def test_padding_and_packed_neighbours_change_no_meaning(model):
    ids = random_ids(1, 12)
    alone = model(ids[:, 5:], output_shares=True).meanings
    positions = torch.tensor([[*range(5), *range(7)]])
    assert_close(model(ids, position_ids=positions, output_shares=True).meanings[:, 5:], alone, atol=1e-4, rtol=1e-4)
    mask = (torch.arange(12) < 7).long()[None]
    padded = model(ids.roll(-5), attention_mask=mask, output_shares=True).meanings
    assert_close(padded[:, :7], alone, atol=1e-4, rtol=1e-4)


def test_shares_need_a_reader_and_the_whole_text(model):
    ids = random_ids(1, 4)
    with pytest.raises(ValueError, match="with a reader"):
        tiny_acros()(ids, output_shares=True)
    with pytest.raises(ValueError, match="whole text"):
        model(ids, past_key_values=model(ids).past_key_values, output_shares=True)


def test_a_format_4_checkpoint_still_gives_its_logits_and_shares():
    folder = FIXTURES / "checkpoint-v4"
    expected = json.loads((folder / "expected.json").read_text())
    output = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor(expected.pop("input_ids")), output_shares=True)
    assert_close({name: output[name] for name in expected}, {name: torch.tensor(expected[name]) for name in expected})
