"""Clean parallel text, as the paper does: by length, duplicates, language and similarity."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tqdm.auto import tqdm

from acros_common.data.pairs import Pair, Pairs
from acros_common.extras import require
from acros_common.language_id import LanguageIdentifier
from acros_common.languages import language_code

CHUNK = 512
Test = Callable[[list[Pair]], Iterable[bool]]  # Which of these pairs may stay


@dataclass
class Filtered:
    kept: list[Pair] = field(default_factory=list, repr=False)
    dropped: Counter[str] = field(default_factory=Counter)  # Each under the first test that it failed

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in (+self.dropped).most_common())
        total = len(self.kept) + self.dropped.total()
        return f"kept {len(self.kept):,} of {total:,} pairs" + (f"; dropped {reasons}" if reasons else "")


@dataclass(frozen=True)
class PairFilter:
    """`SensiaArguments` describes the fields."""

    source_language: str
    target_language: str | None
    max_length: int
    max_length_ratio: float
    max_pairs: int
    language_id: str | None
    similarity_model: str | None
    min_similarity: float

    def __post_init__(self) -> None:
        for language in filter(None, (self.source_language, self.target_language)):
            language_code(language)
        if self.language_id and not self.target_language:
            raise ValueError("language_id needs to know the language; give target_language too")
        for name in ("max_length_ratio", "max_pairs"):
            if not getattr(self, name) >= 1:
                raise ValueError(f"{name}={getattr(self, name)}; use 1 or more")
        if not -1 <= self.min_similarity <= 1:
            raise ValueError(f"min_similarity={self.min_similarity}; use a cosine, from -1 to 1")

    def apply(self, pairs: Pairs, tokenizer: Any, held_out: Iterable[Pair] = (), progress: bool = True) -> Filtered:
        """A pair that shares a sentence with `held_out` goes too."""
        tests, result = self._tests(tokenizer, held_out), Filtered()
        stream = iter(tqdm(pairs.with_blanks(), "Filtering", unit=" pairs", delay=2, disable=not progress))
        while chunk := list(itertools.islice(stream, min(CHUNK, self.max_pairs - len(result.kept)))):
            for reason, test in tests.items():
                passed = list(itertools.compress(chunk, test(chunk))) if chunk else []
                result.dropped[reason] += len(chunk) - len(passed)
                chunk = passed
            result.kept += chunk
        if len(result.kept) < 2:
            raise ValueError(f"{pairs}: {result}. Training takes 2 or more; check the columns, or loosen that filter")
        return result

    def _tests(self, tokenizer: Any, held_out: Iterable[Pair]) -> dict[str, Test]:
        """Cheapest first."""
        reserved = {_fold(sentence) for pair in held_out for sentence in pair}
        seen: set[tuple[str, ...]] = set()

        def is_new(pair: Pair) -> bool:
            before = len(seen)
            seen.add(tuple(map(_fold, pair)))
            return len(seen) > before

        def is_balanced(pair: Pair) -> bool:
            shorter, longer = sorted(len(side.encode()) for side in pair)  # Bytes are fairer to Chinese than letters.
            return longer <= self.max_length_ratio * shorter

        def fit(chunk: list[Pair]) -> Iterable[bool]:
            sides = (tokenizer(list(side), verbose=False)["input_ids"] for side in zip(*chunk, strict=True))
            return (
                0 < len(a) <= self.max_length and 1 < len(b) <= self.max_length for a, b in zip(*sides, strict=True)
            )

        tests = {
            "with an empty side": _each(all),
            "untranslated": _each(lambda pair: _fold(pair[0]) != _fold(pair[1])),
            "held out": _each(lambda pair: reserved.isdisjoint(map(_fold, pair))),
            "repeated": _each(is_new),
            "by max_length_ratio": _each(is_balanced),
            "over max_length or of one token": fit,
        }
        if self.language_id:
            identifier, languages = LanguageIdentifier(self.language_id), (self.source_language, self.target_language)
            tests["by language_id"] = _each(lambda pair: all(map(identifier.is_in, pair, map(str, languages))))
        if self.similarity_model:
            encoder = require("sentence_transformers", "similarity").SentenceTransformer(self.similarity_model)

            def alike(chunk: list[Pair]) -> Iterable[bool]:
                a, b = (encoder.encode(list(side), normalize_embeddings=True) for side in zip(*chunk, strict=True))
                return (a * b).sum(-1) >= self.min_similarity

            tests["by min_similarity"] = alike
        return tests


def _each(test: Callable[[Pair], bool]) -> Test:
    return lambda chunk: map(test, chunk)


def _fold(sentence: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", sentence).casefold().split())
