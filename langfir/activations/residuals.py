"""Read a model's residual stream on sentences and on random tokens.

Shapes: S sequences, N tokens, D width.
"""

import functools
import re
import unicodedata
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from acros_common.models.batching import context_length, pad, similar_lengths
from langfir.activations.layers import changing_output, find_block, find_decoder

MAX_TOKENS = 256  # of one sentence
OUTLIER = 5  # times the median norm. Attention sinks reach 50 times, and would swamp every average.
RESERVED = re.compile(r"<[^<>\s]*(unused|reserved|extra|0x)[^<>\s]*>|\[unused\d+\]|<\|.*\|>", re.IGNORECASE)


@dataclass(frozen=True)
class Residuals:
    """One layer's output at the ordinary tokens of some sequences: no padding, special tokens or outliers."""

    tokens: Tensor  # (N,D)
    owners: Tensor  # (N,), each token's sequence

    def means(self) -> Tensor:
        """(S,D): the average of each sequence that has a token left."""
        _, rows, counts = self.owners.unique(return_inverse=True, return_counts=True)
        return torch.zeros(len(counts), self.tokens.shape[1]).index_add_(0, rows, self.tokens) / counts[:, None]

    def median_norm(self) -> float:
        return self.tokens.norm(dim=-1).median().item()

    def median_spread(self) -> float:
        return (self.tokens - self.tokens.mean(0)).norm(dim=-1).median().item()

    def first(self, sequences: int) -> "Residuals":
        kept = self.owners < sequences
        return Residuals(self.tokens[kept], self.owners[kept])


class _Done(Exception):
    """Ends a forward pass once its last wanted layer has run."""


def tokenize(model: Any, tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    limit = min(MAX_TOKENS, context_length(model) or MAX_TOKENS)
    return [ids[:limit] for ids in tokenizer(list(texts), verbose=False)["input_ids"]]


def ordinary_tokens(tokenizer: Any) -> Tensor:
    """The ids that stand for text: no special, added, reserved or control entries, and no broken characters."""
    excluded = {*tokenizer.all_special_ids, *tokenizer.get_added_vocab().values()}
    ids = sorted(i for name, i in tokenizer.get_vocab().items() if i not in excluded and not RESERVED.fullmatch(name))
    texts = tokenizer.batch_decode([[i] for i in ids])

    def is_text(text: str) -> bool:
        return bool(text) and not any(c == "\ufffd" or unicodedata.category(c).startswith("C") for c in text)

    return torch.tensor([i for i, text in zip(ids, texts, strict=True) if is_text(text)])


def random_sequences(
    tokenizer: Any, sequences: Sequence[Sequence[int]], seed: int, length: float = 1.0
) -> list[list[int]]:
    """For each sequence, one `length` times as long, with its special tokens in place and the rest drawn uniformly."""
    pool, special = ordinary_tokens(tokenizer), set(tokenizer.all_special_ids)
    sizes = [max(round(length * len(sequence)), min(len(sequence), 2)) for sequence in sequences]
    sequences = [[*sequence, *[-1] * size][:size] for sequence, size in zip(sequences, sizes, strict=True)]
    generator = torch.Generator().manual_seed(seed)
    draws = iter(pool[torch.randint(len(pool), (sum(map(len, sequences)),), generator=generator)].tolist())
    return [[token if token in special else next(draws) for token in sequence] for sequence in sequences]


@torch.no_grad()
def read_residuals(
    model: Any, tokenizer: Any, sequences: Sequence[Sequence[int]], layers: Sequence[int], progress: str | None = None
) -> dict[int, Residuals]:
    """The residuals at each of `layers`. No block after the last of them runs."""
    blocks = {layer: find_block(model, layer) for layer in layers}
    special = torch.tensor(tokenizer.all_special_ids, dtype=torch.long, device=model.device)
    parts: dict[int, list[Tensor]] = {layer: [] for layer in layers}
    owners = []

    def record(layer: int, ordinary: Tensor, hidden: Tensor) -> Tensor:
        parts[layer].append(hidden[ordinary.to(hidden.device)].float().cpu())
        if layer == max(layers):
            raise _Done
        return hidden

    for batch in tqdm(list(similar_lengths(sequences)), progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in batch], model.device)
        ordinary = inputs["attention_mask"].bool() & ~torch.isin(inputs["input_ids"], special)
        owners.append(torch.tensor(batch).repeat_interleave(ordinary.sum(1).cpu()))
        with ExitStack() as stack, suppress(_Done):
            stack.enter_context(evaluating(model))
            for layer, block in blocks.items():
                stack.enter_context(changing_output(block, functools.partial(record, layer, ordinary)))
            model(**inputs, use_cache=False)
    return {layer: _without_outliers(torch.cat(parts.pop(layer)), torch.cat(owners), layer) for layer in blocks}


def evaluating(model: Any) -> ExitStack:
    """A context in which `model` uses no dropout."""
    stack = ExitStack()
    for module in model.modules():
        if module.training:
            module.training = False
            stack.callback(setattr, module, "training", True)
    return stack


def _without_outliers(tokens: Tensor, owners: Tensor, layer: int) -> Residuals:
    norms = tokens.norm(dim=-1)
    if not norms.isfinite().all():
        raise ValueError(f"the activations at layer {layer} are not finite; load the model in float32 or bfloat16")
    if not len(norms):
        raise ValueError("the text has nothing but special tokens; give ordinary sentences")
    kept = norms <= OUTLIER * norms.median()
    return Residuals(tokens[kept], owners[kept])


@torch.no_grad()
def promoted_tokens(model: Any, tokenizer: Any, directions: Sequence[Tensor], count: int = 8) -> list[tuple[str, ...]]:
    """For each of `directions` (D,), the tokens that it raises most through the model's last norm and head."""
    both = torch.stack([*directions, *(-d for d in directions)])[:, None]  # The difference cancels any bias.
    with evaluating(model), changing_output(find_decoder(model)[1][-1], both.to):
        ids = torch.zeros(len(both), 1, dtype=torch.long, device=model.device)
        up, down = model(input_ids=ids, use_cache=False).logits[:, 0].float().cpu().chunk(2)
    pool = ordinary_tokens(tokenizer)
    best = pool[(up - down)[:, pool].topk(count).indices]
    return [tuple(tokenizer.decode([token]) for token in row) for row in best.tolist()]
