"""What a method of disambiguation is asked, what it answers, and how WordNet's prior is added to an answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from acros.senses.last_states import WordUse
from acros.senses.words import Span, surroundings
from acros.wsd.wordnet import Meaning, WordNet

EVIDENCE_WEIGHT = 0.2  # of the context's evidence against the prior; chosen on SemCor by benchmarks/tune_wsd.py

GlossScores = list[list[float]]  # for each question, for each of its meanings; higher is better


@dataclass(frozen=True)
class WsdQuestion:
    """Which of `meanings` does the word at the characters `span` have in `text`? They are from `wordnet`, if any."""

    text: str
    span: Span
    meanings: Sequence[Meaning]
    wordnet: WordNet | None = field(default=None, compare=False, repr=False)

    def context(self) -> str:
        """Return the text, cut so that a prompt which names the word can mean no other occurrence of it."""
        return surroundings(self.text, self.span)

    @property
    def use(self) -> WordUse:
        """The word in its text."""
        return WordUse(self.text, self.span)


def with_prior(evidence: float, count: float, weight: float = EVIDENCE_WEIGHT) -> float:
    """Return a meaning's score from the context's `evidence` for it, in nats, and its `count` of tags in SemCor."""
    return weight * evidence + math.log1p(count)


def add_prior(questions: Sequence[WsdQuestion], evidence: GlossScores, weight: float = 1.0) -> GlossScores:
    """Return `with_prior` for every meaning of every question."""
    scores = []
    for question, its_evidence in zip(questions, evidence, strict=True):
        both = zip(its_evidence, question.meanings, strict=True)
        scores.append([with_prior(nats, meaning.count or 0, weight) for nats, meaning in both])
    return scores
