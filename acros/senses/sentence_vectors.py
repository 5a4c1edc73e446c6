"""SENSIA's two vectors of a sentence: its last state, and its pooled senses.

Shapes: B sentences, T tokens, K senses, D width.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from backbone_acros import find_documents
from modeling_acros import sense_weights

POOLING_TEMPERATURE = 0.7


def context_vectors(states: Tensor, mask: Tensor) -> Tensor:
    """The state (B,T,D) at the last real token, as a unit vector (B,D). Only the mask tells padding from text."""
    last = mask.cumsum(1).argmax(1)
    return F.normalize(states[torch.arange(len(last)), last].float(), dim=-1)


def sense_vectors(pathway: Any, output: Any, mask: Tensor) -> Tensor:
    """Each sense's mixture, weighted by a softmax over their norms and averaged over real tokens: unit, (B,D).

    `output` is the model's, with `output_states=True`.
    """
    base, real = output.base_states.to(pathway.gate), mask.bool()
    at, documents = torch.arange(mask.shape[1], device=mask.device), find_documents(real, None)
    queries, keys = pathway.queries_and_keys(base)
    weights = sense_weights(queries, keys, at, documents, pathway.shares(base), None)  # (B,K,T,T)
    senses = F.embedding(output.sense_rows[real], output.distinct_senses.flatten(1))
    pooled = []
    # A sentence at a time, since the mixtures (B,K,T,D) of a padded batch are slow to move through memory.
    for own, tokens, seen in zip(weights, senses.split(real.sum(1).tolist()), real, strict=True):
        values = tokens.unflatten(-1, (pathway.num_senses, -1)).transpose(0, 1)
        mixtures = own[:, seen][:, :, seen].to(values.dtype) @ values  # (K,T,D)
        shares = (mixtures.norm(dim=-1).float() / POOLING_TEMPERATURE).softmax(0)  # (K,T)
        pooled.append(shares.flatten()[None].to(mixtures.dtype) @ mixtures.flatten(0, 1))
    return F.normalize(torch.cat(pooled).float(), dim=-1)
