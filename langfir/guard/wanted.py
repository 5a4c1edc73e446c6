"""Which language a chat wants its next answer in: the one that the user asks for, or else the one that they write."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import regex

from acros_common.language_id import default_identifier
from langfir.guard.asking import ANSWERING, BARE_REQUEST_WORDS, TRANSLATING, asked_in, named_in
from langfir.guard.sentences import TELLING, WORD, is_question, language_of, likely_languages, sentences_of

SURE_OF_FEWER = 0.75
DOUBTFUL = 0.1  # A language that is this likely may be the user's, so an answer in it is left alone.
REQUEST_WORDS = 12
_ROMANCE = {"es", "pt", "it", "ca", "gl"}  # Without a telling word, a short text in one may be in any.
_CONDITION = regex.compile(r"\b(?:if|unless|otherwise|documents?|articles?|context)\b", regex.IGNORECASE)


class Wanted(NamedTuple):
    """The language that an answer should be in.

    Attributes:
        is_asking: the user has asked for it, and does not just write it.
        also: languages that the chat names, which may be in the answer too.
        doubtful: others that the user may have written, or have gone on from.
    """

    language: str
    is_asking: bool = False
    also: frozenset[str] = frozenset()
    doubtful: frozenset[str] = frozenset()


def wanted_language(user_turns: Sequence[str], system: str = "") -> Wanted | None:
    """Return the language that the next answer should be in, or None if the user's turns do not tell.

    Example:
        >>> wanted_language(["Wo ist mein Paket?", "ok"]).language, wanted_language(["Antworte auf Englisch."]).language
        ('de', 'en')
    """
    turns = [sentences_of(turn) for turn in user_turns]
    if not turns:
        return None
    own, earlier = _own_languages(turns)
    latest = _own_sentences(turns[-1], own)
    if any(map(TRANSLATING.search, latest)):  # Which words are to be in which language is the model's to say.
        return Wanted(own, False, frozenset(default_identifier().languages)) if own else None
    if asked := asked_in(latest, own):
        return Wanted(asked[-1], True, frozenset(asked))
    if own is None:
        return None
    also = {code for sentence in latest for code in named_in(sentence, own)}
    also.update(code for turn in turns[:-1] for code in asked_in(_own_sentences(turn, own), own))
    also.update(asked_in([rule for rule in sentences_of(system) if not _CONDITION.search(rule)], own))
    return Wanted(own, False, frozenset(also), _doubtful(" ".join(latest), own) | earlier)


def _own_languages(turns: Sequence[Sequence[str]]) -> tuple[str | None, frozenset[str]]:
    """Return the language of the last turn that tells, and the one before it if the change may not be meant."""
    told = [(" ".join(turn), language) for turn in turns if (language := _own_language(turn))]
    if not told:
        return _language_of_few_words(turns), frozenset()
    own, earlier = told[0][1], None
    for text, language in told[1:]:
        is_short_statement = not is_question(text) and len(WORD.findall(text)) <= REQUEST_WORDS
        is_kanji = (own, language[:2]) == ("ja", "zh") and "ja" in likely_languages(text)
        is_name = all(word[0].isupper() for word in WORD.findall(text))
        if not is_kanji and not is_name:
            own, earlier = language, own if is_short_statement else None
    return own, frozenset([earlier] if earlier and earlier not in (own, "en") else [])


def _doubtful(text: str, own: str) -> frozenset[str]:
    likely = {code for code, probability in likely_languages(text).items() if probability >= DOUBTFUL}
    if own in _ROMANCE and not (own in TELLING and TELLING[own].search(text.lower())):
        likely |= _ROMANCE
    return frozenset(likely - {"en", own}) if own in likely else frozenset()


def _own_language(sentences: Sequence[str]) -> str | None:
    """A user's own words stand at the start or the end of what they paste, and ask about it or lead into it."""
    known = [(sentence, language) for sentence in sentences if (language := language_of(sentence))]
    if not known:
        return language_of(" ".join(sentences))
    letters: Counter[str] = Counter()
    for sentence, language in known:
        letters[language] += len(sentence.encode())
    (first, at_start), (last, at_end) = known[0], known[-1]
    if at_start == at_end:
        questions = [language for sentence, language in known if language != at_start and is_question(sentence)]
        is_framed = at_start == "en" and questions and not is_question(first) and not is_question(last)
        return questions[-1] if is_framed else at_start  # An app's template may stand on both sides of a question.

    def signs(sentence: str, language: str, other: str) -> float:
        is_much_shorter = 2 * letters[language] < letters[other]
        return 2 * is_question(sentence) + 1.5 * is_much_shorter + 0.75 * (language != "en")

    openings = (sentence for sentence, language in known if language == at_start)
    leads_in = 3 * any(s.endswith((":", "：")) and len(WORD.findall(s)) <= REQUEST_WORDS for s in openings)
    is_apps_lead_in = at_start == "en" and is_question(last) and sum(each == "en" for _, each in known) > 1
    start_signs = signs(first, at_start, at_end) + (0 if is_apps_lead_in else leads_in)
    end_signs = signs(last, at_end, at_start) - (1 if at_end == "en" else 0)  # An error message is pasted last.
    return at_start if start_signs > end_signs else at_end


def _language_of_few_words(turns: Sequence[Sequence[str]]) -> str | None:
    """A chat may open with "Hallo" or "Gracias"."""
    languages = (language_of(" ".join(sentences), 1, SURE_OF_FEWER) for sentences in reversed(turns))
    return next((language for language in languages if language not in (None, "en")), None)


def _own_sentences(sentences: Sequence[str], own: str | None) -> list[str]:
    """Those in the user's language, those too short to tell, and a request such as "In French, please."."""
    short = {s for s in (*sentences[:1], *sentences[-1:]) if len(WORD.findall(s)) <= REQUEST_WORDS}
    requests = {s for s in short if ANSWERING.search(s) or len(WORD.findall(s)) <= BARE_REQUEST_WORDS}
    return [s for s in sentences if language_of(s) in (own, None) or s in requests]
