"""Running text in the target language. Trained on single sentences alone, a model forgets how to go on after one."""

import random
import unicodedata
from collections.abc import Container, Iterable, Sequence

from transformers import PreTrainedTokenizerBase

from acros.senses.passages import SENTENCE
from acros_common.models.tokenizing import encode_texts

MOST_CHARACTERS = 100_000_000  # are held in memory
CHARACTERS_A_TOKEN = 8  # at most, so that enough sentences are joined


def sentences_in(texts: Iterable[str], held_out: Container[str]) -> list[str]:
    """Return the sentences of `texts` that are not `held_out`, in order, each with the space or break after it."""
    sentences = []
    characters = 0
    for text in texts:
        for line in text.splitlines():
            own = [] if line.strip() in held_out else [one for one in SENTENCE.findall(line) if one not in held_out]
            sentences += [f"{sentence} " for sentence in own[:-1]] + [f"{sentence}\n" for sentence in own[-1:]]
        characters += len(text)
        if characters >= MOST_CHARACTERS:
            break
    if not sentences:
        raise ValueError("the running text has no sentences but held-out ones; give other text, or none")
    return sentences


def as_prose(sentences: Iterable[str]) -> list[str]:
    """Return each of `sentences` with a space after it, or with a line break if it has no mark at its end."""
    return [one + (" " if unicodedata.category(one[-1]).startswith("P") else "\n") for one in sentences]


def draw_passage(
    sentences: Sequence[str], tokenizer: PreTrainedTokenizerBase, length: int, rng: random.Random
) -> list[int]:
    """Return `length` tokens from the start of a random one of `sentences` on, or as many as they all have."""
    start = rng.randrange(len(sentences))
    text = ""
    for index in range(start, start + len(sentences)):
        text += sentences[index % len(sentences)]
        if len(text) >= CHARACTERS_A_TOKEN * length:
            break
    (ids,) = encode_texts(tokenizer, [text.rstrip()], length)
    return ids
