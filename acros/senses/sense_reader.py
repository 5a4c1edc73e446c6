"""Read a pathway's senses: their weights on the backbone's states, and the angles between them.

A model and its controls read the same states, so they share one pass of the backbone.

Shapes: T tokens of one sequence, Q of them that are asked for, U distinct tokens, N any tokens, K senses, D width.
"""

import functools

import torch
from torch import Tensor

from acros.senses.checks import require_senses
from acros.senses.last_states import TREE_SIZE, PrefixTree
from modeling_acros import QUERY_BLOCK, AcrosForCausalLM, SensePathway, sense_weights

UNTRAINED_GATE = 0.05
QUERIES_AT_ONCE = 16  # Each has a weight for every sense of every token.
LAST_POSITION = slice(-1, None)


def with_untrained_control(model: AcrosForCausalLM, seed: int = 0) -> dict[str, SensePathway]:
    """Return the pathways to compare: "model", its own, and "untrained", one with the paper's initialisation.

    The untrained one has its gate opened, so that it can steer. The global random state is left as it was.
    """
    require_senses(model)
    return {"model": model.pathway, "untrained": untrained_pathway(model, seed)}


def untrained_pathway(model: AcrosForCausalLM, seed: int = 0) -> SensePathway:
    """Return a pathway of the shape of `model`'s, with random weights and an open gate."""
    embedding_width = model.get_input_embeddings().weight.shape[1]
    head_width = model.get_output_embeddings().weight.shape[1]
    with torch.random.fork_rng([]):
        control = type(model.pathway)(model.config, embedding_width, head_width)
        torch.manual_seed(seed)
        control.apply(model._init_weights)
    control.gate.data.fill_(UNTRAINED_GATE)
    return control.to(model.pathway.gate)


class SenseReader:
    """The parts of Equations 1 and 2 for one pathway, on the sequences of one prefix tree.

    In every method, `path` is a sequence's nodes (T,), as in `tree.paths`, and positions count along it from 0.
    """

    def __init__(self, model: AcrosForCausalLM, pathway: SensePathway, tree: PrefixTree) -> None:
        self.embeddings = model.get_input_embeddings()
        self.pathway = pathway
        self.ids = tree.ids.to(pathway.gate.device)
        self.states = tree.states.to(pathway.gate)
        self.queries, self.keys = pathway.queries_and_keys(self.states[None])  # Equation 10
        self.shares = pathway.shares(self.states[None])  # Equation 8; only a Backpack has them.

    def senses(self, nodes: Tensor) -> Tensor:
        """Return the sense vectors E of the tokens at `nodes` (Equation 9): (...) to (...,K,D)."""
        if len(self.ids) > TREE_SIZE:  # All the senses of a long text would take far more memory than its states.
            return self._senses_of(self.ids[nodes])
        distinct_senses, row_of_node = self._distinct_senses
        return distinct_senses[row_of_node[nodes]]

    def weights(self, path: Tensor, queries_at: slice) -> Tensor:
        """Return the attention C that the positions `queries_at` pay to every position (Equation 11): (K,Q,T)."""
        positions = torch.arange(len(path), device=path.device)[queries_at]
        nodes = path[queries_at]
        queries = self.queries[:, :, nodes]
        keys = self.keys[:, :, path]
        shares = None if self.shares is None else self.shares[:, :, nodes]
        one_document = torch.zeros_like(path)[None]
        return sense_weights(queries, keys, positions, one_document, shares, None)[0]

    def mixtures(self, path: Tensor, position: int) -> Tensor:
        """Return each sense's term of the mixture M at `position` (Equation 1, before its sum over k): (K,D)."""
        prefix = path[: position + 1]
        weights = self.weights(prefix, LAST_POSITION)[:, 0]  # (K,T)
        tokens, rows = self.ids[prefix].unique(return_inverse=True)
        totals = weights.new_zeros(len(weights), len(tokens)).index_add_(1, rows.to(weights.device), weights)
        a_node_of_token = torch.empty_like(tokens).scatter_(0, rows, prefix)
        blocks = zip(totals.split(QUERY_BLOCK, dim=1), a_node_of_token.split(QUERY_BLOCK), strict=True)
        sums = [torch.einsum("ku,ukd->kd", block, self.senses(nodes)) for block, nodes in blocks]
        return torch.stack(sums).sum(0)

    def activations(self, path: Tensor, position: int) -> Tensor:
        """Return the norm of each sense's mixture at `position`: (K,).

        This is the first of the authors' two readings of a sense's activation. `attention` is the second.
        """
        return self.mixtures(path, position).norm(dim=-1)

    def attention(self, path: Tensor, position: int) -> Tensor:
        """Return the mean attention that later tokens pay to `position`, for each sense: (K,).

        The last token has none after it, so there it is the attention that it pays itself.
        """
        first_query = min(position + 1, len(path) - 1)
        total = self.states.new_zeros(self.pathway.num_senses)
        for start in range(first_query, len(path), QUERIES_AT_ONCE):  # A list of sums would fragment the heap.
            total += self.weights(path, slice(start, start + QUERIES_AT_ONCE))[:, :, position].sum(1)
        return total / (len(path) - first_query)

    def final_state(self, path: Tensor) -> Tensor:
        """Return the state H that the head reads at the last position (Equation 2): (D,)."""
        mixture = self.mixtures(path, len(path) - 1).sum(0)
        gated_mixture = self.pathway.gate * mixture
        if self.shares is not None:  # A Backpack predicts from its senses alone.
            return gated_mixture
        return self.states[path[-1]] + gated_mixture

    def contributions(self, path: Tensor, anchor: int) -> Tensor:
        """Return what each sense of the token at `anchor` adds to H at the last position, g C E: (K,D)."""
        weights = self.weights(path, LAST_POSITION)[:, :, anchor]  # (K,1)
        return self.pathway.gate * weights * self.senses(path[anchor])

    @functools.cached_property
    def _distinct_senses(self) -> tuple[Tensor, Tensor]:
        """The senses of the tree's distinct tokens, (U,K,D), and each node's row in them."""
        tokens, row_of_node = self.ids.unique(return_inverse=True)
        return self._senses_of(tokens), row_of_node

    def _senses_of(self, tokens: Tensor) -> Tensor:
        embeddings = self.embeddings(tokens.to(self.embeddings.weight.device))
        return self.pathway.sense_network(embeddings.to(self.pathway.gate.device))


def sense_cosines(senses: Tensor) -> Tensor:
    """Return the cosine between every two senses of each token, in float32: (N,K,D) to (N,K,K)."""
    with torch.autocast(senses.device.type, enabled=False):
        products = senses.float() @ senses.float().mT
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    norms = squared_norms.clamp_min(1e-24).sqrt()
    return products / (norms[:, :, None] * norms[:, None, :])


def mean_over_pairs(values: Tensor) -> Tensor:
    """Return each token's mean over pairs of different senses, that is, off the diagonal: (N,K,K) to (N,)."""
    num_senses = values.shape[-1]
    num_pairs = num_senses * (num_senses - 1)
    off_diagonal = values.sum((-2, -1)) - values.diagonal(dim1=-2, dim2=-1).sum(-1)
    return off_diagonal / max(num_pairs, 1)
