"""Model-written answers, read a few characters at a time as if they were being generated."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acros_common.data import read_texts
from acros_common.samples import sample_path
from langfir.clamp.contrast import EMBEDDED_LANGUAGES
from langfir.guard.wanted import Wanted
from langfir.guard.watching import Watcher

PROMPT = (
    "Click Forgot password on the sign in page, or write to billing-help@nimbus.example. The Saffir-Simpson Scale was "
    "made by Herbert Saffir. The button says Reset my password. Note: Parcels leave on Mondays."
)


def wrong_part(text, language="de", step=3, also=()):
    """The text from the first fault on, or None. What was settled is never part of it."""
    watcher = Watcher(Wanted(language, also=frozenset(also)), PROMPT, "", False)
    for end in [*range(step, len(text), step), len(text)]:
        settled = watcher.settled
        if fault := watcher.review(text[:end], end == len(text)):
            assert fault.start >= settled
            return text[fault.start :]
    return None


@pytest.mark.parametrize("language", EMBEDDED_LANGUAGES)
def test_a_language_passes_as_itself_and_english_does_not(language):
    own, english = (list(read_texts(sample_path("languages.tsv"), column=code)) for code in (language, "en"))
    assert wrong_part(" ".join(own), language) is None
    assert sum(wrong_part(sentence, language) is not None for sentence in english) >= (0 if language == "en" else 19)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", 'Klicken Sie auf "Forgot password" und dann auf **Reset my password**, oder schreiben Sie uns.'),
        ("de", "Schritte:\n1. Forgot password\n2. Reset my password\n\nDanach ist alles wieder gut."),
        (
            "de",
            "Schreiben Sie an billing-help@nimbus.example oder öffnen Sie https://nimbus.example/how-to-pay-the-bill.",
        ),
        ("de", "The Beatles waren eine Band aus Liverpool, und sie sind bis heute bekannt."),
        ("de", "1. The Dark Side of the Moon\n2. Wish You Were Here"),
        ("de", "Herbert Saffir"),
        ("de", "308"),
        ("de", '{"answer": "the parcel is on its way", "items": [{"note": "it will be late"}]}'),
        ("de", 'So geht es:\n~~~\nmark = "```"\nthis is all in the code block\n~~~\nDas war schon alles.'),
        ("de", "- Zuerst dies:\n  ```sh\n  echo this is all in the code\n  ```\n- Und dann ist es fertig."),
        ("de", "So geht es:\n\n    print this is all in the code block\n\nDas war schon alles."),
        ("de", "def is_even(number):\n    # Check if the number is even.\n    return number % 2 == 0"),
        ("de", "SELECT name FROM users WHERE the_age > 18;"),
        ("de", '[TOOL_CALLS]get_weather[ARGS]{"city": "the city that the user named"}'),
        ("de", "<|channel|>analysis<|message|>The user wants a city.<|end|><|channel|>final<|message|>Das ist Berlin."),
        ("de", "Die Hauptstadt ist Tokio (東京), und dort gilt α als der erste Buchstabe."),
        ("de", "Im Artikel steht:\n> The scale was made for the wind and not for the rain.\n\nMehr steht dort nicht."),
        ("de", "Thought: I need to look up the order.\nAction: search"),
        ("de", '<invoke name="search"><parameter name="q">where is the parcel</parameter></invoke>'),
        ("de", "name: the parcel\nstatus: out for delivery"),
        ("de", "Dort steht »Your card has been declined by the bank«, und das ist schon alles."),
        ("de", "Lesen Sie [How to reset your password](https://nimbus.example) und *The old man and the sea* dazu."),
        ("de", "Sorry für die Verspätung, das Paket kommt morgen."),
        ("es", "Ve a Settings > Privacy and security > Clear browsing data y confirma."),
        ("ru", "Для этого используйте модуль logging из стандартной библиотеки."),
        ("zh", "你可以先创建一个 deployment 来运行它。"),
        ("nl", "Hij was er niet, want de bank had zijn geld nog niet en dat was in die tijd veel."),
        ("ru", "Установите библиотеку pandas и запустите docker на сервере."),
        ("ja", "Pythonは便利な言語です。東海岸地域法律家協会もそれを使っています。"),
    ],
)
def test_what_is_right_has_no_fault(language, text):
    assert wrong_part(text, language) is None


@pytest.mark.parametrize(
    ("language", "text", "wrong"),
    [
        ("de", "The scale was made by him.", "The scale"),
        ("de", "Sure! Here is what you can do.", "Sure!"),
        ("de", "Yes.", "Yes."),
        ("es", "La capitale du Canada est Ottawa.", "La capitale"),
        ("de", "Parcels leave the house on Mondays.", "Parcels"),
        ("de", "Orders usually ship next working day.", "Orders"),
        ("de", "The Saffir-Simpson Scale was made by Herbert Saffir.", "The Saffir"),  # A copied sentence is no answer.
        ("es", "Herbert Saffir was an engineer.", "was an"),
        ("de", "Das ist ganz einfach.\n\n- Open the page and click on the link.", "Open the"),
        ("de", "Das ist ganz einfach, aber you will have to wait for the next week to get it.", "will have"),
        ("de", "La respuesta es que el paquete llega mañana por la tarde.", "La respuesta"),
        ("de", "Das ist ein sehr gutes Пример für dieses Problem.", "Пример"),
        ("ru", "Это очень хороший пример, и он basically решает эту задачу.", "basically"),
        ("de", 'Hier ist es für Sie: {"a": 1}. The parcel is on its way to you.', "The parcel"),
        ("de", 'Der Bildschirm hat 27" und ist neu. The parcel is on its way to you.', "The parcel"),
        ("zh", "这是一个很好的例子ですから，我们可以用它。", "ですから"),
        ("zh-hant", "這是一個很好的例子，我们可以用它。", "我们"),
        ("en", "The answer is 这个 in this case.", "这个"),
    ],
)
def test_a_fault_is_found_where_it_starts(language, text, wrong):
    assert wrong in wrong_part(text, language)[: len(wrong) + 10]


def test_a_language_that_the_chat_names_may_be_written():
    assert wrong_part("Das heißt so viel wie: the parcel is on its way to you now.", also=["en"]) is None


@given(st.text(st.sampled_from(list("ab T.\"`~\n{}[]<>('这ы-:1")), max_size=60), st.integers(1, 5))
def test_any_text_is_read_to_its_end_or_has_a_fault_in_its_unsettled_part(text, step):
    assert (wrong_part(text, step=step) or "") in text
