"""Read an answer as it is written, and find the place from which it is in a wrong language.

Only the answer's own prose is judged. Markup, quotations, parentheses and the prompt's names are in no language. Doubt
counts for the answer, since a right one must stay as it is.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import regex

from acros_common.language_id import default_identifier
from acros_common.languages import script_code
from langfir.guard.sentences import ASIDE, ENGLISH_WORDS, WORD, likely_languages
from langfir.guard.wanted import Wanted
from langfir.vector.markup import HIDDEN, hide_markup

OPENING, SLIP, STRAY_WORD = "opening", "slip", "stray word"
WINDOW = 6  # words. Inside a sentence that began well, this many are judged at a time, and held back from a stream.
UNDECIDED_WORDS = 12  # A sentence that is in no clear language by then is let through.
LABEL_WORDS = 5  # A line of the prompt's own words, up to this many, is a label or a title.
COPIED_RUN = 3  # words. So many in the prompt's order, inside a sentence that began well, are quoted.
SEPARATING_MARKUP = 24  # characters. What stands before so much code is not written again with what follows it.

# Model-written: the languages in which one of `ENGLISH_WORDS` is a word too.
ALSO_NATIVE_IN = {
    "a": "ca cs es fr gl hu it pl pt ro sk",
    "all": "de it no sv",
    "an": "de fr ga tr vi",
    "are": "ro",
    "as": "af fr gl pt",
    "at": "da no tl tr",
    "be": "hu lt",
    "but": "fr",
    "by": "cs pl sk",
    "can": "tr vi",
    "for": "da no pt",
    "had": "nl",
    "has": "es",
    "have": "da",
    "he": "es fi",
    "her": "da de no tr",
    "hi": "ca de nl",
    "i": "ca cs da hr it no pl sv",
    "in": "af de it nl sl vi",
    "is": "af hu nl",
    "may": "tl vi",
    "most": "cs hu pl",
    "my": "af cs pl sk",
    "no": "ca es gl it pt",
    "not": "de tr",
    "of": "af nl",
    "on": "cs et fi fr hr pl tr",
    "once": "es",
    "or": "fr",
    "sorry": "de nl",
    "than": "vi",
    "to": "cs da hr no pl sk sl vi",
    "was": "af de nl",
    "we": "nl pl",
    "will": "de",
}
ENGLISH_VERBS = frozenset(["is", "was", "were", "are", "has", "have", "had", "can", "did", "does", "would"])
# Languages that fastText takes for each other.
_KIN = ("id ms jv", "zh wuu yue", "ar arz", "no da nn", "hr bs sh sr", "nl af", "hi mr ne", "cs sk")
# The ISO 15924 codes that are not themselves one of Unicode's scripts.
_UNICODE_SCRIPTS = {"Jpan": ("Hani", "Hira", "Kana"), "Kore": ("Hang",), "Hans": ("Hani",), "Hant": ("Hani",)}
_SCRIPTS_ANYWHERE = ("Latn", "Grek", "Zyyy", "Zinh")  # Terms and mathematics.
_COMMON_SCRIPTS = ("Hani", "Hira", "Kana", "Hang", "Cyrl", "Arab", "Deva", "Thai", "Hebr")

_SENTENCE_END = regex.compile(r"(?<!\b\p{L}|\d)[.!?]+(?=\s)|[。！？؟।\n]")
_NAME = regex.compile(
    r"""(?<=[^\s.!?:][ \t]+["'(*]*|["'(*-])\p{Lu}[\p{L}\d]*          # a capital inside a sentence
      | (?<=:[ \t]+)\p{Lu}[\p{L}\d]*+(?![ ]\p{Ll})                  # a field's value
      | (?<!\p{L})(?:\p{Lu}\p{L}*(?=[ ]\p{Lu})|\p{L}+\p{Lu}\p{L}*)  # the first of two, or one such as iPhone
    """,
    regex.VERBOSE,
)
_MENU_PATH = regex.compile(r"(?<= [>→›] )[^\n.,>→›]*")
# English adverbs and adjectives. Nouns such as "deployment" and "logging" are terms in every language.
_ENGLISH_FORM = regex.compile(r"[a-z]{4,}(?:ly|ed|ness|ous|ful)")


class Fault(NamedTuple):
    """The answer is wrong from its character `start` on. `kind` is "opening", "slip" or "stray word"."""

    start: int
    kind: str


class Watcher:
    """Follows one answer to `prompt`.

    Attributes:
        settled: the characters before this one are right, and will never be taken back.
    """

    def __init__(self, wanted: Wanted, prompt: str, user_turn: str, watch_thinking: bool, settled: int = 0) -> None:
        self.settled = settled
        self.language = wanted.language
        own = wanted.language.partition("-")[0]
        named = {own, *(code.partition("-")[0] for code in wanted.also), *wanted.doubtful}
        self._right = named.union(*(kin.split() for kin in _KIN if named & set(kin.split())))
        self._is_identified = own in default_identifier().languages
        native = {word for word, languages in ALSO_NATIVE_IN.items() if self._right & set(languages.split())}
        self._in_both = set() if "en" in self._right else native
        self._english = frozenset() if "en" in self._right else ENGLISH_WORDS - native

        self._prompt = prompt
        self._prompt_words = " ".join(["", *WORD.findall(prompt.lower()), ""])
        self._names = {name for name in _NAME.findall(prompt) if name.lower() not in ENGLISH_WORDS}
        self._stray = _letters_outside(frozenset({wanted.language, *wanted.also}), _scripts_in(user_turn))
        self._writes_latin = script_code(wanted.language) == "Latn" or "en" in self._right or "`" in prompt
        self._watch_thinking = watch_thinking
        self._line_start = 0  # No markup is open here, so nothing before it is read again.
        self._has_opened = False
        self._is_inside_sentence = False
        self._skips_sentence = False

    def review(self, text: str, is_finished: bool) -> Fault | None:
        """Return the first fault in the part of `text` that is not settled, and settle what is found right."""
        prose = self._prose(text)
        ends = [end.end() for end in _SENTENCE_END.finditer(prose, self.settled)]
        for end in [*ends, None]:
            is_whole = end is not None or is_finished
            fault = self._review_up_to(text, prose, end or len(prose), is_whole, is_finished)
            if fault:
                return fault
        if is_finished:
            self.settled = len(text)
        return None

    def let_sentence_through(self) -> None:
        """Accept the present sentence, whatever it is in."""
        self._skips_sentence = True

    def is_copying(self, text: str) -> bool:
        """Return whether `text` ends inside markup, a quotation or a name of the prompt's, which no one may steer."""
        if self._prose(text + "x").endswith(HIDDEN):
            return True
        words = regex.findall(r"[\p{L}\d][\p{L}\d-]*-?$", text)
        if not words or words[0].islower() or words[0].lower() in ENGLISH_WORDS:
            return False
        begun = regex.escape(words[0])
        is_name = any(name.startswith(words[0].partition("-")[0]) for name in self._names)
        return is_name and bool(regex.search(rf"(?<![\p{{L}}\d]){begun}(?:[\p{{L}}\d-]| \p{{Lu}})", self._prompt))

    def _prose(self, text: str) -> str:
        rest = hide_markup(text[self._line_start :], self._watch_thinking)
        for aside in (ASIDE, _MENU_PATH):
            rest = aside.sub(lambda found: HIDDEN * len(found[0]), rest)
        return HIDDEN * self._line_start + rest

    def _review_up_to(self, text: str, prose: str, end: int, is_whole: bool, is_finished: bool) -> Fault | None:
        """Judge the unsettled words before `end`, which is that of a sentence if it `is_whole`."""
        words = [word for word in WORD.finditer(prose, self.settled, end) if word[0] not in self._names]
        if self._skips_sentence:
            words = []
        growing = words.pop() if words and not is_whole and words[-1].end() == end else None
        if fault := self._stray_word(text, words, growing):
            return fault
        while self._is_inside_sentence and len(words) >= WINDOW:
            if fault := self._slip_within_sentence(words[:WINDOW]):
                return fault
            words = words[1:]
            self.settled = words[0].start()

        is_right = None if self._is_inside_sentence else self._verdict(words, growing, is_whole)
        if is_right is False:
            return Fault(self._start_of_rewriting(prose, words), SLIP if self._has_opened else OPENING)
        if is_right:
            self._has_opened = self._is_inside_sentence = True
            self._line_start = max(self._line_start, text.rfind("\n", 0, words[0].start()) + 1)
            self.settled = words[-1].start()
        # "Sure!" and a title tell little, so an answer's first words wait for those after them.
        waits = (
            words
            and not self._has_opened
            and not is_finished
            and HIDDEN * SEPARATING_MARKUP not in prose[self.settled :]
        )
        if is_whole and not waits:
            self.settled = max(self.settled, end)
            self._is_inside_sentence = self._skips_sentence = False
        elif not words and not growing:
            self.settled = max(self.settled, _before_last_word(text, end))
        return None

    def _verdict(
        self, words: Sequence[regex.Match[str]], growing: regex.Match[str] | None, is_whole: bool
    ) -> bool | None:
        """Return whether a sentence that starts with `words` is in a right language, or None if it is too soon."""
        if not words:
            return None
        texts = [word[0] for word in words]
        following = [*words[1:2], *filter(None, [growing])][:1]
        if texts[0].istitle() and texts[0].lower() in self._english and len(texts[0]) > 1:
            if following and following[0][0].islower() and following[0].start() == words[0].end() + 1:
                return False  # "The capital", but not "The Beatles".
            if is_whole and all(text.lower() in self._english for text in texts):
                return False
        if (is_whole or self._has_opened) and len(texts) <= LABEL_WORDS and self._is_copied(texts):
            return None

        right, other, probability = self._identify(words)
        plain = [text for text in texts if not text[0].isupper()]
        english = [text for text in texts if text.lower() in self._english]
        if right >= 0.5 and len(plain) >= 2:
            return True
        if english and plain and self._is_plainly_english(texts, english, plain):
            return False
        if other == "en":
            has_content = any(text not in ENGLISH_WORDS for text in plain)
            when_whole, before_then = (1, 3) if english else (3, WINDOW)
            is_enough = len(plain) >= (when_whole if is_whole else before_then)
            if probability >= 0.6 and right < 0.1 and is_enough and (has_content or len(plain) >= 3):
                return False
        elif self._is_identified and probability >= 0.8 and right < 0.03 and len(plain) >= (3 if is_whole else WINDOW):
            return False
        return True if len(texts) >= UNDECIDED_WORDS else None

    def _is_plainly_english(self, texts: Sequence[str], english: Sequence[str], plain: Sequence[str]) -> bool:
        """Two words are enough after a name, as in "Tesla was a" and "The Broncos won". A title has no such verb."""
        content = [text for text in plain if text not in ENGLISH_WORDS]
        if content:
            probabilities = likely_languages(" ".join(content))
            is_english = probabilities.get("en", 0) >= 0.5 and not any(
                probabilities.get(code, 0) > 0.05 for code in self._right
            )
            return is_english and texts[0] in english
        return any(text in english for text in plain if text in ENGLISH_VERBS)

    def _slip_within_sentence(self, words: Sequence[regex.Match[str]]) -> Fault | None:
        texts = [word[0] for word in words]
        if sum(not text[0].isupper() for text in texts) < WINDOW - 1 or self._has_copied_run(texts):
            return None
        right, other, probability = self._identify(words)
        is_english = other == "en" and probability >= 0.8 and any(text in self._english for text in texts)
        is_other = other != "en" and self._is_identified and probability >= 0.97
        return Fault(words[0].start(), SLIP) if right < 0.02 and (is_english or is_other) else None

    def _stray_word(
        self, text: str, words: Sequence[regex.Match[str]], growing: regex.Match[str] | None
    ) -> Fault | None:
        for word in filter(None, [*words, growing]):
            is_foreign = self._stray.search(word[0]) or self._is_other_chinese(word[0])
            is_english = (
                not self._writes_latin
                and self._is_inside_sentence
                and word is not growing
                and _ENGLISH_FORM.fullmatch(word[0])
                and "`" not in text
            )
            if (is_foreign or is_english) and word[0] not in self._prompt:
                return Fault(word.start(), STRAY_WORD if self._has_opened else OPENING)
        return None

    def _is_other_chinese(self, word: str) -> bool:
        """Return whether Traditional Chinese is wanted, and `word` has a simplified character."""
        return self.language == "zh-hant" and len(word.encode("gb2312", "ignore")) > len(word.encode("big5", "ignore"))

    def _identify(self, words: Sequence[regex.Match[str]]) -> tuple[float, str, float]:
        """Return the probability of a right language, and the likeliest other one with its own."""
        words = [word for word in words if word[0].lower() not in self._in_both] or words  # They mislead fastText.
        gaps = [" " * (word.start() > before.end()) for before, word in zip([words[0], *words], words, strict=False)]
        probabilities = likely_languages("".join(gap + word[0] for gap, word in zip(gaps, words, strict=True)))
        others = {code: value for code, value in probabilities.items() if code not in self._right} or {"": 0.0}
        other = max(others, key=others.__getitem__)
        return sum(probabilities.values()) - sum(others.values()), other, others[other]

    def _is_copied(self, words: Sequence[str]) -> bool:
        return f" {' '.join(words).lower()} " in self._prompt_words

    def _has_copied_run(self, words: Sequence[str]) -> bool:
        return any(self._is_copied(words[start : start + COPIED_RUN]) for start in range(len(words) - COPIED_RUN + 1))

    def _start_of_rewriting(self, prose: str, words: Sequence[regex.Match[str]]) -> int:
        """A thought keeps its "Okay,", without which the model takes what it writes for its answer."""
        is_thought = self._watch_thinking and not self._has_opened and prose[words[0].end() :].startswith(",")
        return words[1].start() if is_thought and len(words) > 1 else words[0].start()


def _before_last_word(text: str, end: int) -> int:
    """Return the start of the last word before `end`, which may yet turn out to be another."""
    space = regex.search(r"(?r)\s", text, endpos=end)
    return space.start() if space else 0


def _scripts_in(text: str) -> frozenset[str]:
    return frozenset(script for script in _COMMON_SCRIPTS if regex.search(rf"\p{{Script={script}}}", text))


@functools.cache
def _letters_outside(languages: frozenset[str], scripts: frozenset[str]) -> regex.Pattern[str]:
    """Return a pattern of the letters that are in none of `scripts`, nor in those of `languages`."""
    written = {name for code in languages for name in _UNICODE_SCRIPTS.get(script_code(code), (script_code(code),))}
    classes = "".join(rf"\p{{Script={name}}}" for name in {*written, *scripts, *_SCRIPTS_ANYWHERE})
    return regex.compile(rf"[\p{{L}}--[{classes}]]", regex.VERSION1)
