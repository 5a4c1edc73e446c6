"""How much a text repeats itself."""

from collections.abc import Hashable, Sequence


def ngrams(items: Sequence[Hashable], n: int) -> list[tuple[Hashable, ...]]:
    """Return every run of `n` neighbouring `items`, in order."""
    return [tuple(items[start : start + n]) for start in range(len(items) - n + 1)]


def repetition(items: Sequence[Hashable], n: int = 3) -> float:
    """Return the share of the n-grams of `items` (words, say) that repeat an earlier one."""
    grams = ngrams(items, n)
    if not grams:
        return 0.0
    return 1 - len(set(grams)) / len(grams)
