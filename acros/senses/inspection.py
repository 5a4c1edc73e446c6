"""Look at a word's senses in context.

Shapes: K senses, D width.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.senses.checks import require_senses
from acros.senses.neighbours import Neighbours, candidate_words, nearest_words
from acros.senses.prefix_tree import read_trees
from acros.senses.sense_reader import SenseReader
from acros.senses.word_senses import Sense, WordSenses
from acros.senses.words import TokenizedSpan, find_word, tokenize_span
from modeling_acros import AcrosForCausalLM


def inspect_senses(
    model: AcrosForCausalLM,
    tokenizer: PreTrainedTokenizerBase,
    text: str,
    word: str,
    occurrence: int = 0,
    **options: int,
) -> WordSenses:
    """Return the senses of `word` in `text`, the most active first, each with the words nearest to it in that sense.

    Args:
        word: As it is written in the text, in any letter case.
        occurrence: Which one, if the word repeats: from 0, or from the end if negative.
        options: `neighbours` and `vocabulary_size`, as for `compare_senses`.

    Example:
        >>> senses = acros.inspect_senses(model, tokenizer, "They dropped the charge.", "charge")
        >>> strongest = senses[0]
        >>> print(strongest.activation, strongest.neighbours)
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
) -> list[WordSenses]:
    """Return the senses of `word` in each of `texts`, the most active first.

    A word of several tokens is read at its last, and its sense vectors are the mean of its tokens'.

    Args:
        word: As it is written in the texts, in any letter case.
        occurrence: Which one, if the word repeats in a text: from 0, or from the end if negative.
        neighbours: How many nearest words each sense lists.
        vocabulary_size: Neighbours come from the tokenizer's first so many lower-case words.

    Example:
        >>> texts = ["The police dropped the charge.", "The battery lost its charge."]
        >>> legal, electric = acros.compare_senses(model, tokenizer, texts, "charge")
    """
    require_senses(model)
    if isinstance(texts, str) or not texts:
        raise ValueError("texts must be a list of one or more strings")
    spans = [find_word(text, word, occurrence) for text in texts]
    tokenized = [tokenize_span(tokenizer, text, span) for text, span in zip(texts, spans, strict=True)]
    readings = _read_words(model, tokenized)

    vectors = torch.stack([reading.vectors for reading in readings])
    candidates = candidate_words(tokenizer, word, vocabulary_size)
    nearest = nearest_words(model, vectors, candidates, neighbours)
    return [
        WordSenses(text, span, _most_active_first(reading, its_nearest))
        for text, span, reading, its_nearest in zip(texts, spans, readings, nearest, strict=True)
    ]


@dataclass(frozen=True)
class _WordReading:
    """What the pathway shows at one word, for each sense."""

    activations: list[float]
    attention: list[float]
    vectors: Tensor  # (K,D)


def _read_words(model: AcrosForCausalLM, words: Sequence[TokenizedSpan]) -> list[_WordReading]:
    readings = {}
    for tree in read_trees(model, [word.ids for word in words]):
        reader = SenseReader(model, model.pathway, tree)
        for index, path in tree.paths.items():
            positions = words[index].positions
            readings[index] = _WordReading(
                activations=reader.activations(path, positions[-1]).tolist(),
                attention=reader.attention(path, positions[-1]).tolist(),
                vectors=reader.senses(path[positions.start : positions.stop]).mean(0),
            )
    return [readings[index] for index in range(len(words))]


def _most_active_first(reading: _WordReading, nearest: Sequence[Neighbours]) -> tuple[Sense, ...]:
    senses = [
        Sense(index, reading.activations[index], reading.attention[index], neighbours)
        for index, neighbours in enumerate(nearest)
    ]
    return tuple(sorted(senses, key=lambda sense: -sense.activation))
