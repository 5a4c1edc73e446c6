"""A text's sentences and words, and the language of each. The word lists are model-written."""

import functools

import regex

from acros_common.language_id import default_identifier
from langfir.vector.markup import without_markup

SURE = 0.35  # of fastText, for a sentence. It spreads much of the rest over close relatives.
FEWEST_WORDS = 3  # "ok" and "thank you" are said in every language.
TELLING_FACTOR = 12  # How much likelier each of a language's own common words makes it.
TRACE = 0.01
LONGEST_READ = 4000  # characters, at each end of a turn. What lies between is pasted.

# A run of Latin letters is a word of its own, since no space follows it in "Pythonは". Two unspaced characters are one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(
    rf"\p{{Latin}}[\p{{Latin}}\p{{M}}]*(?:['’]\p{{Latin}}+)?|[{_UNSPACED}]{{1,2}}|[[\p{{L}}\p{{M}}]--[\p{{Latin}}{_UNSPACED}]]+",
    regex.VERSION1,
)
#: A quotation, a parenthesis, a link's text or a title in italics, which may still be open.
ASIDE = regex.compile(
    r"""(?<!\d)["“„«「『《][^"“”»」』》\n]*["“”»」』》]? | »[^«\n]*«? | ^>.* | [(（][^)）\n]*[)）]? | \[[^\]\n]*\]?
      | (?<![\w'’])['‘](?![st][ ])(?:[^'’\n]|['’](?=\w))*['’]? | (?<![*\w])\*(?=\w)[^*\n]*(?:\*|\Z)""",
    regex.MULTILINE | regex.VERBOSE,
)
_SENTENCE = regex.compile(r"[^\n]+?(?:(?<!\b\p{Lu})[.!?:]+(?=\s)|[。！？：؟।]+|$)", regex.MULTILINE)

ENGLISH_WORDS = frozenset(
    """
    a about absolutely according after all an and are as at based be because been both but by can certainly could dear
    did does during each first for from good great had has have he hello her here hi his how however i if in into is it
    its many may more most my no not of on once one only or other our please she should some sorry such sure than thank
    thanks that the their there these they this those to today unfortunately was we well were what when where which
    while who why will with within without would yes you your
    """.split()  # noqa: SIM905
)

# Common words that a language does not share with those that fastText takes it for.
_TELLING_WORDS = {
    "en": "and how the what which why write you",
    "de": "das ein eine für ich ist mein meine nicht und warum welche wie",
    "es": "cuál cuáles cómo dónde el las los puedes quiero quién qué y del",
    "pt": "ao com foi foram meu minha não os quais são uma você é",
    "fr": "avec comment dans est je pour pourquoi quel quelle une vous",
    "it": "che cosa della gli perché quale sono è",
    "nl": "een het hoe ik mijn niet waarom zijn",
    "id": "apa bagaimana buat dan dengan saya tentang tulis untuk yang",
    "tr": "bir hangi için mı nasıl nedir",
}
_TELLING_SPELLINGS = {"es": "[ñ¿¡]|ción", "pt": r"[ãõ]|^o ", "it": r"zione\b", "tr": "[ığ]"}
TELLING = {
    code: regex.compile(rf"\b(?:{'|'.join(words.split())})\b|{_TELLING_SPELLINGS.get(code, '(?!)')}")
    for code, words in _TELLING_WORDS.items()
}
_HAN_OR_KANA = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


def sentences_of(turn: str) -> list[str]:
    """Return a turn's sentences, without what it quotes."""
    if len(turn) > 2 * LONGEST_READ:
        turn = f"{turn[:LONGEST_READ]}\n{turn[-LONGEST_READ:]}"
    prose = without_markup(turn[:1].upper() + turn[1:])  # A message that starts "if" or "for" is no code.
    unquoted = ASIDE.sub(" ", prose)
    return [
        sentence.strip()
        for sentence in _SENTENCE.findall(unquoted if WORD.search(unquoted) else prose)
        if WORD.search(sentence)
    ]


def likely_languages(text: str) -> dict[str, float]:
    """Return fastText's probabilities, mended where its small model is weak: on a few words, and on Han characters."""
    letters = regex.findall(r"\p{L}", text)
    if 2 * len(_HAN_OR_KANA.findall(text)) > len(letters):
        if _KANA.search(text):
            return {"ja": 1.0}
        may_be_japanese = all(letter.encode("cp932", "ignore") for letter in letters)
        return {"zh": 0.6, "ja": 0.4} if may_be_japanese else {"zh": 1.0}
    found = default_identifier().probabilities((text.lower() if text.isupper() else text).rstrip(":"))
    total = sum(found.values())
    for code, pattern in TELLING.items():
        if count := len(set(pattern.findall(text.lower()))):
            found[code] = max(found.get(code, 0), TRACE) * TELLING_FACTOR ** min(count, 3)
    return {code: value * total / sum(found.values()) for code, value in found.items()}


@functools.lru_cache(4096)
def language_of(text: str, fewest_words: int = FEWEST_WORDS, sure: float = SURE) -> str | None:
    words = WORD.findall(text)
    foreign = [word for word in words if not regex.match(r"\p{Latin}", word)]
    if foreign and sum(word.lower() in ENGLISH_WORDS for word in words[:2]) == 2:  # "Who is", and a name.
        return "en"
    if len(foreign) >= max(2, len(words) / 3):  # Names and terms in Latin letters are in every language's questions.
        text = regex.sub(r"\p{Latin}+", " ", text)
    elif len(words) < fewest_words:
        return None
    probabilities = likely_languages(text)
    language = max(probabilities, key=probabilities.__getitem__, default=None)
    if language is None or probabilities[language] < sure:
        return None
    return "zh-hant" if language == "zh" and is_traditional(text) else language


def is_traditional(chinese: str) -> bool:
    """Return whether more of its characters are in Taiwan's character set than in the mainland's."""
    han = regex.sub(r"\P{Han}", "", chinese)
    return len(han.encode("big5", "ignore")) > len(han.encode("gb2312", "ignore"))


def is_question(sentence: str) -> bool:
    return sentence.endswith(("?", "？", "؟"))
