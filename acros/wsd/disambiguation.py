"""Rank a word's candidate meanings in context."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.words import find_word
from acros.wsd.methods import METHODS, WsdMethod, score_meanings
from acros.wsd.question import WsdQuestion
from acros.wsd.wordnet import Meaning, WordNet, load_wordnet

DEFAULT_METHOD = "context-prior"
DEFAULT_METHOD_FOR_OWN_GLOSSES = "context"  # They have no prior.


@dataclass(frozen=True)
class RankedGloss:
    """A candidate meaning and its place among the others.

    Attributes:
        gloss: Its definition.
        score: Higher is better. Scores of different methods do not compare.
        rank: Counted from 1. Candidates with equal scores share one.
        tied: Whether another candidate has the same score.
        key: WordNet's sense key, or None for a gloss of your own.
        method: What gave the score.
    """

    gloss: str
    score: float
    rank: int
    tied: bool
    key: str | None
    method: WsdMethod


def disambiguate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    text: str,
    word: str,
    glosses: Sequence[str] | None = None,
    method: str | None = None,
    *,
    pos: str | None = None,
    occurrence: int = 0,
    wordnet: str | os.PathLike[str] | None = None,
) -> list[RankedGloss]:
    """Return the candidate meanings of `word` in `text`, best first.

    Args:
        model: An ACROS model. Methods that do not use the senses take a plain decoder too.
        word: As it is written in the text, in any letter case.
        glosses: Definitions to choose among; by default WordNet's.
        method: One of `METHODS`. The default is "context-prior", or "context" for your own glosses, which have no
            prior.
        pos: Only WordNet's "noun", "verb", "adj" or "adv" meanings.
        occurrence: Which one, if the word repeats: from 0, or from the end if negative.
        wordnet: WordNet 3.0's folder or zip file, if it is in no usual place.

    Example:
        >>> ranked = acros.disambiguate(model, tokenizer, "She sat on the bank of the river.", "bank")
        >>> ranked[0].gloss
        'sloping land (especially the slope beside a body of water)'
    """
    start, end = find_word(text, word, occurrence)
    lexicon = None
    if glosses is None:
        lexicon = load_wordnet(wordnet)
        meanings = _wordnet_meanings(word, pos, lexicon)
        method = method or DEFAULT_METHOD
    elif pos is not None:
        raise ValueError(f"pos={pos!r} chooses among WordNet's meanings, not your own glosses; give one or the other")
    else:
        meanings = _own_meanings(text[start:end], glosses)
        method = method or DEFAULT_METHOD_FOR_OWN_GLOSSES
    question = WsdQuestion(text, (start, end), meanings, lexicon)
    (scores,) = score_meanings(model, tokenizer, [question], [method])[method]
    return _rank(meanings, scores, METHODS[method])


def _wordnet_meanings(word: str, pos: str | None, wordnet: WordNet) -> list[Meaning]:
    meanings = wordnet.look_up(word, pos)
    if not meanings:
        raise ValueError(f"WordNet has no {pos or 'word'} {word!r}; give your own glosses")
    return meanings


def _own_meanings(word: str, glosses: Sequence[str]) -> list[Meaning]:
    if isinstance(glosses, str) or not glosses or not all(gloss.strip() for gloss in glosses):
        raise ValueError("glosses must be a list of definitions, none of them blank")
    return [Meaning(gloss, word, number=number) for number, gloss in enumerate(glosses, 1)]


def _rank(meanings: Sequence[Meaning], scores: list[float], method: WsdMethod) -> list[RankedGloss]:
    ranked = []
    for meaning, score in zip(meanings, scores, strict=True):
        rank = 1 + sum(other > score for other in scores)
        tied = scores.count(score) > 1
        ranked.append(RankedGloss(meaning.gloss, score, rank, tied, meaning.key, method))
    # Ties go by the gloss, so that the order in which the candidates came changes nothing.
    return sorted(ranked, key=lambda candidate: (candidate.rank, candidate.gloss))
