"""What a chat model's states do when it is told to answer in a language. A clamp pushes the first tokens that way.

A mean difference between languages knows nothing of the question, and pulls every answer towards "Die" or "El". The
model's own response to an instruction leaves it free to choose the first word that its answer needs.

Shapes: D width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.languages import variety_name
from langfir.activations.residuals import read_positions
from langfir.vector.chats import as_messages, encode_chat

# For an answer's first token and its second: the share of the depth at which the push ends.
PUSH_DEPTHS = (0.86, 0.75)


def system_prompt(language: str) -> str:
    """Return the system prompt that asks for a language, such as "Always answer in German." for `de`."""
    return f"Always answer in {variety_name(language)}."


def instruction_effects(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    language: str,
    exchanges: Sequence[tuple[str, str]],
    layers: Sequence[int],
) -> dict[int, Tensor]:
    """Return each layer's mean state when asked for `language`, less that when asked for English: (2,D).

    The rows are the positions that write an answer's first and second tokens.

    Args:
        exchanges: English questions, each with a sentence of the language. Only its first token is read.
    """
    told = [_begun_answer(tokenizer, system_prompt(language), *exchange) for exchange in exchanges]
    controls = [_begun_answer(tokenizer, system_prompt("en"), *exchange) for exchange in exchanges]
    sequences = told + controls
    last_two = [[position >= len(ids) - 2 for position in range(len(ids))] for ids in sequences]
    found = read_positions(model, sequences, last_two, layers)

    is_told = (found.owners < len(told))[::2]
    effects = {}
    for layer, states in found.states.items():
        pairs = states.unflatten(0, (-1, 2))
        effects[layer] = pairs[is_told].mean(0) - pairs[~is_told].mean(0)
    return effects


def as_pushes(effects: dict[int, Tensor], depth: int) -> Tensor:
    """Return what to add at each layer, (2,layers,D), so that the pushes so far add up to that layer's effect."""
    totals = torch.stack(list(effects.values()), dim=1)
    pushes = totals.diff(dim=1, prepend=torch.zeros_like(totals[:, :1]))
    is_pushed = torch.tensor([[layer < int(share * depth) for layer in effects] for share in PUSH_DEPTHS])
    return pushes * is_pushed[..., None]


def _begun_answer(tokenizer: PreTrainedTokenizerBase, instruction: str, question: str, answer: str) -> list[int]:
    try:
        prompt = encode_chat(tokenizer, as_messages(question, system=instruction), {})
    except ValueError:  # Some templates have no system role.
        prompt = encode_chat(tokenizer, as_messages(f"{instruction} {question}"), {})
    return prompt + tokenizer.encode(answer, add_special_tokens=False, verbose=False)[:1]
