"""Every method of scoring a word's candidate meanings, in one table.

Each is of one of four families: `supervised.py`, `evidence.py`, `likelihood.py` and `probes.py`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import has_senses, require_senses
from acros.senses.sense_reader import SenseReader
from acros.wsd.evidence import Evidence, MeaningReader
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
from acros.wsd.supervised import supervised_reader
from modeling_acros import SensePathway

FOR_OWN_GLOSSES = "gloss-fit"


@dataclass(frozen=True)
class WsdMethod:
    """A way to score meanings. A prior is WordNet's tag counts, or the order of the candidates.

    A control is there for research. The scores of any other method are logits, and so give probabilities.
    """

    name: str
    uses_senses: bool
    uses_prior: bool
    description: str
    is_control: bool = True


@dataclass(frozen=True)
class FromEvidence:
    """Scores by a reading of `Evidence`."""

    read: Callable[[Evidence], GlossScores]

    def scores(
        self, method: WsdMethod, evidence: Evidence, controls: Mapping[str, SensePathway]
    ) -> dict[str, GlossScores]:
        """Return the scores under the method's name, and if it reads senses, each control's under "name/control"."""
        if not evidence.questions:
            return {method.name: []}
        scores = {method.name: self.read(evidence)}
        if method.uses_senses:
            for control, pathway in controls.items():
                scores[f"{method.name}/{control}"] = evidence.of_senses(pathway)
        return scores


def _supervised(evidence: Evidence) -> GlossScores:
    network = supervised_reader(evidence.model, evidence.tokenizer)
    assert network is not None  # `check_methods` has seen to that.
    return network.scores(evidence.reader, evidence.questions, evidence.progress)


# Every method, and how it scores.
_SCORING: dict[WsdMethod, Callable[[GlossLikelihoods], GlossScores] | ProbeMatch | FromEvidence] = {
    WsdMethod(
        "supervised",
        uses_senses=False,
        uses_prior=True,
        description="for WordNet and SmolLM2-135M, a reader that was trained on SemCor",
        is_control=False,
    ): FromEvidence(_supervised),
    WsdMethod(
        "one-pass",
        uses_senses=False,
        uses_prior=True,
        description="for WordNet and any model, the sentence's states and the tag counts",
        is_control=False,
    ): FromEvidence(lambda evidence: add_prior(evidence.questions, evidence.one_pass)),
    WsdMethod(
        "follow-up",
        uses_senses=False,
        uses_prior=True,
        description="one-pass, plus a prompt that asks what the word means",
        is_control=False,
    ): FromEvidence(lambda evidence: add_prior(evidence.questions, evidence.with_follow_up)),
    WsdMethod(
        FOR_OWN_GLOSSES,
        uses_senses=False,
        uses_prior=False,
        description="for your own glosses, how well the gloss and the text predict each other",
        is_control=False,
    ): GlossLikelihoods.fit,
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


def methods_for(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """Return the names of the methods for WordNet's meanings that `model` can run."""
    left_out = {FOR_OWN_GLOSSES} if supervised_reader(model, tokenizer) else {FOR_OWN_GLOSSES, "supervised"}
    usable = [name for name, method in METHODS.items() if has_senses(model) or not method.uses_senses]
    return [name for name in usable if name not in left_out]


def check_methods(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, methods: Sequence[str]) -> None:
    """Raise a ValueError if one of `methods` is not in `METHODS`, or needs senses or a reader that `model` lacks."""
    for method in methods:
        if method not in METHODS:
            raise ValueError(f"method={method!r}; use one of {', '.join(METHODS)}")
        if METHODS[method].uses_senses:
            require_senses(model)
        if method == "supervised" and not supervised_reader(model, tokenizer):
            raise ValueError("the method 'supervised' has no reader for this model; use SmolLM2-135M, or 'one-pass'")


def score_meanings(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    questions: Sequence[WsdQuestion],
    methods: Sequence[str],
    controls: Mapping[str, SensePathway] | None = None,
    progress: bool = False,
    reader: MeaningReader | None = None,
) -> dict[str, GlossScores]:
    """Return each method's scores, by its name: for each question, for each of its meanings.

    Args:
        methods: Names from `METHODS`.
        controls: Other pathways, by name. A method that uses the senses is also run with each, as "method/control".
        progress: Whether to show progress bars.
        reader: One that earlier calls have used, which has kept their meanings' vectors.
    """
    check_methods(model, tokenizer, methods)
    reader = reader or MeaningReader(model, tokenizer, questions[0].wordnet if questions else None, progress)
    likelihoods = GlossLikelihoods(model, tokenizer, questions, progress)
    evidence = Evidence(model, reader, questions, progress)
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
