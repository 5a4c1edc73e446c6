"""What a method of disambiguation is asked, what it answers, and how WordNet's prior is added to an answer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from acros.senses.last_states import WordUse
from acros.senses.words import Span
from acros.wsd.wordnet import Meaning, WordNet

EVIDENCE_WEIGHT = 0.2  # of the context's evidence against the prior; chosen on SemCor by benchmarks/tune_wsd.py
PASSAGE_CHARACTERS = 600

GlossScores = list[list[float]]  # for each question, for each of its meanings; higher is better


@dataclass(frozen=True)
class WsdQuestion:
    """Which of `meanings` does the word at the characters `span` have in `text`? They are from `wordnet`, if any.

    `passage` is the same word among the sentences around its own, for a method that gains from them.
    """

    text: str
    span: Span
    meanings: Sequence[Meaning]
    wordnet: WordNet | None = field(default=None, compare=False, repr=False)
    passage: WordUse | None = field(default=None, compare=False, repr=False)

    @property
    def use(self) -> WordUse:
        """The word in its text."""
        return WordUse(self.text, self.span)


class Placed(NamedTuple):
    """A sentence, and the `passage` in which it starts at the character `offset`."""

    text: str
    passage: str
    offset: int

    def question(self, span: Span, meanings: Sequence[Meaning], wordnet: WordNet) -> WsdQuestion:
        """Return the question about the word at `span` of the sentence."""
        in_passage = WordUse(self.passage, (self.offset + span[0], self.offset + span[1]))
        return WsdQuestion(self.text, span, meanings, wordnet, in_passage)


def in_passages(sentences: Sequence[str]) -> Iterator[Placed]:
    """Yield each of one text's `sentences` in its passage: as many of them as fit into `PASSAGE_CHARACTERS`."""
    passages: list[list[str]] = []
    for sentence in sentences:
        if not passages or len(" ".join(passages[-1])) + len(sentence) > PASSAGE_CHARACTERS:
            passages.append([])
        passages[-1].append(sentence)
    for passage in passages:
        text, offset = " ".join(passage), 0
        for sentence in passage:
            yield Placed(sentence, text, offset)
            offset += len(sentence) + 1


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
