"""What a reader learns from: plain text, in passages, whose words the frozen backbone labels by follow-up prompts.

Shapes: B batch, T tokens, n labelled words, P prompts, d the width of the embeddings, D that of the head.
"""

import bisect
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.senses.checks import reader_of
from acros.senses.dictionary import Vocabulary
from acros.senses.follow_ups import FOLLOW_UPS, FollowUps
from acros.senses.last_states import final_states, follow_up
from acros.senses.passages import LEAD, content_spans, passage_spans
from acros.senses.words import token_spellings, word_tokens
from acros.trainer.induction.packing import CheckedRows, PackedRow
from acros_common.models.batching import context_length
from modeling_acros import AcrosForCausalLM

UNREADABLE = "\N{REPLACEMENT CHARACTER}"  # how a token that is part of a character is spelled

TOKENS_TO_JUDGE_BY = 2000
MOST_TOKENS_A_WORD = 30  # English has about 2.5.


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
