"""Perplexity of sentences scored one by one, weighted by their tokens, as on FLORES."""

import math
from collections.abc import Sequence

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of
from acros.senses.last_states import read_states
from acros_common.json_types import JsonObject
from acros_common.models.losses import sentence_losses
from acros_common.models.tokenizing import encode_texts
from acros_common.results import Result
from backbone_acros import Head


def evaluate(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], progress: bool = True
) -> Result:
    """Return the perplexity of `model` on `texts` and, for an ACROS model, that of its backbone.

    A text's first token is given, not predicted, so a text of one token is left out.

    Example:
        >>> result = evaluate(model, tokenizer, ["She sat on the bank of the river."])
        >>> result.metrics["model"]["perplexity"], result.metrics["backbone"]["perplexity"]
    """
    encoded = encode_texts(tokenizer, texts)
    sequences = {index: token_ids for index, token_ids in enumerate(encoded) if len(token_ids) > 1}
    if not sequences:
        raise ValueError("no text has two tokens or more; give sentences")
    rows: list[JsonObject] = [
        {"id": index, "tokens": len(token_ids) - 1, "scores": {}} for index, token_ids in sequences.items()
    ]

    head = Head(backbone_of(model))
    for batch in read_states(model, list(sequences.values()), "Perplexity" if progress else None):
        for system, states in batch.states.items():
            losses = sentence_losses(head, states, batch.token_ids, batch.mask)
            for index, per_token in zip(batch.indices, losses, strict=True):
                rows[index]["scores"][system] = per_token.sum().item()

    tokens = sum(row["tokens"] for row in rows)
    metrics = {}
    for system in rows[0]["scores"]:
        total_loss = sum(row["scores"][system] for row in rows)
        metrics[system] = {"perplexity": math.exp(total_loss / tokens), "tokens": tokens}
    return Result("perplexity", metrics, rows)
