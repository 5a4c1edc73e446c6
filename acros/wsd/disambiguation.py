"""Rank a word's candidate meanings in context, by any method in one table.

Each method is of one of three families: `likelihood.py`, `probes.py` and `evidence.py`.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import require_senses
from acros.senses.sense_reader import SenseReader
from acros.senses.words import find_word
from acros.wsd.evidence import Evidence
from acros.wsd.likelihood import GlossLikelihoods
from acros.wsd.probes import (
    MakeProbe,
    ProbeMatch,
    TreeReader,
    gloss_first,
    probe_similarities,
    word_alone,
    word_first,
)
from acros.wsd.question import GlossScores, WsdQuestion, add_prior
from acros.wsd.wordnet import Meaning, WordNet, load_wordnet
from modeling_acros import SensePathway

DEFAULT_METHOD = "context-prior"
DEFAULT_METHOD_FOR_OWN_GLOSSES = "context"  # They have no prior.


@dataclass(frozen=True)
class WsdMethod:
    """A way to score meanings. A prior is WordNet's tag counts, or the order of the candidates."""

    name: str
    uses_senses: bool
    uses_prior: bool
    description: str


@dataclass(frozen=True)
class FromEvidence:
    """Scores by a reading of `Evidence`, to which a method with a prior adds the tag counts."""

    read: Callable[[Evidence], GlossScores]

    def scores(
        self, method: WsdMethod, evidence: Evidence, controls: Mapping[str, SensePathway]
    ) -> dict[str, GlossScores]:
        """Return the scores under the method's name, and if it reads senses, each control's under "name/control"."""
        if not evidence.questions:
            return {method.name: []}
        own = self.read(evidence)
        scores = {method.name: add_prior(evidence.questions, own) if method.uses_prior else own}
        if method.uses_senses:
            for control, pathway in controls.items():
                scores[f"{method.name}/{control}"] = evidence.of_senses(pathway)
        return scores


# Every method, and how it scores.
_SCORING: dict[WsdMethod, Callable[[GlossLikelihoods], GlossScores] | ProbeMatch | FromEvidence] = {
    WsdMethod(
        "context-prior",
        uses_senses=False,
        uses_prior=True,
        description="context, plus WordNet's tag counts",
    ): GlossLikelihoods.evidence_with_prior,
    WsdMethod(
        "context",
        uses_senses=False,
        uses_prior=False,
        description="how much likelier the text makes the gloss",
    ): GlossLikelihoods.evidence,
    WsdMethod(
        "gloss-likelihood",
        uses_senses=False,
        uses_prior=False,
        description="the gloss's mean log-probability after the text",
    ): GlossLikelihoods.per_token,
    WsdMethod(
        "first-sense",
        uses_senses=False,
        uses_prior=True,
        description="WordNet's order, or that of your glosses",
    ): GlossLikelihoods.listed_order,
    WsdMethod(
        "dense",
        uses_senses=False,
        uses_prior=False,
        description="hidden states, at a probe that has seen the gloss",
    ): ProbeMatch(gloss_first),
    WsdMethod(
        "sense-probe",
        uses_senses=True,
        uses_prior=False,
        description="sense activations, at a probe that has seen the gloss",
    ): ProbeMatch(gloss_first, SenseReader.activations),
    WsdMethod(
        "sense-norm",
        uses_senses=True,
        uses_prior=False,
        description="the authors' first reading, which cannot see the gloss",
    ): ProbeMatch(word_alone, SenseReader.activations),
    WsdMethod(
        "sense-attention",
        uses_senses=True,
        uses_prior=False,
        description="the authors' second reading: attention from later tokens",
    ): ProbeMatch(word_first, SenseReader.attention),
    WsdMethod(
        "follow-up",
        uses_senses=False,
        uses_prior=True,
        description="one-pass, plus the state after a prompt that asks what the word means",
    ): FromEvidence(lambda evidence: evidence.with_follow_up),
    WsdMethod(
        "one-pass",
        uses_senses=False,
        uses_prior=True,
        description="evidence, plus WordNet's tag counts",
    ): FromEvidence(lambda evidence: evidence.one_pass),
    WsdMethod(
        "evidence",
        uses_senses=False,
        uses_prior=False,
        description="the sentence's states against the words that describe the meaning",
    ): FromEvidence(lambda evidence: evidence.one_pass),
    WsdMethod(
        "shares",
        uses_senses=True,
        uses_prior=False,
        description="the senses, by their shares, against those words",
    ): FromEvidence(lambda evidence: evidence.of_senses(evidence.model.pathway)),
}
METHODS = {method.name: method for method in _SCORING}


def check_methods(model: PreTrainedModel, methods: Sequence[str]) -> None:
    """Raise a ValueError if one of `methods` is not in `METHODS`, or needs senses that `model` lacks."""
    for method in methods:
        if method not in METHODS:
            raise ValueError(f"method={method!r}; use one of {', '.join(METHODS)}")
        if METHODS[method].uses_senses:
            require_senses(model)


def score_meanings(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    questions: Sequence[WsdQuestion],
    methods: Sequence[str],
    controls: Mapping[str, SensePathway] | None = None,
    progress: bool = False,
) -> dict[str, GlossScores]:
    """Return each method's scores, by its name: for each question, for each of its meanings.

    Args:
        methods: Names from `METHODS`.
        controls: Other pathways, by name. A method that uses the senses is also run with each, as "method/control".
        progress: Whether to show progress bars.
    """
    check_methods(model, methods)
    likelihoods = GlossLikelihoods(model, tokenizer, questions, progress)
    evidence = Evidence(model, tokenizer, questions, progress)
    scores = {}
    readers_by_probe: dict[MakeProbe, dict[str, TreeReader]] = defaultdict(dict)
    for name in methods:
        scoring = _SCORING[METHODS[name]]
        if isinstance(scoring, ProbeMatch):  # These wait, so that methods with one probe share its forward passes.
            readers_by_probe[scoring.make_probe].update(scoring.readers(name, model, controls or {}))
        elif isinstance(scoring, FromEvidence):
            scores.update(scoring.scores(METHODS[name], evidence, controls or {}))
        else:
            scores[name] = scoring(likelihoods)
    for make_probe, readers in readers_by_probe.items():
        scores.update(probe_similarities(model, tokenizer, questions, make_probe, readers, progress))
    return scores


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
        meanings = own_meanings(text[start:end], glosses)
        method = method or DEFAULT_METHOD_FOR_OWN_GLOSSES
    question = WsdQuestion(text, (start, end), meanings, lexicon)
    (scores,) = score_meanings(model, tokenizer, [question], [method])[method]
    return _rank(meanings, scores, METHODS[method])


def _wordnet_meanings(word: str, pos: str | None, wordnet: WordNet) -> list[Meaning]:
    meanings = wordnet.look_up(word, pos)
    if not meanings:
        raise ValueError(f"WordNet has no {pos or 'word'} {word!r}; give your own glosses")
    return meanings


def own_meanings(word: str, glosses: Sequence[str]) -> list[Meaning]:
    """Return the user's definitions of `word` as candidates."""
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
