"""Choose a layer and a scale from one language's text alone: no translations, no language-ID model.

Each candidate steers the continuation of a few openings in another language. A continuation scores by how much its
spelling resembles the user's sentences, from 0 (no more than those openings' language does) to 1 (a fair share of
what the user's held-out sentences do). Repetition takes the score away, since too large a scale gives loops.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from acros_common.data import read_rows
from acros_common.repetition import repetition
from acros_common.samples import sample_path
from langfir.vector.generation import continue_texts
from langfir.vector.steering_vector import SteeringVector

DEPTHS = (0.5, 0.6, 0.7, 0.8)
# Of the residuals' spread about their mean. In some families the norm itself is mostly a constant.
SCALE_SHARES = (0.3, 0.5, 0.75, 1.05, 1.5)
FINALISTS, NUDGES = 2, (0.85, 1.0, 1.2)
GLANCE, LONGER_LOOK = (4, 20), (16, 40)  # openings, new tokens
ENOUGH = 0.35  # of held-out text's resemblance. Asking for more buys accents and repetition with a larger scale.
ONSET = 1 / 3  # of a layer's best score
OPENING_WORDS = 6
SAMPLE_LANGUAGES = ("en", "es", "fr", "de", "id")

Scores = dict[SteeringVector, float]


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
    free_scale: bool,
    progress: bool,
) -> tuple[SteeringVector, list[dict[str, Any]]]:
    """The best candidate, and all that were tried. The candidates were made from `sentences`, not `held_out`."""
    foreign = _foreign_sentences(candidates[0].language)
    spelling = Spelling(sentences, foreign)
    own_level = max(ENOUGH * statistics.fmean(map(spelling, held_out)), 1e-6)

    def score(text: str) -> float:
        looping = repetition(tokenizer.encode(text, add_special_tokens=False))
        return min(max(spelling(text) / own_level, 0), 1) * max(1 - 2 * looping, 0)

    openings = iter(" ".join(sentence.split()[:OPENING_WORDS]) for sentence in foreign)
    table: list[dict[str, Any]] = []

    def measure(vectors: Sequence[SteeringVector], count: int, new_tokens: int, finalist: bool) -> Scores:
        prompts, rows = [next(openings) for _ in range(count)], [vector for vector in vectors for _ in range(count)]
        label = ("Refining the best" if finalist else "Trying layers and scales") if progress else None
        texts = continue_texts(
            model, tokenizer, prompts * len(vectors), rows, batch_size=96, max_new_tokens=new_tokens, progress=label
        )
        scores = {v: statistics.fmean(map(score, texts[i * count : (i + 1) * count])) for i, v in enumerate(vectors)}
        table.extend(
            {"layer": v.layer, "scale": v.scale, "score": round(scores[v], 3), "finalist": finalist} for v in vectors
        )
        return scores

    glance = measure(candidates, *GLANCE, finalist=False)
    scales = NUDGES if free_scale else [1]
    nearby = [replace(onset, scale=onset.scale * nudge) for onset in _onsets(glance) for nudge in scales]
    scores = measure(nearby, *LONGER_LOOK, finalist=True)
    return max(scores, key=scores.__getitem__), table


def _onsets(scores: Scores) -> list[SteeringVector]:
    """At each of the best layers, the smallest scale that works. A glance is too short to see larger ones loop."""
    best: dict[int, float] = {}
    for vector, score in sorted(scores.items(), key=lambda item: -item[1]):
        best.setdefault(vector.layer, score)
    working = sorted((v for v in scores if scores[v] >= ONSET * best[v.layer]), key=lambda vector: vector.scale)
    return [next(vector for vector in working if vector.layer == layer) for layer in list(best)[:FINALISTS]]


def _trigrams(text: str) -> list[str]:
    line = f" {' '.join(text.lower().split())} "
    return [line[start : start + 3] for start in range(len(line) - 2)]


def _foreign_sentences(language: str) -> list[str]:
    """English from the embedded sample; when steering into English, its other languages."""
    columns = SAMPLE_LANGUAGES[1:] if language.partition("-")[0] == "en" else SAMPLE_LANGUAGES[:1]
    rows = read_rows(sample_path("sentences.tsv"), [(column,) for column in columns])
    return [row.values[number % len(columns)] for number, row in enumerate(rows)]
