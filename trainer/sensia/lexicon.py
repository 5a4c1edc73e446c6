"""Start one sense as a bilingual lexicon, solved in closed form from many more pairs than a short run could read.

A sense that attends evenly gives a sentence the weighted mean of its tokens' vectors, which is linear in the sense
network's hidden units. The best map keeps the directions in which sentences differ most, compared with how much
translations do: a generalised eigenproblem. The backbone never runs.

Shapes: P pairs, B sentences, T tokens, U distinct tokens, H hidden units, K senses, D width.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from acros.senses.checks import paper_network_of
from acros.senses.sentence_vectors import POOLING_TEMPERATURE
from acros_common.data.pairs import Pair
from acros_common.models.batching import embedded_tokens
from acros_common.models.tokenizing import encode_texts
from modeling_acros import AcrosForCausalLM, AcrosOutput, SensePathway

MOST_PAIRS = 50_000
PAIRS_PER_BLOCK = 8192
PAIRS_FOR_SIZES = 64
RIDGE = 0.1  # of the mean variance, with as many pairs as hidden units; it falls as pairs are added
LEAD = 1.5  # its length against a token's longest other sense, so that the pooling's softmax picks it
ADAPTER_RANK = 256
TOKENS_FOR_CONSTANT = 8192
CONSTANT_RIDGE = 1e-3

TokenizedSentences = list[list[int]]


class _Moments(NamedTuple):
    """Of the pairs' pooled hidden units."""

    mean: Tensor  # (H,)
    between: Tensor  # (H,H): the covariance of the pairs' midpoints
    within: Tensor  # (H,H): that of the sentences' differences from their pair's midpoint


@torch.no_grad()
def start_lexicon(
    model: AcrosForCausalLM,
    tokenizer: PreTrainedTokenizerBase,
    pairs: Sequence[Pair],
    sense: int | None,
    progress: bool = False,
) -> int:
    """Rewrite `sense`, by default the weakest, so that the translations in `pairs` share it. Return its index."""
    stride = 1 + (len(pairs) - 1) // MOST_PAIRS
    pairs = pairs[::stride]
    sources = encode_texts(tokenizer, [source for source, _ in pairs])
    targets = encode_texts(tokenizer, [target for _, target in pairs])

    sample_stride = 1 + len(pairs) // PAIRS_FOR_SIZES
    sample = sources[::sample_stride] + targets[::sample_stride]
    norms = model.senses_of(_all_tokens(sample).unique()).norm(dim=-1)  # (U,K)
    if sense is None:
        sense = int(norms.mean(0).argmin())
    norms[:, sense] = 0
    wanted_length = LEAD * max(norms.amax(1).mean().item(), POOLING_TEMPERATURE)

    network = paper_network_of(model.pathway)
    _, width = network.shape
    moments = _moments(model, sources, targets, progress)
    ridge = RIDGE * len(moments.mean) / len(pairs)
    is_adapter = hasattr(network.output_down, "lora_A")
    count = lexicon_rank(model) if is_adapter else width
    directions = _oriented_components(moments, ridge, count).to(network.output_down.weight)
    directions = F.pad(directions, (0, width - count))  # (H,D)
    directions = directions @ _towards_embeddings(model, sources, moments.mean, directions)
    sample_vectors = (_pooled(model, sample) - moments.mean) @ directions
    directions *= wanted_length / sample_vectors.norm(dim=-1).median().clamp_min(1e-6)

    if is_adapter:
        _write_adapter(model, sense, moments.mean, directions)
    else:
        _write_sense(model.pathway, sense, moments.mean, directions)
    _attend_evenly(model.pathway, sense)
    return sense


def lexicon_vectors(output: AcrosOutput, mask: Tensor, sense: int) -> Tensor:
    """Return the sum of each sentence's entries in the lexicon `sense`, as a unit vector: (B,D).

    `output` is the model's, with `output_states=True`, and `mask` (B,T) tells text from padding.
    """
    entries = output["distinct_senses"][:, sense].float()  # (U,D)
    entries = entries[output["sense_rows"]]  # (B,T,D)
    sums = (entries * mask.to(entries)[..., None]).sum(1)
    return F.normalize(sums, dim=-1)


def _write_sense(pathway: SensePathway, sense: int, mean: Tensor, directions: Tensor) -> None:
    """Make `sense` the map `(hidden - mean) @ directions`."""
    layer = paper_network_of(pathway).output_down
    num_senses, width = paper_network_of(pathway).shape
    layer.weight.view(num_senses, width, -1)[sense] = directions.T
    layer.bias.view(num_senses, width)[sense] = -mean @ directions


def lexicon_rank(model: AcrosForCausalLM) -> int:
    """Return how many directions the lexicon has in an adapter, which grows by (K + 4) * D numbers with each."""
    _, width = paper_network_of(model.pathway).shape
    return min(ADAPTER_RANK, width)


def _write_adapter(model: AcrosForCausalLM, sense: int, mean: Tensor, directions: Tensor) -> None:
    """Add the map `(hidden - mean) @ directions`, which is of the adapter's rank, to `sense`. The base stays as it is.

    LoRA has no bias, so the mean is taken out through a weighted sum of the hidden units that is near 1 for any token.
    """
    network = paper_network_of(model.pathway)
    vocabulary = torch.arange(embedded_tokens(model))
    hidden = _hidden_units(model, vocabulary[:: 1 + len(vocabulary) // TOKENS_FOR_CONSTANT]).cpu().double()
    gram = hidden.T @ hidden
    damping = CONSTANT_RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
    constant = torch.linalg.solve(gram + damping, hidden.sum(0)).to(directions)  # (H,)
    centred = directions - constant.outer(mean @ directions) / (mean @ constant)

    rank = lexicon_rank(model)
    outputs = torch.linalg.svd(centred.cpu(), full_matrices=False).Vh[:rank].to(centred)  # (rank,D)
    (down,) = network.output_down.get_submodule("lora_A").parameters()
    (up,) = network.output_down.get_submodule("lora_B").parameters()
    down.copy_(outputs @ centred.T)
    up.zero_().view(*network.shape, rank)[sense] = outputs.T


def _attend_evenly(pathway: SensePathway, sense: int) -> None:
    """With no query a sense attends evenly, and can still learn. Under an adapter, only its own copy is trainable."""
    for parameter in pathway.contextualization.parameters():
        if parameter.requires_grad:
            queries = parameter.unflatten(0, (2, pathway.num_senses, -1))[0]
            queries[sense] = 0


def _all_tokens(sentences: TokenizedSentences) -> Tensor:
    return torch.tensor(list(itertools.chain.from_iterable(sentences)))


def _hidden_units(model: AcrosForCausalLM, tokens: Tensor) -> Tensor:
    """The sense network's last hidden layer for `tokens` (U,): (U,H)."""
    network = paper_network_of(model.pathway)
    embeddings = model.get_input_embeddings()(tokens.to(model.device))
    features = network.features(embeddings.to(model.pathway.gate.device))
    return network.activation(network.output_up(features))


def _pooled(model: AcrosForCausalLM, sentences: TokenizedSentences) -> Tensor:
    """Each sentence's hidden units, as SENSIA's pooling weighs them: (B,H)."""
    tokens, rows = _all_tokens(sentences).unique(return_inverse=True)
    hidden = _hidden_units(model, tokens)
    weights = torch.cat([_pooling_weights(len(sentence)) for sentence in sentences])
    lengths = torch.tensor([len(sentence) for sentence in sentences])
    starts = lengths.cumsum(0) - lengths
    # On the CPU, since Apple's GPUs lack this operator before torch 2.10.
    pooled = F.embedding_bag(rows, hidden.cpu(), starts, mode="sum", per_sample_weights=weights.to(hidden.dtype))
    return pooled.to(hidden.device)


def _pooling_weights(length: int) -> Tensor:
    """Each token's weight in the mean, over a sentence's positions, of each one's causal mean: (length,)."""
    from_the_end = 1 / torch.arange(length, 0, -1)
    return from_the_end.cumsum(0).flip(0) / length


def _moments(
    model: AcrosForCausalLM, sources: TokenizedSentences, targets: TokenizedSentences, progress: bool
) -> _Moments:
    """A pair weighs as much as it has tokens, since short pairs are noisy."""
    zero = torch.zeros((), device=model.pathway.gate.device)
    midpoint_sum = between_sum = within_sum = weight_sum = zero
    starts = range(0, len(sources), PAIRS_PER_BLOCK)
    for start in tqdm(starts, "Solving the lexicon", disable=not progress, leave=False):
        block = slice(start, start + PAIRS_PER_BLOCK)
        pooled_sources, pooled_targets = _pooled(model, sources[block] + targets[block]).chunk(2)
        midpoints = (pooled_sources + pooled_targets) / 2
        offsets = (pooled_sources - pooled_targets) / 2
        lengths = [len(source) + len(target) for source, target in zip(sources[block], targets[block], strict=True)]
        weights = midpoints.new_tensor(lengths)[:, None]

        between_sum = between_sum + (weights * midpoints).T @ midpoints
        within_sum = within_sum + (weights * offsets).T @ offsets
        midpoint_sum = midpoint_sum + (weights * midpoints).sum(0)
        weight_sum = weight_sum + weights.sum()
    mean = midpoint_sum / weight_sum
    return _Moments(mean, between=between_sum / weight_sum - mean.outer(mean), within=within_sum / weight_sum)


def _oriented_components(moments: _Moments, ridge: float, count: int) -> Tensor:
    """The `count` directions (H,count) with the largest ratio of the two variances, each with a `within` of 1."""
    between = moments.between.cpu().double()
    within = moments.within.cpu().double()
    identity = torch.eye(len(within), dtype=torch.float64)
    damping = ridge * within.diagonal().mean() + 1e-12
    root = torch.linalg.cholesky(within + damping * identity)
    whiten = torch.linalg.solve_triangular(root, identity, upper=False)
    smallest_first = torch.linalg.eigh(whiten @ between @ whiten.T).eigenvectors
    directions = whiten.T @ smallest_first.flip(1)[:, :count]
    return F.pad(directions, (0, count - directions.shape[1]))  # There may be fewer hidden units than `count`.


def _towards_embeddings(
    model: AcrosForCausalLM, sources: TokenizedSentences, mean: Tensor, directions: Tensor
) -> Tensor:
    """The rotation (D,D) that brings source tokens' entries nearest to their embeddings (orthogonal Procrustes).

    It changes no cosine between entries, and the backbone then learns their sum sooner.
    """
    tokens, counts = _all_tokens(sources).unique(return_counts=True)
    entries = (_hidden_units(model, tokens) - mean) @ directions
    embeddings = model.get_input_embeddings()(tokens.to(model.device)).to(entries)
    weights = counts.to(entries).sqrt()
    centred_embeddings = embeddings - weights @ embeddings / weights.sum()
    cross = (weights[:, None] * entries).T @ centred_embeddings
    square = F.pad(cross, (0, len(cross) - cross.shape[1]))  # The embeddings' width need not be the head's.
    left, _, right = torch.linalg.svd(square.cpu().double())
    return (left @ right).to(directions)
