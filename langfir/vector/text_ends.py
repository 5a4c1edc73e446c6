"""Find where each text ends in a forward pass, from whichever form of mask the decoder was given.

Shapes: B batch, H heads, T tokens in the pass, J positions with cached ones.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

HIDDEN_BELOW = -1e3  # An additive mask hides a key with -1e4, its type's lowest number, or -inf.


def text_ends(attention_mask: object, position_ids: object, length: int, cached_length: int) -> Tensor:
    """Return a mask (B,T), or (1,T) for all rows, of the last token of each text. A packed row holds several."""
    index = torch.arange(length)[None]
    is_real = _real_tokens(attention_mask, length, cached_length)
    is_end = index == (is_real * index).amax(1, keepdim=True)
    if isinstance(position_ids, Tensor) and position_ids.shape[1:] == (length,):
        starts_a_text = (position_ids == 0).cpu() & is_real
        is_end = is_end | (is_real & starts_a_text.roll(-1, 1) & (index < length - 1))
    return is_end


def _real_tokens(mask: object, length: int, cached_length: int) -> Tensor:
    """Return which of the pass's tokens are no padding: (B,T) or (1,T)."""
    if isinstance(mask, Mapping):  # One a kind of layer, as a multimodal model gives its decoder. All hide padding.
        mask = next((each for each in mask.values() if each is not None), None)
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return mask[:, -length:].bool().cpu()
    if isinstance(mask, Tensor | BlockMask) and len(mask.shape) == 4:
        return _sees_itself(mask, length, cached_length).cpu()
    return torch.ones(1, length, dtype=torch.bool)


def _sees_itself(mask: Tensor | BlockMask, length: int, cached_length: int) -> Tensor:
    """Return the diagonal (B,T) of a mask (B,H,T,J). Padding is hidden even from itself."""
    first_key = min(cached_length, mask.shape[-1] - length)  # A static cache has more keys, and a sliding one fewer.
    if isinstance(mask, BlockMask):
        device = mask.kv_indices.device
        rows = torch.arange(mask.shape[0], device=device)[:, None]
        queries = torch.arange(length, device=device)[None]
        return mask.mask_mod(rows, torch.zeros_like(rows), queries, queries + first_key)
    diagonal = mask[:, 0].expand(-1, length, -1).diagonal(first_key, 1, 2)
    return diagonal > HIDDEN_BELOW if diagonal.is_floating_point() else diagonal.bool()
