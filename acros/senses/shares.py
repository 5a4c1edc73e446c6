"""A dictionary's senses of a word in a sentence: the atoms that lie nearest to its meaning there.

The meaning comes from the pathway's trained reader, in one pass for all the words of a passage. A dictionary without
a reader asks follow-up prompts about each word. Either way any atom may be a sense of any word, so a word has the
meanings that the model knows, and an atom's number stands for the same sense in all of its forms.

Shapes: n uses, A atoms, K senses, M words of an atom, W English words, d the width of the embeddings.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.senses.checks import dictionary_of, has_reader, reader_of, require_built
from acros.senses.dictionary import Vocabulary
from acros.senses.follow_ups import FOLLOW_UPS, FollowUps
from acros.senses.last_states import WordUse, follow_up_states, read_layers
from acros.senses.passages import LEAD, passage_of
from acros.senses.word_senses import Sense, WordSenses
from acros.senses.words import Span, are_one_word, tokenize_spans
from modeling_acros import AcrosForCausalLM, SensePathway
from reader_acros import SHARPNESS, ContextReader, largest_shares

# Chosen on the validation words of benchmarks/ambiguous_words.tsv.
WORDS_AN_ATOM = 30  # A sense is named by those of them that fit the word best.
WEAKEST_FIT = 0.23  # the cosine between a meaning and its nearest atom

OWN_FORMS = 3  # A word's own forms are about this many of an atom's words, at most.
USES_A_BATCH = 1024


class Dictionary:
    """Reads uses of words with `model`'s dictionary, or with a control's `pathway` in its place.

    Attributes:
        atoms: Unit vectors in the meanings' space, (A,d).
    """

    def __init__(
        self, model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, pathway: SensePathway | None = None
    ) -> None:
        require_built(model)
        self._model, self._tokenizer = model, tokenizer
        self._pathway = pathway or model.pathway
        self._vocabulary = Vocabulary(model, tokenizer)
        if has_reader(model):
            self.atoms = reader_of(self._pathway).atoms.to(self._vocabulary.places)
        else:
            self.atoms = self._vocabulary.atoms_of(dictionary_of(self._pathway))

    @torch.no_grad()
    def meanings(self, uses: Sequence[WordUse], progress: bool = False) -> Tensor:
        """Return a unit vector for each use: (n,d)."""
        if has_reader(self._model):
            return self._read_in_one_pass(reader_of(self._pathway), uses, progress)
        return self._follow_ups.meanings(follow_up_states(self._model, self._tokenizer, uses, FOLLOW_UPS, progress))

    def vectors(self, meanings: Tensor) -> Tensor:
        """Return each meaning as a unit vector (n,A), which has the square root of each of its senses' shares."""
        atoms, shares = largest_shares(meanings, self.atoms, self._pathway.num_senses)
        return shares.new_zeros(len(atoms), len(self.atoms)).scatter(1, atoms, shares.sqrt())

    def senses(
        self,
        uses: Sequence[WordUse],
        meanings: Tensor,
        neighbours: int,
        top: int | None = None,
        vocabulary_size: int | None = None,
    ) -> list[WordSenses]:
        """Return the `top` senses of each use, or all K, each with `neighbours` from the first so many words."""
        found: list[WordSenses] = []
        for start in range(0, len(uses), USES_A_BATCH):
            batch = meanings[start : start + USES_A_BATCH]
            atoms, shares = (x[:, :top] for x in largest_shares(batch, self.atoms, self._pathway.num_senses))
            cosines = (batch @ self.atoms.T).gather(1, atoms)
            words = self._best_words(batch, atoms, neighbours + OWN_FORMS, vocabulary_size)
            rows = (x.tolist() for x in (atoms, cosines, shares, words))
            found += map(self._word_senses, uses[start:], *rows, itertools.repeat(neighbours))
        return found

    def _word_senses(
        self,
        use: WordUse,
        atoms: list[int],
        cosines: list[float],
        shares: list[float],
        words: list[list[int]],
        neighbours: int,
    ) -> WordSenses:
        word = use.text[slice(*use.span)]
        senses = tuple(
            Sense(atom, math.exp(SHARPNESS * cosine), math.nan, self._names(columns, word, neighbours), share)
            for atom, cosine, share, columns in zip(atoms, cosines, shares, words, strict=True)
        )
        return WordSenses(use.text, use.span, senses, fits=cosines[0] >= WEAKEST_FIT)

    def _best_words(self, meanings: Tensor, atoms: Tensor, count: int, vocabulary_size: int | None) -> Tensor:
        """Return the columns of the vocabulary, (n,K,count), of each atom's own words that are nearest the meaning."""
        places = self._vocabulary.places[:vocabulary_size]
        distinct, rows = atoms.unique(return_inverse=True)
        members = (self.atoms[distinct] @ places.T).topk(min(max(WORDS_AN_ATOM, count), len(places))).indices[rows]
        fits = (meanings @ places.T).gather(1, members.flatten(1)).view_as(members)  # (n,K,M)
        return members.gather(2, fits.argsort(descending=True)[..., :count])

    def _names(self, columns: list[int], word: str, count: int) -> tuple[str, ...]:
        spellings = (self._vocabulary.spellings[column] for column in columns)
        return tuple(itertools.islice((other for other in spellings if not are_one_word(other, word)), count))

    def _read_in_one_pass(self, reader: ContextReader, uses: Sequence[WordUse], progress: bool) -> Tensor:
        """Each word is read at its last token, and each distinct passage once."""
        asked_of: dict[str, dict[int, Span]] = defaultdict(dict)
        for number, use in enumerate(uses):
            passage, (start, end) = passage_of(use)
            asked_of[LEAD + passage][number] = (len(LEAD) + start, len(LEAD) + end)
        numbers = [list(spans) for spans in asked_of.values()]
        words = [tokenize_spans(self._tokenizer, text, list(spans.values())) for text, spans in asked_of.items()]

        meanings = self.atoms.new_empty(len(uses), self.atoms.shape[1])
        sequences = [its_words[0].ids for its_words in words]
        for indices, layers, mask in read_layers(self._model, sequences, "Passages" if progress else None):
            for index, read in zip(indices, reader(layers, mask), strict=True):
                meanings[numbers[index]] = read[[word.positions[-1] for word in words[index]]].to(meanings)
        return F.normalize(meanings, dim=-1)

    @functools.cached_property
    def _follow_ups(self) -> FollowUps:
        return FollowUps(self._model, self._tokenizer, self._vocabulary)
