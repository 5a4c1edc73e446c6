"""The pathway's past, as one more layer of the backbone's KV cache.

This file travels with every checkpoint, so it needs only torch and Transformers.

Shapes: B batch, T new tokens, J all positions so far, K senses, D the width of the head, U distinct tokens.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

SPARE_ROWS = 64

Encoder = Callable[[Tensor], Tensor]  # from N token ids or embeddings to their senses, (N,K,D), or a dictionary's codes


class SenseCacheLayer(DynamicLayer):
    """The pathway's past, appended to the backbone's KV cache so that beam search and cropping reach it.

    `keys` is (B,K,J,D/K). Each distinct token's senses stand once in `senses`, (U,K,D), for all rows and beams,
    and `values`, (B,1,J,1), holds each position's row there. A dictionary's senses stand there as codes, (U,K,2).
    """

    keys: Tensor | None
    values: Tensor | None
    senses: Tensor
    supports_early_init = False
    max_cache_len = 0  # With max_batch_size, what early releases of Transformers 5 ask of a static cache's layers.

    def __init__(self, is_compileable: bool) -> None:
        super().__init__()
        self.is_compileable = is_compileable  # The backbone builds its mask by asking every layer.
        self.reset()

    @classmethod
    def of(cls, cache: Cache | None) -> "SenseCacheLayer":
        """Return the cache's sense layer, appended on first use; without a cache, one for this call alone.

        Call it after the backbone's layers have run, since a cache may grow its own layers as they do.
        """
        if cache is None:
            return cls(is_compileable=False)
        if not _holds_senses(cache.layers[-1]):
            cache.layers.append(cls(cache.is_compileable))
        return cache.layers[-1]

    @property
    def rows(self) -> Tensor:
        """Each position's row in `senses`, (B,J)."""
        assert self.values is not None, "nothing has been appended"
        return self.values[:, 0, :, 0]

    def append(self, keys: Tensor, rows: Tensor) -> Tensor:
        """Add new positions' keys, (B,K,T,D/K), and rows in `senses`, (B,T). Return all keys so far, (B,K,J,D/K)."""
        all_keys, _ = self.update(keys, rows[:, None, :, None])
        return all_keys

    def add_embeddings(self, embeddings: Tensor, encode: Encoder) -> Tensor:
        """Keep the senses of embeddings (B,T,width), and return their rows, (B,T). Without ids, none is shared."""
        rows = self._store(encode(embeddings.flatten(0, 1)))
        return torch.arange(rows.start, rows.stop, device=embeddings.device).view(embeddings.shape[:2])

    def add_tokens(self, input_ids: Tensor, encode: Encoder) -> Tensor:
        """Keep the senses of those token ids (B,T) that are new, and return every token's row, (B,T)."""
        distinct, inverse = input_ids.unique(return_inverse=True)
        token_ids = distinct.tolist()
        new_ids = [token for token in token_ids if token not in self.row_of_token]
        if new_ids:
            new_rows = self._store(encode(input_ids.new_tensor(new_ids)))
            self.row_of_token.update(zip(new_ids, new_rows, strict=True))
        return input_ids.new_tensor([self.row_of_token[token] for token in token_ids])[inverse]

    def _store(self, senses: Tensor) -> range:
        """Keep new senses, (N,K,D), and return their N rows."""
        start = len(self.senses)
        end = start + len(senses)
        if not start:
            self.senses = senses
        elif torch.is_grad_enabled():
            self.senses = torch.cat([self.senses, senses])
            self._room = torch.empty(0)
        else:  # Decoding adds a row at a time, and must not copy all the others for it.
            if len(self._room) < end or self._room.is_inference() != torch.is_inference_mode_enabled():
                self._room = senses.new_empty(end + SPARE_ROWS, *senses.shape[1:])
                self._room[:start] = self.senses
            self._room[start:end] = senses
            self.senses = self._room[:end]
        return range(start, end)

    def reset(self) -> None:
        """Forget every position and every token's senses."""
        self.keys = None
        self.values = None
        self.senses = torch.empty(0)
        self._room = torch.empty(0)  # It starts with `senses`, and has spare rows after them.
        self.row_of_token: dict[int, int] = {}
        self.is_initialized = False

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """Start with no positions. Transformers' own would give the integer `values` the dtype of the keys."""
        self.dtype = key_states.dtype
        self.device = key_states.device
        self.max_batch_size = len(key_states)
        self.keys = key_states[:, :, :0]
        self.values = value_states[:, :, :0]
        self.is_initialized = True


def _holds_senses(layer: object) -> bool:
    return hasattr(layer, "row_of_token")  # Not isinstance: remote code makes its own class.


def given_cache(past_key_values: Cache | None, cache: Cache | None) -> Cache | None:
    """Return the KV cache that was given under one of its two names."""
    if cache is not None and past_key_values is not None:
        raise ValueError("cache and past_key_values are one argument; give one of them")
    return cache if past_key_values is None else past_key_values


def cache_among(arguments: Mapping[str, object]) -> Cache | None:
    """Return the KV cache in a call's keywords, under either of its names."""
    past_key_values = arguments.get("past_key_values")
    return arguments.get("cache") if past_key_values is None else past_key_values


def cached_length(cache: Cache | None) -> int:
    """Return the number of cached positions. A cache that lacks the senses of some of them is refused."""
    if cache is None:
        return 0
    length = int(cache.get_seq_length())
    with_senses = next((layer.get_seq_length() for layer in cache.layers if _holds_senses(layer)), 0)
    if length and with_senses != length:  # A cache whose first layer is recurrent may count nothing.
        raise ValueError(
            f"past_key_values holds {length} tokens but the senses of {with_senses}; "
            "fill it with this model, not its backbone"
        )
    return with_senses
