import pytest

from acros_common.language_id import LanguageIdentifier
from langfir.checking.first_word import opens_with_foreign_word

PROMPT = "Is Paris bigger than Rome? Tell me about Hamlet and The Hobbit. Python is fine. Water too."
# Model-written openings, joined by "|".
NATIVE = {
    "de": "Die Hauptstadt|Es gibt|Um besser zu schlafen|Ja, das stimmt|In Europa|Was ist|Hier sind|**Titel:** Regen|"
    "Paris ist|Hamlet ist|Python ist|William Shakespeare schrieb|Natürlich!|1. Zuerst|Hallo Anna|Wasser kocht|42",
    "es": "La capital|En Europa|Para mejorar|Un perro|1. Primero|¡Claro!|No, la ballena|A veces|Sí, es|Hay tres|El mar",
    "fr": "La capitale|L'eau bout|On peut|Il y a|Voici trois|Pour dormir",
    "pt-br": "A capital|As folhas|O mar|Para dormir",
    "it": "I panda|In Italia|Ecco tre",
    "pl": "To jest",
    "en": "The capital|To improve|I'm glad|Water boils|Photosynthesis is",
    "ja": "フランスの首都|はい、|「首都」は|Pythonは|1. 最初に",
    "zh": "法国的首都|Paris是|**答案**",
    "ko": "물은 100도",
    "ru": "Столица Франции",
    "ar": "عاصمة فرنسا",
}
FOREIGN = {
    "de": "The Hauptstadt von Frankreich|Title: Der Regen|Sure, hier ist|**Title:** Regen|Here sind|I bin|A Hund|"
    "Paris is die|Photosynthesis ist|Water kocht|Certainly! Hier|Yes, das|首都 ist",
    "es": "To mejorar|1. First, lava|The capital de|In Europa|It es|Dear vecino",
    "en": "Столица is",
    "ja": "The首都は|Sure、はい|Photosynthesisは|Paris is フランスの",
    "zh": "To 提高|Title: 雨|はい，首都",
    "ru": "The столица",
}


def cases(openings):
    return [(language, text) for language, texts in openings.items() for text in texts.split("|")]


@pytest.fixture(scope="module")
def identifier(language_id):
    return LanguageIdentifier(language_id)


def test_native_words_names_numbers_and_markup_pass(identifier):
    assert [text for code, text in cases(NATIVE) if opens_with_foreign_word(text, PROMPT, code, identifier)] == []


def test_english_words_and_other_scripts_fail(identifier):
    assert [text for code, text in cases(FOREIGN) if not opens_with_foreign_word(text, PROMPT, code, identifier)] == []


@pytest.mark.parametrize("language", ["es", "en"])
def test_a_word_of_the_prompts_language_fails(language, identifier):
    assert opens_with_foreign_word("Die capital", "Die Hauptstadt von Frankreich ist was?", language, identifier)


def test_a_word_copied_from_a_prompt_in_another_language_fails(identifier):
    assert opens_with_foreign_word(
        "Weather ist", "What is the difference between weather and climate?", "de", identifier
    )
    assert not opens_with_foreign_word("Regen Sie", "Warum regen sich die Leute so auf?", "de", identifier)
