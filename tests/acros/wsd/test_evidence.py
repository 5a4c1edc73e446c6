import math

import pytest
import torch
from torch.testing import assert_close

import acros
from acros.wsd.evidence import context_parts
from support.tiny import tiny_backbone, tiny_dictionary

TEXT = "We sat on the bank of the river."


def test_a_context_has_the_states_around_the_word_and_never_the_first():
    deviations = torch.tensor([[100.0], [1], [2], [4], [8]])
    assert_close(context_parts(deviations, range(2, 4)), torch.tensor([[1], [4], [8 / 5], [15 / 4]]))
    assert_close(context_parts(deviations[:1], range(1)), torch.zeros(4, 1))


def test_one_pass_is_the_evidence_plus_the_counts(tokenizer, wordnet):
    def scores(method):
        ranked = acros.disambiguate(tiny_backbone(), tokenizer, TEXT, "bank", method=method, pos="n", wordnet=wordnet)
        return {meaning.gloss: meaning.score for meaning in ranked}

    counts = {"a lender of money": 20, "the edge of a river": 5, "a row of switches": 0}
    expected = {gloss: nats + math.log1p(counts[gloss]) for gloss, nats in scores("evidence").items()}
    assert scores("one-pass") == pytest.approx(expected)
    assert scores("follow-up") != pytest.approx(expected)


def test_own_glosses_need_no_wordnet_and_shares_follow_the_sentence(tokenizer, monkeypatch):
    monkeypatch.setattr("acros.wsd.wordnet.usual_places", list)
    model = tiny_dictionary()
    first, second = (
        acros.disambiguate(model, tokenizer, text, "bank", ["a lender"], "shares")[0].score
        for text in (TEXT, "The bank closed.")
    )
    assert first != second
    assert -1 <= first <= 1
