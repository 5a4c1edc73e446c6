"""Run a model on many texts and keep its states, not its logits.

Shapes: B batch, T tokens, N positions, D width, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from acros.senses.checks import backbone_of
from acros_common.models.batching import check_lengths, context_length
from backbone_acros import additive_mask, head_input, keeps_texts_apart, takes_any_mask

TREE_SIZE = 512


@dataclass(frozen=True)
class PrefixTree:
    """Sequences that share their common prefixes, and the backbone's state at each node."""

    ids: Tensor  # (N,)
    states: Tensor  # (N,D)
    paths: dict[int, Tensor]  # a sequence's index -> its nodes (T,)


def read_trees(model: Any, sequences: Sequence[Sequence[int]], progress: str | None = None) -> Iterator[PrefixTree]:
    """Run the backbone once on each distinct prefix. The order of `sequences` changes no result."""
    check_lengths(model, sequences)
    backbone = backbone_of(model)
    shares = keeps_texts_apart(backbone) and takes_any_mask(backbone, max(map(len, sequences), default=0))
    window = getattr(backbone.config, "window_size", None)  # GPT-Neo counts its window in nodes, whatever the mask.
    size = min(filter(None, (TREE_SIZE, context_length(model), window))) if shares else 0
    nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node
    paths: dict[int, list[int]] = {}
    previous = None
    order = sorted(range(len(sequences)), key=lambda index: list(sequences[index]))
    for index in tqdm(order, progress, disable=not progress, leave=False):
        sequence = sequences[index]
        if nodes and sequence != previous and len(nodes) + len(sequence) > size:
            yield _run_tree(backbone, nodes, paths, shares)
            nodes, paths = {}, {}
        path = [-1]
        for token in sequence:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths[index], previous = path[1:], sequence
    if nodes:
        yield _run_tree(backbone, nodes, paths, shares)


def _run_tree(
    backbone: Any, nodes: dict[tuple[int, int], int], paths: dict[int, list[int]], branches: bool
) -> PrefixTree:
    device = backbone.device
    ids, inputs = torch.tensor([token for _, token in nodes], device=device), {}
    if branches:
        visible = torch.eye(len(nodes), dtype=torch.bool).numpy()
        for (parent, _), node in nodes.items():
            if parent >= 0:
                visible[node] |= visible[parent]
        mask = torch.from_numpy(visible).to(device)[None]
        inputs = {"attention_mask": additive_mask(mask[None], backbone.dtype), "position_ids": mask.sum(-1) - 1}
    states = head_input(backbone, input_ids=ids[None], **inputs)[0]
    return PrefixTree(ids, states, {index: torch.tensor(path, device=device) for index, path in paths.items()})
