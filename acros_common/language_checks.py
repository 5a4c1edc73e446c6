"""Refuse a mistaken language code, or sentences in another language, before any long work starts."""

import functools
from collections import Counter
from collections.abc import Sequence

from langcodes.data_dicts import LIKELY_SUBTAGS

from acros_common.language_id import LanguageIdentifier
from acros_common.languages import language_code, language_name, variety_name

LEAST_SHARE = 0.8  # of the sentences, that must be in one other language
FEWEST_SENTENCES = 3
JUDGED_CHARS = 1000

# lid.176 takes a language that it lacks, or has seen little of, for a larger neighbour. These it knows well.
_WELL_KNOWN = (
    "af am ar az be bg bn bs ca cs cy da de el en eo es et eu fa fi fr gu he hi hr hu hy id is it ja ka kk km kn ko lt "
    "lv mk ml mr ms my nl no pa pl pt ro ru si sk sl sq sr sv sw ta te th tl tr uk ur vi zh"
)
_CONFUSED = (
    {"id", "ms"},
    {"bs", "hr", "sh", "sr"},
    {"da", "nn", "no"},
    {"af", "nl"},
    {"wuu", "yue", "zh"},
    {"ar", "arz"},
)
_NO_LANGUAGE = ("mis", "mul", "und", "zxx")


def check_code(code: str) -> None:
    """Raise a ValueError unless `code` names a language, or is one of those for private use, qaa to qtz.

    For a country's code, such as cz, the error gives the code of the country's language.
    """
    base = language_code(code).partition("-")[0]
    if len(base) == 3 and "qaa" <= base <= "qtz":
        return
    try:
        language_name(base)
        is_language = base not in _NO_LANGUAGE
    except ValueError:
        is_language = False
    if not is_language:
        likely = _language_of_country(base)
        remedy = f"for {language_name(likely)}, use {likely}" if likely else "use one such as de, deu or deu_Latn"
        raise ValueError(f"no language has the code {code!r}; {remedy}")
    variety_name(code)  # It refuses an unknown script or region.


def check_language(sentences: Sequence[str], language: str) -> None:
    """Raise a ValueError if `sentences` are clearly in another language than the one with the code `language`."""
    claimed, *subtags = language_code(language).split("-")
    if len(sentences) < FEWEST_SENTENCES:
        return
    votes = Counter(code for sentence in sentences for code in _identifier().guesses(sentence[:JUDGED_CHARS])[:1])
    found, count = max(votes.items(), key=lambda vote: vote[1], default=(claimed, 0))
    if count < LEAST_SHARE * len(sentences) or found == claimed or any({found, claimed} <= kin for kin in _CONFUSED):
        return
    has_unusual_script = any(len(subtag) == 4 and subtag != "hant" for subtag in subtags)
    is_country_code = found == _language_of_country(claimed)  # kr is Kanuri, and se is Northern Sami.
    if is_country_code or (claimed in _WELL_KNOWN.split() and not has_unusual_script):
        raise ValueError(
            f"the sentences look like {language_name(found)}, but {language} is {language_name(claimed)}; "
            f"give sentences in {language_name(claimed)}, or use the code {found}"
        )


def _language_of_country(code: str) -> str | None:
    likely = LIKELY_SUBTAGS.get(f"und-{code.upper()}", "und").partition("-")[0]
    return None if likely == "und" else language_code(likely)


@functools.cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier()
