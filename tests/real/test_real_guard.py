"""The guard on a pretrained model, with its defaults, on model-written support chats."""

import pytest

import langfir
from acros.loading import load_model
from acros_common.language_id import default_identifier
from langfir.vector.markup import code_blocks, without_markup

pytestmark = pytest.mark.real

ORDER_STATUS = {
    "type": "function",
    "function": {
        "name": "get_order_status",
        "description": "Look up an order.",
        "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
    },
}


@pytest.fixture(scope="module")
def answers():
    """A function that gives the plain answer to a message, and the one under the German clamp."""
    model, tokenizer = load_model("ibm-granite/granite-4.0-350m")
    german = langfir.discover_guard(model, tokenizer, languages=["de", "es"]).vector("de")

    def both(message, **options):
        options |= {"chat": True, "max_new_tokens": 200}
        return langfir.continue_texts(model, tokenizer, [message, message], [None, german], **options)

    return both


def is_german(text):
    return default_identifier().is_in(without_markup(text), "de")


def test_a_tool_call_is_the_plain_models(answers):
    plain, guarded = answers("Wo ist meine Bestellung NB-48213-X?", tools=[ORDER_STATUS])
    assert guarded == plain and "get_order_status" in guarded and "NB-48213-X" in guarded


def test_code_runs_beside_german_prose(answers):
    _, guarded = answers("Write a Python function that checks if a number is even.")
    names = {}
    exec(code_blocks(guarded)[0][1], names)
    assert names["is_even"](4) and not names["is_even"](3)
    assert is_german(guarded) or not without_markup(guarded).strip()


@pytest.mark.parametrize(
    ("article", "question", "copied"),
    [
        (
            "For questions about an invoice, write to billing-help@nimbus.example.",
            "An welche Adresse schreibe ich wegen meiner Rechnung?",
            "billing-help@nimbus.example",
        ),
        (
            "The strength of a hurricane is measured on the Saffir-Simpson Scale, which has five categories.",
            "Womit wird die Stärke eines Hurrikans gemessen?",
            "Saffir-Simpson",
        ),
        ("The team's captain since 2019 has been Wojciech Nowak.", "Wer ist der Kapitän der Mannschaft?", "Wojciech"),
    ],
)
def test_what_is_copied_from_an_english_article_stays(answers, article, question, copied):
    _, guarded = answers(question, system=f"You are a support assistant. Answer from this article: {article}")
    assert copied in guarded and is_german(guarded.replace(copied, ""))


def test_a_translation_is_left_alone(answers):
    plain, guarded = answers('Übersetze ins Englische: "Mein Paket ist beschädigt angekommen."')
    assert guarded == plain and "damaged" in guarded
