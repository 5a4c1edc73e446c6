"""Count meanings in a corpus whose frequencies are not SemCor's.

A tagger's probabilities hold SemCor's frequencies as their prior, so counting its tags favours each word's usual
meaning. Expectation maximisation puts the corpus's own frequencies in their place (Saerens et al. 2002).

Shapes: n uses of a word, K its meanings.
"""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.wsd.tagging import Tagger
from acros.wsd.wordnet import load_wordnet

if TYPE_CHECKING:
    from spacy.tokens import Doc

PRIOR_USES = 2.0  # SemCor's frequencies count for this many uses, so they still decide for a rare word.
ROUNDS = 100
LEAST_COUNT = 0.05


@dataclass(frozen=True)
class SenseCount:
    """How often one meaning is used.

    Attributes:
        lemma: As WordNet lists it.
        pos: "noun", "verb", "adj" or "adv".
        key: WordNet's sense key.
        gloss: The meaning's definition.
        count: The expected number of its uses, at the corpus's own frequencies.
        tags: How many uses `tag_senses` gives it.
    """

    lemma: str
    pos: str
    key: str
    gloss: str
    count: float
    tags: int


def count_senses(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Iterable[str | Doc],
    *,
    method: str | None = None,
    wordnet: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> list[SenseCount]:
    """Return the counts of the meanings in the English `texts`, largest first. The arguments are `tag_senses`'s.

    Example:
        >>> counts = acros.count_senses(model, tokenizer, ["We drank from the spring.", "The spring has run dry."])
        >>> [(one.gloss, one.count) for one in counts if one.lemma == "spring"]
    """
    lexicon = load_wordnet(wordnet)
    tagger = Tagger(model, tokenizer, lexicon, method, progress)
    keys: dict[tuple[str, str], list[str | None]] = {}
    uses: dict[tuple[str, str], array[float]] = {}
    for _, words in tagger.stream(texts):
        for _, word, probabilities in words:
            best = word.meanings[int(np.argmax(probabilities))]
            entry = best.lemma.replace(" ", "_"), best.pos or ""
            if entry not in keys:
                keys[entry], uses[entry] = [meaning.key for meaning in lexicon.meanings(*entry)], array("f")
            by_key = {meaning.key: value for meaning, value in zip(word.meanings, probabilities, strict=True)}
            uses[entry].extend(by_key.get(key, 0.0) for key in keys[entry])

    counts = []
    for entry, values in uses.items():
        meanings = lexicon.meanings(*entry)
        table = np.array(values, dtype=float).reshape(-1, len(meanings))
        prior = np.array([1 + (meaning.count or 0) * tagger.method.uses_prior for meaning in meanings])
        tags = np.bincount(table.argmax(1), minlength=len(meanings))
        for meaning, count, tagged in zip(meanings, expected_counts(table, prior / prior.sum()), tags, strict=True):
            if count >= LEAST_COUNT or tagged:
                described = meaning.lemma, entry[1], meaning.key or "", meaning.gloss
                counts.append(SenseCount(*described, float(count), int(tagged)))
    return sorted(counts, key=lambda one: (-one.count, one.key))


def expected_counts(probabilities: NDArray[np.float64], prior: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the meanings' counts (K,), from the `probabilities` (n,K) of a tagger that assumed the `prior` (K,)."""
    likelihoods = probabilities / prior
    frequencies = prior
    for _ in range(ROUNDS):
        joint = likelihoods * frequencies
        counts = (joint / joint.sum(1, keepdims=True)).sum(0)
        frequencies = (counts + PRIOR_USES * prior) / (len(probabilities) + PRIOR_USES)
    return counts
