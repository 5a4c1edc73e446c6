import pytest

from acros.senses.words import find_word, tokenize_span, whole_words, word_tokens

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


def test_words_are_found_in_scripts_without_spaces():
    assert find_word("我去银行取钱", "银行") == (2, 4)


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
