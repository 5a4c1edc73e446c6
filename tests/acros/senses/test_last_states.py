import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

import acros
from acros.senses import last_states
from acros.senses.last_states import read_trees
from backbone_acros import head_input
from support.tiny import tiny_backbone


def bloom():
    config = AutoConfig.for_model("bloom", vocab_size=9, hidden_size=32)
    return AutoModelForCausalLM.from_config(config).eval()


@functools.cache  # Hypothesis asks for it once an example.
def shared_backbone(family):
    return bloom() if family == "bloom" else tiny_backbone(family)


def states_alone(model, sequence):
    return head_input(model, input_ids=torch.tensor([sequence]))[0]


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gpt2", "gemma3", "bloom"])
@settings(max_examples=10)
@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=7), max_size=12))
def test_shared_prefixes_give_each_sequences_own_states(family, sequences):
    model = shared_backbone(family)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(last_states, "TREE_SIZE", 16)
        trees = list(read_trees(model, sequences))
    seen = []
    for tree in trees:
        for index, path in tree.paths.items():
            assert_close(tree.states[path], states_alone(model, sequences[index]), atol=1e-4, rtol=1e-4)
            seen.append(index)
    assert sorted(seen) == list(range(len(sequences)))


def test_a_common_prefix_runs_once():
    (tree,) = read_trees(tiny_backbone(), [[1, 2, 3], [1, 2, 4], [1, 2, 3]])
    assert tree.ids.tolist() == [1, 2, 3, 4]


def test_a_backbone_with_position_biases_refuses_packed_documents():
    model = acros.AcrosForCausalLM.from_backbone(bloom(), 4)
    with pytest.raises(ValueError, match="row of its own"):
        model(torch.ones(1, 4).long(), position_ids=torch.tensor([[0, 1, 0, 1]]))


def test_a_text_beyond_the_context_is_refused():
    with pytest.raises(ValueError, match="at most 512"):
        next(read_trees(tiny_backbone(), [[1] * 513]))


def test_a_tree_stays_within_a_window_that_counts_nodes():
    shape = {"hidden_size": 32, "num_layers": 1, "num_heads": 4, "attention_types": [[["local"], 1]], "window_size": 4}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt_neo", vocab_size=9, **shape)).eval()
    *_, tree = read_trees(model, [[1, token] for token in range(9)])
    assert_close(tree.states[tree.paths[8]], states_alone(model, [1, 8]))
