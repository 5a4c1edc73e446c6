"""Read a model's residual stream on sequences of tokens.

Shapes: S sequences, N tokens, D width.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.hooks import changing_outputs
from acros_common.models.batching import pad, similar_lengths
from langfir.activations.layers import find_block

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


class PositionStates(NamedTuple):
    """The residuals of some tokens at several layers, and where each token stands."""

    states: dict[int, Tensor]  # (N,D) for each layer
    owners: Tensor  # (N,), each token's sequence
    positions: Tensor  # (N,), its place in that sequence


class _LastLayerRead(Exception):
    """Ends a forward pass once its last wanted layer has run."""


def read_residuals(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sequences: Sequence[Sequence[int]],
    layers: Sequence[int],
    progress: str | None = None,
) -> dict[int, Residuals]:
    """Return the residuals of the ordinary tokens of `sequences`, at each of `layers`."""
    special = set(tokenizer.all_special_ids)
    ordinary = [[token not in special for token in sequence] for sequence in sequences]
    found = read_positions(model, sequences, ordinary, layers, progress)
    return {layer: _without_outliers(found.states.pop(layer), found.owners) for layer in list(found.states)}


@torch.no_grad()
def read_positions(
    model: PreTrainedModel,
    sequences: Sequence[Sequence[int]],
    wanted: Sequence[Sequence[bool]],
    layers: Sequence[int],
    progress: str | None = None,
) -> PositionStates:
    """Return the residuals at `layers` of the tokens that `wanted` marks. No block after the last of them runs."""
    blocks = {layer: find_block(model, layer) for layer in layers}
    parts: dict[int, list[Tensor]] = {layer: [] for layer in layers}
    owners = []
    positions = []

    def record(layer: int, chosen: Tensor, hidden: Tensor) -> Tensor:
        states = hidden[chosen.to(hidden.device)].float().cpu()
        if not states.isfinite().all():
            raise ValueError(f"the activations at layer {layer} are not finite; load the model in float32 or bfloat16")
        parts[layer].append(states)
        if layer == max(layers):
            raise _LastLayerRead
        return hidden

    for batch in tqdm(list(similar_lengths(sequences)), progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in batch], model.device)
        chosen = pad([wanted[index] for index in batch], "cpu")["input_ids"].bool()
        rows, columns = chosen.nonzero(as_tuple=True)
        owners.append(torch.tensor(batch)[rows])
        positions.append(columns)
        recorders = {block: functools.partial(record, layer, chosen) for layer, block in blocks.items()}
        with evaluating(model), changing_outputs(model, recorders), suppress(_LastLayerRead):
            model(**inputs, use_cache=False)
    states = {layer: torch.cat(parts.pop(layer)) for layer in blocks}
    return PositionStates(states, torch.cat(owners), torch.cat(positions))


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


def _without_outliers(tokens: Tensor, owners: Tensor) -> Residuals:
    norms = tokens.norm(dim=-1)
    if not len(norms):
        raise ValueError("the text has nothing but special tokens; give ordinary sentences")
    kept = norms <= OUTLIER_NORM_RATIO * norms.median()
    return Residuals(tokens[kept], owners[kept])
