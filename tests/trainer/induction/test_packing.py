import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acros.trainer.induction.packing import SHUFFLE_BUFFER, TEXTS_A_CALL, TokenRows
from acros_common.data import read_texts
from acros_common.data.texts import hold_out
from support.tiny import sentencepiece_tokenizer


def by_character(texts, **options):
    return {"input_ids": [list(map(ord, text)) for text in texts], "special_tokens_mask": [0]}


by_character.bos_token = None
by_character.chat_template = None


@given(st.lists(st.text("abc", max_size=30)), st.integers(2, 12), st.booleans())
def test_rows_fit_and_lose_at_most_a_lone_last_token(texts, max_length, packing):
    rows = list(TokenRows(texts, by_character, max_length, packing).one_pass())
    assert all(sum(map(len, row)) <= max_length and (packing or len(row) == 1) for row in rows)
    pieces = ["".join(map(chr, piece)) for row in rows for piece in row]
    for text in texts:
        while len(text) > 1:
            assert len(pieces[0]) > 1 and text.startswith(pieces[0])
            text = text[len(pieces.pop(0)) :]
    assert not pieces


def test_an_endless_corpus_is_read_only_a_buffer_ahead():
    counter = itertools.count()
    next(iter(TokenRows((f"text {n}" for n in counter), by_character, 16, packing=False)))
    assert next(counter) <= SHUFFLE_BUFFER + TEXTS_A_CALL


def test_each_pass_has_every_row_in_a_new_order():
    rows = iter(TokenRows([f"text {n}" for n in range(20)], by_character, 16, packing=False))
    first, second = (list(itertools.islice(rows, 20)) for _ in range(2))
    assert first != second and sorted(first) == sorted(second)


def test_text_without_labels_is_an_error_not_an_endless_loop():
    with pytest.raises(ValueError, match="two tokens"):
        next(iter(TokenRows(["a", "b"], by_character, 16, packing=True)))


@pytest.mark.parametrize(("count", "held"), [(9, 0), (35, 3), (2000, 64)])
def test_held_out_documents_leave_the_training_text(count, held):
    texts = [f"text {n}" for n in range(count)]
    rest, held_out = hold_out(read_texts(texts))
    assert len(held_out) == held and sorted([*rest, *held_out]) == sorted(texts)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=5), st.integers(2, 12), st.booleans())
def test_every_piece_starts_with_the_bos_and_no_token_is_lost(lengths, max_length, packing):
    tokenizer = sentencepiece_tokenizer()
    texts = [" ".join(f"w{number}" for number in range(length)) for length in lengths]
    rows = list(TokenRows(texts, tokenizer, max_length, packing).one_pass())
    pieces = [piece for row in rows for piece in row]
    assert all(piece[0] == tokenizer.bos_token_id and len(piece) > 1 for piece in pieces)
    assert all(sum(map(len, row)) <= max_length for row in rows)
    words = tokenizer(texts, add_special_tokens=False)["input_ids"]
    assert [token for piece in pieces for token in piece[1:]] == [token for text in words for token in text]


def test_the_tokenizer_never_gets_a_long_document_whole(tokenizer, monkeypatch):
    lengths = []
    encode = type(tokenizer).__call__

    def counting(self, texts, **options):
        lengths.extend(map(len, texts))
        return encode(self, texts, **options)

    monkeypatch.setattr(type(tokenizer), "__call__", counting)
    assert TokenRows(["the old mill " * 1_000_000], tokenizer, 16, packing=True).first_rows(100)
    assert sum(lengths) < 50_000
