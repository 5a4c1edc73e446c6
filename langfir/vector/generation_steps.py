"""Which positions of a forward pass are "the last position of a step".

With a KV cache that is the pass's last position. Without one, and in assisted decoding, a pass recomputes the last
positions of earlier steps too. So inside `generate` it is every position from the prompt's last on.

Shapes: B batch, T tokens, D width.
"""

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, GenerationMixin, PreTrainedModel

from cache_acros import cache_among
from langfir.activations.layers import find_decoder


class Steps(threading.local):
    """What the running thread's current forward pass is part of."""

    prompt_length: int | None = None  # None outside `generate`
    cached_length: int | None = None  # None without a cache, or with a recurrent one that does not count tokens
    attention_mask: object = None

    def last_positions(self, hidden: Tensor) -> Tensor:
        """Return where `hidden` (B,T,D) is a step's last position: a mask (B,T), or (1,T) for all rows."""
        length = hidden.shape[1]
        index = torch.arange(length, device=hidden.device)[None]
        if self.prompt_length is not None and self.cached_length is not None:
            return index + self.cached_length >= self.prompt_length - 1
        if self.prompt_length is not None:
            return index >= min(self.prompt_length, length) - 1
        if isinstance(self.attention_mask, Tensor) and self.attention_mask.ndim == 2:
            real = self.attention_mask[:, -length:].to(hidden.device)
            return index == (real * index).amax(1, keepdim=True)
        return index == length - 1


class _Watch:
    """Keeps `steps` up to date with a model's passes, until `undo` is closed."""

    def __init__(self, model: PreTrainedModel, decoder: nn.Module) -> None:
        self.steps = Steps()
        self.users = 0
        self.undo = ExitStack()
        self._hook_passes(decoder)
        # A PEFT wrapper's generate calls that of the model inside it.
        generators = [module for module in model.modules() if isinstance(module, GenerationMixin)]
        if generators:
            self._wrap_generate(generators[0], _virtual_tokens(model))

    def _hook_passes(self, decoder: nn.Module) -> None:
        # A hook that is removed while another thread is about to call it is called without its keywords.
        def before_pass(module: nn.Module, args: object, kwargs: dict[str, object] | None = None) -> None:
            kwargs = kwargs or {}
            self.steps.attention_mask = kwargs.get("attention_mask")
            self.steps.cached_length = _cached_length(cache_among(kwargs))

        self.undo.enter_context(decoder.register_forward_pre_hook(before_pass, with_kwargs=True))

    def _wrap_generate(self, generator: GenerationMixin, virtual_tokens: int) -> None:
        original = generator.generate

        @functools.wraps(original)
        def generate(*args: Any, **kwargs: Any) -> object:
            outer_length = self.steps.prompt_length
            prompt = prompt_among(args, kwargs)
            self.steps.prompt_length = virtual_tokens + (1 if prompt is None else prompt.shape[1])
            try:
                return original(*args, **kwargs)
            finally:
                self.steps.prompt_length = outer_length

        if "generate" in vars(generator):
            self.undo.callback(setattr, generator, "generate", original)
        else:
            self.undo.callback(delattr, generator, "generate")
        generator.generate = generate


_lock = threading.Lock()
_watches: dict[nn.Module, _Watch] = {}


@contextmanager
def watching(model: PreTrainedModel) -> Iterator[Steps]:
    """Follow a model's steps. All who steer one model at a time share one watch, which the last to leave removes."""
    decoder, _ = find_decoder(model)
    with _lock:
        if decoder not in _watches:
            _watches[decoder] = _Watch(model, decoder)
        watch = _watches[decoder]
        watch.users += 1
    try:
        yield watch.steps
    finally:
        with _lock:
            watch.users -= 1
            if not watch.users:
                del _watches[decoder]
                watch.undo.close()


def prompt_among(args: Sequence[object], kwargs: Mapping[str, object]) -> Tensor | None:
    """Return a tensor (B,T,...) with the prompt's shape from the arguments of `generate`, if it has a prompt."""
    named = [kwargs.get(name) for name in ("attention_mask", "inputs_embeds", "input_ids", "inputs")]
    return next((value for value in (*named, *args[:1]) if isinstance(value, Tensor)), None)


def _virtual_tokens(model: PreTrainedModel) -> int:
    """Return how many tokens of its own PEFT's prompt tuning puts before the prompt."""
    adapter = getattr(model, "active_peft_config", None)
    if adapter is None or not getattr(adapter, "is_prompt_learning", False):
        return 0
    return adapter.num_virtual_tokens


def _cached_length(cache: Cache | None) -> int | None:
    try:
        return None if cache is None else int(cache.get_seq_length())
    except ValueError:  # Only attention layers count their tokens.
        return None
