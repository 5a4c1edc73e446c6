"""How likely the backbone finds each gloss as a word's definition, with and without the word's context.

Shapes: N nodes of a prefix tree, K glosses of a word.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of
from acros.senses.last_states import NO_PARENT, PrefixTree, read_trees
from acros.senses.words import TokenizedSpan, surroundings, tokenize_span
from acros.wsd.question import EVIDENCE_WEIGHT, GlossScores, WsdQuestion, add_prior
from acros.wsd.wordnet import Meaning
from acros_common.models.losses import token_losses
from backbone_acros import Head

# For `fit_logits`. benchmarks/own_glosses.py fits them.
FIT_WEIGHTS = (0.66, 0.31, 3.92, 0.82, 0.57, 1.67, 0.22)
FIT_REACH = 200  # characters on each side of the word
NO_WORD = "it"


class GlossLikelihood(NamedTuple):
    """A gloss's log-probability after its prompt, summed over its `num_tokens` tokens."""

    log_probability: float
    num_tokens: int


class _PromptedGloss(NamedTuple):
    prompt: str
    gloss: str


def gloss_prompt(meaning: Meaning, context: str | None) -> str:
    """Return the text that a gloss continues.

    It is worded the same with and without a context, so that the two differ by the context alone.
    """
    question = f'In this sentence, the word "{meaning.lemma}" means:'
    return question if context is None else f"Sentence: {context}\n{question}"


def fit_logits(features: Tensor, weights: Tensor) -> Tensor:
    """Return each gloss's logit (...,K), against 0 for "none of these", from its `fit_features` (...,K,3).

    Three `weights` choose among the glosses. The others, with a bias, say whether the chosen one fits at all.
    """
    among_glosses = (features @ weights[:3]).log_softmax(-1)
    expected = (among_glosses.exp()[..., None] * features).sum(-2, keepdim=True)
    return among_glosses + expected @ weights[3:6] + weights[6]


class GlossLikelihoods:
    """The likelihoods of the glosses of `questions`, computed when they are first asked for.

    Each distinct prefix and gloss goes through the backbone once.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        questions: Sequence[WsdQuestion],
        progress: bool = False,
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.questions = questions
        self.progress = progress

    @functools.cached_property
    def in_context(self) -> list[list[GlossLikelihood]]:
        """log p(gloss | text, word), for each question and each of its meanings."""
        asked = [_prompt_glosses(question, self._quoted(question)) for question in self.questions]
        return self._likelihoods(asked, "Glosses in context")

    @functools.cached_property
    def out_of_context(self) -> list[list[GlossLikelihood]]:
        """log p(gloss | word), for each question and each of its meanings."""
        asked = [_prompt_glosses(question, None) for question in self.questions]
        return self._likelihoods(asked, "Glosses alone")

    def evidence(self) -> GlossScores:
        """Return log p(gloss | text, word) - log p(gloss | word)."""
        scores = []
        for in_context, out_of_context in zip(self.in_context, self.out_of_context, strict=True):
            both = zip(in_context, out_of_context, strict=True)
            scores.append([given.log_probability - alone.log_probability for given, alone in both])
        return scores

    def evidence_with_prior(self) -> GlossScores:
        """Return that evidence, weighted, plus WordNet's prior."""
        return add_prior(self.questions, self.evidence(), EVIDENCE_WEIGHT)

    def fit_features(self) -> list[Tensor]:
        """Return three signs that a gloss fits, (K,3), for each question.

        They are how far the text raises the gloss's log-probability, and how far the word alone does, both over the
        root of the gloss's length; and how far the gloss raises the text's, for each of its tokens.
        """
        asked = [(question, self._quoted(question, FIT_REACH)) for question in self.questions]
        in_context = self._likelihoods([_prompt_glosses(*both) for both in asked], "Glosses in context")
        neither = self._likelihoods([_wordless_glosses(question) for question in self.questions], "Glosses unprompted")
        examples = self._likelihoods([_prompt_examples(*both) for both in asked], "Texts after glosses")

        features = []
        for *glosses, (plain, *explained) in zip(in_context, self.out_of_context, neither, examples, strict=True):
            rows = []
            for (given, length), (by_word, _), (alone, _), (text, tokens) in zip(*glosses, explained, strict=True):
                root = math.sqrt(length)
                rows.append([(given - by_word) / root, (by_word - alone) / root, (text - plain[0]) / tokens])
            features.append(torch.tensor(rows, dtype=torch.float64))
        return features

    def fit(self) -> GlossScores:
        """Return `fit_logits` for each question."""
        scores = []
        for features in self.fit_features():
            order = features[:, 0].argsort()  # The candidates' order must not even change the rounding.
            scores.append(fit_logits(features[order], features.new_tensor(FIT_WEIGHTS))[order.argsort()].tolist())
        return scores

    def per_token(self) -> GlossScores:
        """Return the length-normalised likelihood that is the control of section 4.1."""
        return [[gloss.log_probability / gloss.num_tokens for gloss in glosses] for glosses in self.in_context]

    def listed_order(self) -> GlossScores:
        """Return minus each meaning's sense number. It asks for no likelihood, so the model does not run."""
        return [[-float(meaning.number or 0) for meaning in question.meanings] for question in self.questions]

    def _likelihoods(self, asked: list[list[_PromptedGloss]], label: str) -> list[list[GlossLikelihood]]:
        distinct = sorted(set().union(*asked))
        tokenized = [self._tokenize(prompted) for prompted in distinct]
        sequences = [gloss.ids for gloss in tokenized]
        head = Head(backbone_of(self.model))
        found = {}
        for tree in read_trees(self.model, sequences, label if self.progress else None):
            losses = _gloss_losses(head, tree, tokenized)
            for index, path in tree.paths.items():
                positions = tokenized[index].positions
                loss = losses[path[positions.start : positions.stop]].sum().item()
                found[distinct[index]] = GlossLikelihood(-loss, len(positions))

        likelihoods = []
        for candidates in asked:
            likelihoods.append([found[prompted] for prompted in candidates])
        return likelihoods

    def _quoted(self, question: WsdQuestion, reach: int | None = None) -> str:
        """Return the context without a rendered chat's BOS, since the prompt that quotes it has its own."""
        return surroundings(question.text, question.span, reach).removeprefix(self.tokenizer.bos_token or "")

    def _tokenize(self, prompted: _PromptedGloss) -> TokenizedSpan:
        text = f"{prompted.prompt} {prompted.gloss}"
        return tokenize_span(self.tokenizer, text, (len(prompted.prompt), len(text)))


def _prompt_glosses(question: WsdQuestion, context: str | None) -> list[_PromptedGloss]:
    return [_PromptedGloss(gloss_prompt(meaning, context), meaning.gloss) for meaning in question.meanings]


def _wordless_glosses(question: WsdQuestion) -> list[_PromptedGloss]:
    return [_PromptedGloss(gloss_prompt(Meaning("", NO_WORD), None), meaning.gloss) for meaning in question.meanings]


def _prompt_examples(question: WsdQuestion, text: str) -> list[_PromptedGloss]:
    """Here the text is what is scored, as a dictionary's example: first under no gloss, and then under each."""
    entries = [f'"{meaning.lemma}" means: {meaning.gloss.rstrip(".")}.' for meaning in question.meanings]
    return [_PromptedGloss(f"{entry} Example:", text) for entry in (f'"{question.meanings[0].lemma}".', *entries)]


def _gloss_losses(head: Head, tree: PrefixTree, glosses: Sequence[TokenizedSpan]) -> Tensor:
    """Return the negative log-probability of each node's token where it is part of a gloss, and 0 elsewhere: (N,)."""
    parents = torch.full_like(tree.ids, NO_PARENT)
    for index, path in tree.paths.items():
        start = glosses[index].positions.start
        parents[path[start:]] = path[start - 1 : -1]
    in_gloss = parents != NO_PARENT
    losses = torch.zeros(len(parents), device=parents.device)
    losses[in_gloss] = token_losses(head, tree.states[parents[in_gloss]], tree.ids[in_gloss])
    return losses
