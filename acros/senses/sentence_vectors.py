"""SENSIA's two vectors of a sentence: its last state, and its pooled senses (section 4.3 of the paper).

A pathway with our lexicon reads both through that instead.

Shapes: B sentences, T tokens, K senses, D width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from backbone_acros import find_documents
from modeling_acros import AcrosOutput, SensePathway, sense_weights

POOLING_TEMPERATURE = 0.7


def sentence_vectors(pathway: SensePathway, output: AcrosOutput, token_ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """Return each sentence's unit vectors of the kinds "context" and "sense". See `sense_vectors` for the arguments."""
    if pathway.lexicon is not None:
        context, sense = pathway.lexicon(output["final_states"], token_ids, mask)
        return {"context": context, "sense": sense}
    return {"context": context_vectors(output["final_states"], mask), "sense": sense_vectors(pathway, output, mask)}


def context_vectors(states: Tensor, mask: Tensor) -> Tensor:
    """Return each sentence's state at its last real token, as a unit vector: (B,T,D) to (B,D).

    Only the attention `mask` (B,T) tells padding from text, so the padding may be on either side.
    """
    last_positions = mask.cumsum(1).argmax(1)
    last_states = states[torch.arange(len(last_positions)), last_positions]
    return F.normalize(last_states.float(), dim=-1)


def sense_vectors(pathway: SensePathway, output: AcrosOutput, mask: Tensor) -> Tensor:
    """Return each sentence's pooled senses, as a unit vector: (B,D).

    At each real token the senses' mixtures are weighted by a softmax over their norms. Then the tokens are averaged.

    Args:
        output: The model's, with `output_states=True`.
        mask: The attention mask, (B,T).
    """
    assert output.base_states is not None and output.distinct_senses is not None and output.sense_rows is not None
    is_real = mask.bool()
    weights = _attention_weights(pathway, output.base_states, is_real)
    senses = F.embedding(output.sense_rows[is_real], output.distinct_senses.flatten(1))
    senses_by_sentence = senses.split(is_real.sum(1).tolist())

    # A sentence at a time, since the mixtures (B,K,T,D) of a padded batch are slow to move through memory.
    pooled = []
    for padded_weights, flat_senses, real in zip(weights, senses_by_sentence, is_real, strict=True):
        values = flat_senses.unflatten(-1, (pathway.num_senses, -1)).transpose(0, 1)  # (K,T,D)
        real_weights = padded_weights[:, real][:, :, real]  # (K,T,T)
        mixtures = real_weights.to(values.dtype) @ values  # Equation 1, before its sum over k
        pooled.append(_pool(mixtures))
    return F.normalize(torch.cat(pooled).float(), dim=-1)


def _attention_weights(pathway: SensePathway, base_states: Tensor, is_real: Tensor) -> Tensor:
    """Return the attention C between every two positions (Equations 10 and 11): (B,K,T,T)."""
    base_states = base_states.to(pathway.gate)
    positions = torch.arange(is_real.shape[1], device=is_real.device)
    documents = find_documents(is_real, None)
    queries, keys = pathway.queries_and_keys(base_states)
    return sense_weights(queries, keys, positions, documents, pathway.shares(base_states), None)


def _pool(mixtures: Tensor) -> Tensor:
    """Return the sum of one sentence's mixtures, weighted by a softmax over each token's senses: (K,T,D) to (1,D)."""
    norms = mixtures.norm(dim=-1).float()
    shares = (norms / POOLING_TEMPERATURE).softmax(0)  # (K,T)
    return shares.flatten()[None].to(mixtures.dtype) @ mixtures.flatten(0, 1)
