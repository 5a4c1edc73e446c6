import pytest
import torch
from torch.testing import assert_close

from langfir.activations.residuals import read_residuals
from langfir.activations.tokens import ordinary_tokens, random_sequences
from support.tiny import tiny_backbone


def test_random_sequences_match_lengths_and_hold_only_text(tokenizer):
    tokenizer.add_tokens(["<unused7>"])
    sequences = [[0, 5, 6], [0, *[7] * 3000]]
    drawn = random_sequences(tokenizer, sequences, seed=1)
    assert [(len(row), row[0]) for row in drawn] == [(3, 0), (3001, 0)]
    assert set(drawn[1][1:]) <= set(ordinary_tokens(tokenizer).tolist())
    text = tokenizer.decode(drawn[1][1:])
    assert text.isprintable() and not any(bad in text for bad in ("\ufffd", "<end>", "<unused7>"))
    assert drawn == random_sequences(tokenizer, sequences, seed=1) != random_sequences(tokenizer, sequences, seed=2)


def test_means_ignore_padding_bos_and_outliers_and_later_blocks_do_not_run(tokenizer):
    model, sequences = tiny_backbone(), [[0, 5, 6, 7], [0, 8, 9, 10, 11, 12, 13]]
    alone = [model(torch.tensor([ids]), output_hidden_states=True).hidden_states[1][0] for ids in sequences]
    model.model.layers[1].register_forward_pre_hook(lambda *_: pytest.fail("the later block ran"))
    model.model.layers[0].mlp.register_forward_hook(lambda *hook: hook[2].index_fill(1, torch.tensor([1]), 1e4))
    means = read_residuals(model, tokenizer, sequences, [0])[0].means()
    assert_close(means, torch.stack([states[2:].mean(0) for states in alone]))
