"""How far a sentence speaks for each meaning of its words: the product of a context and a meaning's vector.

A state predicts the next word, so the states around a word point toward the words that fit there: that is its context.
A meaning's vector comes from the words that WordNet describes it with, so no gloss goes through the model.

Shapes: n questions or meanings, T tokens of a text, N any tokens, D the width of the head, X that of a token's vector.
"""

import functools
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of, dictionary_of, has_dictionary
from acros.senses.dictionary import embeddings_of
from acros.senses.last_states import Prose, WordUse, follow_up_states, read_prose, read_trees, states_by_text
from acros.senses.passages import content_spans
from acros.senses.sense_reader import SenseReader
from acros.senses.shares import Dictionary
from acros.senses.words import (
    TokenizedSpan,
    stems_of,
    tokenize_span,
    tokenize_spans,
    usual_tokens,
    usual_tokens_of_each,
)
from acros.wsd.question import GlossScores, WsdQuestion
from acros.wsd.wordnet import Meaning, Synset, WordNet
from acros_common.samples import sample_path
from modeling_acros import DictionarySenseNetwork, SensePathway

TOKENS_AFTER = 5
SENTENCE_REACH = 64  # In a longer text, this many tokens on each side of a word count as its sentence.

WORD = re.compile(r"[^\W\d_]+")
COMMON_WORDS = 5000  # Their mean is taken out of every token's vector.
RELATIONS = {"@": "broader", "~": "narrower"}  # by the first sign of a pointer; all others are "related"
MOST_SISTERS = 40
MEANINGS_A_BATCH = 512
MEANINGS_KEPT = 50_000

# The weights of `context_parts`, and then of the follow-up. benchmarks/tune_one_pass.py fits them on SemCor.
ONE_PASS_WEIGHTS = (0.43, 0.32, 0.45, 0.05)
FOLLOW_UP_WEIGHTS = (0.35, 0.26, 0.34, -0.3, 0.55)
FOLLOW_UP = 'Here, "{}" means'

LEMMA_WEIGHT = 0.3  # of a word's senses out of context, beside those in it; chosen on SemCor
USUAL_PARAGRAPHS = 16  # of the prose. The usual meaning is the mean over their first sentences' words.

Bag = dict[int, float]  # a weight for each token id


def context_parts(deviations: Tensor, positions: range) -> Tensor:
    """Return four vectors (4,D) for the word at `positions`, from its text's states less their usual mean, (T,D).

    They are the state before the word, the word's own, the mean of the next few, and the mean of the sentence.
    """
    first = positions[0]
    end = positions[-1] + 1

    def between(start: int, stop: int) -> Tensor:
        return deviations[max(start, 1) : stop]  # A text's first state is an outlier, so it never counts.

    sentence = between(first - SENTENCE_REACH, end + SENTENCE_REACH)
    parts = [
        between(first - 1, first).sum(0),
        between(end - 1, end).sum(0),
        between(end, end + TOKENS_AFTER).sum(0) / TOKENS_AFTER,
        sentence.sum(0) / max(len(sentence), 1),
    ]
    return torch.stack(parts)


def words_by_text(
    tokenizer: PreTrainedTokenizerBase, uses: Sequence[WordUse]
) -> tuple[list[list[int]], list[list[TokenizedSpan]]]:
    """Return, for each distinct text, the indices of its `uses` and their tokens. A text is tokenized once."""
    numbers_of = defaultdict(list)
    for number, use in enumerate(uses):
        numbers_of[use.text].append(number)
    words = [tokenize_spans(tokenizer, text, [uses[one].span for one in some]) for text, some in numbers_of.items()]
    return list(numbers_of.values()), words


class GlossVectors:
    """The vectors of meanings. Each of a meaning's `descriptions` counts equally, and in those, rarer words for more.

    Args:
        wordnet: Where the meanings are from; None for your own glosses.
        token_vectors: Gives the vectors of tokens: ids (N,) to (N,X).
        rescale: Gives meanings' vectors (n,X) their lengths, by default 1.
    """

    def __init__(
        self,
        wordnet: WordNet | None,
        tokenizer: PreTrainedTokenizerBase,
        token_vectors: Callable[[Tensor], Tensor],
        rescale: Callable[[Tensor], Tensor] = F.normalize,
    ) -> None:
        self._wordnet = wordnet
        self._rescale = rescale
        self._entries = _Entries(wordnet, tokenizer)
        self._token_vectors = token_vectors
        self._known: dict[Meaning, Tensor] = {}

        common: Bag = defaultdict(float)
        counts = dict(_gloss_counts(wordnet)[0].most_common(COMMON_WORDS))
        self._entries.add(counts)
        for word, count in counts.items():
            token, weight, _ = self._entries[word]
            common[token] += count * weight
        self._centre = self._sums([common], centre=0.0)[0] / sum(common.values())

    def __call__(self, meanings: Sequence[Meaning]) -> Tensor:
        """Return a vector for each of `meanings`: (n,X)."""
        if len(self._known) > MEANINGS_KEPT:
            self._known = {}
        missing = [meaning for meaning in dict.fromkeys(meanings) if meaning not in self._known]
        missing.sort(key=lambda meaning: meaning.gloss)  # The candidates' order must not even change the rounding.
        for start in range(0, len(missing), MEANINGS_A_BATCH):
            batch = missing[start : start + MEANINGS_A_BATCH]
            self._known.update(zip(batch, self._compute(batch), strict=True))
        return torch.stack([self._known[meaning] for meaning in meanings])

    def _compute(self, meanings: Sequence[Meaning]) -> Tensor:
        described = [[WORD.findall(text) for text in descriptions(self._wordnet, meaning)] for meaning in meanings]
        self._entries.add(itertools.chain.from_iterable(words for texts in described for words in texts))
        both = zip(meanings, described, strict=True)
        bags = [self._bag(words, meaning.lemma) for meaning, texts in both for words in texts]
        counts = [len(texts) for texts in described]
        directions = F.normalize(self._sums(bags, self._centre), dim=-1)
        return self._rescale(torch.stack([parts.sum(0) for parts in directions.split(counts)]))

    def _bag(self, words: Sequence[str], lemma: str) -> Bag:
        """The word itself is left out, since it would speak for all of its meanings."""
        is_other_word = stems_of(lemma.lower()).isdisjoint
        bag: Bag = defaultdict(float)
        for token, weight, stems in map(self._entries.__getitem__, words):
            if is_other_word(stems):
                bag[token] += weight
        return bag

    def _sums(self, bags: Sequence[Bag], centre: Tensor | float) -> Tensor:
        token_ids = torch.tensor([token for bag in bags for token in bag], dtype=torch.long)
        distinct, rows = token_ids.unique(return_inverse=True)
        vectors = self._token_vectors(distinct).float().cpu() - centre
        weights = torch.tensor([weight for bag in bags for weight in bag.values()], dtype=torch.float32)
        starts = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
        return F.embedding_bag(rows, vectors, starts, mode="sum", per_sample_weights=weights)


def descriptions(wordnet: WordNet | None, meaning: Meaning) -> list[str]:
    """Return what WordNet says of `meaning` and of the meanings around it, a text for each kind of source."""
    if wordnet is None or meaning.key is None:
        return [meaning.gloss]
    own = wordnet.synset_of(meaning.key)
    broader = _linked(wordnet, own, "broader")
    narrower = _linked(wordnet, own, "narrower")
    related = _linked(wordnet, own, "related")
    sisters = [sister for parent in broader for sister in _linked(wordnet, parent, "narrower") if sister != own]

    sources = [[own.definition], own.examples]
    for synsets in ([own], broader, narrower, related, sisters[:MOST_SISTERS]):
        sources.append([word for synset in synsets for word in synset.words])
    for synsets in (broader, narrower, related):
        sources.append([synset.definition for synset in synsets])
    sources.append([example for synset in broader + narrower + related for example in synset.examples])
    return [" ".join(texts) for texts in sources]


def _linked(wordnet: WordNet, synset: Synset, relation: str) -> list[Synset]:
    pointers = [pointer for pointer in synset.pointers if RELATIONS.get(pointer[0][0], "related") == relation]
    return [wordnet.synset(pos, offset) for _, pos, offset in pointers]


class _Entries(dict[str, tuple[int, float, frozenset[str]]]):
    """Each word's first token, its weight in a bag, and its stems. A word of more tokens counts for less."""

    def __init__(self, wordnet: WordNet | None, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        self._glosses_with, self._num_glosses = _gloss_counts(wordnet)

    def add(self, words: Iterable[str]) -> None:
        """Enter those of `words` that are new. The tokenizer is several times faster on many at once."""
        new = list(set(words).difference(self))
        for word, tokens in zip(new, usual_tokens_of_each(self._tokenizer, new), strict=True):
            rarity = math.log((1 + self._num_glosses) / (1 + self._glosses_with[word.lower()]))
            self[word] = tokens[0], rarity / len(tokens), stems_of(word.lower())


@functools.lru_cache(maxsize=2)
def _gloss_counts(wordnet: WordNet | None) -> tuple[Counter[str], int]:
    """Return how many glosses have each word, and how many there are. Without WordNet, sample sentences stand in."""
    glosses = wordnet.glosses() if wordnet else sample_path("prose.txt").read_text(encoding="utf-8").split(".")
    counts: Counter[str] = Counter()
    for gloss in glosses:
        counts.update(dict.fromkeys(WORD.findall(gloss.lower()), 1))
    return counts, len(glosses)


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
        self.backbone = backbone_of(model)
        self.tokenizer = tokenizer
        self.wordnet = wordnet
        self._progress = progress

    @functools.cached_property
    def prose(self) -> Prose:
        """The backbone's states on the sample prose."""
        return read_prose(self.backbone, self.tokenizer, self._progress)

    @functools.cached_property
    def vectors_of(self) -> GlossVectors:
        """Gives meanings their vectors, among the rows of the head."""
        head_rows = functools.partial(_head_rows, self.backbone)
        return GlossVectors(self.wordnet, self.tokenizer, head_rows, self.prose.standardised)

    def contexts(self, questions: Sequence[WsdQuestion], progress: bool = False) -> Tensor:
        """Return the `context_parts` of each question's word, (n,4,D), from one pass over each distinct text."""
        numbers, words = words_by_text(self.tokenizer, [question.use for question in questions])
        sequences = [its_words[0].ids for its_words in words]

        parts = {}
        for index, states in states_by_text(self.backbone, sequences, "Sentences" if progress else None):
            deviations = states - self.prose.mean
            for number, word in zip(numbers[index], words[index], strict=True):
                parts[number] = context_parts(deviations, word.positions)
        return torch.stack([parts[number] for number in range(len(questions))])

    def follow_ups(self, questions: Sequence[WsdQuestion], progress: bool = False) -> Tensor:
        """Return one more part of each context, (n,1,D): the state after the sentence and `FOLLOW_UP`."""
        uses = [question.use for question in questions]
        return follow_up_states(self.backbone, self.tokenizer, uses, [FOLLOW_UP], progress) - self.prose.mean

    def evidence(self, questions: Sequence[WsdQuestion], parts: Tensor, weights: Sequence[float]) -> GlossScores:
        """Return the evidence for each meaning, in nats, from the contexts' `parts` and a weight for each part."""
        contexts = parts.new_tensor(weights) @ parts
        scores = []
        for context, vectors in zip(contexts, _by_question(self.vectors_of, questions), strict=True):
            scores.append((vectors * context.cpu()).sum(-1).tolist())
        return scores


class Evidence:
    """The evidence for the meanings of `questions`, computed when it is first asked for."""

    def __init__(
        self,
        model: PreTrainedModel,
        reader: MeaningReader,
        questions: Sequence[WsdQuestion],
        progress: bool = False,
    ) -> None:
        self.model = model
        self.reader = reader
        self.tokenizer = reader.tokenizer
        self.questions = questions
        self.progress = progress

    @functools.cached_property
    def one_pass(self) -> GlossScores:
        """From the states of the sentence alone."""
        return self.reader.evidence(self.questions, self._contexts, ONE_PASS_WEIGHTS)

    @functools.cached_property
    def with_follow_up(self) -> GlossScores:
        """From those, and from the state after a prompt that asks what the word means."""
        parts = torch.cat([self._contexts, self.reader.follow_ups(self.questions, self.progress)], dim=1)
        return self.reader.evidence(self.questions, parts, FOLLOW_UP_WEIGHTS)

    @torch.no_grad()
    def of_senses(self, pathway: SensePathway) -> GlossScores:
        """Return the cosine between each meaning and the word's senses in `pathway`, weighted by their shares."""
        if has_dictionary(self.model):
            uses = self._strengths_in_context(pathway)
            token_vectors = functools.partial(_atom_strengths, self.model, dictionary_of(pathway))
        else:
            uses = self._weighted_senses(pathway)
            token_vectors = functools.partial(_head_rows, self.model)
        meanings = _by_question(GlossVectors(self.reader.wordnet, self.tokenizer, token_vectors), self.questions)
        both = zip(uses.cpu(), meanings, strict=True)
        return [F.cosine_similarity(its_meanings, use[None]).tolist() for use, its_meanings in both]

    def _strengths_in_context(self, pathway: SensePathway) -> Tensor:
        """For a dictionary: how far each word's meaning lies along every atom, beyond the usual one's, (n,A)."""
        dictionary = Dictionary(self.model, self.tokenizer, pathway)
        usual = dictionary.meanings(_usual_uses()).mean(0)
        meanings = dictionary.meanings([question.use for question in self.questions], self.progress)
        network = dictionary_of(pathway)
        lemmas = [usual_tokens(self.tokenizer, question.meanings[0].lemma) for question in self.questions]
        own = torch.stack([_atom_strengths(self.model, network, torch.tensor(ids)).sum(0) for ids in lemmas])
        in_context = F.normalize((meanings - usual) @ dictionary.atoms.T, dim=-1)
        return in_context + LEMMA_WEIGHT * F.normalize(own, dim=-1).to(in_context)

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

    @functools.cached_property
    def _contexts(self) -> Tensor:
        return self.reader.contexts(self.questions, self.progress)


def _usual_uses() -> list[WordUse]:
    paragraphs = sample_path("prose.txt").read_text(encoding="utf-8").splitlines()[:USUAL_PARAGRAPHS]
    sentences = [paragraph.partition(".")[0] for paragraph in paragraphs]
    return [WordUse(sentence, span) for sentence in sentences for span in content_spans(sentence, [])]


def _head_rows(model: PreTrainedModel, token_ids: Tensor) -> Tensor:
    return model.get_output_embeddings().weight.detach()[token_ids]


def _atom_strengths(model: PreTrainedModel, network: DictionarySenseNetwork, token_ids: Tensor) -> Tensor:
    return network.strengths(embeddings_of(model, token_ids).to(network.atoms.device))


def _by_question(vectors_of: GlossVectors, questions: Sequence[WsdQuestion]) -> tuple[Tensor, ...]:
    vectors = vectors_of([meaning for question in questions for meaning in question.meanings])
    return vectors.split([len(question.meanings) for question in questions])
