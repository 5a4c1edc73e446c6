"""Which step of generation each position of a forward pass belongs to.

Step 0 is the prompt's last position, which predicts the first new token. With a KV cache a pass holds one step.
Without one, and in assisted decoding, it recomputes earlier steps too. A pass outside `generate` is step 0.

Shapes: B batch, T tokens in the pass, J tokens so far, D width.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    token_ids: object = None  # (B,J): the text so far, which ends with the pass's own tokens

    def __init__(self) -> None:
        self.memo: dict[object, Any] = {}  # For what every layer of a pass would work out again. Each pass empties it.

    def numbers(self, hidden: Tensor) -> Tensor:
        """Return the step of each position of `hidden` (B,T,D): (B,T), or (1,T) for all rows. Negative is none."""
        length = hidden.shape[1]
        index = torch.arange(length)[None]
        if self.prompt_length is not None and self.cached_length is not None:
            return index + self.cached_length - (self.prompt_length - 1)
        if self.prompt_length is not None:
            return index - (min(self.prompt_length, length) - 1)
        if isinstance(self.attention_mask, Tensor) and self.attention_mask.ndim == 2:
            real = self.attention_mask[:, -length:].cpu()
            last = (real * index).amax(1, keepdim=True)
            return -(index - last).abs().long()  # Padding after the last token is no later step.
        return index - (length - 1)

    def last_tokens(self, rows: int, count: int) -> Tensor:
        """Return the ids of the text's last `count` tokens, (B,count), with -1 where they are not known."""
        if not isinstance(self.token_ids, Tensor) or self.token_ids.ndim != 2 or len(self.token_ids) != rows:
            return torch.full((rows, count), -1)
        known = self.token_ids[:, max(0, self.token_ids.shape[1] - count) :].cpu()
        return nn.functional.pad(known, (count - known.shape[1], 0), value=-1)


class _Watch:
    """Keeps `steps` up to date with a model's passes, until `undo` is closed."""

    def __init__(self, model: PreTrainedModel, decoder: nn.Module) -> None:
        self.steps = Steps()
        self.users = 0
        self.undo = ExitStack()
        self._hook_passes(decoder)
        # A PEFT wrapper's generate calls that of the model inside it, but may prepare the inputs itself.
        generators = [module for module in model.modules() if isinstance(module, GenerationMixin)]
        if generators:
            self._watch_prompts(generators[0], _virtual_tokens(model))
            for owner in {model, generators[0]}:
                self._watch_tokens(owner)

    def _hook_passes(self, decoder: nn.Module) -> None:
        # A hook that is removed while another thread is about to call it is called without its keywords.
        def before_pass(module: nn.Module, args: Sequence[object], kwargs: dict[str, object] | None = None) -> None:
            kwargs = kwargs or {}
            self.steps.memo = {}
            self.steps.attention_mask = kwargs.get("attention_mask")
            self.steps.cached_length = _cached_length(cache_among(kwargs))
            if self.steps.prompt_length is None:
                self.steps.token_ids = args[0] if args else kwargs.get("input_ids")

        self.undo.enter_context(decoder.register_forward_pre_hook(before_pass, with_kwargs=True))

    def _watch_prompts(self, generator: GenerationMixin, virtual_tokens: int) -> None:
        original = generator.generate

        def generate(*args: Any, **kwargs: Any) -> object:
            outer_length = self.steps.prompt_length
            prompt = prompt_among(args, kwargs)
            self.steps.prompt_length = virtual_tokens + (1 if prompt is None else prompt.shape[1])
            try:
                return original(*args, **kwargs)
            finally:
                self.steps.prompt_length = outer_length
                self.steps.token_ids = None

        self._replace(generator, "generate", generate)

    def _watch_tokens(self, owner: GenerationMixin) -> None:
        """A cached pass gets only its new tokens. This method gets the whole text, in the beams' present order."""
        if not hasattr(type(owner), "prepare_inputs_for_generation"):
            return
        original = owner.prepare_inputs_for_generation

        def prepare(*args: Any, **kwargs: Any) -> object:
            self.steps.token_ids = args[0] if args else kwargs.get("input_ids")
            return original(*args, **kwargs)

        self._replace(owner, "prepare_inputs_for_generation", prepare)

    def _replace(self, owner: object, name: str, method: Callable[..., object]) -> None:
        original = getattr(owner, name)
        if name in vars(owner):
            self.undo.callback(setattr, owner, name, original)
        else:
            self.undo.callback(delattr, owner, name)
        setattr(owner, name, functools.wraps(original)(method))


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
