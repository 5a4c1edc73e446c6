"""Which positions of a forward pass are "the last position of a step".

With a cache that is the pass's last position. Without one, and in assisted decoding, a pass recomputes the last
positions of earlier steps too. So inside `generate` it is every position from the prompt's last on.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin

from cache_acros import cache_among
from langfir.activations.layers import find_decoder


class Steps(threading.local):
    """What the running thread's current pass is part of."""

    prompt_length: int | None = None
    past: int | None = None
    mask: Any = None

    def last_positions(self, hidden: Tensor) -> Tensor:
        """For `hidden` (B,T,D): a mask (B,T), or (1,T) for all rows."""
        length = hidden.shape[1]
        index = torch.arange(length, device=hidden.device)[None]
        if self.prompt_length is not None:
            if self.past is None:  # No cache, or a recurrent one that does not count tokens.
                return index >= min(self.prompt_length, length) - 1
            return index + self.past >= self.prompt_length - 1
        if isinstance(self.mask, Tensor) and self.mask.ndim == 2:
            return index == (self.mask[:, -length:].to(hidden.device) * index).amax(1, keepdim=True)
        return index == length - 1


_lock = threading.Lock()
_watched: dict[nn.Module, tuple[Steps, ExitStack, list[object]]] = {}


@contextmanager
def watching(model: Any) -> Iterator[Steps]:
    """Follow a model's steps. All who steer one model at a time share one watch, which the last to leave removes."""
    decoder, user = find_decoder(model)[0], object()
    with _lock:
        if decoder not in _watched:
            _watched[decoder] = *_watch(model, decoder), []
        steps, undo, users = _watched[decoder]
        users.append(user)
    try:
        yield steps
    finally:
        with _lock:
            users.remove(user)
            if not users:
                del _watched[decoder]
                undo.close()


def _counted(cache: Any) -> int | None:
    try:
        return None if cache is None else int(cache.get_seq_length())
    except ValueError:  # Only attention layers count their tokens.
        return None


def _watch(model: nn.Module, decoder: nn.Module) -> tuple[Steps, ExitStack]:
    steps, undo = Steps(), ExitStack()

    # A hook that is removed while another thread is about to call it is called without its keywords.
    def before_pass(module: nn.Module, args: Any, kwargs: dict[str, Any] | None = None) -> None:
        steps.mask, steps.past = (kwargs or {}).get("attention_mask"), _counted(cache_among(kwargs or {}))

    undo.enter_context(decoder.register_forward_pre_hook(before_pass, with_kwargs=True))
    generator: Any = next((module for module in model.modules() if isinstance(module, GenerationMixin)), None)
    if generator is not None:
        original = generator.generate
        adapter: Any = getattr(model, "active_peft_config", None)
        # Prompt tuning puts tokens of its own before the prompt.
        virtual = adapter.num_virtual_tokens if getattr(adapter, "is_prompt_learning", False) else 0

        @functools.wraps(original)
        def generate(*args: Any, **kwargs: Any) -> Any:
            given = [kwargs.get(name) for name in ("attention_mask", "inputs_embeds", "input_ids", "inputs")]
            outer = steps.prompt_length
            steps.prompt_length = virtual + next((x.shape[1] for x in (*given, *args[:1]) if isinstance(x, Tensor)), 1)
            try:
                return original(*args, **kwargs)
            finally:
                steps.prompt_length = outer

        if "generate" in vars(generator):
            undo.callback(setattr, generator, "generate", original)
        else:
            undo.callback(delattr, generator, "generate")
        generator.generate = generate
    return steps, undo
