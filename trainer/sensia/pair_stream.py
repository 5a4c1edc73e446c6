"""Sentence pairs as an endless shuffled stream of token ids."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

from acros_common.data.pairs import Pair
from acros_common.models.tokenizing import encode_texts

#: The token ids of a source sentence, and those of its translation.
TokenizedPair = list[list[int]]


@dataclass
class PairStream(IterableDataset):
    """Each pass is shuffled anew, and the stream never ends, so every process always has a full batch."""

    pairs: Sequence[Pair]
    tokenizer: PreTrainedTokenizerBase
    seed: int = 0

    def __iter__(self) -> Iterator[TokenizedPair]:
        rng = random.Random(self.seed)
        pairs = list(self.pairs)
        while True:
            rng.shuffle(pairs)
            for pair in pairs:
                yield encode_texts(self.tokenizer, pair)
