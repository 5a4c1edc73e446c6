"""What a chat model's states do when it is told to answer in a language. A clamp pushes the first tokens that way.

A mean difference between languages knows nothing of the question, and pulls every answer towards "Die" or "El". The
model's own response to an instruction leaves it free to choose the first word that its answer needs.

Shapes: L layers, D width.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.hooks import changing_outputs
from acros_common.languages import variety_name
from acros_common.models.batching import pad
from langfir.activations.layers import find_block, find_blocks
from langfir.activations.residuals import evaluating, read_positions
from langfir.vector.chats import as_messages, encode_chat

# For an answer's first token and its second: the share of the depth at which the push ends.
PUSH_DEPTHS = (0.86, 0.75)


class Instruction(NamedTuple):
    """What being asked for a language does to a model, on average."""

    effect: Tensor  # (D,): the change at the last layer, where an answer's first token is written
    pushes: Tensor  # (2,L,D): what to add at the first token and the second, to bring the same about


def system_prompt(language: str) -> str:
    """Return the system prompt that asks for a language, such as "Always answer in German." for `de`."""
    return f"Always answer in {variety_name(language)}."


def measure_instruction(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    language: str,
    exchanges: Sequence[tuple[str, str]],
    layers: Sequence[int],
) -> Instruction:
    """Compare the model's states when it is asked for `language` with those when it is asked for English.

    Args:
        exchanges: English questions, each with a sentence of the language. Only its first token is read.
    """
    told = [_begun_answer(tokenizer, system_prompt(language), *exchange) for exchange in exchanges]
    controls = [_begun_answer(tokenizer, system_prompt("en"), *exchange) for exchange in exchanges]
    aims = _mean_last_two(model, told, layers)
    last = layers[-1]
    effects = aims[last] - _mean_last_two(model, controls, [last])[last]

    depth = len(find_blocks(model))
    is_pushed = torch.tensor([[layer < int(share * depth) for layer in layers] for share in PUSH_DEPTHS])
    return Instruction(effects[0], _pushes_to(aims, model, controls) * is_pushed[..., None])


def _mean_last_two(
    model: PreTrainedModel, sequences: Sequence[Sequence[int]], layers: Sequence[int]
) -> dict[int, Tensor]:
    last_two = [[position >= len(ids) - 2 for position in range(len(ids))] for ids in sequences]
    found = read_positions(model, sequences, last_two, layers)
    return {layer: states.unflatten(0, (-1, 2)).mean(0) for layer, states in found.states.items()}


@torch.no_grad()
def _pushes_to(aims: Mapping[int, Tensor], model: PreTrainedModel, sequences: Sequence[Sequence[int]]) -> Tensor:
    """Return what each layer must add to the last two states of `sequences`, for their mean to be its aim: (2,L,D).

    A layer carries on what was added below it, so each push is measured with the earlier ones in place.
    """
    rows = torch.arange(len(sequences))[:, None]
    last_two = torch.tensor([[len(ids) - 2, len(ids) - 1] for ids in sequences])
    pushes = []

    def push(aim: Tensor, hidden: Tensor) -> Tensor:
        missing = aim - hidden[rows, last_two].float().mean(0).cpu()
        pushes.append(missing)
        hidden[rows, last_two] += missing.to(hidden)
        return hidden

    pushers = {find_block(model, layer): functools.partial(push, aim) for layer, aim in aims.items()}
    with evaluating(model), changing_outputs(model, pushers):
        model(**pad(sequences, model.device), use_cache=False)
    return torch.stack(pushes, dim=1)


def _begun_answer(tokenizer: PreTrainedTokenizerBase, instruction: str, question: str, answer: str) -> list[int]:
    try:
        prompt = encode_chat(tokenizer, as_messages(question, system=instruction), {})
    except ValueError:  # Some templates have no system role.
        prompt = encode_chat(tokenizer, as_messages(f"{instruction} {question}"), {})
    return prompt + tokenizer.encode(answer, add_special_tokens=False, verbose=False)[:1]
