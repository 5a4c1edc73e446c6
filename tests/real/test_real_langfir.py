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
