"""Run a model on many texts and keep its states, not its logits.

Shapes: B batch, T tokens, N positions, D width, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from acros.batching import check_lengths, context_length, pad, similar_lengths
from modeling_acros import Head, additive_mask, head_input, keeps_texts_apart, takes_any_mask

LOGITS_A_BLOCK = {"cpu": 8_000_000}  # Under 32 MB, which malloc reuses instead of mapping anew.
LOGITS_A_BLOCK_ELSEWHERE = 128_000_000
TREE_SIZE = 512


def has_senses(model: Any) -> bool:
    return model.config.model_type == "acros"


def require_senses(model: Any, remedy: str = "use a model that `acros induce` has trained") -> None:
    if not has_senses(model):
        raise ValueError(f"{type(model).__name__} has no sense pathway; {remedy}")


def backbone_of(model: Any) -> Any:
    return model.backbone if has_senses(model) else model


def position_blocks(model: Any, states: Tensor) -> list[slice]:
    """Slices of `states` (N,D) whose logits are small enough to hold."""
    budget = LOGITS_A_BLOCK.get(states.device.type, LOGITS_A_BLOCK_ELSEWHERE)
    size = max(64, budget // len(model.get_output_embeddings().weight))
    return [slice(start, start + size) for start in range(0, len(states), size)]


@torch.no_grad()
def token_losses(head: Head, states: Tensor, labels: Tensor) -> Tensor:
    """The negative log-probability of each label (N,) after its state (N,D)."""
    blocks = position_blocks(head.backbone, states)
    return torch.cat([F.cross_entropy(head(states[b]).float(), labels[b], reduction="none") for b in blocks])


@torch.no_grad()
def read_states(
    model: Any, sequences: Sequence[Sequence[int]], progress: str | None = None
) -> Iterator[tuple[list[int], dict[str, Tensor], dict[str, Tensor]]]:
    """For each batch: its indices, its inputs, and the head's input (B,T,D) of the "model" and of its "backbone"."""
    check_lengths(model, sequences)
    for batch in tqdm(list(similar_lengths(sequences)), progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in batch], model.device)
        if has_senses(model):
            output = model(**inputs, use_cache=False, output_states=True, logits_to_keep=1)
            yield batch, inputs, {"model": output.final_states, "backbone": output.base_states}
        else:
            yield batch, inputs, {"model": head_input(model, **inputs)}


@dataclass(frozen=True)
class Tree:
    """Sequences that share their common prefixes, and the backbone's state at each node."""

    ids: Tensor  # (N,)
    states: Tensor  # (N,D)
    paths: dict[int, Tensor]  # a sequence's index -> its nodes (T,)


def read_trees(model: Any, sequences: Sequence[Sequence[int]], progress: str | None = None) -> Iterator[Tree]:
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


def _run_tree(backbone: Any, nodes: dict[tuple[int, int], int], paths: dict[int, list[int]], branches: bool) -> Tree:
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
    return Tree(ids, states, {index: torch.tensor(path, device=device) for index, path in paths.items()})
