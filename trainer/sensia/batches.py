"""From sentence pairs to what the model reads: an endless shuffled stream, padded batches, and then shared rows.

Short sentences lie end to end in fewer, fuller rows, since padding would cost 40% more.

Shapes: P pairs, B texts (sources, targets, and then passages), T tokens.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

from acros.trainer.next_token import IGNORE
from acros.trainer.sensia.running_text import draw_passage
from acros_common.data.pairs import Pair
from acros_common.models.batching import context_length, pad
from acros_common.models.tokenizing import encode_texts
from modeling_acros import AcrosForCausalLM

#: The token ids of a source sentence, those of its translation, and perhaps those of a passage of running text.
TokenizedPair = list[list[int]]

PAIRS_A_PASSAGE = 4
SHARED_ROW = 96  # tokens; attention costs more in longer rows


@dataclass
class PairStream(IterableDataset):
    """Each pass is shuffled anew, and the stream never ends, so every process always has a full batch.

    With a `text_length`, every fourth pair brings that many tokens of running text, from `sentences`.
    """

    pairs: Sequence[Pair]
    tokenizer: PreTrainedTokenizerBase
    seed: int = 0
    sentences: Sequence[str] = ()
    text_length: int = 0

    def __iter__(self) -> Iterator[TokenizedPair]:
        rng = random.Random(self.seed)
        pairs = list(self.pairs)
        numbers = itertools.count()
        while True:
            rng.shuffle(pairs)
            for pair in pairs:
                texts = encode_texts(self.tokenizer, pair)
                if self.text_length and next(numbers) % PAIRS_A_PASSAGE == 0:
                    texts.append(draw_passage(self.sentences, self.tokenizer, self.text_length, rng))
                yield texts


def collate_pairs(pairs: list[TokenizedPair]) -> dict[str, Tensor]:
    """Return `input_ids`, `attention_mask` and `labels`, each (B,T), and `keys` (P,2), the sentences' hashes.

    The sources come first, then the targets, and then any passages. The sources have no labels.
    """
    sources, targets, *_ = zip(*pairs, strict=False)
    passages = [passage for pair in pairs for passage in pair[2:]]
    batch = pad([*sources, *targets, *passages], torch.device("cpu"))
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORE)
    labels[:, 0] = IGNORE  # Nothing predicts a first token, so the Trainer must not count it.
    labels[: len(sources)] = IGNORE
    # A tuple of integers has the same hash in every process, unlike a string.
    keys = [[hash(tuple(source)), hash(tuple(target))] for source, target, *_ in pairs]
    return {**batch, "labels": labels, "keys": torch.tensor(keys)}


def share_a_sentence(keys: Tensor) -> Tensor:
    """Return which pairs have the same source or the same target, (P,P), from their `keys` (P,2)."""
    return (keys[:, None] == keys).any(-1)


class SharedRows(NamedTuple):
    """A batch as the model reads it, and the way back to its sentences."""

    inputs: dict[str, Tensor]
    places: Tensor  # (B,T): each token's index in the flattened rows


class _Slot(NamedTuple):
    row: int
    column: int


def share_rows(model: AcrosForCausalLM, ids: Tensor, mask: Tensor) -> SharedRows:
    """Return right-padded sentences (B,T) in shared rows; or as they are, where `model` could not keep them apart."""
    lengths = mask.sum(1).tolist()
    row_count = max(1, sum(lengths) // max(SHARED_ROW, *lengths))
    slots, width = _assign_slots(lengths, row_count)

    limit = context_length(model) or width
    if width > limit or not model.can_pack(width):
        places = torch.arange(ids.numel(), device=ids.device).view_as(ids)
        return SharedRows({"input_ids": ids, "attention_mask": mask}, places)

    positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    starts = ids.new_tensor([slot.row * width + slot.column for slot in slots])
    places = (starts[:, None] + positions) * mask
    real = mask.bool()

    def lay_out(values: Tensor) -> Tensor:
        flat = ids.new_zeros(row_count * width)
        flat[places[real]] = values[real]
        return flat.view(row_count, width)

    inputs = {"input_ids": lay_out(ids), "attention_mask": lay_out(mask), "position_ids": lay_out(positions)}
    return SharedRows(inputs, places)


def _assign_slots(lengths: list[int], row_count: int) -> tuple[list[_Slot], int]:
    """Put each sentence, longest first, into the emptiest row. Return where each starts, and the widest row's width."""
    filled = [0] * row_count
    slots = {}
    sentences = range(len(lengths))
    for sentence in sorted(sentences, key=lambda index: -lengths[index]):
        row = filled.index(min(filled))
        slots[sentence] = _Slot(row, filled[row])
        filled[row] += lengths[sentence]
    return [slots[sentence] for sentence in sentences], max(filled)
