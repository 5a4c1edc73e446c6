"""A few of a model's weights, by which a vector knows its own model under any name.

They are read from the input embeddings, which quantisation mostly spares, and from one matrix of the middle block.
Rounding and fine-tuning keep nearly all of their signs, and another model shares half of them by chance.
"""

import enum
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from langfir.activations.layers import find_blocks

Signature = Mapping[str, Sequence[float]]

ROWS = slice(0, 160, 5)  # From the start, so that added tokens change nothing.
COLUMNS = slice(0, 12)
FEWEST_WEIGHTS = 32
LEAST_SIGNS_SHARED = 0.7
ROUNDING = 2**-7  # twice bfloat16's
_PLAIN_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Kinship(enum.Enum):
    """How one model's weights relate to another's."""

    SAME = enum.auto()
    UNSURE = enum.auto()  # It is a fine-tune or a coarser copy, or there is nothing to compare.
    OTHER = enum.auto()


def signature_of(model: PreTrainedModel) -> Signature | None:
    """Return the sampled weights by name, without any that are packed, sharded or offloaded."""
    blocks = find_blocks(model)
    weights = {"embeddings": getattr(model.get_input_embeddings(), "weight", None)}
    for name, weight in blocks[len(blocks) // 2].named_parameters():
        if weight.ndim == 2 and name.endswith("weight") and "lora_" not in name:
            weights[name.replace("base_layer.", "")] = weight  # PEFT moves a layer there.
            break
    return {
        name: _sample(weight) for name, weight in weights.items() if weight is not None and _is_plain(weight)
    } or None


def kinship(first: Signature | None, second: Signature | None) -> Kinship:
    """Return how two models relate, by the weights that both signatures have."""
    if not first or not second:
        return Kinship.UNSURE
    are_same = []
    for name in first.keys() & second.keys():
        pairs = [(one, other) for one, other in zip(first[name], second[name], strict=False) if one and other]
        if len(pairs) < FEWEST_WEIGHTS:
            continue
        if sum(one * other > 0 for one, other in pairs) < LEAST_SIGNS_SHARED * len(pairs):
            return Kinship.OTHER
        are_same.append(all(abs(one - other) <= ROUNDING * abs(one) + 1e-7 for one, other in pairs))
    return Kinship.SAME if are_same and all(are_same) else Kinship.UNSURE


def _is_plain(weight: Tensor) -> bool:
    is_ordinary = type(weight) in (nn.Parameter, Tensor) and not weight.is_meta
    return is_ordinary and weight.ndim == 2 and weight.dtype in _PLAIN_DTYPES


def _sample(weight: Tensor) -> list[float]:
    return [float(f"{value:.4g}") for value in weight.detach()[ROWS, COLUMNS].flatten().tolist()]
