"""A dictionary's senses of a word, and the share of each in a sentence.

share = softmax(STRENGTH_WEIGHT * log strength + context . atom), over the word's K atoms. The context is the
backbone's state after prompts that ask for words of the same kind, so it points toward the atom that is meant.
A word of several tokens has no embedding, so the words that the backbone finds like it stand in for it.

Shapes: n words, A atoms, K senses, P prompts, R related words, D the width of the head.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.dictionary import embeddings_of
from acros.senses.last_states import WordUse, follow_up_states, states_by_text
from acros.senses.words import dictionary_words, usual_tokens
from acros_common.models.tokenizing import encode_texts
from modeling_acros import DictionarySenseNetwork

# Chosen on half of CoarseWSD-20's words, WiC's training split, and the tuning words of benchmarks/ambiguous_words.tsv.
STRENGTH_WEIGHT = 0.5
CONTEXT_WEIGHT = 1.5
FOLLOW_UPS = ("The {} and", "This {} is a kind of")
WEAKEST = 1e-6  # A word may have fewer than K atoms of positive strength.

# Each is continued by a word of the phrase's own kind. The line break keeps the phrase off the outlying first position.
RELATED_PROMPTS = ('\n"{}" is a kind of', "\n{} and", "\nthe {}, the")
BLAND_PHRASE = "thing"
BLAND_WEIGHT = 0.5  # What follows any phrase is marked down by this share of its logit.
WORDS_A_PROMPT = 30


class WordAtoms(NamedTuple):
    """A word's senses, which no context changes: the numbers of its `atoms` and their `strengths`, both (K,)."""

    atoms: Tensor
    strengths: Tensor


def sense_scores(network: DictionarySenseNetwork, word: WordAtoms, follow_ups: Tensor) -> Tensor:
    """Return the logits (K,) of the senses' shares in one use of `word`, from its states (P,D) after `FOLLOW_UPS`."""
    context = follow_ups.mean(0).to(network.atoms.device) - network.state_mean
    evidence = network.atoms[word.atoms].float() @ context
    return STRENGTH_WEIGHT * word.strengths.clamp_min(WEAKEST).log() + CONTEXT_WEIGHT * evidence


@torch.no_grad()
def related_words(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, phrases: Sequence[str], candidates: Sequence[int]
) -> Tensor:
    """Return, for each of `phrases`, the token ids among `candidates` that the backbone lists with it: (n,R)."""
    prompts = [prompt.format(phrase) for phrase in [BLAND_PHRASE, *phrases] for prompt in RELATED_PROMPTS]
    last_states = {index: states[-1] for index, states in states_by_text(model, encode_texts(tokenizer, prompts))}
    states = torch.stack([last_states[index] for index in range(len(prompts))]).unflatten(0, (-1, len(RELATED_PROMPTS)))
    bland = states[0]
    particular = states[1:] - BLAND_WEIGHT * bland

    head = model.get_output_embeddings().weight
    token_ids = torch.tensor(candidates, device=head.device)
    logits = particular.to(head.device) @ head[token_ids].float().T
    likeliest = logits.topk(min(WORDS_A_PROMPT, len(candidates))).indices
    return token_ids[likeliest].flatten(1)


class WordEmbeddings:
    """The embeddings that stand for words, for any dictionary to read. Each word is given as its spellings.

    A spelling that is one token stands for itself. A word that has no such spelling is stood for by related words.
    """

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, words: Sequence[Sequence[str]]
    ) -> None:
        self._model = model
        self._token_ids = [_whole_tokens(tokenizer, spellings) for spellings in words]
        split = [index for index, token_ids in enumerate(self._token_ids) if not token_ids]
        if split:
            phrases = [words[index][0] for index in split]
            related = related_words(model, tokenizer, phrases, list(dictionary_words(tokenizer)))
            for index, token_ids in zip(split, related.tolist(), strict=True):
                self._token_ids[index] = token_ids

    def strengths(self, network: DictionarySenseNetwork) -> Tensor:
        """Return each word's strength on every atom of `network`: (n,A)."""
        rows = []
        for token_ids in self._token_ids:
            embeddings = embeddings_of(self._model, token_ids).to(network.atoms.device)
            rows.append(network.strengths(embeddings).sum(0))
        return F.normalize(torch.stack(rows), dim=-1)

    def senses(self, network: DictionarySenseNetwork) -> list[WordAtoms]:
        """Return each word's K strongest atoms in `network`."""
        strongest = self.strengths(network).topk(network.num_senses)
        return list(map(WordAtoms, strongest.indices, strongest.values))


def _whole_tokens(tokenizer: PreTrainedTokenizerBase, spellings: Sequence[str]) -> list[int]:
    """A capital may only open the sentence, so "Bank" has the meanings of "bank" as well as its own."""
    forms = [unicodedata.normalize("NFC", spelling) for spelling in spellings]
    tokenized = [usual_tokens(tokenizer, form) for form in [*forms, *map(str.lower, forms)]]
    return sorted({tokens[0] for tokens in tokenized if len(tokens) == 1})


class UsesRead:
    """Uses of words, read once by the backbone, for a model's dictionary and its controls to share.

    Attributes:
        follow_ups: The states after `FOLLOW_UPS`, (n,P,D).
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        uses: Sequence[WordUse],
        words: Sequence[str],
        progress: bool = False,
    ) -> None:
        """`words` has the word of each use, as its senses are looked up: as written, or its lemma."""
        self._words = words
        self._distinct = list(dict.fromkeys(words))
        self._embeddings = WordEmbeddings(model, tokenizer, [[word] for word in self._distinct])
        self.follow_ups = follow_up_states(model, tokenizer, uses, FOLLOW_UPS, progress)

    def shares(self, network: DictionarySenseNetwork) -> tuple[Tensor, Tensor]:
        """Return the numbers of each use's atoms, and their shares: both (n,K)."""
        senses_of = dict(zip(self._distinct, self._embeddings.senses(network), strict=True))
        senses = [senses_of[word] for word in self._words]
        scores = [sense_scores(network, *both) for both in zip(senses, self.follow_ups, strict=True)]
        return torch.stack([word.atoms for word in senses]), torch.stack(scores).softmax(-1)

    def vectors(self, network: DictionarySenseNetwork) -> Tensor:
        """Return each use as a unit vector (n,A), which has the square root of each of its atoms' shares."""
        atoms, shares = self.shares(network)
        return shares.new_zeros(len(atoms), len(network.atoms)).scatter(1, atoms, shares.sqrt())
