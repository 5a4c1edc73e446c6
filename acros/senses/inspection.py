"""Look at a word's senses in context (Table 4 of the paper).

Shapes: n contexts, K senses, D width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from acros.senses.checks import require_senses
from acros.senses.prefix_tree import read_trees
from acros.senses.sense_reader import SenseReader
from acros.senses.words import Span, find_word, tokenize_span, whole_words

WORDS_A_BATCH = 256


@dataclass(frozen=True)
class Sense:
    """`activation` is the norm of this sense's mixture at the word; `attention` its mean weight from later tokens."""

    index: int
    activation: float
    attention: float
    neighbours: tuple[str, ...]


@dataclass(frozen=True)
class WordSenses(Sequence[Sense]):
    """A word's senses in one text, the most active first."""

    text: str
    span: Span
    senses: tuple[Sense, ...]

    @property
    def word(self) -> str:
        return self.text[slice(*self.span)]

    def __len__(self) -> int:
        return len(self.senses)

    def __getitem__(self, index: Any) -> Any:
        return self.senses[index]

    def __str__(self) -> str:
        return senses_table([self])


def inspect_senses(model: Any, tokenizer: Any, text: str, word: str, occurrence: int = 0, **options: Any) -> WordSenses:
    """Each sense's activation at `word`, and the words nearest to it in that sense. See `compare_senses`."""
    return compare_senses(model, tokenizer, [text], word, occurrence, **options)[0]


@torch.no_grad()
def compare_senses(
    model: Any,
    tokenizer: Any,
    texts: Sequence[str],
    word: str,
    occurrence: int = 0,
    neighbours: int = 6,
    vocabulary_size: int = 12_000,
) -> list[WordSenses]:
    """`inspect_senses` in several texts at once.

    A word of several tokens is read at its last, and its sense vectors are their mean. Neighbours come from the
    tokenizer's first `vocabulary_size` lower-case words.
    """
    require_senses(model)
    if isinstance(texts, str) or not texts:
        raise ValueError("texts must be a list of one or more strings")
    spans = [find_word(text, word, occurrence) for text in texts]
    located = [tokenize_span(tokenizer, text, span) for text, span in zip(texts, spans, strict=True)]
    readings, vectors = {}, {}
    for tree in read_trees(model, [ids for ids, _ in located]):
        reading = SenseReader(model, model.pathway, tree)
        for index, path in tree.paths.items():
            tokens = located[index][1]
            readings[index] = (
                reading.activations(path, tokens[-1]).tolist(),
                reading.attention(path, tokens[-1]).tolist(),
            )
            vectors[index] = reading.senses(path[tokens.start : tokens.stop]).mean(0)

    words = [(i, w) for i, w in whole_words(tokenizer).items() if w.islower() and len(w) > 2 and w != word.lower()]
    targets = torch.stack([vectors[index] for index in range(len(texts))])
    nearest = nearest_words(model, targets, dict(words[:vocabulary_size]), neighbours)
    results = []
    for index, text in enumerate(texts):
        senses = map(Sense, range(model.config.num_senses), *readings[index], nearest[index])
        results.append(WordSenses(text, spans[index], tuple(sorted(senses, key=lambda sense: -sense.activation))))
    return results


@torch.no_grad()
def nearest_words(model: Any, targets: Tensor, words: dict[int, str], count: int) -> list[list[tuple[str, ...]]]:
    """For each sense k of `targets` (n,K,D), the `words` whose own sense k has the highest cosine with it."""
    targets, names = F.normalize(targets, dim=-1).transpose(0, 1), list(words.values())
    batches = tqdm(torch.tensor(list(words)).split(WORDS_A_BATCH), "Finding neighbours", delay=2, leave=False)
    cosines = torch.cat([targets @ F.normalize(model.senses_of(ids), dim=-1).permute(1, 2, 0) for ids in batches], -1)
    best = cosines.topk(min(count, len(names))).indices.transpose(0, 1)
    return [[tuple(names[i] for i in sense) for sense in target] for target in best.tolist()]


def by_sense(contexts: Sequence[WordSenses]) -> list[list[Sense]]:
    """A row for each sense, with a column for each context; the most active senses first."""
    columns = [sorted(context, key=lambda sense: sense.index) for context in contexts]
    return sorted(map(list, zip(*columns, strict=True)), key=lambda row: -max(sense.activation for sense in row))


def senses_table(contexts: Sequence[WordSenses], top: int | None = None) -> str:
    lines = [f"[{number}] {context.text}" for number, context in enumerate(contexts, 1)]
    lines.append("sense" + "".join(f"{f'[{n + 1}]':>9}" for n in range(len(contexts))) + "  nearest words")
    for row in by_sense(contexts)[:top]:
        activations = "".join(f"{sense.activation:9.3g}" for sense in row)
        lines.append(f"{row[0].index:5}{activations}  {', '.join(row[0].neighbours)}")
    return "\n".join(lines)
