"""The text that an adapter is fitted on: prompts, each with the start of an answer.

Shapes: B batch, T tokens, D width.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.models.batching import check_lengths, pad
from acros_common.models.generation import generate_rows
from acros_common.models.tokenizing import encode_texts
from langfir.activations.layers import changing_output, find_blocks
from langfir.vector import SteeringVector
from langfir.vector.chats import as_messages, encode_chat
from langfir.vector.generation import generate
from langfir.vector.hooks import Intervention

ANSWER_TOKENS = 16
# An adapter must also learn to turn back an answer that has slipped, and steered answers seldom do.
UNSTEERED_EVERY = 4


class Transcript(NamedTuple):
    """The token ids of a prompt, and of what the model then wrote."""

    prompt: list[int]
    answer: list[int]


class Batch(NamedTuple):
    """Transcripts side by side, each without its last token, which nothing is predicted from.

    Attributes:
        steps: (B,T), the step of generation that each position would be. It is 0 at a prompt's last token.
        steers_prompt: whether the hooks change the prompt too.
    """

    inputs: dict[str, Tensor]
    steps: Tensor
    steers_prompt: bool

    @property
    def is_real(self) -> Tensor:
        """Which positions are no padding: (B,T)."""
        return self.inputs["attention_mask"].bool()

    @property
    def writes_answer(self) -> Tensor:
        """Which positions predict a token of the answer: (B,T)."""
        return self.is_real & (self.steps >= 0)

    def steered(self, intervention: Intervention, hidden: Tensor) -> Tensor:
        """Return `hidden` (B,T,D) as the hook would have changed it, had the answers been generated."""
        steps = self.steps.to(hidden.device)[..., None]
        if intervention.opening_token is not None:
            opens = (self.inputs["input_ids"] == intervention.opening_token).to(hidden.device)[..., None]
            steps = torch.where((steps == 0) & ~opens, 1, steps)
        changed = intervention.change(hidden)
        for step, change in enumerate(intervention.first_changes):
            changed = torch.where(steps == step, change(hidden), changed)
        return changed if self.steers_prompt else torch.where(steps >= 0, changed, hidden)


def encode_prompts(tokenizer: PreTrainedTokenizerBase, prompts: Sequence[str]) -> list[list[int]]:
    """Return each prompt's token ids: as a user's message if there is a chat template, else as it stands."""
    if not tokenizer.chat_template:
        return encode_texts(tokenizer, prompts)
    return [encode_chat(tokenizer, as_messages(prompt), {}) for prompt in prompts]


def write_transcripts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: SteeringVector,
    prompts: Sequence[list[int]],
    held_out: int,
    positions: str,
    strength: float,
) -> tuple[list[Transcript], list[Transcript]]:
    """Return transcripts to fit on, and those of the last `held_out` prompts, whose answers are all steered."""
    check_lengths(model, prompts, ANSWER_TOKENS)
    turns = itertools.cycle([vector] * (UNSTEERED_EVERY - 1) + [None])
    vectors = [*itertools.islice(turns, len(prompts) - held_out), *[vector] * held_out]
    steered = functools.partial(generate, model, vectors, positions=positions, strength=strength)
    rows = generate_rows(model, tokenizer, prompts, generate=steered, max_new_tokens=ANSWER_TOKENS)
    transcripts = [Transcript(prompt, row.tokens) for prompt, row in zip(prompts, rows, strict=True)]
    return transcripts[:-held_out], transcripts[-held_out:]


def as_batch(transcripts: Sequence[Transcript], positions: str, device: torch.device) -> Batch:
    """Return `transcripts`, padded on the right."""
    inputs = pad([each.prompt + each.answer[:-1] for each in transcripts], device)
    last_of_prompt = torch.tensor([len(each.prompt) - 1 for each in transcripts], device=device)
    steps = torch.arange(inputs["input_ids"].shape[1], device=device) - last_of_prompt[:, None]
    return Batch(inputs, steps, steers_prompt=positions == "all")


@contextmanager
def hooked(model: PreTrainedModel, interventions: Sequence[Intervention], batch: Batch) -> Iterator[None]:
    """Steer one pass over `batch` as generation would have been, token by token."""
    blocks = find_blocks(model)
    with ExitStack() as hooks:
        for each in interventions:
            hooks.enter_context(changing_output(blocks[each.layer], functools.partial(batch.steered, each)))
        yield


def answer_log_probabilities(model: PreTrainedModel, batch: Batch) -> Tensor:
    """Return the next token's log-probabilities at the positions that write an answer: (positions, vocabulary)."""
    first = int(batch.writes_answer.any(0).nonzero()[0])
    kept = batch.steps.shape[1] - first
    logits = model(**batch.inputs, use_cache=False, logits_to_keep=kept).logits[:, -kept:]
    return logits[batch.writes_answer[:, first:].to(logits.device)].float().log_softmax(-1)
