"""The SVD bottleneck (appendix B): how many directions the backbone's last states use."""

from collections.abc import Iterable
from typing import Any

import torch

from acros.senses.checks import backbone_of
from acros.senses.states import read_states
from acros_common.models.batching import context_length
from acros_common.results import Result

RANKS, SHARES = (8, 32, 64), (0.95, 0.99)
LONGEST_TEXT = 1024


def evaluate(model: Any, tokenizer: Any, texts: Iterable[str], tokens: int = 10_000, progress: bool = True) -> Result:
    """On the first `tokens` tokens. There is a row for each rank, with the share of variance up to it."""
    sequences, count = [], 0
    for text in texts:
        room = min(LONGEST_TEXT, context_length(model) or LONGEST_TEXT, tokens - count)
        sequences.append(tokenizer(text, verbose=False)["input_ids"][:room])
        if (count := count + len(sequences[-1])) >= tokens:
            break
    if count < 2:
        raise ValueError("the text has fewer than two tokens; give about 10,000")
    batches = read_states(backbone_of(model), sequences, "States" if progress else None)
    states = torch.cat([batch.states["model"][batch.mask.bool()].cpu().double() for batch in batches])
    variances = torch.linalg.svdvals(states - states.mean(0)).square()
    kept = (variances.cumsum(0) / variances.sum()).tolist()
    figures = {
        **{f"variance_at_{rank}": kept[min(rank, len(kept)) - 1] for rank in RANKS},
        **{f"rank_for_{share:.0%}": 1 + sum(value < share for value in kept) for share in SHARES},
        "width": states.shape[1],
        "tokens": count,
    }
    rows = [{"id": rank, "scores": {"variance": value}} for rank, value in enumerate(kept, 1)]
    return Result("bottleneck", {"backbone": figures}, rows)
