"""Three disjoint sets of sentence pairs for each language (appendix A.2 of the paper)."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from acros_common.data.pairs import Pair
from acros_common.languages import language_code
from langfir.benchmark.layouts import DataSet
from langfir.metrics import UNSPACED_TOKENIZERS

LANGUAGES = ("es", "fr", "de", "it", "id", "pt", "vi", "pl", "cs", "tr", "zh", "nl")
MIN_CHARACTERS = 30
MAX_CHARACTERS = 300
POOL_SIZE = 20_000  # Pairs are drawn from the first so many that pass. WikiMatrix has millions, best first.


class Splits(NamedTuple):
    """One language's pairs of (English, the language): to make a vector from, to tune it, and to test it."""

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
    """Return the three sets of pairs for each of `languages`, by its code. No sentence is in two of the sets.

    The test set comes from the data set's last split, and the others from the one before it, if there is one. English
    itself, which only the analyses use, is the English side of the first other language.

    Args:
        source: a folder, a Hub dataset's id, or "flores-plus", "tatoeba" or "wikimatrix".
        sentences, validation, test: the number of pairs in the construction, validation and test sets.
        seed: for the choice of pairs.

    Example:
        >>> english, german = read_corpus("flores-plus", ["de", "fr"])["de"].test[0]
    """
    data_set = DataSet(source)
    codes = list(dict.fromkeys(map(language_code, languages)))
    sizes = {"test": test, "validation": validation, "construction": sentences}  # in the order that they are drawn
    corpus = {code: _draw_splits(data_set, code, sizes, seed) for code in codes if code != "en"}
    if not corpus:
        raise ValueError("give at least one language other than English")
    first_language = next(iter(corpus))
    corpus["en"] = _english_side(corpus[first_language])
    return {code: corpus[code] for code in codes}


def _draw_splits(data_set: DataSet, language: str, sizes: dict[str, int], seed: int) -> Splits:
    last_two_splits = data_set.splits(language)[-2:]
    pools = [_shuffled_pool(read(), language, seed) for read in last_two_splits]
    used_sentences: set[str] = set()
    drawn = {}
    for name, size in sizes.items():
        pool = pools[-1] if name == "test" else pools[0]
        pairs = _take_unused(pool, size, used_sentences)
        if len(pairs) < size:
            raise ValueError(
                f"{data_set.source} has only {len(pairs)} {language} pairs of {MIN_CHARACTERS}-{MAX_CHARACTERS} "
                f"characters left for the {name} set of {size}; lower --sentences, --validation or --test"
            )
        drawn[name] = pairs
    return Splits(**drawn)


def _shuffled_pool(pairs: Iterable[Pair], language: str, seed: int) -> list[Pair]:
    """Return the first pairs of a fitting length, ordered by a hash of the English.

    That way the languages of a multi-parallel set get much the same sentences.
    """
    unspaced = language.partition("-")[0] in UNSPACED_TOKENIZERS
    shortest_target = 1 if unspaced else MIN_CHARACTERS  # 30 Chinese characters are a long sentence.

    def fits(pair: Pair) -> bool:
        english, target = pair
        return MIN_CHARACTERS <= len(english) <= MAX_CHARACTERS and shortest_target <= len(target) <= MAX_CHARACTERS

    def hash_of_english(pair: Pair) -> bytes:
        english, _ = pair
        return hashlib.sha256(f"{seed} {english}".encode()).digest()

    pool = itertools.islice(filter(fits, pairs), POOL_SIZE)
    return sorted(pool, key=hash_of_english)


def _take_unused(pool: Sequence[Pair], count: int, used_sentences: set[str]) -> list[Pair]:
    """Return up to `count` pairs that share no sentence with each other or `used_sentences`, which gains theirs."""
    pairs: list[Pair] = []
    for pair in pool:
        if len(pairs) < count and used_sentences.isdisjoint(pair):
            pairs.append(pair)
            used_sentences.update(pair)
    return pairs


def _english_side(splits: Splits) -> Splits:
    def english_twice(pairs: list[Pair]) -> list[Pair]:
        return [(english, english) for english, _ in pairs]

    return Splits(english_twice(splits.construction), english_twice(splits.validation), english_twice(splits.test))
