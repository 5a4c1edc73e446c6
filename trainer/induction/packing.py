"""Turn a stream of texts into rows of tokens, in memory that does not grow with the corpus."""

import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

Row = list[list[int]]  # The documents, or pieces of them, that share one row of a batch.

SHUFFLE_BUFFER = 1024
TEXTS_A_CALL = 32


@dataclass
class TokenRows(IterableDataset):
    """Rows of at most `max_length` tokens. Iterating never ends: each pass over the texts is shuffled anew."""

    texts: Iterable[str]
    tokenizer: PreTrainedTokenizerBase
    max_length: int
    packing: bool
    seed: int = 0

    def one_pass(self) -> Iterator[Row]:
        """The rows in the texts' order."""
        row: Row = []
        room = self.max_length
        for ids in self._documents():
            start = 0
            while len(ids) - start > 1:  # A lone token has nothing to predict.
                row.append(ids[start : start + room])
                start, room = start + len(row[-1]), room - len(row[-1])
                if room < 2 or not self.packing:
                    yield row
                    row, room = [], self.max_length
        if row:
            yield row

    def _documents(self) -> Iterator[list[int]]:
        texts = iter(self.texts)
        while batch := list(itertools.islice(texts, TEXTS_A_CALL)):
            yield from self.tokenizer(batch, verbose=False)["input_ids"]

    def __iter__(self) -> Iterator[Row]:
        order = random.Random(self.seed)
        while True:
            buffer: list[Row] = []
            for row in self.one_pass():
                buffer.append(row)
                if len(buffer) > SHUFFLE_BUFFER:
                    yield buffer.pop(order.randrange(len(buffer)))
            if not buffer:
                raise ValueError("the training text has no document of two tokens or more; give longer texts")
            order.shuffle(buffer)
            yield from buffer
