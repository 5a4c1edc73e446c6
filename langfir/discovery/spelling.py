"""Tell two languages apart by their character trigrams, with no language-ID model."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence


class Spelling:
    """Scores how much more a text is spelled like the `own` sentences than like the `other` ones."""

    def __init__(self, own: Sequence[str], other: Sequence[str]) -> None:
        self.own = _frequencies(own)
        self.other = _frequencies(other)
        # What one occurrence would be in the smaller sample, so that an unseen trigram is no certainty.
        self.floor = 1 / min(_count(own).total(), _count(other).total())

    def __call__(self, text: str) -> float:
        """Return the mean log ratio of frequencies. Each trigram counts once, so a loop gains nothing."""
        ratios = [self._log_ratio(trigram) for trigram in set(_trigrams(text))]
        return statistics.fmean(ratios) if ratios else -math.inf

    def _log_ratio(self, trigram: str) -> float:
        return math.log((self.own.get(trigram, 0) + self.floor) / (self.other.get(trigram, 0) + self.floor))


def _trigrams(text: str) -> list[str]:
    line = f" {' '.join(text.lower().split())} "
    return [line[start : start + 3] for start in range(len(line) - 2)]


def _count(texts: Sequence[str]) -> Counter[str]:
    return Counter(trigram for text in texts for trigram in _trigrams(text))


def _frequencies(texts: Sequence[str]) -> dict[str, float]:
    counts = _count(texts)
    total = counts.total()
    return {trigram: count / total for trigram, count in counts.items()}
