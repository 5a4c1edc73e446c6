"""Word-sense disambiguation: rank a word's candidate meanings in context."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from acros.senses.checks import require_senses
from acros.senses.words import find_word
from acros.wsd.glosses import GlossScorer, GlossScores, WsdQuestion, gloss_first, word_alone, word_first
from acros.wsd.wordnet import Meaning, load_wordnet

EVIDENCE_WEIGHT = 0.2  # of the context's evidence against the prior; chosen on SemCor by benchmarks/tune_wsd.py


@dataclass(frozen=True)
class WsdMethod:
    name: str
    uses_senses: bool
    uses_prior: bool
    description: str


METHODS = {
    method.name: method
    for method in (
        WsdMethod("context-prior", False, True, "context, plus WordNet's tag counts"),
        WsdMethod("context", False, False, "how much likelier the text makes the gloss"),
        WsdMethod("gloss-likelihood", False, False, "the gloss's mean log-probability after the text"),
        WsdMethod("first-sense", False, True, "WordNet's order, or that of your glosses"),
        WsdMethod("dense", False, False, "hidden states, at a probe that has seen the gloss"),
        WsdMethod("sense-probe", True, False, "sense activations, at a probe that has seen the gloss"),
        WsdMethod("sense-norm", True, False, "the authors' first reading, which cannot see the gloss"),
        WsdMethod("sense-attention", True, False, "the authors' second reading: attention from later tokens"),
    )
}
DEFAULT_METHOD = "context-prior"
SENSE_PROBES = {
    "sense-probe": (gloss_first, "activations"),
    "sense-norm": (word_alone, "activations"),
    "sense-attention": (word_first, "attention"),
}


@dataclass(frozen=True)
class RankedGloss:
    """Candidates with equal scores share a `rank`, counted from 1, and are `tied`. `key` is WordNet's sense key."""

    gloss: str
    score: float
    rank: int
    tied: bool
    key: str | None
    method: WsdMethod


def disambiguate(
    model: Any,
    tokenizer: Any,
    text: str,
    word: str,
    glosses: Sequence[str] | None = None,
    method: str | None = None,
    *,
    pos: str | None = None,
    occurrence: int = 0,
    wordnet: str | os.PathLike[str] | None = None,
) -> list[RankedGloss]:
    """The meanings of `word` in `text`, best first: your `glosses`, or WordNet's for the part of speech `pos`.

    `method` is one of `METHODS`. The default is "context-prior"; your own glosses have no prior, so there it is
    "context". Methods that do not use the senses take a plain decoder too.
    """
    span = find_word(text, word, occurrence)
    if glosses is None:
        meanings = load_wordnet(wordnet).look_up(word, pos)
        if not meanings:
            raise ValueError(f"WordNet has no {pos or 'word'} {word!r}; give your own glosses")
    elif isinstance(glosses, str) or not glosses or not all(gloss.strip() for gloss in glosses):
        raise ValueError("glosses must be a list of definitions, none of them blank")
    else:
        meanings = [Meaning(gloss, text[slice(*span)], number=number) for number, gloss in enumerate(glosses, 1)]
    method = method or (DEFAULT_METHOD if glosses is None else "context")
    (scores,) = score_meanings(model, tokenizer, [WsdQuestion(text, span, meanings)], [method])[method]
    ranked = [
        RankedGloss(m.gloss, s, 1 + sum(other > s for other in scores), scores.count(s) > 1, m.key, METHODS[method])
        for m, s in zip(meanings, scores, strict=True)
    ]
    return sorted(ranked, key=lambda candidate: (candidate.rank, candidate.gloss))


def score_meanings(
    model: Any,
    tokenizer: Any,
    questions: Sequence[WsdQuestion],
    methods: Sequence[str],
    controls: dict[str, Any] | None = None,
    progress: bool = False,
) -> dict[str, GlossScores]:
    """Each method's scores. A sense method is also run with each pathway in `controls`, as "method/control"."""
    check_methods(model, methods)
    scorer = GlossScorer(model, tokenizer, questions, progress)
    results: dict[str, GlossScores] = {}
    readers: dict[Callable[..., Any], dict[str, Any]] = {}  # Methods with one probe share its passes.
    for method in methods:
        if method in SENSE_PROBES:
            probe, reading = SENSE_PROBES[method]
            pathways = {method: model.pathway, **{f"{method}/{n}": p for n, p in (controls or {}).items()}}
            readers.setdefault(probe, {}).update({n: scorer.sense_reader(p, reading) for n, p in pathways.items()})
        elif method == "dense":
            readers.setdefault(gloss_first, {})[method] = scorer.dense_reader
        elif method == "first-sense":
            results[method] = [[-float(meaning.number or 0) for meaning in q.meanings] for q in questions]
        elif method == "gloss-likelihood":
            results[method] = _each(lambda likelihood, length: likelihood / length, *scorer.in_context)
        else:
            results[method] = _each(lambda given, alone: given - alone, scorer.in_context[0], scorer.out_of_context)
            if method == "context-prior":
                counts = [[float(meaning.count or 0) for meaning in question.meanings] for question in questions]
                results[method] = _each(with_prior, results[method], counts)
    for probe, group in readers.items():
        results.update(scorer.similarities(probe, group))
    return results


def with_prior(evidence: float, count: float, weight: float = EVIDENCE_WEIGHT) -> float:
    return weight * evidence + math.log1p(count)


def check_methods(model: Any, methods: Sequence[str]) -> None:
    for method in methods:
        if method not in METHODS:
            raise ValueError(f"method={method!r}; use one of {', '.join(METHODS)}")
        if METHODS[method].uses_senses:
            require_senses(model)


def _each(combine: Callable[[float, float], float], first: GlossScores, second: GlossScores) -> GlossScores:
    return [list(map(combine, one, other)) for one, other in zip(first, second, strict=True)]
