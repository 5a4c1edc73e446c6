"""Pad sentence pairs into a batch.

Shapes: P pairs, T tokens.
"""

import torch
from torch import Tensor

from acros.trainer.next_token import IGNORE
from acros.trainer.sensia.pair_stream import TokenizedPair
from acros_common.models.batching import pad


def collate_pairs(pairs: list[TokenizedPair]) -> dict[str, Tensor]:
    """Return `input_ids`, `attention_mask` and `labels`, each (2P,T), and `keys` (P,2), the sentences' hashes.

    The sources come first, and then the targets. Only the targets have labels.
    """
    sources, targets = zip(*pairs, strict=True)
    batch = pad([*sources, *targets], torch.device("cpu"))
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORE)
    labels[:, 0] = IGNORE  # Nothing predicts a first token, so the Trainer must not count it.
    labels[: len(sources)] = IGNORE
    # A tuple of integers has the same hash in every process, unlike a string.
    keys = [[hash(tuple(source)), hash(tuple(target))] for source, target in pairs]
    return {**batch, "labels": labels, "keys": torch.tensor(keys)}


def share_a_sentence(keys: Tensor) -> Tensor:
    """Return which pairs have the same source or the same target, (P,P), from their `keys` (P,2)."""
    return (keys[:, None] == keys).any(-1)
