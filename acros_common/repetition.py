"""How much a text repeats itself."""

from collections.abc import Hashable, Sequence


def ngrams(items: Sequence[Hashable], n: int) -> list[tuple[Hashable, ...]]:
    return [tuple(items[start : start + n]) for start in range(len(items) - n + 1)]


def repetition(items: Sequence[Hashable], n: int = 3) -> float:
    """The share of the n-grams of `items` (words, say) that repeat an earlier one."""
    grams = ngrams(items, n)
    return 1 - len(set(grams)) / len(grams) if grams else 0.0
