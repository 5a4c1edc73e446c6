"""Rows to padded batches."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from acros.trainer.induction.packing import Row
from acros_common.models.batching import context_length

IGNORE = -100
SHARED_ROW = 96  # tokens; attention costs more in longer rows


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


def share_rows(model: Any, ids: Tensor, mask: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Right-padded sentences (B,T) as fewer, fuller rows, where the model can keep them apart.

    Returns the model's inputs, and each token's place (B,T) in the flattened rows. Padding would cost 40% more.
    """
    lengths = mask.sum(1).tolist()
    filled, starts = [0] * max(1, sum(lengths) // max(SHARED_ROW, *lengths)), {}
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = filled.index(min(filled))
        starts[index] = row, filled[row]
        filled[row] += lengths[index]
    width, positions = max(filled), torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    if width > (context_length(model) or width) or not model.can_pack(width):
        return {"input_ids": ids, "attention_mask": mask}, torch.arange(ids.numel(), device=ids.device).view_as(ids)
    firsts = ids.new_tensor([[starts[index][0] * width + starts[index][1]] for index in range(len(lengths))])
    places, real = (firsts + positions) * mask, mask.bool()
    rows = {
        name: ids.new_zeros(len(filled) * width).index_put_((places[real],), values[real]).view(-1, width)
        for name, values in (("input_ids", ids), ("attention_mask", mask), ("position_ids", positions))
    }
    return rows, places
