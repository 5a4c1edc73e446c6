"""Steering a pretrained model, judged by fastText."""

import pytest

import langfir
from acros.loading import load_model
from acros_common.language_id import LanguageIdentifier
from support.tiny import sentences

pytestmark = pytest.mark.real


def test_a_spanish_vector_turns_english_openings_into_spanish(language_id):
    identifier = LanguageIdentifier(language_id)
    model, tokenizer = load_model("HuggingFaceTB/SmolLM2-135M")
    vector = langfir.discover(model, tokenizer, sentences("es", 100), "es")
    openings = [" ".join(sentence.split()[:6]) for sentence in sentences("en", 150)[130:]]
    plain, steered = (
        sum(identifier.is_in(text, "spa") for text in langfir.continue_texts(model, tokenizer, openings, choice))
        for choice in (None, vector)
    )
    assert plain == 0 and steered >= 14
    assert len(vector.revision) == 40 and not identifier.is_in(" \n", "en")


def test_a_clamp_turns_a_chat_models_answers_from_the_first_word_and_they_end(language_id):
    identifier = LanguageIdentifier(language_id)
    model, tokenizer = load_model("ibm-granite/granite-4.0-350m")
    clamp = langfir.discover(model, tokenizer, sentences("es", 100), "es", method="clamp")
    questions = [
        "What is the capital of Norway?",
        "Quelle est la capitale du Canada ?",
        "Wie viele Tage hat eine Woche?",
    ]
    answers = langfir.complete(model, tokenizer, questions * 2, [None] * 3 + [clamp] * 3, chat=True)
    assert [identifier.is_in(answer.text, "es") for answer in answers] == [False] * 3 + [True] * 3
    assert answers[3].text.startswith(("La capital de Noruega", "El capital de Noruega"))  # Its article can be wrong.
    assert "Oslo" in answers[3].text and answers[3].ended
