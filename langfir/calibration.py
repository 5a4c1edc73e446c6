"""Choose a layer and a scale from one language's text alone: no translations, no language-ID model.

Each candidate steers the continuation of a few openings in another language. A continuation scores by how much its
spelling resembles the user's sentences, from 0 (no more than those openings' language does) to 1 (as much as the
user's held-out sentences do). Repetition takes the score away, since too large a scale gives fluent-looking loops.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from acros.data import read_rows
from acros.samples import sample_path
from langfir.generation import continue_texts
from langfir.metrics import repetition
from langfir.vector import SteeringVector

DEPTHS = (0.4, 0.55, 0.7, 0.85)
RELATIVE_SCALES = (0.2, 0.3, 0.45, 0.65)
# (candidates kept, openings, new tokens): a glance at every candidate, then a longer look at the best.
ROUNDS = ((None, 5, 20), (4, 16, 36))
OPENING_WORDS = 6
SAMPLE_LANGUAGES = ("en", "es", "fr", "de", "id")


class Spelling:
    """How much more a text's character trigrams are like one set of sentences than like another."""

    def __init__(self, own: Sequence[str], other: Sequence[str]) -> None:
        self.own, self.other = (Counter(gram for text in texts for gram in _trigrams(text)) for texts in (own, other))
        self.sizes = self.own.total(), self.other.total()

    def __call__(self, text: str) -> float:
        """The mean log ratio of frequencies. Each trigram counts once, so a loop gains nothing."""
        floor = 1 / min(self.sizes)
        ratios = [
            math.log((self.own[gram] / self.sizes[0] + floor) / (self.other[gram] / self.sizes[1] + floor))
            for gram in set(_trigrams(text))
        ]
        return statistics.fmean(ratios) if ratios else -math.inf


def choose(
    model: Any,
    tokenizer: Any,
    candidates: Sequence[SteeringVector],
    sentences: Sequence[str],
    held_out: Sequence[str],
    progress: bool,
) -> tuple[SteeringVector, list[dict[str, Any]]]:
    """The best candidate, and each one's last score. The candidates were made from `sentences`, not `held_out`."""
    foreign = _foreign_sentences(candidates[0].language)
    spelling = Spelling(sentences, foreign)
    own_level = max(statistics.fmean(map(spelling, held_out)), 1e-6)

    def score(text: str) -> float:
        looping = repetition(tokenizer.encode(text, add_special_tokens=False))
        return min(max(spelling(text) / own_level, 0), 1) * max(1 - 2 * looping, 0)

    openings = iter(" ".join(sentence.split()[:OPENING_WORDS]) for sentence in foreign)
    scores: dict[SteeringVector, float] = {}
    ranked = list(candidates)
    for kept, count, new_tokens in ROUNDS:
        ranked, prompts = ranked[:kept], [next(openings) for _ in range(count)]
        rows = [candidate for candidate in ranked for _ in prompts]
        texts = continue_texts(
            model,
            tokenizer,
            prompts * len(ranked),
            rows,
            batch_size=80,
            max_new_tokens=new_tokens,
            progress="Choosing a layer and scale" if progress else None,
        )
        for index, candidate in enumerate(ranked):
            scores[candidate] = statistics.fmean(map(score, texts[index * count : (index + 1) * count]))
        ranked.sort(key=lambda candidate: -scores[candidate])
    table = [
        {"layer": vector.layer, "scale": vector.scale, "score": round(value, 3), "finalist": vector in ranked}
        for vector, value in scores.items()
    ]
    return ranked[0], table


def _trigrams(text: str) -> list[str]:
    line = f" {' '.join(text.lower().split())} "
    return [line[start : start + 3] for start in range(len(line) - 2)]


def _foreign_sentences(language: str) -> list[str]:
    """English from the embedded sample; when steering into English, its other languages."""
    columns = SAMPLE_LANGUAGES[1:] if language.partition("-")[0] == "en" else SAMPLE_LANGUAGES[:1]
    rows = read_rows(sample_path("sentences.tsv"), [(column,) for column in columns])
    return [row.values[number % len(columns)] for number, row in enumerate(rows)]
