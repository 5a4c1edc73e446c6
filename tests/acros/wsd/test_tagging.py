import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import acros
from acros.wsd.evidence import descriptions
from acros.wsd.tagging import SENTENCE, content_words
from acros.wsd.wordnet import load_wordnet
from support.tiny import tiny_backbone


def test_tags_are_the_one_pass_methods_best_meanings_in_each_sentence(tokenizer, wordnet):
    model = tiny_backbone()
    sentence = "Two geese left the Banks by fire-engine."
    texts = [f"No such words here.  {sentence}", "", sentence]
    later, none, alone = acros.tag_senses(model, tokenizer, iter(texts), wordnet=wordnet)
    assert none == []
    assert [texts[0][slice(*word.span)] for word in later] == ["geese", "Banks", "fire-engine"]
    assert [word.key for word in later] == [word.key for word in alone]
    assert (alone[0].lemma, alone[0].pos, alone[0].confidence) == ("goose", "noun", 1)

    ranked = acros.disambiguate(model, tokenizer, sentence, "Banks", method="one-pass", wordnet=wordnet)
    odds = [math.exp(meaning.score) for meaning in ranked]
    assert (alone[1].key, alone[1].gloss) == (ranked[0].key, ranked[0].gloss)
    assert alone[1].confidence == pytest.approx(odds[0] / sum(odds), abs=1e-4)


def test_a_text_may_be_longer_than_the_model_reads(tokenizer, wordnet):
    (words,) = acros.tag_senses(tiny_backbone(), tokenizer, ["the goose and " * 150], wordnet=wordnet)
    assert [word.span for word in words] == [(14 * number + 4, 14 * number + 9) for number in range(150)]


@given(st.text(" .\nab", max_size=40), st.integers(1, 60))
def test_sentences_are_short_and_lose_no_character(piece, repeats):
    text = piece * repeats
    sentences = SENTENCE.findall(text)
    assert "".join("".join(sentences).split()) == "".join(text.split())
    assert all(len(sentence.rstrip(".")) <= 401 for sentence in sentences)


def test_content_words_are_whole_words(wordnet):
    sentence = "'Bank' the bank's riverbank bank2 goose-bank"
    spans = [span for span, _ in content_words(load_wordnet(wordnet), sentence)]
    assert spans == [(1, 5), (11, 15), (34, 39), (40, 44)]


def test_a_meaning_is_described_by_those_around_it_too(wordnet):
    lexicon = load_wordnet(wordnet)
    texts = descriptions(lexicon, lexicon.meanings("bank", "noun")[1])
    assert {"the edge of a river", "a lender of money", "the bank closed"} <= set(texts)


def test_one_string_is_not_taken_for_its_letters(tokenizer):
    with pytest.raises(ValueError, match="in a list"):
        acros.tag_senses(tiny_backbone(), tokenizer, "The bank")
