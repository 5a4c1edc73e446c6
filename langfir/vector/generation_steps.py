"""Which step of generation each position of a forward pass belongs to.

With a KV cache a pass holds one step. Without one, and in assisted decoding, it recomputes earlier steps too.
A pass outside `generate` is step 0 at the end of each text.
"""

import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel

from acros_common.models.attaching import Hook
from acros_common.models.generate_calls import GenerateCall, following_generate
from cache_acros import cache_among
from langfir.activations.layers import find_decoder
from langfir.vector.continuous_batching import is_paged, request_segments
from langfir.vector.segments import Segment, steps_up_to
from langfir.vector.text_ends import text_ends

Places = dict[int, Tensor | None]


@dataclass(frozen=True)
class _Pass:
    """What a forward pass was given. Its cache is not kept, since that would outlive the call."""

    ids: Tensor | None = None
    attention_mask: object = None
    position_ids: object = None
    cached_length: int | None = None  # None without a cache, or with a recurrent one that does not count tokens
    prompt_length: int | None = None  # None outside `generate`
    text: Tensor | None = None  # what `generate` has so far
    reads_another_prompt: bool = False
    requests: Sequence[Segment] = ()  # in continuous batching


class Steps(threading.local):
    """The steps in the running thread's current forward pass."""

    def __init__(self, virtual_tokens: int = 0) -> None:
        self.memo: dict[object, Places] = {}  # For what every layer of a pass would work out again.
        self._virtual_tokens = virtual_tokens
        self._pass = _Pass()
        self._latest_step = 0  # of the text that `generate` is writing

    def begin_pass(self, inputs: Mapping[str, object], call: GenerateCall | None) -> None:
        """Note the decoder's `inputs`, and the `call` of `generate` that the pass is part of."""
        self.memo = {}
        if is_paged(inputs):
            self._pass = _Pass(requests=request_segments())
            return
        given_ids = inputs.get("input_ids")
        ids = given_ids if isinstance(given_ids, Tensor) else None
        cache = cache_among(inputs)
        if call is None:
            self._pass = _Pass(ids, inputs.get("attention_mask"), inputs.get("position_ids"), _cached_length(cache))
            return
        self._pass = _Pass(
            ids,
            cached_length=_cached_length(cache),
            prompt_length=self._virtual_tokens + call.prompt_length,
            text=ids if call.text is None else call.text,
            reads_another_prompt=not call.claim_pass(cache),
        )

    def segments(self, length: int) -> list[Segment]:
        """Return the segments that make up the pass, whose residuals have `length` positions."""
        if not self._pass.requests:
            return [self._whole_pass(length)]
        padding = length - sum(request.steps.shape[1] for request in self._pass.requests)
        if not padding:
            return list(self._pass.requests)
        return [*self._pass.requests, Segment(steps_up_to(-1, padding), None)]

    def _whole_pass(self, length: int) -> Segment:
        given = self._pass
        if given.prompt_length is None:
            is_end = text_ends(given.attention_mask, given.position_ids, length, given.cached_length or 0)
            return Segment(torch.where(is_end, 0, -1), given.ids)

        if given.reads_another_prompt:
            # Guidance continues its own prompt with the same new tokens, so its pass ends on the same step.
            text = _with_new_tokens(given.ids, given.text, self._latest_step)
            return Segment(steps_up_to(self._latest_step, length), text)

        if given.cached_length is None:
            # A recurrent model gets only the newest token, and its state does not count the others.
            text_length = 0 if given.text is None else given.text.shape[1]
            self._latest_step = max(0, max(length, text_length) - given.prompt_length)
        else:
            self._latest_step = given.cached_length + length - given.prompt_length
        return Segment(steps_up_to(self._latest_step, length), given.text)


@contextmanager
def watching(model: PreTrainedModel, all_threads: bool = True) -> Iterator[Steps]:
    """Follow the steps of a model's passes inside the block, in every thread or in this one."""
    decoder, _ = find_decoder(model)
    positional_names = list(inspect.signature(type(decoder).forward).parameters)[1:]
    steps = Steps(_virtual_tokens(model))
    thread = threading.get_ident()

    # A hook that is removed while another thread is about to call it is called without its keywords.
    def before_pass(module: nn.Module, args: Sequence[object], kwargs: Mapping[str, object] | None = None) -> None:
        if kwargs is not None and (all_threads or threading.get_ident() == thread):
            steps.begin_pass({**dict(zip(positional_names, args, strict=False)), **kwargs}, running.call)

    with following_generate(model) as running, decoder.register_forward_pre_hook(Hook(before_pass), with_kwargs=True):
        yield steps


def _with_new_tokens(ids: Tensor | None, text: Tensor | None, count: int) -> Tensor | None:
    """Return what a pass's `ids` hold of its prompt, followed by the `count` tokens that `text` has gained."""
    if ids is None or text is None or len(ids) != len(text) or count <= 0:
        return ids
    return torch.cat([ids[:, :-count], text[:, -count:].to(ids.device)], dim=1)


def _virtual_tokens(model: PreTrainedModel) -> int:
    """Return how many tokens of its own PEFT's prompt tuning puts before the prompt."""
    adapter = getattr(model, "active_peft_config", None)
    if adapter is None or not getattr(adapter, "is_prompt_learning", False):
        return 0
    return adapter.num_virtual_tokens


def _cached_length(cache: Cache | None) -> int | None:
    try:
        return int(cache.get_seq_length()) if isinstance(cache, Cache) else None
    except ValueError:  # Only attention layers count their tokens.
        return None
