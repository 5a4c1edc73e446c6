"""Three disjoint sets of sentence pairs for each language (appendix A.2 of the paper)."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from acros_common.data.pairs import Pair
from acros_common.languages import language_code
from langfir.benchmark.layouts import DataSet
from langfir.benchmark.metrics import TOKENIZERS

LANGUAGES = ("es", "fr", "de", "it", "id", "pt", "vi", "pl", "cs", "tr", "zh", "nl")
SHORTEST, LONGEST = 30, 300  # characters
POOL = 20_000  # Pairs are drawn from the first so many that pass. WikiMatrix has millions, best first.


class Splits(NamedTuple):
    """Pairs of (English, the language)."""

    construction: list[Pair]
    validation: list[Pair]
    test: list[Pair]


def read_corpus(
    source: str,
    languages: Sequence[str] = LANGUAGES,
    sentences: int = 100,
    validation: int = 20,
    test: int = 100,
    seed: int = 0,
) -> dict[str, Splits]:
    """From a folder, a Hub dataset's id, or "flores-plus", "tatoeba" or "wikimatrix".

    The test set comes from the data set's last split, and the others from the one before it, if there is one. English
    itself, which only the analyses use, is the English side of the first other language.
    """
    data, codes = DataSet(source), list(dict.fromkeys(map(language_code, languages)))
    corpus = {}
    for language in (code for code in codes if code != "en"):
        *earlier, last = (_pool(read(), language, seed) for read in data.splits(language)[-2:])
        taken: set[str] = set()
        pools = {"test": last, **dict.fromkeys(("validation", "construction"), earlier[0] if earlier else last)}
        sizes = {"test": test, "validation": validation, "construction": sentences}
        sets = {name: _take(pool, sizes[name], taken) for name, pool in pools.items()}
        if short := next((name for name in sets if len(sets[name]) < sizes[name]), None):
            raise ValueError(
                f"{source} has only {len(sets[short])} {language} pairs of {SHORTEST}-{LONGEST} characters left for "
                f"the {short} set of {sizes[short]}; lower --sentences, --validation or --test"
            )
        corpus[language] = Splits(**sets)
    if not corpus:
        raise ValueError("give at least one language other than English")
    english = Splits(*([(text, text) for text, _ in pairs] for pairs in next(iter(corpus.values()))))
    return {code: corpus.get(code, english) for code in codes}


def _pool(pairs: Iterable[Pair], language: str, seed: int) -> list[Pair]:
    """Ordered by a hash of the English, so that the languages of a multi-parallel set get much the same sentences."""
    shortest = 1 if language.partition("-")[0] in TOKENIZERS else SHORTEST  # 30 Chinese characters are a long sentence.
    fitting = (pair for pair in pairs if SHORTEST <= len(pair[0]) <= LONGEST and shortest <= len(pair[1]) <= LONGEST)
    return sorted(itertools.islice(fitting, POOL), key=lambda p: hashlib.sha256(f"{seed} {p[0]}".encode()).digest())


def _take(pool: Sequence[Pair], count: int, taken: set[str]) -> list[Pair]:
    """Pairs that share no sentence with each other or with `taken`, which gains theirs."""
    pairs: list[Pair] = []
    for pair in pool:
        if len(pairs) < count and taken.isdisjoint(pair):
            pairs.append(pair)
            taken.update(pair)
    return pairs
