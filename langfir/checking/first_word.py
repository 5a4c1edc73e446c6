"""Find an answer that opens in the wrong language, as "The Hauptstadt von Frankreich" does.

fastText cannot name the language of one word: lid.176.ftz gives "To" and "La" the same probabilities, and is sure that
the German "Um" is Portuguese. So a word counts as foreign only on evidence, and only for the languages that a model
falls back on, which are English and the prompt's.
"""

import regex

from acros_common.language_id import LanguageIdentifier
from acros_common.languages import script_code

# A word may belong to a language that has this probability. A word that fastText does not know gives German 0.08.
PLAUSIBLE = 0.1
MIN_COPIED_LETTERS = 4  # Shorter words, such as "si" and "de", are in many languages by chance.

# Model-written: common first words of English answers, many of which fastText does not know.
ENGLISH_OPENERS = frozenset(
    """
    a absolutely after an and answer as at based because both but by certainly dear first for from good great he hello
    here hi how i if in it its my no not of on once one our she sorry step subject sure thank thanks that the there
    these they this title to today we well what when while why with yes you your
    """.split()  # noqa: SIM905
)
# The languages in which one of those words also opens a sentence.
ALSO_NATIVE_IN = {
    "a": {"ca", "cs", "es", "fr", "gl", "hu", "it", "pl", "pt", "ro", "sk"},
    "an": {"de", "ga"},
    "as": {"af", "gl", "pt"},
    "at": {"da", "no", "tl"},
    "for": {"da", "no"},
    "he": {"es", "fi"},
    "hi": {"ca"},
    "i": {"ca", "cs", "da", "hr", "it", "no", "pl", "sv"},
    "in": {"af", "de", "it", "nl", "sl"},
    "my": {"af", "cs", "pl", "sk"},
    "no": {"ca", "es", "gl", "it", "pt"},
    "of": {"af", "nl"},
    "on": {"cs", "et", "fi", "fr", "hr", "pl", "tr"},
    "to": {"cs", "da", "hr", "no", "pl", "sk", "sl"},
    "we": {"nl", "pl"},
}

# The ISO 15924 codes that are not themselves one of Unicode's scripts.
_UNICODE_SCRIPTS = {"Jpan": ("Hani", "Hira", "Kana"), "Kore": ("Hang", "Hani"), "Hans": ("Hani",), "Hant": ("Hani",)}
# A run of Latin letters is a word of its own, since no space follows it in "Pythonは".
_WORD = regex.compile(r"\p{Latin}[\p{Latin}\p{M}]*|[\p{L}--\p{Latin}][[\p{L}\p{M}]--\p{Latin}]*", regex.VERSION1)
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}\n]")


def opens_with_foreign_word(text: str, prompt: str, language: str, identifier: LanguageIdentifier) -> bool:
    """Return whether the first word of `text` is evidently not in `language`.

    Numbers, markup and the names in `prompt` are in no language, so the word after them is judged.
    """
    names = _names_in(prompt, identifier)
    word = next((word for word in _WORD.findall(text) if word not in names), None)
    if word is None:
        return False
    script = script_code(language)
    if not _is_in_script(word, script):
        return True
    if script != "Latn":
        return False
    return _is_borrowed(word, prompt, _base_code(language), identifier)


def _names_in(prompt: str, identifier: LanguageIdentifier) -> set[str]:
    """Return the words of `prompt` that are capitalised for their own sake, and not for opening a sentence."""
    names: set[str] = set()
    for sentence in _SENTENCE_END.split(prompt):
        words = _WORD.findall(sentence)
        if words and identifier.guesses(words[0].lower()):  # A common word of some language.
            words = words[1:]
        names.update(word for word in words if word != word.lower())
    return {name for name in names if name.lower() not in ENGLISH_OPENERS}


def _is_in_script(word: str, script: str) -> bool:
    return any(regex.match(rf"\p{{Script={name}}}", word) for name in _UNICODE_SCRIPTS.get(script, (script,)))


def _is_borrowed(word: str, prompt: str, language: str, identifier: LanguageIdentifier) -> bool:
    """Return whether a word in Latin script belongs to English or to the prompt's language, and not to `language`."""
    lower_case = word.lower()
    if lower_case in ENGLISH_OPENERS:
        return language != "en" and language not in ALSO_NATIVE_IN.get(lower_case, ())
    plausible = [*identifier.guesses(word, PLAUSIBLE), *identifier.guesses(lower_case, PLAUSIBLE)]
    if language in map(_base_code, plausible):
        return False
    is_copied = len(word) >= MIN_COPIED_LETTERS and lower_case in _WORD.findall(prompt)
    if is_copied and not identifier.is_in(prompt, language):
        return True
    fallbacks = {"en", *identifier.guesses(prompt)}
    return any(guess in fallbacks for guess in identifier.guesses(lower_case))


def _base_code(code: str) -> str:
    return code.partition("-")[0]
