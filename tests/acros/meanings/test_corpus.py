"""A search finds a word in all its forms, as a whole word, and says where."""

import datetime
import unicodedata

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acros.meanings.corpus import REACH, search


def forms(texts, word, **options):
    return [hit.form for hit in search(texts, word, progress=False, **options)]


@pytest.mark.parametrize(
    ("text", "word", "expected"),
    [
        ("Spring came, the springs sprang, and her offspring left Springfield.", "spring", "Spring springs sprang"),
        ("The mouse and two mice saw a mousetrap.", "mouse", "mouse mice"),
        ("I see that the saw is among the other saws.", "saw", "saw saws"),
        ("The bank's site is www.bank.com/bank, and the banker is at bank@bank.org.", "bank", "bank"),
        ("Die Tür des Schlosses hat ein Schloss, wie alle Schlösser.", "Schloss", "Schlosses Schloss Schlösser"),
        ("Он открыл дверь ключом, а потом потерял все ключи.", "ключ", "ключом ключи"),
        ("我买了苹果，也买了苹果手机。", "苹果", "苹果 苹果"),
        ("배가 고파서 배를 먹었다.", "배", "배 배"),
        ("The post office is by the old post.", "post office", "post office"),
    ],
)
def test_every_form_is_found_and_no_other_word(text, word, expected):
    assert " ".join(forms([text], word)) == expected


def test_a_form_is_found_with_its_accents_decomposed():
    text = unicodedata.normalize("NFD", "Die Bänke im Park sind für müde Gäste.")
    assert forms([text], "Bank") == [unicodedata.normalize("NFD", "Bänke")]


def test_the_users_forms_or_language_replace_the_guess():
    assert forms(["The leaf, the leaves and the leafs."], "leaf", forms=["leaves"]) == ["leaf", "leaves"]
    assert forms(["We saw the Bänke there, in the park."], "Bank", language="deu") == ["Bänke"]


def test_missing_texts_keep_their_places_and_missing_groups_are_none():
    table = pandas.DataFrame({"text": ["", None, "A bank.", "No.", "Banks."], "year": [1, 2, None, 4, 5]})
    hits = search(table["text"], "bank", table["year"], language="en", progress=False)
    assert [(hit.text_index, hit.group) for hit in hits] == [(2, None), (4, 5)]


@pytest.mark.parametrize(
    ("date", "period", "expected"),
    [
        (1987, "decade", "1980s"),
        (1987.0, "year", "1987"),
        ("1987-03-02T10:00", "month", "1987-03"),
        (datetime.date(1987, 3, 2), "century", "1900s"),
    ],
)
def test_a_date_gives_its_period(date, period, expected):
    assert search(["A bank."], "bank", [date], period, progress=False)[0].group == expected


@settings(derandomize=True, max_examples=40, deadline=None)
@given(*2 * [st.text("ab é川\n\t😀", max_size=3 * REACH)])
def test_a_hit_has_its_place_and_a_short_context_on_one_line(before, after):
    text = f"{before} bank {after}"
    (hit,) = search(iter([text]), "bank", language="en", progress=False)
    assert text[slice(*hit.span)] == "bank"
    assert " ".join(before.split()).endswith(hit.before.strip()) and " ".join(after.split()).startswith(
        hit.after.strip()
    )
    assert max(len(hit.before.encode()), len(hit.after.encode())) <= REACH


@pytest.mark.parametrize(
    ("texts", "word", "options", "message"),
    [
        (["A bank."], ".", {}, "no letter or digit"),
        (["A 🍎."], "🍎", {}, "no letter or digit"),
        (["A bank."], "river", {}, "in none of the texts"),
        ([], "bank", {}, "in none of the texts"),
        (["A bank.", 3], "bank", {}, "text 1 is 3"),
        (pandas.DataFrame({"text": ["A bank."]}), "bank", {}, "give its column"),
        (["A bank.", "A bank."], "bank", {"groups": [1]}, "groups end after 1"),
        (["A bank."], "bank", {"groups": [1, 2]}, "texts end after 1"),
        (["A bank."], "bank", {"groups": [[1]]}, "give a name"),
        (["A bank."], "bank", {"forms": "banks"}, "one string"),
        (["A bank."], "bank", {"period": "year"}, "give dates"),
        (["A bank."], "bank", {"groups": ["01/02/2024"], "period": "year"}, "write dates as"),
        (["A bank."], "bank", {"groups": [2024], "period": "month"}, "has no month"),
    ],
)
def test_bad_input_is_refused(texts, word, options, message):
    with pytest.raises(ValueError, match=message):
        forms(texts, word, **options)
