"""Batches of token sequences, for reading and for generating."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def pad(sequences: Sequence[Sequence[int]], device: Any, side: str = "right") -> dict[str, Tensor]:
    """`input_ids` and `attention_mask`, (B,T). It needs no pad token, which many tokenizers lack."""
    rows = [torch.tensor(sequence, dtype=torch.long) for sequence in sequences]
    columns = {"input_ids": rows, "attention_mask": [torch.ones_like(row) for row in rows]}
    return {name: pad_sequence(rows, True, padding_side=side).to(device) for name, rows in columns.items()}


def similar_lengths(sequences: Sequence[Sequence[int]], tokens: int = 1024) -> Iterator[list[int]]:
    """The indices of `sequences` in batches of about `tokens` with their padding, longest first."""
    order = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
    start = 0
    while start < len(order):
        size = max(1, tokens // max(1, len(sequences[order[start]])))
        yield order[start : start + size]
        start += size


def context_length(model: Any) -> int | None:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def check_lengths(model: Any, sequences: Sequence[Sequence[int]], new_tokens: int = 0) -> None:
    longest, limit = max(map(len, sequences), default=0) + new_tokens, context_length(model)
    if limit and longest > limit:
        raise ValueError(f"a text needs {longest:,} tokens, and this model reads at most {limit:,}; shorten it")
