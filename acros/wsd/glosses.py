"""Score candidate meanings against a word's context: by the likelihood of each gloss, or by matching probes."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from acros.senses.checks import backbone_of
from acros.senses.prefix_tree import PrefixTree, read_trees
from acros.senses.sense_reader import SenseReader
from acros.senses.words import Span, occurrences, tokenize_span
from acros.wsd.wordnet import Meaning
from acros_common.models.losses import token_losses
from backbone_acros import Head

GlossScores = list[list[float]]  # for each question, for each of its meanings
Probe = tuple[str, Span]  # a text, and the word in it that is read
Read = Callable[[Tensor, int], Tensor]  # a tree's path, and a position in it, to a vector


@dataclass(frozen=True)
class WsdQuestion:
    """Which of `meanings` does the word at `span` have in `text`?"""

    text: str
    span: Span
    meanings: Sequence[Meaning]

    def context(self) -> str:
        """The text, cut so that a prompt which names the word can mean no other occurrence of it."""
        start, end = self.span
        others = occurrences(self.text, self.text[start:end])
        left = max((stop for _, stop in others if stop <= start), default=0)
        return self.text[left : min((begin for begin, _ in others if begin >= end), default=None)].strip()


def gloss_prompt(meaning: Meaning, context: str | None) -> str:
    """Worded the same with and without a context, so that the two differ by the context alone."""
    question = f'In this sentence, the word "{meaning.lemma}" means:'
    return question if context is None else f"Sentence: {context}\n{question}"


def gloss_first(meaning: Meaning) -> Probe:
    """The word after its gloss, where a causal model has seen the gloss."""
    text = f"{meaning.gloss}: {meaning.lemma}"
    return text, (len(text) - len(meaning.lemma), len(text))


def word_first(meaning: Meaning) -> Probe:
    """The paper's probe."""
    return f"{meaning.lemma}: {meaning.gloss}", (0, len(meaning.lemma))


def word_alone(meaning: Meaning) -> Probe:
    """All of the paper's probe that a causal model sees at the word. Cut here, its ties are exact."""
    return meaning.lemma, (0, len(meaning.lemma))


class GlossScorer:
    """GlossScores for a list of questions. Each distinct prefix, gloss and probe goes through the backbone once."""

    def __init__(self, model: Any, tokenizer: Any, questions: Sequence[WsdQuestion], progress: bool = False) -> None:
        self.model, self.tokenizer, self.questions, self.progress = model, tokenizer, questions, progress

    @functools.cached_property
    def in_context(self) -> tuple[GlossScores, GlossScores]:
        """log p(gloss | text, word) under the backbone, and each gloss's length in tokens."""
        return self._likelihoods([question.context() for question in self.questions], "Glosses in context")

    @functools.cached_property
    def out_of_context(self) -> GlossScores:
        return self._likelihoods([None] * len(self.questions), "Glosses alone")[0]

    @torch.no_grad()
    def similarities(
        self, probe_of: Callable[[Meaning], Probe], readers: dict[str, Callable[[PrefixTree], Read]]
    ) -> dict[str, GlossScores]:
        """For each reader, the cosine between its vector in the question's text and in each meaning's probe."""
        probes = {probe_of(meaning) for question in self.questions for meaning in question.meanings}
        distinct = sorted(probes | {(question.text, question.span) for question in self.questions})
        located = [tokenize_span(self.tokenizer, *probe) for probe in distinct]
        vectors: dict[str, dict[Probe, Tensor]] = {name: {} for name in readers}
        for tree in self._trees((ids for ids, _ in located), "Probes"):
            for name, reader in readers.items():
                read = reader(tree)
                for index, path in tree.paths.items():
                    vectors[name][distinct[index]] = F.normalize(read(path, located[index][1][-1]).float(), dim=0).cpu()
        return {
            name: [[float(of[q.text, q.span] @ of[probe_of(m)]) for m in q.meanings] for q in self.questions]
            for name, of in vectors.items()
        }

    def sense_reader(self, pathway: Any, reading: str) -> Callable[[PrefixTree], Read]:
        return lambda tree: getattr(SenseReader(self.model, pathway, tree), reading)

    @staticmethod
    def dense_reader(tree: PrefixTree) -> Read:
        return lambda path, at: tree.states[path[at]]

    def _likelihoods(self, contexts: Sequence[str | None], label: str) -> tuple[GlossScores, GlossScores]:
        asked = [
            [(gloss_prompt(meaning, context), meaning.gloss) for meaning in question.meanings]
            for question, context in zip(self.questions, contexts, strict=True)
        ]
        distinct = sorted({pair for pairs in asked for pair in pairs})
        located = [
            tokenize_span(self.tokenizer, f"{prompt} {gloss}", (len(prompt), len(prompt) + 1 + len(gloss)))
            for prompt, gloss in distinct
        ]
        head, found = Head(backbone_of(self.model)), {}
        for tree in self._trees((ids for ids, _ in located), label):
            parents = torch.full_like(tree.ids, -1)
            glosses = {index: located[index][1] for index in tree.paths}
            for index, path in tree.paths.items():
                parents[path[glosses[index].start :]] = path[glosses[index].start - 1 : -1]
            losses, scored = torch.zeros(len(parents), device=parents.device), parents >= 0
            losses[scored] = token_losses(head, tree.states[parents[scored]], tree.ids[scored])
            for index, path in tree.paths.items():
                gloss = glosses[index]
                found[distinct[index]] = -losses[path[gloss.start : gloss.stop]].sum().item(), float(len(gloss))
        likelihoods, lengths = ([[found[pair][part] for pair in pairs] for pairs in asked] for part in (0, 1))
        return likelihoods, lengths

    def _trees(self, sequences: Iterable[list[int]], label: str) -> Iterable[PrefixTree]:
        return read_trees(self.model, list(sequences), label if self.progress else None)
