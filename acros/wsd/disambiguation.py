"""Rank the entries of a dictionary, WordNet or the user's own, for a word in a sentence."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, overload

from scipy.special import softmax
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.words import Span, check_word, find_word
from acros.wsd.methods import FOR_OWN_GLOSSES, METHODS, WsdMethod, score_meanings
from acros.wsd.question import WsdQuestion
from acros.wsd.supervised import supervised_reader
from acros.wsd.wordnet import Meaning, WordNet, load_wordnet

GAP = re.compile(r"\s*(?:\.\.\.|…)\s*")  # between the parts of a word

#: A word as it is written, its span, or the spans of its parts.
Target = str | Span | Sequence[Span]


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
        probability: That it is the word's meaning. A control gives None.
    """

    gloss: str
    score: float
    rank: int
    tied: bool
    key: str | None
    method: WsdMethod
    probability: float | None = None


class Ranking(list[RankedGloss]):
    """A list of the candidates, best first.

    Attributes:
        none_of_these: The probability that no candidate fits. Only the method "gloss-fit" gives one above 0.
    """

    def __init__(self, candidates: Iterable[RankedGloss] = (), none_of_these: float = 0.0) -> None:
        super().__init__(candidates)
        self.none_of_these = none_of_these

    @property
    def best(self) -> RankedGloss | None:
        """The first candidate, or None if "none of these" is likelier."""
        return None if self.none_of_these > (self[0].probability or 0.0) else self[0]


class Located(NamedTuple):
    """The `parts` of a word as they are written, and the `span` from the first to the last."""

    parts: list[str]
    span: Span


@overload
def disambiguate(  # type: ignore[overload-overlap]  # A str is a sequence of them.
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    text: str,
    word: Target,
    glosses: Sequence[str] | None = None,
    method: str | None = None,
    **options: Any,
) -> Ranking: ...


@overload
def disambiguate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    text: Iterable[str],
    word: str | Span | Sequence[Target],
    glosses: Sequence[str] | Sequence[Sequence[str]] | None = None,
    method: str | None = None,
    **options: Any,
) -> list[Ranking]: ...


def disambiguate(  # type: ignore[misc]  # The overloads leave the keywords to this signature.
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    text: str | Iterable[str],
    word: Any,
    glosses: Any = None,
    method: str | None = None,
    *,
    pos: str | None = None,
    occurrence: int = 0,
    wordnet: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Ranking | list[Ranking]:
    """Return the candidate meanings of `word` in `text`, best first; or such a ranking for each of several texts.

    Args:
        model: An ACROS model. Methods that do not use the senses take a plain decoder too.
        text: A sentence, or a list of them.
        word: As it is written in the text, in any letter case, with "..." between its parts if it has several. Or
            its span `(start, end)`, or a list of its parts' spans. For several texts, one word or a list of them.
        glosses: Definitions to choose among, in any language; by default WordNet's. For several texts, one list of
            them or a list for each.
        method: One of `METHODS`. For your own glosses the default is "gloss-fit". For WordNet's it is "supervised" if
            the model has such a reader, or "follow-up".
        pos: Only WordNet's "noun", "verb", "adj" or "adv" meanings.
        occurrence: Which one, if the word repeats: from 0, or from the end if negative.
        wordnet: WordNet 3.0's folder or zip file, if it is in no usual place.
        progress: Whether several texts show progress bars.

    Example:
        >>> ranked = acros.disambiguate(model, tokenizer, "She sat on the bank of the river.", "bank")
        >>> ranked[0].gloss
        'sloping land (especially the slope beside a body of water)'
    """
    if glosses is not None and pos is not None:
        raise ValueError(f"pos={pos!r} chooses among WordNet's meanings, not your own glosses; give one or the other")
    is_one = isinstance(text, str)
    texts = [text] if isinstance(text, str) else list(text)
    has_one_word = is_one or isinstance(word, str) or any(isinstance(at, Integral) for at in word)
    words = _for_each(texts, word, "words", is_shared=has_one_word)
    has_one_list = glosses is None or is_one or all(isinstance(gloss, str) for gloss in glosses)
    dictionaries = _for_each(texts, glosses, "lists of glosses", is_shared=has_one_list)
    located = [locate(*both, occurrence) for both in zip(texts, words, strict=True)]

    lexicon = load_wordnet(wordnet) if glosses is None else None
    questions = []
    for its_text, (parts, span), own in zip(texts, located, dictionaries, strict=True):
        meanings = (
            _wordnet_meanings(" ".join(parts), pos, lexicon) if lexicon else own_meanings(" ... ".join(parts), own)
        )
        questions.append(WsdQuestion(its_text, span, meanings, lexicon))

    if method is None and lexicon:
        method = "supervised" if supervised_reader(model, tokenizer) else "follow-up"
    method = method or FOR_OWN_GLOSSES
    scores = score_meanings(model, tokenizer, questions, [method], progress=progress and not is_one)[method]
    rankings = [_rank(one.meanings, its, METHODS[method]) for one, its in zip(questions, scores, strict=True)]
    return rankings[0] if is_one else rankings


def _for_each(texts: Sequence[str], given: Any, name: str, is_shared: bool) -> list[Any]:
    values = [given] * len(texts) if is_shared else list(given)
    if len(values) != len(texts):
        raise ValueError(f"there are {len(texts)} texts and {len(values)} {name}; give one for all, or one for each")
    return values


def locate(text: str, word: Target, occurrence: int = 0) -> Located:
    """Return where `word` is in `text`. Each later part of a word is the first such word after the part before."""
    if isinstance(word, str):
        first, *others = GAP.split(word.strip())
        spans = [find_word(text, first, occurrence)]
        for part in others:
            taken = spans[-1][1]
            start, end = find_word(text[taken:], part)
            spans.append((taken + start, taken + end))
    else:
        spans = _checked_spans(text, word)
    return Located([check_word(text[start:end]) for start, end in spans], (spans[0][0], spans[-1][1]))


def _checked_spans(text: str, given: Any) -> list[Span]:
    if not isinstance(given, Sequence) or not given:
        raise ValueError(f"the word is {given!r}; give it as it is written, or as a span (start, end)")
    spans = [given] if isinstance(given[0], Integral) else given
    for span in spans:
        is_pair = isinstance(span, Sequence) and len(span) == 2 and all(isinstance(at, Integral) for at in span)
        if not is_pair or not 0 <= span[0] < span[1] <= len(text):
            raise ValueError(f"{span!r} is no span of {text[:80]!r}; give (start, end), from 0 to {len(text)}")
    return sorted((int(start), int(end)) for start, end in spans)


def _wordnet_meanings(word: str, pos: str | None, wordnet: WordNet) -> list[Meaning]:
    meanings = wordnet.look_up(word, pos)
    if not meanings:
        raise ValueError(f"WordNet has no {pos or 'word'} {word!r}; give your own glosses")
    return meanings


def own_meanings(word: str, glosses: Sequence[str]) -> list[Meaning]:
    """Return the user's definitions of `word` as candidates."""
    if isinstance(glosses, str) or not len(glosses) or not all(isinstance(one, str) and one.strip() for one in glosses):
        raise ValueError("glosses must be a list of definitions, none of them blank")
    return [Meaning(gloss, word, number=number) for number, gloss in enumerate(glosses, 1)]


def _rank(meanings: Sequence[Meaning], scores: list[float], method: WsdMethod) -> Ranking:
    logits = sorted([*scores, 0.0] if method.name == FOR_OWN_GLOSSES else scores)  # Sorted, to round alike.
    probability_of = {} if method.is_control else dict(zip(logits, softmax(logits).tolist(), strict=True))
    ranked = []
    for meaning, score in zip(meanings, scores, strict=True):
        rank = 1 + sum(other > score for other in scores)
        tied = scores.count(score) > 1
        ranked.append(RankedGloss(meaning.gloss, score, rank, tied, meaning.key, method, probability_of.get(score)))
    # Ties go by the gloss, so that the order in which the candidates came changes nothing.
    ranked.sort(key=lambda candidate: (candidate.rank, candidate.gloss))
    return Ranking(ranked, probability_of[0.0] if method.name == FOR_OWN_GLOSSES else 0.0)
