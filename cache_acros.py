"""The sense caches."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicLayer


class SenseTable:
    """The senses of recently seen embeddings, so that decoding seldom reads the sense network's weights.

    Rows are keyed by the embedding's bytes, and `revalidate` drops them all once the network answers a fixed probe
    differently. Version counters would miss writes through `.data`, fused optimizers and adapters.
    """

    def __init__(self) -> None:
        self.rows: OrderedDict[bytes, Tensor] = OrderedDict()
        self.answer: Tensor | None = None

    def clear(self) -> None:
        self.rows, self.answer = OrderedDict(), None

    def revalidate(self, network: nn.Module, like: Tensor) -> None:
        probe = torch.arange(like.shape[-1], device=like.device).sin()
        new, old = network(torch.stack([probe, -probe])), self.answer
        if old is None or (old.device, old.dtype) != (new.device, new.dtype) or not torch.equal(old, new):
            self.rows, self.answer = OrderedDict(), new

    def look_up(self, network: nn.Module, embeddings: Tensor, size: int) -> Tensor:
        keys = [row.tobytes() for row in embeddings.float().cpu().numpy()]
        rows = self.rows
        found: list[Any] = [rows.pop(key, None) for key in keys]
        if missing := [i for i, row in enumerate(found) if row is None]:
            for i, row in zip(missing, network(embeddings[missing]), strict=True):
                found[i] = row.clone()  # A view would keep its whole batch alive.
        rows.update(zip(keys, found, strict=True))
        while len(rows) > size:
            rows.popitem(last=False)
        return torch.stack(found)


class SenseCacheLayer(DynamicLayer):
    """The pathway's past, appended to the backbone's cache so that beams and cropping reach it.

    `keys` is (B,K,J,D/K). Each distinct token's senses stand once in `senses`, (U,K,D), for all rows and beams,
    and `values`, (B,1,J,1), holds each position's row there.
    """

    supports_early_init = False
    max_cache_len = 0  # With max_batch_size, what early releases of Transformers 5 ask of a static cache's layers.

    def __init__(self, is_compileable: bool) -> None:
        super().__init__()
        self.is_compileable = is_compileable  # The backbone builds its mask by asking every layer.
        self.reset()

    def reset(self) -> None:
        self.keys: Any = None
        self.values: Any = None
        self.senses: Any = None
        self.row_of_token: dict[int, int] = {}
        self.is_initialized = False

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        self.dtype, self.device, self.max_batch_size = key_states.dtype, key_states.device, len(key_states)
        self.keys, self.values = key_states[:, :, :0], value_states[:, :, :0]
        self.is_initialized = True

    def store(self, senses: Tensor) -> range:
        """Keep `senses` and return their rows."""
        self.senses = senses if self.senses is None else torch.cat([self.senses, senses])
        return range(len(self.senses) - len(senses), len(self.senses))


def cache_among(arguments: dict[str, Any]) -> Cache | None:
    """The cache in a call's keywords, under either of its names."""
    return next((arguments[name] for name in ("past_key_values", "cache") if arguments.get(name) is not None), None)


def _past_length(cache: Cache | None) -> int:
    if cache is None:
        return 0
    past = int(cache.get_seq_length())
    ours = next((layer.get_seq_length() for layer in cache.layers if hasattr(layer, "row_of_token")), 0)
    if ours != past:
        raise ValueError(
            f"past_key_values holds {past} tokens but the senses of {ours}; fill it with this model, not its backbone"
        )
    return past


def _sense_layer(cache: Cache | None) -> SenseCacheLayer:
    """The cache's sense layer, appended on first use; without a cache, one for this call alone."""
    if cache is None:
        return SenseCacheLayer(is_compileable=False)
    if not hasattr(cache.layers[-1], "row_of_token"):  # Not isinstance: remote code makes its own class.
        cache.layers.append(SenseCacheLayer(cache.is_compileable))
    return cache.layers[-1]
