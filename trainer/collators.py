"""Rows to padded batches."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from acros.trainer.rows import Row

IGNORE = -100


def collate_rows(rows: list[Row]) -> dict[str, Tensor]:
    """Four of (B,T). Positions restart with each document, whose first token is no label."""
    ids = [torch.tensor([token for document in row for token in document]) for row in rows]
    positions = [torch.cat([torch.arange(len(document)) for document in row]) for row in rows]
    input_ids, position_ids = pad_sequence(ids, batch_first=True), pad_sequence(positions, batch_first=True)
    return {
        "input_ids": input_ids,
        "position_ids": position_ids,
        "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], batch_first=True),
        "labels": input_ids.masked_fill(position_ids == 0, IGNORE),
    }


def collate_pairs(pairs: list[list[list[int]]]) -> dict[str, Tensor]:
    """Three of (2P,T), sources then targets, with labels for the targets alone; and `keys` (P,2), their hashes."""
    batch = collate_rows([[sentence] for side in zip(*pairs, strict=True) for sentence in side])
    batch["labels"][: len(pairs)] = IGNORE
    del batch["position_ids"]
    # A tuple of integers has the same hash in every process, unlike a string.
    return {**batch, "keys": torch.tensor([[hash(tuple(sentence)) for sentence in pair] for pair in pairs])}
