"""Name what a vector does, by the tokens whose logits it raises.

Shapes: n directions, D width.
"""

from dataclasses import replace

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from langfir.activations import evaluating, ordinary_tokens
from langfir.activations.layers import changing_output, find_blocks
from langfir.sae import ResidualSAE
from langfir.vector import SteeringVector

TOKENS_SHOWN = 8


def with_promoted_tokens(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, vector: SteeringVector, sae: ResidualSAE | None
) -> SteeringVector:
    """Return `vector` with `promotes` filled in, for itself and for each of its features."""
    directions = vector.direction[None]
    if sae is not None:
        directions = torch.cat([directions, sae.directions([feature.index for feature in vector.features])])
    of_vector, *of_features = promoted_tokens(model, tokenizer, directions)
    features = [replace(feature, promotes=tokens) for feature, tokens in zip(vector.features, of_features, strict=True)]
    return replace(vector, promotes=of_vector, features=tuple(features))


@torch.no_grad()
def promoted_tokens(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, directions: Tensor
) -> list[tuple[str, ...]]:
    """For each of `directions` (n,D), return the tokens that it raises most through the model's last norm and head."""
    both_signs = torch.cat([directions, -directions])[:, None]  # Their difference cancels any bias.
    any_tokens = torch.zeros(len(both_signs), 1, dtype=torch.long, device=model.device)
    with evaluating(model), changing_output(find_blocks(model)[-1], lambda hidden: both_signs.to(hidden)):
        logits = model(input_ids=any_tokens, use_cache=False).logits[:, 0].float().cpu()
    raised, lowered = logits.chunk(2)
    pool = ordinary_tokens(tokenizer)
    best = pool[(raised - lowered)[:, pool].topk(TOKENS_SHOWN).indices]
    return [tuple(tokenizer.batch_decode(row[:, None])) for row in best]
