"""Read a model's residual stream on sequences of tokens.

Shapes: S sequences, N tokens, D width.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.models.batching import pad, similar_lengths
from langfir.activations.layers import changing_output, find_block

# Of the median norm. Attention sinks reach 50 times, and would swamp every average.
OUTLIER_NORM_RATIO = 5


@dataclass(frozen=True)
class Residuals:
    """One layer's output at the ordinary tokens of some sequences: no padding, special tokens or outliers."""

    tokens: Tensor  # (N,D)
    owners: Tensor  # (N,), each token's sequence

    def means(self) -> Tensor:
        """Return the mean of each sequence that has a token left: (S,D)."""
        _, rows, counts = self.owners.unique(return_inverse=True, return_counts=True)
        sums = torch.zeros(len(counts), self.tokens.shape[1]).index_add_(0, rows, self.tokens)
        return sums / counts[:, None]

    def median_norm(self) -> float:
        """Return the median length of a token's residual."""
        return self.tokens.norm(dim=-1).median().item()

    def median_spread(self) -> float:
        """Return the median distance of a token's residual from the mean."""
        return (self.tokens - self.tokens.mean(0)).norm(dim=-1).median().item()


class _LastLayerRead(Exception):
    """Ends a forward pass once its last wanted layer has run."""


@torch.no_grad()
def read_residuals(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sequences: Sequence[Sequence[int]],
    layers: Sequence[int],
    progress: str | None = None,
) -> dict[int, Residuals]:
    """Return the residuals of `sequences` at each of `layers`. No block after the last of them runs."""
    blocks = {layer: find_block(model, layer) for layer in layers}
    special = torch.tensor(tokenizer.all_special_ids, dtype=torch.long, device=model.device)
    parts: dict[int, list[Tensor]] = {layer: [] for layer in layers}
    owners = []

    def record(layer: int, ordinary: Tensor, hidden: Tensor) -> Tensor:
        parts[layer].append(hidden[ordinary.to(hidden.device)].float().cpu())
        if layer == max(layers):
            raise _LastLayerRead
        return hidden

    for batch in tqdm(list(similar_lengths(sequences)), progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in batch], model.device)
        ordinary = inputs["attention_mask"].bool() & ~torch.isin(inputs["input_ids"], special)
        owners.append(torch.tensor(batch).repeat_interleave(ordinary.sum(1).cpu()))
        with evaluating(model), ExitStack() as hooks, suppress(_LastLayerRead):
            for layer, block in blocks.items():
                hooks.enter_context(changing_output(block, functools.partial(record, layer, ordinary)))
            model(**inputs, use_cache=False)
    return {layer: _without_outliers(torch.cat(parts.pop(layer)), torch.cat(owners), layer) for layer in blocks}


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off inside the block, and then leave each module in the mode that it had."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _without_outliers(tokens: Tensor, owners: Tensor, layer: int) -> Residuals:
    norms = tokens.norm(dim=-1)
    if not norms.isfinite().all():
        raise ValueError(f"the activations at layer {layer} are not finite; load the model in float32 or bfloat16")
    if not len(norms):
        raise ValueError("the text has nothing but special tokens; give ordinary sentences")
    kept = norms <= OUTLIER_NORM_RATIO * norms.median()
    return Residuals(tokens[kept], owners[kept])
