"""Follow each thread's call of `generate`, for hooks that see only forward passes.

Shapes: B batch, T tokens of the prompt, J tokens so far.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor, nn
from transformers import Cache

from acros_common.models.attaching import Method, wrapping


@dataclass
class GenerateCall:
    """A call of `generate` that is under way.

    Attributes:
        prompt_length: T.
        text: the ids so far, (B,J), in the beams' present order. A cached pass gets only the last of them.
    """

    prompt_length: int
    text: Tensor | None = None
    expects_pass: bool = False
    cache: Cache | None = None

    def claim_pass(self, cache: Cache | None) -> bool:
        """Return whether the pass that now starts reads this call's text. Ask once a pass.

        Guidance and some logits processors run passes of their own, on other prompts.
        """
        if self.text is None:  # A custom decoding loop, which prepares its inputs itself.
            return True
        if self.expects_pass:
            self.expects_pass = False
            self.cache = cache
            return True
        return cache is not None and cache is self.cache


class RunningCall(threading.local):
    """Holds the `call` that the running thread is in, or None."""

    call: GenerateCall | None = None


@contextmanager
def following_generate(model: nn.Module) -> Iterator[RunningCall]:
    """Follow the calls of `model.generate` that start inside the block."""
    running = RunningCall()

    def generate(method: Method, /, *args: object, **kwargs: object) -> object:
        outer_call = running.call  # A model may draft for itself.
        prompt = prompt_among(args, kwargs)
        running.call = GenerateCall(1 if prompt is None else prompt.shape[1])
        try:
            return method(*args, **kwargs)
        finally:
            running.call = outer_call

    def prepare_inputs(method: Method, /, *args: object, **kwargs: object) -> object:
        text = args[0] if args else kwargs.get("input_ids")
        if running.call is not None and isinstance(text, Tensor):
            running.call.text = text
            running.call.expects_pass = True
        return method(*args, **kwargs)

    def heal_tokens(method: Method, /, *args: object, **kwargs: object) -> object:
        prompt = method(*args, **kwargs)  # It is tokenized again, so its length may change.
        if running.call is not None and isinstance(prompt, Tensor):
            running.call.prompt_length = prompt.shape[1]
        return prompt

    with wrapping(model, generate=generate, prepare_inputs_for_generation=prepare_inputs, heal_tokens=heal_tokens):
        yield running


def prompt_among(args: Sequence[object], kwargs: Mapping[str, object]) -> Tensor | None:
    """Return a tensor (B,T,...) with the prompt's shape from the arguments of `generate`, if it has a prompt."""
    named = [kwargs.get(name) for name in ("attention_mask", "inputs_embeds", "input_ids", "inputs")]
    return next((value for value in (*named, *args[:1]) if isinstance(value, Tensor) and value.ndim > 1), None)
