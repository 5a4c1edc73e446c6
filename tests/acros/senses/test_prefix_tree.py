import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

import acros
from acros.senses import prefix_tree as reading
from acros.senses.words import find_word, tokenize_span, whole_words, word_tokens
from support.tiny import tiny_backbone


def bloom():
    return AutoModelForCausalLM.from_config(AutoConfig.for_model("bloom", vocab_size=9, hidden_size=32)).eval()


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gpt2", "gemma3", "bloom"])
@settings(max_examples=10)
@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=7), max_size=12))
def test_shared_prefixes_give_each_sequences_own_states(family, sequences):
    model, seen = bloom() if family == "bloom" else tiny_backbone(family), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "TREE_SIZE", 16)
        for tree in reading.read_trees(model, sequences):
            for index, path in tree.paths.items():
                alone = reading.head_input(model, input_ids=torch.tensor([sequences[index]]))[0]
                assert_close(tree.states[path], alone, atol=1e-4, rtol=1e-4)
                seen.append(index)
    assert sorted(seen) == list(range(len(sequences)))


def test_a_common_prefix_runs_once():
    (tree,) = reading.read_trees(tiny_backbone(), [[1, 2, 3], [1, 2, 4], [1, 2, 3]])
    assert tree.ids.tolist() == [1, 2, 3, 4]


def test_a_backbone_with_position_biases_refuses_packed_documents():
    with pytest.raises(ValueError, match="row of its own"):
        acros.AcrosForCausalLM.from_backbone(bloom(), 4)(
            torch.ones(1, 4).long(), position_ids=torch.tensor([[0, 1] * 2])
        )


def test_a_text_beyond_the_context_is_refused():
    with pytest.raises(ValueError, match="at most 512"):
        next(reading.read_trees(tiny_backbone(), [[1] * 513]))


def test_words_are_found_whole_in_any_case():
    text = "Banking at the Bank, by the bank's café"
    assert [find_word(text, "bank", n) for n in (0, 1, -1)] == [(15, 19), (28, 32), (28, 32)]
    for word, occurrence, message in (("caf", 0, "not a word"), ("", 0, "not a word"), ("bank", 2, "use 0-1")):
        with pytest.raises(ValueError, match=message):
            find_word(text, word, occurrence)


def test_tokens_of_words(tokenizer):
    ids, tokens = tokenize_span(tokenizer, "One xylophone, please", (4, 13))
    assert len(tokens) > 1 and tokenizer.decode(ids[tokens.start : tokens.stop]).strip() == "xylophone"
    assert tokenizer.decode(word_tokens(tokenizer, "xylophone")) == " xylophone"
    words = whole_words(tokenizer)
    assert "the" in words.values() and all(tokenizer.decode([i]) == f" {word}" for i, word in words.items())


def test_words_are_found_in_scripts_without_spaces():
    assert find_word("我去银行取钱", "银行") == (2, 4)


def test_a_tree_stays_within_a_window_that_counts_nodes():
    shape = {"hidden_size": 32, "num_layers": 1, "num_heads": 4, "attention_types": [[["local"], 1]], "window_size": 4}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt_neo", vocab_size=9, **shape)).eval()
    *_, tree = reading.read_trees(model, [[1, token] for token in range(9)])
    assert_close(tree.states[tree.paths[8]], reading.head_input(model, input_ids=torch.tensor([[1, 8]]))[0])
