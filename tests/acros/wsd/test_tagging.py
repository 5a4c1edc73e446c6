import functools
import math

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc
from spacy.vocab import Vocab

import acros
from acros.wsd import parsing
from acros.wsd.counting import expected_counts
from acros.wsd.evidence import descriptions
from acros.wsd.wordnet import load_wordnet
from support.tiny import tiny_backbone


@pytest.fixture(autouse=True, scope="module")
def without_spacys_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "english", functools.cache(lambda: spacy.blank("en")))
        yield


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
    assert [(one.key, one.confidence) for one in alone[1].runners_up] == [
        (one.key, pytest.approx(one.probability, abs=1e-4)) for one in ranked[1:]
    ]


def test_a_text_may_be_longer_than_the_model_reads(tokenizer, wordnet):
    (words,) = acros.tag_senses(tiny_backbone(), tokenizer, ["the goose and " * 150], wordnet=wordnet)
    assert [word.span for word in words] == [(14 * number + 4, 14 * number + 9) for number in range(150)]


@given(st.text(" .\nab_\N{SOFT HYPHEN}", max_size=40), st.integers(1, 200))
def test_sentences_are_short_and_a_parse_keeps_its_text(piece, repeats):
    (doc,) = parsing.parse([piece * repeats])
    assert doc.text == piece * repeats
    for sentence in parsing.sentences_of(doc):
        assert len(sentence.text) <= parsing.LONGEST_SENTENCE
        assert all(sentence.text[start:end].strip() for start, end in sentence.spans)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'Bank' the bank's riverbank bank2 goose-bank", [("Bank", "bank"), ("bank", "bank")]),
        ("please call us by e-mail", []),
        ("see https://example.org/bank/goose.html or bank@goose.org, goose", [("goose", "goose")]),
        (
            "a goo\N{SOFT HYPHEN}se, a bank\N{SOFT HYPHEN}ing",
            [("goo\N{SOFT HYPHEN}se", "goose"), ("bank\N{SOFT HYPHEN}ing", "bank")],
        ),
        ("a fire\r\nengine and a _goose_", [("fire\r\nengine", "fire engine"), ("goose", "goose")]),
        ("a fire\n\nengine", []),
        ("the mine is mine", [("mine", "mine")]),
        ("we called it up", [("called", "call up")]),
        ("we met Gordon Banks there", []),
    ],
)
def test_a_word_is_what_a_reader_takes_for_one(text, expected, tokenizer, wordnet):
    (words,) = acros.tag_senses(tiny_backbone(), tokenizer, [text], method="first-sense", wordnet=wordnet)
    assert [(word.word, word.lemma) for word in words] == expected
    assert all(text[slice(*word.span)] == word.word for word in words)


def test_a_doc_keeps_its_lemmas_and_parts_of_speech(tokenizer, wordnet):
    words, tags = ["We", "bank", "gooses", "mine"], ["PRON", "VERB", "NOUN", "PRON"]
    doc = Doc(Vocab(), words=words, pos=tags, lemmas=["we", "bank", "mail", "mine"])
    (words,) = acros.tag_senses(tiny_backbone(), tokenizer, [doc], wordnet=wordnet)
    assert [word.key for word in words] == ["bank%2:40:00::", "mail%1:10:00::"]


def test_the_spacy_component_gives_each_token_its_sense_and_survives_saving(backbone_folder, wordnet):
    nlp = spacy.blank("en")
    nlp.add_pipe("acros_senses", config={"model": str(backbone_folder), "wordnet": str(wordnet)})
    (doc,) = nlp.pipe(["We called it up by the bank."])
    assert [token._.sense and token._.sense.lemma for token in doc][:5] == [None, "call up", None, "call up", None]
    assert Doc(nlp.vocab).from_bytes(doc.to_bytes())[6]._.sense == nlp(doc.text)[6]._.sense


def test_counts_recover_frequencies_that_the_prior_hides():
    prior, truth = np.array([0.9, 0.1]), np.array([200, 800])
    rng = np.random.default_rng(0)
    signals = np.concatenate([rng.normal(mean, 1, count) for mean, count in zip((0, 1.5), truth, strict=True)])
    joint = prior * np.exp(-((signals[:, None] - (0, 1.5)) ** 2) / 2)
    assert (joint.argmax(1) == 1).sum() < 300
    assert expected_counts(joint / joint.sum(1, keepdims=True), prior) == pytest.approx(truth, abs=50)


def test_a_words_counts_add_up_to_its_uses(tokenizer, wordnet):
    counts = acros.count_senses(tiny_backbone(), tokenizer, ["a bank and geese", "the banks"], wordnet=wordnet)
    for lemma, uses in [("bank", 2), ("goose", 1)]:
        assert sum(one.tags for one in counts if one.lemma == lemma) == uses
        assert sum(one.count for one in counts if one.lemma == lemma) == pytest.approx(uses, abs=0.15)


def test_a_meaning_is_described_by_those_around_it_too(wordnet):
    lexicon = load_wordnet(wordnet)
    texts = descriptions(lexicon, lexicon.meanings("bank", "noun")[1])
    assert {"the edge of a river", "a lender of money", "the bank closed"} <= set(texts)


def test_one_string_is_not_taken_for_its_letters(tokenizer):
    with pytest.raises(ValueError, match="in a list"):
        acros.tag_senses(tiny_backbone(), tokenizer, "The bank")
