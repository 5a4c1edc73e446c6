"""The languages that a clamp steers away from: the embedded sample, the user's own, or both."""

import functools
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

from acros_common.data import read_texts
from acros_common.language_checks import check_code, check_language
from acros_common.languages import language_code, language_name, script_code
from acros_common.repetition import ngrams
from acros_common.samples import sample_path
from langfir.methods.making import check_contrast

Sentences = Iterable[str] | os.PathLike[str]
Contrast = Sentences | Mapping[str, Sentences]

EMBEDDED_LANGUAGES = ("en", "de", "es", "fr", "it", "pt", "nl", "id", "tr", "vi", "ru", "ar", "hi", "zh", "ja", "ko")
UNNAMED = "your contrast"
FEWEST_CONTRAST_SENTENCES = 8
MOST_CONTRAST_SENTENCES = 100
# Of likeness in spelling. A language reaches 0.82 with its own sample, and Spanish 0.78 with the Portuguese one.
SAME_SPELLING = 0.81


def embedded_sentences(language: str) -> list[str]:
    """Return the 20 model-written sentences of one of `EMBEDDED_LANGUAGES`."""
    return list(read_texts(sample_path("languages.tsv"), column=language))


def other_languages(
    sentences: Sequence[str], language: str, contrast: Contrast | None = None, extend: bool = False
) -> dict[str, list[str]]:
    """Return the sentences of each language to steer away from, by name, once none is found to be that of `sentences`.

    Args:
        contrast: one language's sentences, or several languages' by their codes. It replaces the embedded ones.
        extend: add it to them instead.
    """
    check_code(language)
    others = {}
    if contrast is None or extend:
        others = {code: embedded_sentences(code) for code in EMBEDDED_LANGUAGES if not _is_same(code, language)}
        _check_not_embedded(sentences, language)
    check_language(sentences, language)

    given = {} if contrast is None else _by_name(contrast)
    for name, source in given.items():
        others[name] = list(itertools.islice(read_texts(source), MOST_CONTRAST_SENTENCES))
        _check_given(name, others[name], sentences, language)
    if not others:
        raise ValueError("contrast is empty; give sentences of another language, or leave it out")
    return others


def is_by_language(contrast: object) -> TypeGuard[Mapping[str, Sentences]]:
    """Return whether `contrast` has several languages by their codes. A `DatasetDict` is one text, by its splits."""
    return isinstance(contrast, Mapping) and not type(contrast).__module__.startswith("datasets.")


def _by_name(contrast: Contrast) -> Mapping[str, Sentences]:
    if is_by_language(contrast):
        return {language_code(name): source for name, source in contrast.items()}
    return {UNNAMED: contrast}


def _is_same(code: str, language: str) -> bool:
    """Return whether two codes differ at most in their region. Simplified and Traditional Chinese are not the same."""
    return code.partition("-")[0] == language.partition("-")[0] and script_code(code) == script_code(language)


def _check_not_embedded(sentences: Sequence[str], language: str) -> None:
    likeness = _likeness_to_embedded(sentences)
    closest = max(likeness, key=lambda code: likeness[code])
    own = language.partition("-")[0]
    if closest == own:
        return
    # Scripts with many characters never reach SAME_SPELLING, but there the wrong sample is far less alike.
    far_from_own = own in likeness and likeness[closest] > 2 * likeness[own]
    if likeness[closest] >= SAME_SPELLING or far_from_own:
        raise ValueError(
            f"the sentences look like {language_name(closest)}, which the clamp for {language} steers away from; "
            "check the language and the file, or for a close relative give a contrast of your own"
        )


def _check_given(name: str, contrast: Sequence[str], sentences: Sequence[str], language: str) -> None:
    label = name if name == UNNAMED else f"the contrast for {name}"
    check_contrast(sentences, contrast, label)
    if len(contrast) < FEWEST_CONTRAST_SENTENCES:
        raise ValueError(f"{label} has {len(contrast)} sentences; give {FEWEST_CONTRAST_SENTENCES} or more")
    likeness = _likeness_to_embedded(contrast)
    closest = max(likeness, key=lambda code: likeness[code])
    is_unnamed_target = name == UNNAMED and closest == language and likeness[closest] >= SAME_SPELLING
    if name == language or is_unnamed_target:
        raise ValueError(f"{label} is in {language}, the clamp's own language; give sentences of another")


def _likeness_to_embedded(sentences: Sequence[str]) -> dict[str, float]:
    """Return the Bhattacharyya coefficient, from 0 to 1, between the sentences' spelling and each embedded sample's."""
    own = _spelling(sentences)
    return {
        code: sum(math.sqrt(share * own.get(gram, 0)) for gram, share in spelling.items())
        for code, spelling in _embedded_spellings().items()
    }


@functools.cache
def _embedded_spellings() -> dict[str, dict[object, float]]:
    return {code: _spelling(embedded_sentences(code)) for code in EMBEDDED_LANGUAGES}


def _spelling(sentences: Sequence[str]) -> dict[object, float]:
    """Return the frequency of each run of one to three letters."""
    counts: Counter[object] = Counter()
    for sentence in sentences:
        letters = "".join(letter if letter.isalpha() or not letter.isascii() else " " for letter in sentence.lower())
        line = f" {' '.join(letters.split())} "
        for length in (1, 2, 3):
            counts.update(ngrams(line, length))
    del counts[(" ",)]
    total = counts.total()
    return {gram: count / total for gram, count in counts.items()}
