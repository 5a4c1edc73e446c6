"""Teach a model out of its own loops, by unlikelihood training (Welleck et al. 2020, arXiv:1908.04319).

A model that is new to a language knows few of its phrases, so its likeliest text soon repeats one. The next-token loss
never meets such text. Now and then the model therefore writes some, and is penalised wherever that repeats itself.

Shapes: B texts, T tokens, N tokens that repeat, V vocabulary.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.words import can_start_word
from acros.trainer.next_token import IGNORE
from acros_common.models.batching import context_length
from acros_common.models.generation import generate_rows
from acros_common.repetition import ngrams

STEPS_BETWEEN_WRITING = 12  # Writing takes as long as two or three steps.
NEW_TOKENS = 48
SHORTEST_LOOP = 8  # tokens
MOST_LIKELY = 1 - 1e-5  # It keeps the loss finite.


def with_own_writing(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, batch: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Return a batch of `collate_pairs` with more texts: each target, as `model` continues it greedily.

    They have no `labels`. The new entry `repeats` (B,T) has the tokens to penalise, and is otherwise like `labels`.
    """
    count = len(batch["keys"])
    context = context_length(model) or batch["input_ids"].shape[1] + NEW_TOKENS
    new_tokens = min(NEW_TOKENS, context // 2)
    targets = zip(batch["input_ids"][count : 2 * count], batch["attention_mask"][count : 2 * count], strict=True)
    prompts = [ids[mask.bool()][: context - new_tokens].tolist() for ids, mask in targets]

    was_training = model.training
    written = generate_rows(model.eval(), tokenizer, prompts, max_new_tokens=new_tokens, use_cache=True)
    model.train(was_training)
    texts = [prompt + row.tokens for prompt, row in zip(prompts, written, strict=True)]
    repeats = [repeats_in(text, len(prompt), tokenizer) for text, prompt in zip(texts, prompts, strict=True)]
    no_labels = [[IGNORE] * len(text) for text in texts]
    return {
        **batch,
        "input_ids": _below(batch["input_ids"], texts, 0),
        "attention_mask": _below(batch["attention_mask"], [[1] * len(text) for text in texts], 0),
        "labels": _below(batch["labels"], no_labels, IGNORE),
        "repeats": _below(torch.full_like(batch["labels"], IGNORE), repeats, IGNORE),
    }


def repeats_in(tokens: list[int], start: int, tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """Return `tokens` with IGNORE for all but those from `start` on that repeat an earlier stretch.

    A token inside a word does not count, or the model would learn to leave a loop by misspelling.
    """
    stretches = ngrams(tokens, SHORTEST_LOOP)
    repeated = [first for first, stretch in enumerate(stretches) if stretch in stretches[:first]]
    labels = [IGNORE] * len(tokens)
    for index in {index for first in repeated for index in range(max(first, start), first + SHORTEST_LOOP)}:
        before, both = tokenizer.batch_decode([tokens[index - 1 : index], tokens[index - 1 : index + 1]])
        if can_start_word(both, len(before)):
            labels[index] = tokens[index]
    return labels


def unlikelihood_loss(logits: Tensor, repeats: Tensor) -> Tensor:
    """Return the sum of -log(1 - p) over the tokens `repeats` (N,), from their `logits` (N,V)."""
    probabilities = F.cross_entropy(logits.float(), repeats, reduction="none").neg().exp()
    return -torch.log1p(-MOST_LIKELY * probabilities).sum()


def _below(rows: Tensor, more: Sequence[Sequence[int]], padding: int) -> Tensor:
    return pad_sequence([*rows, *map(rows.new_tensor, more)], batch_first=True, padding_value=padding)
