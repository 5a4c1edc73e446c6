"""Lay short sentences end to end in fewer, fuller rows. Padding would cost 40% more.

Shapes: B sentences, T tokens.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from acros_common.models.batching import context_length
from modeling_acros import AcrosForCausalLM

SHARED_ROW = 96  # tokens; attention costs more in longer rows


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
