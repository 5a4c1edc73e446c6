"""LAMA: the rank of a fact's one-token answer after its prompt."""

import os
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of
from acros.senses.last_states import read_states
from acros.senses.words import word_tokens
from acros_common.data import read_rows
from acros_common.json_types import JsonObject
from acros_common.models.tokenizing import encode_texts
from acros_common.results import Result
from backbone_acros import Head

Fact = tuple[str, str]  # A prompt and its answer.
FIGURES = ("at_1", "at_5", "mrr")


def read_facts(path: str | os.PathLike[str], **options: Any) -> list[Fact]:
    """Return (prompt, answer) pairs, from a JSON list or any table with those columns.

    `options` are a table's `encoding` and `delimiter`.
    """
    facts = []
    for line, (prompt, answer) in read_rows(path, [("prompt",), ("answer",)], **options):
        if not all(isinstance(value, str) and value.strip() for value in (prompt, answer)):
            raise ValueError(f"{path}, line {line}: a fact needs a prompt and an answer, both text")
        facts.append((prompt, answer))
    return facts


def evaluate(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, facts: Sequence[Fact], progress: bool = True
) -> Result:
    """Return accuracy at 1 and at 5 and the mean reciprocal rank, for `model` and for an ACROS model's backbone.

    Answers that are several tokens for this tokenizer are left out, and counted in the settings.

    Example:
        >>> evaluate(model, tokenizer, [("The capital of France is", "Paris")]).metrics["model"]["mrr"]
    """
    rows: list[JsonObject] = []
    prompts = []
    answers = []
    for index, (prompt, answer) in enumerate(facts):
        answer_tokens = word_tokens(tokenizer, answer.strip())
        if len(answer_tokens) == 1:
            rows.append({"id": index, "scores": {}})
            prompts.append(prompt.rstrip())
            answers.append(answer_tokens[0])
    if not rows:
        raise ValueError(f"none of the {len(facts)} answers is one token for this tokenizer")

    sequences = encode_texts(tokenizer, prompts)
    metrics: dict[str, JsonObject] = {}
    for system, ranks in _answer_ranks(model, sequences, answers, progress).items():
        for index, rank in ranks.items():
            scores = rows[index]["scores"]
            scores[f"{system}/at_1"] = float(rank == 1)
            scores[f"{system}/at_5"] = float(rank <= 5)
            scores[f"{system}/mrr"] = 1 / rank
        metrics[system] = {}
        for figure in FIGURES:
            metrics[system][figure] = statistics.fmean(row["scores"][f"{system}/{figure}"] for row in rows)
    return Result("lama", metrics, rows, {"multi_token_answers": len(facts) - len(rows)})


@torch.no_grad()
def _answer_ranks(
    model: PreTrainedModel, sequences: Sequence[Sequence[int]], answers: Sequence[int], progress: bool
) -> dict[str, dict[int, int]]:
    """Return, for each system and each index of `sequences`, the rank of its answer as the next token."""
    head = Head(backbone_of(model))
    ranks: dict[str, dict[int, int]] = {}
    for batch in read_states(model, sequences, "LAMA" if progress else None):
        last_positions = batch.mask.sum(1) - 1
        for system, states in batch.states.items():
            last_states = states[range(len(states)), last_positions]
            for index, logits in zip(batch.indices, head(last_states), strict=True):
                ranks.setdefault(system, {})[index] = _rank(logits, answers[index])
    return ranks


def _rank(logits: Tensor, answer: int) -> int:
    """Return the place of `answer` among `logits`, from 1. A tie counts against it."""
    if logits.isnan().any():
        raise FloatingPointError("the model's logits are not finite; load it in float32 or bfloat16")
    return int((logits >= logits[answer]).sum())
