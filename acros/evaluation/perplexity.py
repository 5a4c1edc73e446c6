"""Perplexity of sentences scored one by one, weighted by their tokens, as on FLORES."""

import math
from collections.abc import Sequence
from typing import Any

from acros.senses.checks import backbone_of
from acros.senses.states import read_states
from acros_common.models.losses import sentence_losses
from acros_common.results import Result
from backbone_acros import Head


def evaluate(model: Any, tokenizer: Any, texts: Sequence[str], progress: bool = True) -> Result:
    """For an ACROS model, beside its backbone's. A text's first token is given, not predicted."""
    encoded = tokenizer(list(texts), verbose=False)["input_ids"]
    rows: list[dict[str, Any]] = [
        {"id": index, "tokens": len(ids) - 1, "scores": {}} for index, ids in enumerate(encoded) if len(ids) > 1
    ]
    if not rows:
        raise ValueError("no text has two tokens or more; give sentences")
    head, sequences = Head(backbone_of(model)), [encoded[row["id"]] for row in rows]
    for batch in read_states(model, sequences, "Perplexity" if progress else None):
        for system, states in batch.states.items():
            losses = sentence_losses(head, states, batch.token_ids, batch.mask)
            for index, part in zip(batch.indices, losses, strict=True):
                rows[index]["scores"][system] = part.sum().item()
    tokens = sum(row["tokens"] for row in rows)
    metrics = {
        system: {"perplexity": math.exp(sum(row["scores"][system] for row in rows) / tokens), "tokens": tokens}
        for system in rows[0]["scores"]
    }
    return Result("perplexity", metrics, rows)
