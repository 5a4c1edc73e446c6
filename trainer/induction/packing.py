"""From a stream of texts to batches of packed rows, in memory that does not grow with the corpus.

A running checksum shows that a resumed run skips the very rows that it was trained on, even past a stream's
fingerprint.

Shapes: B batch, T tokens.
"""

import itertools
import json
import random
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

from acros.trainer.next_token import IGNORE
from acros_common.models.tokenizing import opening_tokens, stream_tokens

#: The token ids of the documents, or pieces of them, that share one row of a batch.
PackedRow = list[list[int]]

SHUFFLE_BUFFER = 1024  # rows
TEXTS_A_CALL = 32  # of the tokenizer
SHORTEST_PIECE = 2  # A lone token has nothing to predict.

STEPS_KEPT = 1024  # Far more than a data loader reads ahead.


@dataclass
class TokenRows(IterableDataset):
    """Rows of at most `max_length` tokens. Iterating never ends: each pass over the texts is shuffled anew.

    A longer document goes on in the next row. With `packing`, the next document fills what is left of a row. Every
    piece starts as a text does, with the tokenizer's BOS if it adds one: some models predict nonsense without it.
    """

    texts: Iterable[str]
    tokenizer: PreTrainedTokenizerBase
    max_length: int
    packing: bool
    seed: int = 0

    def __iter__(self) -> Iterator[PackedRow]:
        rng = random.Random(self.seed)
        while True:
            buffer: list[PackedRow] = []
            for row in self.one_pass():
                buffer.append(row)
                if len(buffer) > SHUFFLE_BUFFER:
                    yield buffer.pop(rng.randrange(len(buffer)))
            if not buffer:
                raise ValueError("the training text has no document of two tokens or more; give longer texts")
            rng.shuffle(buffer)
            yield from buffer

    def one_pass(self) -> Iterator[PackedRow]:
        """Yield each row once, in the texts' order."""
        row: PackedRow = []
        room = self.max_length
        opening = opening_tokens(self.tokenizer)[: self.max_length - 1]
        for document in self._documents():
            tokens = _after(opening, document)
            while True:
                piece = opening + list(itertools.islice(tokens, room - len(opening)))
                if len(piece) < max(SHORTEST_PIECE, len(opening) + 1):
                    break
                row.append(piece)
                room -= len(piece)
                if room < max(SHORTEST_PIECE, len(opening) + 1) or not self.packing:
                    yield row
                    row = []
                    room = self.max_length
        if row:
            yield row

    def first_rows(self, tokens: int) -> list[PackedRow]:
        """Return the fewest rows, from the start of the texts, that hold `tokens` tokens; or else all of them."""
        rows = []
        taken = 0
        for row in self.one_pass():
            rows.append(row)
            taken += sum(len(piece) for piece in row)
            if taken >= tokens:
                break
        return rows

    def _documents(self) -> Iterator[Iterator[int]]:
        texts = iter(self.texts)
        while True:
            batch = list(itertools.islice(texts, TEXTS_A_CALL))
            if not batch:
                return
            yield from stream_tokens(self.tokenizer, batch)


def _after(opening: list[int], tokens: Iterator[int]) -> Iterator[int]:
    """Return `tokens` without `opening`, if they start with it."""
    first = list(itertools.islice(tokens, len(opening)))
    return tokens if first == opening else itertools.chain(first, tokens)


@dataclass
class CheckedRows(TokenRows):
    """`TokenRows` with a running checksum, which is noted after the rows of each step."""

    rows_a_step: int = 1

    def __post_init__(self) -> None:
        self.checksums = torch.zeros(STEPS_KEPT, dtype=torch.int64)  # A tensor, which a loader's worker can share.
        self._expected: tuple[int, int] | None = None
        self._refusal = ""

    def __iter__(self) -> Iterator[PackedRow]:
        checksum = 0
        for count, row in enumerate(super().__iter__(), 1):
            checksum = zlib.crc32(json.dumps(row).encode(), checksum)
            step, rows_over = divmod(count, self.rows_a_step)
            if not rows_over:
                self._note(step, checksum)
            yield row

    def checksum_at(self, step: int) -> int:
        """Return the checksum of all rows up to the end of `step`, which must be a recent one."""
        return int(self.checksums[step % STEPS_KEPT])

    def expect(self, step: int, checksum: int | None, refusal: str) -> None:
        """Raise a ValueError with `refusal` on reaching the end of `step` with another checksum. None allows any."""
        self._expected = None if checksum is None else (step, checksum)
        self._refusal = refusal

    def _note(self, step: int, checksum: int) -> None:
        self.checksums[step % STEPS_KEPT] = checksum
        if self._expected is None:
            return
        expected_step, expected_checksum = self._expected
        if step == expected_step and checksum != expected_checksum:
            raise ValueError(self._refusal)


def collate_rows(rows: list[PackedRow]) -> dict[str, Tensor]:
    """Return `input_ids`, `position_ids`, `attention_mask` and `labels`, each (B,T) and padded on the right.

    Positions restart with each document, whose first token is no label.
    """
    tokens = []
    positions = []
    for documents in rows:
        tokens.append(torch.tensor(list(itertools.chain.from_iterable(documents))))
        positions.append(torch.cat([torch.arange(len(document)) for document in documents]))
    input_ids = pad_sequence(tokens, batch_first=True)
    position_ids = pad_sequence(positions, batch_first=True)
    return {
        "input_ids": input_ids,
        "position_ids": position_ids,
        "attention_mask": pad_sequence([torch.ones_like(row) for row in tokens], batch_first=True),
        "labels": input_ids.masked_fill(position_ids == 0, IGNORE),  # Padding has position 0 too.
    }
