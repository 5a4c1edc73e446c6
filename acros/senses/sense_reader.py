"""Read a pathway's senses and weights on the backbone's states, so that a model and its controls share one pass.

Shapes: N nodes, T tokens of one sequence, K senses, D width.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from acros.senses.checks import require_senses
from acros.senses.prefix_tree import PrefixTree
from modeling_acros import SensePathway, sense_weights

UNTRAINED_GATE = 0.05


def with_untrained_control(model: Any, seed: int = 0) -> dict[str, SensePathway]:
    """The model's pathway, and one as the paper initialises it, with the gate opened so that it can steer."""
    require_senses(model)
    network = model.pathway.sense_network
    with torch.random.fork_rng([]):
        control = SensePathway(model.config, network.input_norm.normalized_shape[0], network.shape[1])
        torch.manual_seed(seed)
        control.apply(model._init_weights)
    control.gate.data.fill_(UNTRAINED_GATE)
    return {"model": model.pathway, "untrained": control.to(model.pathway.gate)}


class SenseReader:
    """One pathway on one tree. A `path` is a sequence's nodes, and `at` and `anchor` are positions in it."""

    def __init__(self, model: Any, pathway: SensePathway, tree: PrefixTree) -> None:
        self.embeddings, self.pathway, self.ids = model.get_input_embeddings(), pathway, tree.ids
        self.states = tree.states.to(pathway.gate)
        self.queries, self.keys = pathway.queries_and_keys(self.states[None])
        self.shares = pathway.shares(self.states[None])

    @functools.cached_property
    def _distinct(self) -> tuple[Tensor, Tensor]:
        tokens, rows = self.ids.unique(return_inverse=True)
        return self.pathway.sense_network(self.embeddings(tokens)), rows

    def senses(self, nodes: Tensor) -> Tensor:
        """E: (...) to (...,K,D)."""
        senses, rows = self._distinct
        return senses[rows[nodes]]

    def weights(self, path: Tensor, at: slice) -> Tensor:
        """C for the queries `at`: (K,Q,T)."""
        positions, nodes = torch.arange(len(path), device=path.device)[at], path[at]
        shares = None if self.shares is None else self.shares[:, :, nodes]
        one_document = torch.zeros_like(path)[None]
        return sense_weights(self.queries[:, :, nodes], self.keys[:, :, path], positions, one_document, shares, None)[0]

    def mixtures(self, path: Tensor, at: int) -> Tensor:
        """Each sense's part of M at one position: (K,D)."""
        path = path[: at + 1]
        return (self.weights(path, slice(-1, None)) @ self.senses(path).transpose(0, 1))[:, 0]

    def activations(self, path: Tensor, at: int) -> Tensor:
        """The authors' first reading, (K,): the norm of each sense's mixture at the word."""
        return self.mixtures(path, at).norm(dim=-1)

    def attention(self, path: Tensor, at: int) -> Tensor:
        """Their second, (K,): each sense's mean weight from later tokens to the word; for a last word, its own."""
        return self.weights(path, slice(min(at + 1, len(path) - 1), None))[:, :, at].mean(1)

    def final_state(self, path: Tensor) -> Tensor:
        """H at the last position: (D,)."""
        added = self.pathway.gate * self.mixtures(path, len(path) - 1).sum(0)
        return added if self.shares is not None else self.states[path[-1]] + added

    def contributions(self, path: Tensor, anchor: int) -> Tensor:
        """What each sense of the anchor adds to H at the last position, g C E: (K,D)."""
        return self.pathway.gate * self.weights(path, slice(-1, None))[:, :, anchor] * self.senses(path[anchor])
