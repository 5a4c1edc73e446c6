"""Batches of token sequences, and checks that a model can read them and predict from them.

Shapes: B batch, T tokens.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

TOKENS_A_BATCH = 1024


def pad(sequences: Sequence[Sequence[int]], device: torch.device | str, side: str = "right") -> dict[str, Tensor]:
    """Return `input_ids` and `attention_mask`, each (B,T). It needs no pad token, which many tokenizers lack."""
    token_ids = [torch.tensor(sequence, dtype=torch.long) for sequence in sequences]
    masks = [torch.ones_like(row) for row in token_ids]
    return {
        "input_ids": pad_sequence(token_ids, batch_first=True, padding_side=side).to(device),
        "attention_mask": pad_sequence(masks, batch_first=True, padding_side=side).to(device),
    }


def similar_lengths(sequences: Sequence[Sequence[int]], tokens: int = TOKENS_A_BATCH) -> Iterator[list[int]]:
    """Yield the indices of `sequences`, longest first, in batches of about `tokens` with their padding."""
    order = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
    start = 0
    while start < len(order):
        longest = max(1, len(sequences[order[start]]))
        size = max(1, tokens // longest)
        yield order[start : start + size]
        start += size


def context_length(model: PreTrainedModel) -> int | None:
    """Return the most tokens that `model` reads, or None if its config sets no limit."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def embedded_tokens(model: PreTrainedModel) -> int:
    """Return how many token ids `model` can read. A tokenizer may have more, such as a pad token added later."""
    return len(model.get_input_embeddings().weight)


def check_tokens(model: PreTrainedModel, sequences: Sequence[Sequence[int]]) -> None:
    """Raise a ValueError if one of `sequences` has a token that `model` has no embedding for."""
    highest = max((max(sequence, default=0) for sequence in sequences), default=0)
    if highest >= embedded_tokens(model):
        raise ValueError(
            f"a text has the token {highest:,}, and this model has only {embedded_tokens(model):,} embeddings; "
            "use the model's own tokenizer, or resize its embeddings"
        )


def check_lengths(model: PreTrainedModel, sequences: Sequence[Sequence[int]], new_tokens: int = 0) -> None:
    """Raise a ValueError if one of `sequences`, with `new_tokens` more, is too long for `model`, or unreadable."""
    check_tokens(model, sequences)
    longest = max(map(len, sequences), default=0) + new_tokens
    limit = context_length(model)
    if limit and longest > limit:
        raise ValueError(f"a text needs {longest:,} tokens, and this model reads at most {limit:,}; shorten it")


def check_finite(states: Tensor) -> None:
    """Raise a ValueError if a model's `states` have overflowed, as they can in float16."""
    if not states.isfinite().all():
        raise ValueError("the model's states are NaN or infinite, as in a float16 overflow; use bfloat16 or float32")


def require_head(model: PreTrainedModel) -> None:
    """Raise a ValueError if `model` gives no next-token logits, as one that `AutoModel` has loaded does not."""
    if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
        raise ValueError(f"{type(model).__name__} has no language-model head; load it with AutoModelForCausalLM")
