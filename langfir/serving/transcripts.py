"""The text that an adapter is fitted on, and how closely the adapter follows the hooks on such text.

Shapes: B batch, T tokens, D width.
"""

import functools
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.hooks import changing_outputs
from acros_common.json_types import JsonObject
from acros_common.models.batching import check_lengths, pad
from acros_common.models.generation import generate_rows
from acros_common.models.tokenizing import encode_texts
from acros_common.passes import Pass
from langfir.activations.layers import find_blocks
from langfir.clamp.conversations import answer_prompt
from langfir.serving.lora import Factors, adapted
from langfir.vector import SteeringVector
from langfir.vector.chats import as_messages
from langfir.vector.generation import generate
from langfir.vector.steering import Steering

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
    """

    inputs: dict[str, Tensor]
    steps: Tensor

    @property
    def is_real(self) -> Tensor:
        """Which positions are no padding: (B,T)."""
        return self.inputs["attention_mask"].bool()

    @property
    def writes_answer(self) -> Tensor:
        """Which positions predict a token of the answer: (B,T)."""
        return self.is_real & (self.steps >= 0)

    def steered(self, steering: Steering, layer: int, hidden: Tensor) -> Tensor:
        """Return the output (B,T,D) of `layer` as `steering` would have changed it, had the answers been generated."""
        ids = self.inputs["input_ids"].cpu()
        return steering.steer(layer, hidden, Pass(ids, torch.arange(ids.shape[1]).expand_as(ids), self.steps.cpu()))


def encode_prompts(
    tokenizer: PreTrainedTokenizerBase, prompts: Sequence[str], template_kwargs: JsonObject
) -> list[list[int]]:
    """Return each prompt's token ids: as a user's message if there is a chat template, else as it stands."""
    if not tokenizer.chat_template:
        return encode_texts(tokenizer, prompts)
    return [answer_prompt(tokenizer, as_messages(prompt), template_kwargs) for prompt in prompts]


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
    steered = functools.partial(generate, model, vectors, positions=positions, strength=strength, guard=False)
    rows = generate_rows(model, tokenizer, prompts, generate=steered, max_new_tokens=ANSWER_TOKENS)
    transcripts = [Transcript(prompt, row.tokens) for prompt, row in zip(prompts, rows, strict=True)]
    return transcripts[:-held_out], transcripts[-held_out:]


def as_batch(transcripts: Sequence[Transcript], device: torch.device) -> Batch:
    """Return `transcripts`, padded on the right."""
    inputs = pad([each.prompt + each.answer[:-1] for each in transcripts], device)
    last_of_prompt = torch.tensor([len(each.prompt) - 1 for each in transcripts], device=device)
    steps = torch.arange(inputs["input_ids"].shape[1], device=device) - last_of_prompt[:, None]
    return Batch(inputs, steps)


def hooked(model: PreTrainedModel, steering: Steering, batch: Batch) -> AbstractContextManager[None]:
    """Steer one pass over `batch` as generation would have been, token by token."""
    blocks = find_blocks(model)
    changes = {blocks[layer]: functools.partial(batch.steered, steering, layer) for layer in steering.changes}
    return changing_outputs(model, changes)


def answer_log_probabilities(model: PreTrainedModel, batch: Batch) -> Tensor:
    """Return the next token's log-probabilities at the positions that write an answer: (positions, vocabulary)."""
    first = int(batch.writes_answer.any(0).nonzero()[0])
    kept = batch.steps.shape[1] - first
    logits = model(**batch.inputs, use_cache=False, logits_to_keep=kept).logits[:, -kept:]
    return logits[batch.writes_answer[:, first:].to(logits.device)].float().log_softmax(-1)


POOR_FIT = 0.5


@dataclass(frozen=True)
class Fidelity:
    """An adapter beside the hooks, on held-out prompts and the hooks' own answers. The control has no adapter.

    Attributes:
        prompts, tokens: how many were held out, and how many tokens their answers have.
        kl, control_kl: the mean KL divergence of the next token from the hooked model's, in nats.
        agreement, control_agreement: the share of tokens at which the likeliest one is the hooked model's.
    """

    prompts: int
    tokens: int
    kl: float
    control_kl: float
    agreement: float
    control_agreement: float

    @property
    def explained(self) -> float:
        """The share of the hooks' effect that the adapter has: 1 is all of it, and 0 is no better than no adapter."""
        return 1 - self.kl / self.control_kl if self.control_kl > 0 else 1.0

    @property
    def is_poor(self) -> bool:
        """Whether the adapter has less than half of the hooks' effect."""
        return not self.explained >= POOR_FIT

    def __str__(self) -> str:
        return (
            f"the adapter has {self.explained:.0%} of the vector's effect on {self.tokens} held-out tokens: "
            f"KL {self.kl:.3g} against {self.control_kl:.3g} without it; the same next token "
            f"{self.agreement:.0%} of the time, against {self.control_agreement:.0%}"
        )


@torch.no_grad()
def measure(model: PreTrainedModel, adapter: Sequence[Factors], steering: Steering, batch: Batch) -> Fidelity:
    """Return how closely the model under `adapter` follows the model under `steering`, on `batch`."""
    control = answer_log_probabilities(model, batch)
    with hooked(model, steering, batch):
        wanted = answer_log_probabilities(model, batch)
    with adapted(model, adapter):
        reached = answer_log_probabilities(model, batch)
    return Fidelity(
        prompts=len(batch.steps),
        tokens=len(wanted),
        kl=divergence(wanted, reached).item(),
        control_kl=divergence(wanted, control).item(),
        agreement=_agreement(wanted, reached),
        control_agreement=_agreement(wanted, control),
    )


def divergence(wanted: Tensor, reached: Tensor) -> Tensor:
    """Return the mean of KL(wanted || reached), from log-probabilities (positions, vocabulary)."""
    return torch.nn.functional.kl_div(reached, wanted, reduction="batchmean", log_target=True)


def _agreement(wanted: Tensor, reached: Tensor) -> float:
    return (wanted.argmax(-1) == reached.argmax(-1)).float().mean().item()
