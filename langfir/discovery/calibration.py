"""Choose a layer and a scale from one language's text alone: no translations, no language-ID model.

Each candidate steers the continuation of a few openings in another language. A continuation scores by how much its
spelling resembles the user's sentences, from 0 (no more than those openings' language does) to 1 (a fair share of
what the user's held-out sentences do). Repetition takes the score away, since too large a scale gives loops.

A chat model answers short questions through its template instead. Too large a scale also keeps it from ending, so an
answer loses part of its score if it runs on where the unsteered one has ended.
"""

import functools
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_rows, read_texts
from acros_common.json_types import JsonObject
from acros_common.repetition import repetition
from acros_common.samples import sample_path
from langfir.discovery.answers import Answerer
from langfir.vector import SteeringVector
from langfir.vector.generation import Completion, continue_texts


class Round(NamedTuple):
    """One look at some candidates: each continues `prompts` openings for `new_tokens`."""

    label: str
    prompts: int
    new_tokens: int


GLANCE = Round("Trying layers and scales", prompts=4, new_tokens=20)
FINAL = Round("Refining the best", prompts=16, new_tokens=40)
FINALIST_LAYERS = 2
SCALE_NUDGES = (0.85, 1.0, 1.2)
# Of held-out text's resemblance. Asking for more buys accents and repetition with a larger scale.
ENOUGH_RESEMBLANCE = 0.35
WORKING_SHARE = 1 / 3  # of a layer's best score
# Of its score. Not 0, since some languages take several times the tokens of English to say the same.
KEPT_IF_UNENDED = 0.5
OPENING_WORDS = 6
BATCH_SIZE = 96
NON_ENGLISH_COLUMNS = ("es", "fr", "de", "id")


def choose(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    candidates: Sequence[SteeringVector],
    sentences: Sequence[str],
    held_out: Sequence[str],
    free_scale: bool,
    progress: bool,
) -> tuple[SteeringVector, list[JsonObject]]:
    """Return the best candidate, and a row for each that was tried. They were made from `sentences`, not `held_out`."""
    kind = _ChatTrial if uses_chat(tokenizer) else _Trial
    trial = kind(model, tokenizer, candidates[0].language, sentences, held_out, progress)
    glance = trial.scores(candidates, GLANCE)
    nudges = SCALE_NUDGES if free_scale else [1]
    finalists = [replace(vector, scale=vector.scale * nudge) for vector in _gentlest(glance) for nudge in nudges]
    final = trial.scores(finalists, FINAL)
    best = max(final, key=lambda vector: final[vector])
    return best, _rows(glance, finalist=False) + _rows(final, finalist=True)


def uses_chat(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return whether candidates are tried on a chat's answers, and not on plain continuations."""
    return bool(tokenizer.chat_template)


class _Trial:
    """Scores candidates, in each round on openings that no earlier round has used."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        language: str,
        sentences: Sequence[str],
        held_out: Sequence[str],
        progress: bool,
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.language = language
        self.progress = progress
        foreign = _foreign_sentences(language)
        self.openings = (" ".join(sentence.split()[:OPENING_WORDS]) for sentence in foreign)
        self.spelling = Spelling(sentences, foreign)
        self.enough = max(ENOUGH_RESEMBLANCE * statistics.fmean(map(self.spelling, held_out)), 1e-6)

    def scores(self, vectors: Sequence[SteeringVector], look: Round) -> dict[SteeringVector, float]:
        prompts = list(itertools.islice(self.openings, look.prompts))
        rows = [vector for vector in vectors for _ in prompts]
        texts = continue_texts(
            self.model,
            self.tokenizer,
            prompts * len(vectors),
            rows,
            batch_size=BATCH_SIZE,
            max_new_tokens=look.new_tokens,
            progress=look.label if self.progress else None,
        )
        scores: dict[SteeringVector, list[float]] = {vector: [] for vector in vectors}
        for vector, text in zip(rows, texts, strict=True):
            scores[vector].append(self._score(text))
        return {vector: statistics.fmean(each) for vector, each in scores.items()}

    def _score(self, text: str) -> float:
        resemblance = min(max(self.spelling(text) / self.enough, 0), 1)
        looping = repetition(self.tokenizer.encode(text, add_special_tokens=False))
        return resemblance * max(1 - 2 * looping, 0)


class _ChatTrial(_Trial):
    """Scores candidates on their answers to questions, with no more tokens than the openings would take."""

    @functools.cached_property
    def answerer(self) -> Answerer:
        return Answerer(self.model, self.tokenizer)

    @functools.cached_property
    def unasked(self) -> list[str]:
        column = "other" if _is_english(self.language) else "english"
        return list(read_texts(sample_path("short_questions.tsv"), column=column))

    def scores(self, vectors: Sequence[SteeringVector], look: Round) -> dict[SteeringVector, float]:
        questions = self._next_questions(len(vectors), look)
        label = look.label if self.progress else None
        unsteered, *steered = self.answerer.answers(questions, [None, *vectors], look.new_tokens, label)
        return {
            vector: statistics.fmean(map(self._score_answer, answers, unsteered))
            for vector, answers in zip(vectors, steered, strict=True)
        }

    def _next_questions(self, candidates: int, look: Round) -> list[str]:
        """Take as many questions as the round's openings would pay for, with the template and unsteered answers."""
        rows = candidates * look.prompts
        answers = candidates + 1
        tokens_a_question = self.answerer.tokens_read(self.unasked[0], answers) + answers * look.new_tokens
        affordable = rows * (OPENING_WORDS + look.new_tokens) // tokens_a_question
        count = max(1, min(affordable, rows // answers))
        questions = self.unasked[:count]
        del self.unasked[:count]
        return questions

    def _score_answer(self, answer: Completion, unsteered: Completion) -> float:
        runs_on = unsteered.ended and not answer.ended
        return self._score(answer.text) * (KEPT_IF_UNENDED if runs_on else 1)


def _gentlest(scores: dict[SteeringVector, float]) -> list[SteeringVector]:
    """Return the smallest scale that works at each of the best layers. A glance cannot see larger ones loop."""
    best_at_layer: dict[int, float] = {}
    for vector in sorted(scores, key=lambda vector: -scores[vector]):
        best_at_layer.setdefault(vector.layer, scores[vector])

    gentlest = []
    for layer, best in itertools.islice(best_at_layer.items(), FINALIST_LAYERS):
        working = [vector for vector in scores if vector.layer == layer and scores[vector] >= WORKING_SHARE * best]
        gentlest.append(min(working, key=lambda vector: vector.scale))
    return gentlest


def _rows(scores: dict[SteeringVector, float], finalist: bool) -> list[JsonObject]:
    return [
        {"layer": vector.layer, "scale": vector.scale, "score": round(score, 3), "finalist": finalist}
        for vector, score in scores.items()
    ]


def _foreign_sentences(language: str) -> list[str]:
    """Return English from the embedded sample; when steering into English, its other languages in turn."""
    columns = NON_ENGLISH_COLUMNS if _is_english(language) else ("en",)
    rows = read_rows(sample_path("sentences.tsv"), [(column,) for column in columns])
    return [row.values[number % len(columns)] for number, row in enumerate(rows)]


def _is_english(language: str) -> bool:
    return language.partition("-")[0] == "en"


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
