"""Look at a word's senses in context, and at the words that are nearest to it in each (Table 4 of the paper).

Shapes: n uses of the word, K senses, D width, W candidate words.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from acros.senses.checks import has_dictionary, require_senses
from acros.senses.forms import find_in_each
from acros.senses.last_states import WordUse, read_trees
from acros.senses.passages import content_spans
from acros.senses.sense_reader import SenseReader
from acros.senses.shares import Dictionary
from acros.senses.word_senses import Sense, SenseComparison, WordSenses
from acros.senses.words import TokenizedSpan, are_one_word, dictionary_words, tokenize_span
from modeling_acros import AcrosForCausalLM

WORDS_PER_BATCH = 256

Neighbours = tuple[str, ...]  # the nearest first


def inspect_senses(
    model: AcrosForCausalLM,
    tokenizer: PreTrainedTokenizerBase,
    text: str,
    word: str,
    occurrence: int = 0,
    **options: int,
) -> WordSenses:
    """Return the senses of `word` in `text`, the largest share first, each with the words nearest to it in that sense.

    Args:
        word: As it is written in the text, in any letter case, or its dictionary form.
        occurrence: Which one, if the word repeats: from 0, or from the end if negative.
        options: `neighbours` and `vocabulary_size`, as for `compare_senses`.

    Example:
        >>> senses = acros.inspect_senses(model, tokenizer, "They dropped the charge.", "charge")
        >>> strongest = senses[0]
        >>> print(strongest.share, strongest.neighbours)
    """
    (senses,) = compare_senses(model, tokenizer, [text], word, occurrence, **options)
    return senses


@torch.no_grad()
def compare_senses(
    model: AcrosForCausalLM,
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[str],
    word: str,
    occurrence: int = 0,
    neighbours: int = 6,
    vocabulary_size: int = 12_000,
) -> SenseComparison:
    """Return the senses of `word` in each of `texts`, the largest share first.

    With the paper's network, a word of several tokens is read at its last, and its sense vectors are the mean of its
    tokens'.

    Args:
        word: As it is written in the texts, in any letter case, or its dictionary form.
        occurrence: Which one, if the word repeats in a text: from 0, or from the end if negative.
        neighbours: How many nearest words each sense lists.
        vocabulary_size: Neighbours come from the tokenizer's first so many whole words.

    Example:
        >>> texts = ["The police dropped the charge.", "The battery lost its charge."]
        >>> legal, electric = acros.compare_senses(model, tokenizer, texts, "charge")
    """
    require_senses(model)
    if isinstance(texts, str) or not texts:
        raise ValueError("texts must be a list of one or more strings")
    word = word.strip()
    spans = find_in_each(texts, word, occurrence)
    if has_dictionary(model):
        uses = list(map(WordUse, texts, spans))
        dictionary = Dictionary(model, tokenizer)
        return SenseComparison(dictionary.senses(uses, dictionary.meanings(uses), neighbours, None, vocabulary_size))

    tokenized = [tokenize_span(tokenizer, text, span) for text, span in zip(texts, spans, strict=True)]
    readings = _read_words(model, tokenized)
    candidates = candidate_words(tokenizer, word, vocabulary_size)
    nearest = nearest_words(model, torch.stack([reading.vectors for reading in readings]), candidates, neighbours)
    return SenseComparison(
        WordSenses(text, span, _largest_share_first(reading, its_nearest))
        for text, span, reading, its_nearest in zip(texts, spans, readings, nearest, strict=True)
    )


@torch.no_grad()
def read_senses(
    model: AcrosForCausalLM,
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[str],
    top: int = 3,
    neighbours: int = 6,
    progress: bool = True,
) -> list[list[WordSenses]]:
    """Return the `top` senses of every content word of each of `texts`, as `inspect_senses` gives them.

    A pathway that `acros induce` has trained reads them all in one pass. A bare dictionary asks about each word.

    Example:
        >>> (words,) = acros.read_senses(model, tokenizer, ["The prisoner was locked in his cell."])
        >>> for senses in words:
        ...     print(senses.word, senses[0].neighbours)
    """
    if not has_dictionary(model):
        raise ValueError("this model has no dictionary of senses; give it one with `acros induce`")
    if isinstance(texts, str):
        raise ValueError("texts must be a list of strings")
    if top < 1:
        raise ValueError(f"top={top}; ask for 1 sense or more")
    by_text = []
    for text in texts:
        offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False).offset_mapping
        by_text.append([WordUse(text, span) for span in content_spans(text, [end for _, end in offsets])])
    uses = list(itertools.chain.from_iterable(by_text))
    dictionary = Dictionary(model, tokenizer)
    found = iter(dictionary.senses(uses, dictionary.meanings(uses, progress), neighbours, top) if uses else ())
    return [list(itertools.islice(found, len(its_uses))) for its_uses in by_text]


@dataclass(frozen=True)
class _WordReading:
    """What the pathway shows at one word, for each sense."""

    activations: Tensor  # (K,)
    attention: Tensor  # (K,)
    vectors: Tensor  # (K,D)


def _read_words(model: AcrosForCausalLM, words: Sequence[TokenizedSpan]) -> list[_WordReading]:
    readings = {}
    for tree in read_trees(model, [word.ids for word in words]):
        reader = SenseReader(model, model.pathway, tree)
        for index, path in tree.paths.items():
            positions = words[index].positions
            readings[index] = _WordReading(
                activations=reader.activations(path, positions[-1]),
                attention=reader.attention(path, positions[-1]),
                vectors=reader.senses(path[positions.start : positions.stop]).mean(0),
            )
    return [readings[index] for index in range(len(words))]


def _largest_share_first(reading: _WordReading, nearest: Sequence[Neighbours]) -> tuple[Sense, ...]:
    activations = reading.activations.tolist()
    attention = reading.attention.tolist()
    total = sum(activations)
    shares = [activation / total if total else 1 / len(activations) for activation in activations]
    senses = [
        Sense(index, activations[index], attention[index], neighbours, shares[index])
        for index, neighbours in enumerate(nearest)
    ]
    return tuple(sorted(senses, key=lambda sense: -sense.activation))


def candidate_words(tokenizer: PreTrainedTokenizerBase, word: str, count: int | None = None) -> dict[int, str]:
    """Return the tokenizer's first `count` whole words, or all, by token id, without `word` and its inflections."""
    candidates = [
        (token, candidate)
        for token, candidate in dictionary_words(tokenizer).items()
        if not are_one_word(candidate, word)
    ]
    return dict(candidates[:count])


@torch.no_grad()
def nearest_words(
    model: AcrosForCausalLM, targets: Tensor, words: dict[int, str], count: int
) -> list[list[Neighbours]]:
    """Return, for each target and each sense k, the `count` words whose own sense k has the highest cosine with it.

    Args:
        targets: Sense vectors, (n,K,D).
        words: The candidates, by token id.
    """
    cosines = _cosines(model, targets, torch.tensor(list(words)))
    nearest = cosines.topk(min(count, len(words))).indices.transpose(0, 1)  # (n,K,count)
    spellings = list(words.values())

    def spell(columns: list[int]) -> Neighbours:
        return tuple(spellings[column] for column in columns)

    return [list(map(spell, senses)) for senses in nearest.tolist()]


def _cosines(model: AcrosForCausalLM, targets: Tensor, token_ids: Tensor) -> Tensor:
    """Return the cosine between each target and each token, sense by sense: (K,n,W)."""
    unit_targets = F.normalize(targets, dim=-1).transpose(0, 1)  # (K,n,D)
    cosines = []
    for batch in tqdm(token_ids.split(WORDS_PER_BATCH), "Finding neighbours", delay=2, leave=False):
        unit_senses = F.normalize(model.senses_of(batch), dim=-1)
        cosines.append(unit_targets @ unit_senses.permute(1, 2, 0))
    return torch.cat(cosines, dim=-1)
