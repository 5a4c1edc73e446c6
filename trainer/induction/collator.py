"""Pad rows of packed documents into a batch."""

import itertools

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from acros.trainer.induction.packing import PackedRow
from acros.trainer.next_token import IGNORE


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
