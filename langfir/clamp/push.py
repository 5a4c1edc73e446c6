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
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_rows
from acros_common.hooks import changing_outputs
from acros_common.json_types import JsonObject
from acros_common.languages import variety_name
from acros_common.models.batching import pad
from acros_common.samples import sample_path
from langfir.activations.layers import find_block, find_blocks
from langfir.activations.residuals import evaluating, read_positions
from langfir.clamp.conversations import answer_prompt
from langfir.vector.chats import as_messages

# For an answer's first token and its second: the share of the depth at which the push ends.
PUSH_DEPTHS = (0.86, 0.75)


class Start(NamedTuple):
    """What being asked for a language does to the start of a model's answers, on average."""

    obedience: float  # how far it takes the last layer's opening state, from English at 0 to the language at 1
    pushes: Tensor  # (2,L,D): what to add at the first token and the second, to bring the same about


def english_chats() -> list[Sequence[str]]:
    """Return some model-written questions, each with its answer."""
    return [row.values for row in read_rows(sample_path("chats.jsonl"), [("question",), ("answer",)])]


def system_prompt(language: str) -> str:
    """Return the system prompt that asks for a language, such as "Always answer in German." for `de`."""
    return f"Always answer in {variety_name(language)}."


def measure_starts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Mapping[str, Sequence[str]],
    ways: Mapping[str, Tensor],
    layers: Sequence[int],
    template_kwargs: JsonObject,
    progress: bool = False,
) -> list[Start]:
    """Compare the model's states when it is asked for each language with those when it is asked for English.

    Args:
        sentences: as many of each language. The first token of each begins the answer to an English question.
        ways: for each, (D,), from the mean opening state of English to its own, at the last layer.
    """

    def begun(asked_for: str, answers: Sequence[str]) -> list[list[int]]:
        exchanges = zip((question for question, _ in english_chats()), answers, strict=False)
        return [_begun_answer(tokenizer, system_prompt(asked_for), *each, template_kwargs) for each in exchanges]

    depth, last = len(find_blocks(model)), layers[-1]
    is_pushed = torch.tensor([[layer < int(share * depth) for layer in layers] for share in PUSH_DEPTHS])
    english_opening = _mean_last_two(model, begun("en", next(iter(sentences.values()))), [last])[last][0]
    starts = []
    for language, answers in tqdm(sentences.items(), "measuring openings", disable=not progress, leave=False):
        aims = _mean_last_two(model, begun(language, answers), layers)
        way = ways[language]
        obedience = ((aims[last][0] - english_opening) * way).sum() / way.square().sum().clamp(min=1e-12)
        starts.append(Start(float(obedience), _pushes_to(aims, model, begun("en", answers)) * is_pushed[..., None]))
    return starts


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
    # Counted from the batch's end, since layers that share a cache (Gemma 4's) run only where logits are kept.
    last_two = torch.tensor([[len(ids) - 2, len(ids) - 1] for ids in sequences]) - max(map(len, sequences))
    pushes = []

    def push(aim: Tensor, hidden: Tensor) -> Tensor:
        missing = aim - hidden[rows, last_two].float().mean(0).cpu()
        pushes.append(missing)
        hidden[rows, last_two] += missing.to(hidden)
        return hidden

    pushers = {find_block(model, layer): functools.partial(push, aim) for layer, aim in aims.items()}
    with evaluating(model), changing_outputs(model, pushers):
        model(**pad(sequences, model.device), use_cache=False, logits_to_keep=-int(last_two.min()))
    return torch.stack(pushes, dim=1)


def _begun_answer(
    tokenizer: PreTrainedTokenizerBase, instruction: str, question: str, answer: str, template_kwargs: JsonObject
) -> list[int]:
    prompt = answer_prompt(tokenizer, as_messages(question, system=instruction), template_kwargs)
    return prompt + tokenizer.encode(answer, add_special_tokens=False, verbose=False)[:1]
