"""Find the languages that a sentence asks for, or only names. The patterns are model-written."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex
from langcodes import Language

from acros_common.language_id import default_identifier
from langfir.guard.sentences import (
    ENGLISH_WORDS,
    WORD,
    is_question,
)

BARE_REQUEST_WORDS = 4  # So few, with a language among them, need no verb.
REFUSAL_WORDS = 6

#: How each language asks for an answer in {} and nothing else, where {} is a language's name.
_REQUESTS = {
    "en": rf"\b(?:in|use|using|speak|switch to) (?:the |plain |simple )?{{}}(?=\s*(?:$|\W\W|\W$|[^\w ])| (?:language|\w+(?:ing|ly)|two|three|{'|'.join(ENGLISH_WORDS)})\b)",  # noqa: E501
    "de": r"\b(?:auf|in) {}(?:\b|er Sprache)",
    "es": r"\ben {}\b",
    "fr": r"\ben {}\b",
    "it": r"\bin {}\b",
    "pt": r"\bem {}\b",
    "nl": r"\bin het {}\b",
    "id": r"\b(?:dalam|pakai|gunakan) bahasa {}\b",
    "tr": r"{} (?:olarak|cevap|yanıt|yaz|anlat|açıkla)",
    "vi": r"\bbằng {}",
    "ru": r"\b(?:на |по-){}\w{{0,3}}\b(?: языке|(?! \w{{4}}))",
    "ar": r"(?:باللغة |ب){}",
    "hi": r"{} में",
    "zh": r"(?:用|以){}",
    "ja": r"{}で",
    "ko": r"{}으?로",
    "cs": r"\bv {}",
}
ANSWERING = regex.compile(
    r"\b(?!written|writer|geschrieben|escrit|écrit|scritt)"
    r"(?:answer|repl|respon|writ|explain|speak|talk|continu|antwort|schreib|erklär|sprich|contest|escri|expli|habl|"
    r"répond|écri|parl|rispond|scriv|spieg|escrev|fal[ae]|antwoord|schrijf|jawab|tulis|jelas|cevap|yanıt|yaz|trả lời|"
    r"viết|отве|напи|объясн|говор)|أجب|اكتب|الإجابة|الرد|जवाब|उत्तर|लिख|回答|回复|写|解释|答え|回答|書い|説明|답|써|작성|설명",
    regex.IGNORECASE,
)
TRANSLATING = regex.compile(
    r"\b(?:translat|übersetz|tradu|vertaa?l|terjemah|çevir|dịch(?! vụ)|перевед|перевести|přelo)|"
    r"ترجم|अनुवाद|翻译|翻譯|译成|翻訳|訳し|번역",
    regex.IGNORECASE,
)
# What turns "answer in English" into a refusal or a complaint.
_REFUSING = regex.compile(
    r"\b(?:not|never|stop|why (?:do|did|are) you|nicht|nie|warum|wieso|hör|no|nunca|deja|"
    r"por qué|ne|pas|arrête|pourquoi|non|smetti|perché|"
    r"não|pare|niet|waarom|jangan|kenapa|neden|đừng|не|почему|хватит|لا|لماذا|मत|क्यों|왜)\b|"
    r"n['’]t|不要|别|为什么|ないで|なぜ|지 ?마",
    regex.IGNORECASE,
)
_NO_ORDER = regex.compile(r"^(?:I|we|my|our|it|the|this|how|what|which|who|do|does)\b|\b(?:is|are|was|were)\b", regex.I)
_CLAUSE_END = regex.compile(r"[,;，、；،]")
_OTHER_NAMES = {
    "en": {"zh": ["Mandarin"], "zh-hant": ["Traditional Chinese"], "id": ["Bahasa Indonesia"]},
    "zh": {
        "en": ["英文"],
        "ja": ["日文"],
        "de": ["德文"],
        "fr": ["法文"],
        "zh": ["汉语"],
        "zh-hant": ["繁体中文", "繁體中文"],
    },
    "es": {"es": ["castellano"]},
}


def asked_in(sentences: Sequence[str], own: str | None) -> list[str]:
    """ "My bill is in French" only names a language. "Can you answer in French?" and "In French, please" ask for it."""
    asked = []
    for sentence in sentences:
        is_bare = len(WORD.findall(sentence)) <= BARE_REQUEST_WORDS
        for written_in in _candidates(sentence, own) & _REQUESTS.keys():
            patterns = _patterns(written_in)
            for found in patterns.request.finditer(sentence):
                code = patterns.codes.get(found["name"].lower())
                is_order = written_in == "en" != code and not _NO_ORDER.search(sentence[: found.start()])
                if code and (is_bare or is_order or ANSWERING.search(sentence)) and not _is_refused(sentence, found):
                    asked.append(code)
    return asked


def named_in(sentence: str, own: str) -> Iterator[str]:
    """The languages that a sentence names, and so may want. English is what models fall into, so it takes a request."""
    for written_in in _candidates(sentence, own):
        patterns = _patterns(written_in)
        for found in patterns.mention.finditer(sentence):
            code = patterns.codes.get(found["name"].lower())
            is_wish = is_question(sentence) or ANSWERING.search(sentence) or not patterns.request.search(sentence)
            if code and (code != "en" or (is_wish and not _is_refused(sentence, found))):
                yield code


def _is_refused(sentence: str, name: regex.Match[str]) -> bool:
    """Return whether the clause of a language's name refuses it. "Answer in French and not in English" has two."""
    before = " ".join(_CLAUSE_END.split(sentence[: name.end()])[-1].split()[-REFUSAL_WORDS:])
    after = _CLAUSE_END.split(sentence[name.end() :])[0]
    is_verb_last = not regex.search(r"\p{Latin}|\p{Cyrillic}", name["name"])
    return bool(_REFUSING.search(before + after * is_verb_last))


def _candidates(sentence: str, own: str | None) -> set[str]:
    """The languages that a sentence's request may be written in. fastText is unsure of "En anglais, merci."."""
    likely = default_identifier().guesses(sentence, 0.1)[:2]
    return {"en", *likely, *([own.partition("-")[0]] if own else [])}


class _Patterns(NamedTuple):
    codes: dict[str, str]  # by their names, in lower case
    request: regex.Pattern[str]
    mention: regex.Pattern[str]  # a request, or the name alone


@functools.cache
def _patterns(written_in: str) -> _Patterns:
    codes: dict[str, str] = {}
    for code in sorted(default_identifier().languages, key=lambda code: (-len(code), code)):
        language = Language.get(code, normalize=False)
        if len(code) == 2 and language.is_valid():
            codes |= {_stem(name.lower()): code for name in (language.autonym(), language.display_name(written_in))}
    for code, names in _OTHER_NAMES.get(written_in, {}).items():
        codes |= {name.lower(): code for name in names}
    name = f"(?P<name>{'|'.join(map(regex.escape, sorted(codes, key=len, reverse=True)))})"
    request = _REQUESTS.get(written_in, r"\b{}").format(name)
    mention = rf"{request}|(?<!\p{{Latin}}){name}(?!\p{{Latin}})"
    return _Patterns(codes, regex.compile(request, regex.IGNORECASE), regex.compile(mention, regex.IGNORECASE))


def _stem(name: str) -> str:
    """Russian and Czech names of languages are inflected."""
    return regex.sub(r"(?<=ск|цк)ий$|(?<=[šč]tin)a$", "", name)
