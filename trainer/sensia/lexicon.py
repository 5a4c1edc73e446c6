"""Start one sense as a bilingual lexicon, solved in closed form from many more pairs than a short run could read.

A sense that attends evenly gives a sentence the weighted mean of its tokens' vectors, which is linear in the sense
network's hidden units. The best map keeps the directions in which sentences differ most, compared with how much
translations do: a generalised eigenproblem. The backbone never runs.

Shapes: P pairs, B sentences, U distinct tokens, H hidden units, K senses, D width.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from acros.senses.sentence_vectors import POOLING_TEMPERATURE
from acros_common.data.pairs import Pair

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
    directions = directions @ _towards_embeddings(model, sides[0], mean, directions)
    length = LEAD * max(norms.amax(1).mean().item(), POOLING_TEMPERATURE)
    directions *= length / ((_pooled(model, sample) - mean) @ directions).norm(dim=-1).median().clamp_min(1e-6)
    down.weight.view(num_senses, width, -1)[sense] = directions.T
    down.bias.view(num_senses, width)[sense] = -mean @ directions
    for parameter in pathway.contextualization.parameters():  # With no query it attends evenly, and can still learn.
        parameter.unflatten(0, (2, num_senses, -1))[0, sense] = 0
    return sense


def lexicon_vectors(output: Any, mask: Tensor, sense: int) -> Tensor:
    """The sum of each sentence's entries, as a unit vector (B,D). `output` is the model's, with its states."""
    entries = output.distinct_senses[:, sense].float()[output.sense_rows]
    return F.normalize((entries * mask.to(entries)[..., None]).sum(1), dim=-1)


def _hidden_units(model: Any, tokens: Tensor) -> Tensor:
    """Of tokens (U,): (U,H)."""
    network = model.pathway.sense_network
    embeddings = model.get_input_embeddings()(tokens.to(model.device)).to(model.pathway.gate.device)
    return network.activation(network.output_up(network.features(embeddings)))


def _towards_embeddings(model: Any, sources: list[list[int]], mean: Tensor, directions: Tensor) -> Tensor:
    """The rotation (D,D) that brings source tokens' entries nearest to their embeddings (orthogonal Procrustes).

    It changes no cosine between entries, and the backbone then learns their sum sooner.
    """
    tokens, counts = torch.tensor([token for ids in sources for token in ids]).unique(return_counts=True)
    entries = (_hidden_units(model, tokens) - mean) @ directions
    embeddings, weights = model.get_input_embeddings()(tokens.to(model.device)).to(entries), counts.to(entries).sqrt()
    cross = (weights[:, None] * entries).T @ (embeddings - weights @ embeddings / weights.sum())
    left, _, right = torch.linalg.svd(F.pad(cross, (0, len(cross) - cross.shape[1])).cpu().double())
    return (left @ right).to(directions)


def _pooled(model: Any, sentences: Sequence[Sequence[int]]) -> Tensor:
    """The hidden units (P,H) as SENSIA's pooling weighs them: the mean over positions of each one's causal mean."""
    lengths = torch.tensor([len(ids) for ids in sentences])
    tokens, rows = torch.tensor([token for ids in sentences for token in ids]).unique(return_inverse=True)
    hidden, device = _hidden_units(model, tokens), model.pathway.gate.device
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
