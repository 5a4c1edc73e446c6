"""How far a sentence speaks for each meaning of its words: the product of a context and a meaning's vector.

Shapes: n questions, D the width of the head.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of, dictionary_of, has_dictionary, require_built
from acros.senses.follow_ups import follow_up_states
from acros.senses.prefix_tree import read_trees
from acros.senses.prose import read_prose
from acros.senses.sense_reader import SenseReader
from acros.senses.shares import UsesRead
from acros.senses.states import read_states
from acros.senses.word_space import embeddings_of
from acros.senses.words import tokenize_span, tokenize_spans
from acros.wsd.context import context_parts
from acros.wsd.gloss_vectors import GlossVectors
from acros.wsd.question import GlossScores, WsdQuestion
from acros.wsd.wordnet import WordNet
from modeling_acros import DictionarySenseNetwork, SensePathway

# The weights of `context_parts`, and then of the follow-up. benchmarks/tune_one_pass.py fits them on SemCor.
ONE_PASS_WEIGHTS = (0.43, 0.32, 0.45, 0.05)
FOLLOW_UP_WEIGHTS = (0.35, 0.26, 0.34, -0.3, 0.55)
FOLLOW_UP = 'Here, "{}" means'


class MeaningReader:
    """Scores meanings for one model: those of `wordnet`, or your own glosses.

    It keeps their vectors, so make one for many sentences.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        wordnet: WordNet | None,
        progress: bool = False,
    ) -> None:
        self._backbone = backbone_of(model)
        self._tokenizer = tokenizer
        self._prose = read_prose(model, tokenizer, progress)
        self._vectors_of = GlossVectors(
            wordnet, tokenizer, functools.partial(_head_rows, model), self._prose.standardised
        )

    def contexts(self, questions: Sequence[WsdQuestion], progress: bool = False) -> Tensor:
        """Return the `context_parts` of each question's word, (n,4,D), from one pass over each distinct text."""
        asked_of = defaultdict(list)
        for number, question in enumerate(questions):
            asked_of[question.text].append(number)
        numbers = list(asked_of.values())
        words = [
            tokenize_spans(self._tokenizer, text, [questions[number].span for number in its_numbers])
            for text, its_numbers in asked_of.items()
        ]
        sequences = [its_words[0].ids for its_words in words]

        parts = {}
        for batch in read_states(self._backbone, sequences, "Sentences" if progress else None):
            for index, padded in zip(batch.indices, batch.states["model"], strict=True):
                deviations = padded[: len(sequences[index])].float() - self._prose.mean
                for number, word in zip(numbers[index], words[index], strict=True):
                    parts[number] = context_parts(deviations, word.positions)
        return torch.stack([parts[number] for number in range(len(questions))])

    def follow_ups(self, questions: Sequence[WsdQuestion], progress: bool = False) -> Tensor:
        """Return one more part of each context, (n,1,D): the state after the sentence and `FOLLOW_UP`."""
        uses = [question.use for question in questions]
        return follow_up_states(self._backbone, self._tokenizer, uses, [FOLLOW_UP], progress) - self._prose.mean

    def evidence(self, questions: Sequence[WsdQuestion], parts: Tensor, weights: Sequence[float]) -> GlossScores:
        """Return the evidence for each meaning, in nats, from the contexts' `parts` and a weight for each part."""
        contexts = parts.new_tensor(weights) @ parts
        scores = []
        for context, vectors in zip(contexts, _by_question(self._vectors_of, questions), strict=True):
            scores.append((vectors * context.cpu()).sum(-1).tolist())
        return scores


class Evidence:
    """The evidence for the meanings of `questions`, computed when it is first asked for."""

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
    def one_pass(self) -> GlossScores:
        """From the states of the sentence alone."""
        return self._reader.evidence(self.questions, self._contexts, ONE_PASS_WEIGHTS)

    @functools.cached_property
    def with_follow_up(self) -> GlossScores:
        """From those, and from the state after a prompt that asks what the word means."""
        parts = torch.cat([self._contexts, self._reader.follow_ups(self.questions, self.progress)], dim=1)
        return self._reader.evidence(self.questions, parts, FOLLOW_UP_WEIGHTS)

    @torch.no_grad()
    def of_senses(self, pathway: SensePathway) -> GlossScores:
        """Return the cosine between each meaning and the word's senses in `pathway`, weighted by their shares."""
        if has_dictionary(self.model):
            require_built(self.model)
            uses = self._uses.vectors(dictionary_of(pathway))
            token_vectors = functools.partial(_atom_strengths, self.model, dictionary_of(pathway))
        else:
            uses = self._weighted_senses(pathway)
            token_vectors = functools.partial(_head_rows, self.model)
        meanings = _by_question(GlossVectors(self._wordnet, self.tokenizer, token_vectors), self.questions)
        both = zip(uses.cpu(), meanings, strict=True)
        return [F.cosine_similarity(its_meanings, use[None]).tolist() for use, its_meanings in both]

    def _weighted_senses(self, pathway: SensePathway) -> Tensor:
        """For the paper's network: the sum of each word's sense vectors, by their activations, (n,D)."""
        words = [tokenize_span(self.tokenizer, *question.use) for question in self.questions]
        sums = {}
        for tree in read_trees(self.model, [word.ids for word in words], "Senses" if self.progress else None):
            reader = SenseReader(self.model, pathway, tree)
            for index, path in tree.paths.items():
                last = words[index].positions[-1]
                sums[index] = reader.activations(path, last) @ reader.senses(path[last])
        return torch.stack([sums[index] for index in range(len(words))])

    @property
    def _wordnet(self) -> WordNet | None:
        return self.questions[0].wordnet

    @functools.cached_property
    def _reader(self) -> MeaningReader:
        return MeaningReader(self.model, self.tokenizer, self._wordnet, self.progress)

    @functools.cached_property
    def _contexts(self) -> Tensor:
        return self._reader.contexts(self.questions, self.progress)

    @functools.cached_property
    def _uses(self) -> UsesRead:
        uses = [question.use for question in self.questions]
        lemmas = [question.meanings[0].lemma for question in self.questions]
        return UsesRead(self.model, self.tokenizer, uses, lemmas, self.progress)


def _head_rows(model: PreTrainedModel, token_ids: Tensor) -> Tensor:
    return model.get_output_embeddings().weight.detach()[token_ids]


def _atom_strengths(model: PreTrainedModel, network: DictionarySenseNetwork, token_ids: Tensor) -> Tensor:
    return network.strengths(embeddings_of(model, token_ids).to(network.atoms.device))


def _by_question(vectors_of: GlossVectors, questions: Sequence[WsdQuestion]) -> tuple[Tensor, ...]:
    vectors = vectors_of([meaning for question in questions for meaning in question.meanings])
    return vectors.split([len(question.meanings) for question in questions])
