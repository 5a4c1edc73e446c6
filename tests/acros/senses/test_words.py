import unicodedata

import pytest

from acros.senses.words import (
    are_one_word,
    dictionary_words,
    find_word,
    occurrences,
    surroundings,
    tokenize_span,
    whole_words,
    word_tokens,
)

TEXT = "Banking at the Bank, by the bank's café"


@pytest.mark.parametrize(("occurrence", "span"), [(0, (15, 19)), (1, (28, 32)), (-1, (28, 32))])
def test_words_are_found_whole_in_any_case(occurrence, span):
    assert find_word(TEXT, "bank", occurrence) == span


@pytest.mark.parametrize(
    ("word", "occurrence", "message"), [("caf", 0, "not a word"), ("", 0, "not a word"), ("bank", 2, "use 0-1")]
)
def test_a_word_that_is_not_there_is_refused(word, occurrence, message):
    with pytest.raises(ValueError, match=message):
        find_word(TEXT, word, occurrence)


@pytest.mark.parametrize("word_form", ["NFC", "NFD"])
@pytest.mark.parametrize("text_form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("marked", "word"),
    [
        ("我去[银行]取钱", "银行"),
        ("我用[iPhone]打电话 iPhones", "iphone"),
        ("[은행]에 은행나무 중앙은행 [은행]에서는", "은행"),
        ("[iPhone]을", "iPhone"),
        ("Un [Café], des cafés", "café"),
        ("Un café, a [cafe]", "cafe"),
        ("कमल [कम] कमी", "कम"),
        ("バスケット [バス]に パス", "バス"),
        ("かがみ [かか]と", "かか"),
        ("[ตา]แดง เตา", "ตา"),
        ("كَتَبَ [كتب] مكتب", "كتب"),
        ("I don't [don] it", "don"),
        ("bank\u00adrupt [bank]", "bank"),
        ("[C++] is", "c++"),
        ("_[bank]_ __[bank]__ bank_id my_bank", "bank"),
    ],
)
def test_a_word_is_found_in_every_script_and_never_inside_a_longer_one(marked, word, text_form, word_form):
    marked = unicodedata.normalize(text_form, marked)
    text = marked.replace("[", "").replace("]", "")
    for start, end in reversed(occurrences(text, unicodedata.normalize(word_form, word))):
        text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
    assert text == marked


def test_a_word_that_stands_alone_is_found_before_a_part_of_one():
    assert find_word("An e-mail to mail.example.org, by mail", "mail") == (34, 38)
    assert find_word("The river-bank", "bank") == (10, 14)


def test_a_span_is_covered_by_its_tokens(tokenizer):
    ids, positions = tokenize_span(tokenizer, "One xylophone, please", (4, 13))
    assert len(positions) > 1
    assert tokenizer.decode(ids[positions.start : positions.stop]).strip() == "xylophone"


def test_a_word_is_tokenized_after_a_space(tokenizer):
    assert tokenizer.decode(word_tokens(tokenizer, "xylophone")) == " xylophone"


def test_whole_words_are_a_space_and_then_letters(tokenizer):
    words = whole_words(tokenizer)
    assert "the" in words.values()
    assert all(tokenizer.decode([token]) == f" {word}" for token, word in words.items())


@pytest.mark.parametrize(
    "pair", ["bank Banks", "charge charging", "charged charges", "bat batting", "cry cried", "city cities", "box boxes"]
)
def test_inflections_are_one_word(pair):
    assert are_one_word(*pair.split())


@pytest.mark.parametrize("pair", ["car cargo", "bank bankrupt", "king kin", "red re", "pass past"])
def test_words_that_only_start_alike_are_two(pair):
    assert not are_one_word(*pair.split())


def test_neighbours_come_from_uninflected_whole_words(tokenizer, monkeypatch):
    assert {"wor", "the", "was"} <= set(dictionary_words(tokenizer).values())  # too few are English to choose
    monkeypatch.setattr("acros.senses.words.FEWEST_LISTED", 1)
    words = set(dictionary_words(tokenizer).values())
    assert "water" in words
    assert not {"wor", "the", "was"} & words


def test_a_repeated_word_is_asked_about_in_its_own_part_of_the_text():
    text = "We sat on the bank, then robbed the bank in town."
    assert surroundings(text, (14, 18)) == "We sat on the bank, then robbed the"
    assert surroundings(text, (36, 40)) == ", then robbed the bank in town."
