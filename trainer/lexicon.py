"""Start one sense as a bilingual lexicon, solved in closed form from many more pairs than a short run could read.

A sense that attends evenly gives a sentence the weighted mean of its tokens' vectors, which is linear in the sense
network's hidden units. The best map keeps the directions in which sentences differ most, compared with how much
translations do: a generalised eigenproblem. The backbone never runs.

Shapes: P pairs, U distinct tokens, H hidden units, K senses, D width.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from acros.data.pairs import Pair
from acros.sentences import POOLING_TEMPERATURE

MOST_PAIRS = 50_000
PAIRS_A_BLOCK = 8192
PAIRS_FOR_SIZES = 64
RIDGE = 0.1  # of the mean variance, with as many pairs as hidden units; it falls as pairs are added
LEAD = 1.5  # its length against a token's longest other sense, so that the pooling's softmax picks it


@torch.no_grad()
def start_lexicon(model: Any, tokenizer: Any, pairs: Sequence[Pair], sense: int | None, progress: bool = False) -> int:
    """Rewrite `sense`, by default the weakest, and return its index."""
    pathway, pairs = model.pathway, pairs[:: 1 + (len(pairs) - 1) // MOST_PAIRS]
    down, (num_senses, width) = pathway.sense_network.output_down, pathway.sense_network.shape
    sides = [tokenizer(list(side), verbose=False)["input_ids"] for side in zip(*pairs, strict=True)]
    sample = [ids for side in sides for ids in side[:: 1 + len(pairs) // PAIRS_FOR_SIZES]]
    norms = model.senses_of(torch.tensor([token for ids in sample for token in ids]).unique()).norm(dim=-1)  # (U,K)
    sense = int(norms.mean(0).argmin()) if sense is None else sense
    norms[:, sense] = 0

    mean, between, within = _moments(model, sides[0], sides[1], progress)
    directions = _oriented_components(between, within, RIDGE * len(mean) / len(pairs), width).to(down.weight)
    length = LEAD * max(norms.amax(1).mean().item(), POOLING_TEMPERATURE)
    directions *= length / ((_pooled(model, sample) - mean) @ directions).norm(dim=-1).median().clamp_min(1e-6)
    down.weight.view(num_senses, width, -1)[sense] = directions.T
    down.bias.view(num_senses, width)[sense] = -mean @ directions
    for parameter in pathway.contextualization.parameters():  # With no query it attends evenly, and can still learn.
        parameter.unflatten(0, (2, num_senses, -1))[0, sense] = 0
    return sense


def _pooled(model: Any, sentences: Sequence[Sequence[int]]) -> Tensor:
    """The hidden units (P,H) as SENSIA's pooling weighs them: the mean over positions of each one's causal mean."""
    network, device = model.pathway.sense_network, model.pathway.gate.device
    lengths = torch.tensor([len(ids) for ids in sentences])
    tokens, rows = torch.tensor([token for ids in sentences for token in ids]).unique(return_inverse=True)
    embeddings = model.get_input_embeddings()(tokens.to(model.device)).to(device)
    hidden = network.activation(network.output_up(network.features(embeddings)))  # (U,H)
    weights = torch.cat([(1 / torch.arange(n, 0, -1)).cumsum(0).flip(0) / n for n in lengths.tolist()])
    starts = (lengths.cumsum(0) - lengths).to(device)
    return F.embedding_bag(rows.to(device), hidden, starts, mode="sum", per_sample_weights=weights.to(hidden))


def _moments(model: Any, sources: list[list[int]], targets: list[list[int]], progress: bool) -> tuple[Tensor, ...]:
    """The mean (H,), and the covariances (H,H) of pairs' midpoints and of their halves' differences from those."""
    first, between, within, total = (torch.zeros((), device=model.pathway.gate.device) for _ in range(4))
    for start in tqdm(range(0, len(sources), PAIRS_A_BLOCK), "Solving the lexicon", disable=not progress, leave=False):
        block = sources[start : start + PAIRS_A_BLOCK], targets[start : start + PAIRS_A_BLOCK]
        one, other = _pooled(model, [*block[0], *block[1]]).chunk(2)
        weights = one.new_tensor([[len(a) + len(b)] for a, b in zip(*block, strict=True)])  # Short pairs are noisy.
        middle, half = (one + other) / 2, (one - other) / 2
        between, within = between + (weights * middle).T @ middle, within + (weights * half).T @ half
        first, total = first + (weights * middle).sum(0), total + weights.sum()
    mean = first / total
    return mean, between / total - mean.outer(mean), within / total


def _oriented_components(between: Tensor, within: Tensor, ridge: float, count: int) -> Tensor:
    """The `count` directions (H,count) with the largest ratio of the two variances, each with a `within` of 1."""
    between, within = between.cpu().double(), within.cpu().double()
    identity = torch.eye(len(within), dtype=torch.float64)
    root = torch.linalg.cholesky(within + (ridge * within.diagonal().mean() + 1e-12) * identity)
    whiten = torch.linalg.solve_triangular(root, identity, upper=False)
    directions = whiten.T @ torch.linalg.eigh(whiten @ between @ whiten.T).eigenvectors.flip(1)[:, :count]
    return F.pad(directions, (0, count - directions.shape[1]))
