"""What a reader learns from: plain text, in passages, whose words the frozen backbone labels by follow-up prompts.

The backbone can write that text too, which is how a run needs no corpus.

Shapes: B batch, T tokens, n labelled words, P prompts, d the width of the embeddings, D that of the head.
"""

import bisect
import itertools
import math
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import GenerationConfig, PreTrainedTokenizerBase

from acros.senses.checks import reader_of
from acros.senses.dictionary import Vocabulary
from acros.senses.follow_ups import FOLLOW_UPS, FollowUps
from acros.senses.last_states import final_states, follow_up
from acros.senses.passages import LEAD, content_spans, passage_spans
from acros.senses.words import dictionary_words, token_spellings, word_tokens
from acros.trainer.induction.packing import CheckedRows, PackedRow
from acros_common.models.batching import context_length
from modeling_acros import AcrosForCausalLM

UNREADABLE = "\N{REPLACEMENT CHARACTER}"  # how a token that is part of a character is spelled

TOKENS_TO_JUDGE_BY = 2000
MOST_TOKENS_A_WORD = 30  # English has about 2.5.

OPENINGS = ("The", "A", "She saw the", "He had a", "We need a", "They took the")  # Each is followed by a word.
WRITTEN_TOKENS = 28  # after each opening
WRITTEN_AT_ONCE = 128


@dataclass
class PassageRows(CheckedRows):
    """Rows of whole passages, which are what a reader will read. Only a passage that is longer than a row is cut."""

    def one_pass(self) -> Iterator[PackedRow]:
        """Yield each row once, in the texts' order."""
        passages = (LEAD + text[start:end] for text in self.texts for start, end in passage_spans(text))
        row: PackedRow = []
        for (piece,) in CheckedRows(passages, self.tokenizer, self.max_length, packing=False).one_pass():
            if row and not (self.packing and sum(map(len, row)) + len(piece) <= self.max_length):
                yield row
                row = []
            row.append(piece)
        if row:
            yield row


class Labels(NamedTuple):
    """The `meanings` (n,d) of a batch's words, which end at `positions` of its `rows`."""

    rows: list[int]
    positions: list[int]
    meanings: Tensor


class Labeller:
    """Asks the frozen backbone what each content word of a batch means."""

    def __init__(self, model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._spellings = token_spellings(tokenizer)
        self._follow_ups = FollowUps(model, tokenizer, Vocabulary(model, tokenizer))
        self._tokens = self._words = 0

    def __call__(self, inputs: dict[str, Tensor]) -> Labels:
        """Return the labels of a batch from `collate_rows`."""
        rows, positions, sequences = [], [], []
        room = context_length(self._model) or sys.maxsize
        for row, offset, ids in _pieces(inputs):
            for position, prompts in self._questions(ids):
                rows.append(row)
                positions.append(offset + position)
                sequences += [[*ids, *prompt][-room:] for prompt in prompts]
        self._count(int(inputs["attention_mask"].sum()), len(rows))
        if not rows:
            return Labels(rows, positions, reader_of(self._model.pathway).atoms[:0])
        states = final_states(self._model, sequences).unflatten(0, (-1, len(FOLLOW_UPS)))
        return Labels(rows, positions, self._follow_ups.meanings(states))

    def _count(self, tokens: int, words: int) -> None:
        self._tokens += tokens
        self._words += words
        if self._tokens >= TOKENS_TO_JUDGE_BY and self._tokens > MOST_TOKENS_A_WORD * self._words:
            raise ValueError(
                f"only {self._words} words in {self._tokens:,} tokens are whole for this tokenizer, too few to learn "
                "from; give prose in a language that the model knows, or use the dictionary preset"
            )

    def _questions(self, ids: list[int]) -> Iterator[tuple[int, list[list[int]]]]:
        """Yield the position of each word's last token, and the tokens of its prompts."""
        spellings = [self._spellings.get(token, " ") for token in ids]
        text, ends = "".join(spellings), list(itertools.accumulate(map(len, spellings)))
        # A prompt after the passage is taken to be about a repeated word's last use.
        last_use = {text[start:end]: (start, end) for start, end in content_spans(text, ends)}
        for word, (start, end) in last_use.items():
            if UNREADABLE not in text[max(start - 1, 0) : end + 1]:
                prompts = [word_tokens(self._tokenizer, follow_up(text, each, word), space="") for each in FOLLOW_UPS]
                yield bisect.bisect_left(ends, end), prompts


def _pieces(inputs: dict[str, Tensor]) -> Iterator[tuple[int, int, list[int]]]:
    """Yield the row of each passage, where it starts there, and its tokens."""
    tensors = (inputs[name].tolist() for name in ("input_ids", "position_ids", "attention_mask"))
    for row, (ids, positions, mask) in enumerate(zip(*tensors, strict=True)):
        starts = [index for index in range(sum(mask)) if positions[index] == 0]
        for start, end in itertools.pairwise([*starts, sum(mask)]):
            yield row, start, ids[start:end]


def count_tokens(tokenizer: PreTrainedTokenizerBase, texts: Iterable[str], most: int) -> int:
    """Return the number of tokens in `texts`, or `most` as soon as there are that many."""
    total = 0
    for text in texts:
        for start, end in passage_spans(text):
            total += len(tokenizer.encode(text[start:end]))
            if total >= most:
                return most
    return total


@torch.no_grad()
def write_texts(
    model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, tokens: int, seed: int, progress: bool = True
) -> list[str]:
    """Return about `tokens` tokens of short texts that the backbone samples, each about another of its words."""
    rng = random.Random(seed)
    words = list(dictionary_words(tokenizer))
    rng.shuffle(words)
    subjects = list(itertools.islice(itertools.cycle(words), math.ceil(tokens / WRITTEN_TOKENS)))
    ends = model.generation_config.eos_token_id
    sampling = GenerationConfig(
        do_sample=True,
        top_k=50,
        max_new_tokens=WRITTEN_TOKENS,
        min_new_tokens=WRITTEN_TOKENS,
        eos_token_id=ends,
        pad_token_id=0,
    )
    batches = [subjects[start : start + WRITTEN_AT_ONCE] for start in range(0, len(subjects), WRITTEN_AT_ONCE)]
    texts = []
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        for batch, opening in zip(tqdm(batches, "Writing text", disable=not progress), itertools.cycle(OPENINGS)):
            ids = torch.tensor([[*tokenizer.encode(opening), word] for word in batch], device=model.device)
            written = model.backbone.generate(ids, attention_mask=torch.ones_like(ids), generation_config=sampling)
            texts += tokenizer.batch_decode(written, skip_special_tokens=True)
    rng.shuffle(texts)
    return texts
