"""What a hook knows of the forward pass that it is in: the tokens so far, their positions, and each one's step.

Step 0 is the prompt's last position, which predicts the first new token. Negative steps are the rest of the prompt.
With a KV cache a pass holds one step. Without one, and in assisted decoding, it recomputes earlier steps too.
A pass outside `generate` has step 0 at the end of each text.

Shapes: B batch, T tokens in the pass, J tokens so far (cached ones too), H heads.
"""

import inspect
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask
from transformers import Cache

UNKNOWN = -1  # the id of a token that came as an embedding, or in a cache that was filled elsewhere
PADDING = -1  # the position of a token that is in no text
HIDDEN_BELOW = -1e3  # An additive mask hides a key with -1e4, its type's lowest number, or -inf.
CACHE_NAMES = ("past_key_values", "cache")  # Later releases of Transformers 5 use the second.


@dataclass(frozen=True, eq=False)
class Pass:
    """One forward pass. Its tensors are on the CPU.

    Attributes:
        ids: (B,J), ending with the pass's own.
        positions: (B,J), each token's place in its own text, from 0. A packed row holds several texts.
        steps: (B,T).
        next_ids: (B,any), the prompt's tokens after these, if it is being read in chunks.
        is_embedded: the model was given embeddings, and looks up none.
        is_aside: `generate` runs it on another prompt than its own, as guidance does.
        requests: in continuous batching, the passes that lie side by side in its one row; see `at_positions`.
        memo: for what every layer of the pass would work out again.
    """

    ids: Tensor
    positions: Tensor
    steps: Tensor
    next_ids: Tensor | None = None
    is_embedded: bool = False
    is_aside: bool = False
    requests: Sequence["Pass"] = ()
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def length(self) -> int:
        """T."""
        return self.steps.shape[1]

    @property
    def new_ids(self) -> Tensor:
        """The pass's own ids, (B,T)."""
        return last_columns(self.ids, self.length)

    def at_positions(self, find: Callable[["Pass"], Tensor], length: int, padding: float) -> Tensor:
        """Return `find(self)`, (B,T,...), for a layer that has `length` positions.

        Some layers have only the last few, as Gemma 4's that share a cache, and continuous batching pads its row.
        """
        if self.requests:
            found = torch.cat([find(request) for request in self.requests], dim=1)
            return F.pad(found.transpose(1, -1), (0, length - found.shape[1]), value=padding).transpose(1, -1)
        return last_columns(find(self).transpose(1, -1), length, padding).transpose(1, -1)

    def only(self, prompts: tuple[bool, ...]) -> tuple["Pass", Tensor]:
        """Return the pass with all but the chosen `prompts` as padding, and a mask (B,1) of their rows."""
        if prompts not in self.memo:
            rows = torch.tensor(prompts).repeat_interleave(len(self.ids) // len(prompts))[:, None]  # Beams adjoin.
            ids, positions = self.ids.where(rows, UNKNOWN), self.positions.where(rows, PADDING)
            self.memo[prompts] = replace(self, ids=ids, positions=positions), rows
        return self.memo[prompts]


def no_pass() -> Pass:
    """Return what a module is in when it is called by itself, outside its model."""
    nothing = torch.zeros(1, 0, dtype=torch.long)
    return Pass(nothing, nothing, nothing)


def last_columns(values: Tensor, count: int, padding: float = UNKNOWN) -> Tensor:
    """Return the last `count` columns of `values`, padded on the left if it has fewer."""
    return F.pad(values, (count - values.shape[-1], 0), value=padding)


def steps_up_to(last_step: int, length: int) -> Tensor:
    """Return the steps (1,T) of `length` positions in a row, the last of which is `last_step`."""
    return torch.arange(last_step - length + 1, last_step + 1)[None]


def prompt_among(args: Sequence[object], kwargs: Mapping[str, object]) -> Tensor | None:
    """Return a tensor (B,T,...) with the prompt's shape from the arguments of `generate`, if it has a prompt."""
    return _first_batch(kwargs.get("attention_mask"), kwargs.get("inputs_embeds"), ids_among(args, kwargs))


def ids_among(args: Sequence[object], kwargs: Mapping[str, object]) -> Tensor | None:
    """Return the token ids (B,T) among the arguments of `generate` or `forward`, if it has any."""
    return _first_batch(kwargs.get("input_ids"), kwargs.get("inputs"), *args[:1])


def cache_among(arguments: Mapping[str, Any]) -> Any:
    """Return the KV cache in a call's keywords or a model's output, under either of its names, or None."""
    return next((value for name, value in arguments.items() if name in CACHE_NAMES and value is not None), None)


def _first_batch(*values: object) -> Tensor | None:
    return next((value for value in values if isinstance(value, Tensor) and value.ndim > 1), None)


@dataclass
class GenerateCall:
    """A call of `generate` that is under way.

    Attributes:
        prompt_length: with the tokens that prompt tuning puts first.
        prompt: its ids, if it was given as ids.
        text, mask: the ids so far and their attention mask, (B,J), in the beams' present order.
    """

    prompt_length: int
    prompt: Tensor | None
    text: Tensor | None = None
    mask: object = None
    latest_step: int = 0
    expects_pass: bool = False
    cache: Cache | None = None

    @classmethod
    def of(cls, model: nn.Module, args: Sequence[object], kwargs: Mapping[str, object]) -> "GenerateCall":
        """Return the call `model.generate(*args, **kwargs)`."""
        prompt = prompt_among(args, kwargs)
        return cls(_virtual_tokens(model) + (1 if prompt is None else prompt.shape[1]), ids_among(args, kwargs))

    def expect_pass(self, text: Tensor | None, mask: object) -> None:
        """Note the text for which `generate` has just prepared a pass."""
        self.text, self.mask, self.expects_pass = text, mask, True

    def claim_pass(self, cache: Cache | None) -> bool:
        """Return whether the pass that now starts reads this call's text. Ask once a pass."""
        if self.expects_pass:
            self.expects_pass, self.cache = False, cache
            return True
        return self.text is None or (cache is not None and cache is self.cache)  # A custom loop prepares none.


class PassReader:
    """Builds each `Pass` from the model's inputs. It remembers the ids in each cache, which later passes lack."""

    def __init__(self) -> None:
        self._cached_ids: weakref.WeakKeyDictionary[Cache, Tensor] = weakref.WeakKeyDictionary()

    def read(self, inputs: Mapping[str, Any], call: GenerateCall | None) -> Pass:
        """Return the pass on the named `inputs`, which is part of `call` unless that is None."""
        new_ids = inputs.get("input_ids")
        rows, length = (inputs["inputs_embeds"] if new_ids is None else new_ids).shape[:2]
        cache = cache_among(inputs)
        cached = _cached_length(cache)
        main_call = call if call is not None and call.claim_pass(cache) else None
        text = None if main_call is None else main_call.text
        if cached is None:  # A recurrent model gets only the newest token, and its state does not count the others.
            cached = 0 if text is None else max(0, text.shape[1] - length)
        total = cached + length

        own_mask = main_call is not None and _is_plain_mask(main_call.mask)
        mask = main_call.mask if main_call is not None and own_mask else inputs.get("attention_mask")
        positions = _positions(mask, inputs.get("position_ids"), cached, length).expand(rows, -1)
        ids, next_ids = self._ids(new_ids, cache, main_call, rows, cached, total)
        if call is None:
            steps = torch.where(_ends_a_text(positions[:, cached:]), 0, -1)
        else:
            if main_call is not None:  # Guidance continues its own prompt with the same new tokens, so at this step.
                call.latest_step = total - call.prompt_length
            steps = steps_up_to(call.latest_step, length).expand(rows, -1)
        return Pass(ids, positions, steps, next_ids, new_ids is None, is_aside=call is not main_call)

    def remember(self, current: Pass, output: object) -> None:
        """Note the ids in the cache that a pass has returned."""
        cache = cache_among(output) if isinstance(output, Mapping) else None
        if isinstance(cache, Cache):
            self._cached_ids[cache] = current.ids

    def _ids(
        self, new_ids: Tensor | None, cache: Cache | None, call: GenerateCall | None, rows: int, cached: int, total: int
    ) -> tuple[Tensor, Tensor | None]:
        if call is not None and call.prompt is not None and total <= call.prompt_length:  # All of it, or a chunk.
            prompt = last_columns(call.prompt.cpu(), call.prompt_length).repeat_interleave(rows // len(call.prompt), 0)
            return prompt[:, :total], prompt[:, total:] if total < call.prompt_length else None
        if call is not None and call.text is not None and len(call.text) == rows:
            return last_columns(call.text.cpu(), total), None
        if new_ids is None:
            return torch.full((rows, total), UNKNOWN), None
        earlier = self._cached_ids.get(cache) if cached and cache is not None else None
        if earlier is not None and len(earlier) == rows and earlier.shape[1] >= cached:
            return torch.cat([earlier[:, :cached], new_ids.cpu()], dim=1), None
        return last_columns(new_ids.cpu(), total), None


def _cached_length(cache: object) -> int | None:
    try:
        return int(cache.get_seq_length()) if isinstance(cache, Cache) else None
    except ValueError:  # Only attention layers count their tokens.
        return None


def _virtual_tokens(model: nn.Module) -> int:
    """Return how many tokens PEFT's prompt tuning puts first. While it generates, it lends its model one method."""
    lender = getattr(inspect.unwrap(getattr(model, "prepare_inputs_for_generation", len)), "__self__", None)
    return getattr(getattr(lender, "active_peft_config", None), "num_virtual_tokens", 0)


def _positions(mask: object, position_ids: object, cached: int, length: int) -> Tensor:
    """Return (B,J), or (1,J) for all rows."""
    is_real = last_columns(_real_tokens(mask, cached, length), cached + length, True)
    if not cached and isinstance(position_ids, Tensor) and position_ids.shape[1:] == (length,):
        given, is_real = torch.broadcast_tensors(position_ids.cpu(), is_real)
        positions = given - given.masked_fill(~is_real, given.max()).amin(1, keepdim=True)
    else:
        positions = is_real.cumsum(1) - 1
    return positions.masked_fill(~is_real, PADDING)


def _ends_a_text(positions: Tensor) -> Tensor:
    """Return (B,T): each row's last token that is no padding, and any before which a packed row starts again."""
    index = torch.arange(positions.shape[1])
    is_real = positions != PADDING
    is_last = index == (is_real * index).amax(1, keepdim=True)
    return is_last | (is_real & F.pad(positions[:, 1:] == 0, (0, 1)))


def _is_plain_mask(mask: object) -> bool:
    return isinstance(mask, Tensor) and mask.ndim == 2


def _real_tokens(mask: Any, cached: int, length: int) -> Tensor:
    """Return which of the last tokens are no padding, for as many as the mask tells: (B,J), (B,T) or (1,T)."""
    if isinstance(mask, Mapping):  # One a kind of layer. All hide padding.
        mask = next((each for each in mask.values() if each is not None), None)
    if _is_plain_mask(mask):
        return mask[:, : cached + length].bool().cpu()
    if isinstance(mask, Tensor | BlockMask) and len(mask.shape) == 4:
        return _sees_itself(mask, cached, length).cpu()
    return torch.ones(1, length, dtype=torch.bool)


def _sees_itself(mask: Tensor | BlockMask, cached: int, length: int) -> Tensor:
    """Return the diagonal (B,T) of a mask (B,H,T,J). Padding is hidden even from itself."""
    first_key = min(cached, mask.shape[-1] - length)  # A static cache has more keys, and a sliding one fewer.
    if isinstance(mask, BlockMask):
        device = mask.kv_indices.device
        rows = torch.arange(mask.shape[0], device=device)[:, None]
        queries = torch.arange(length, device=device)[None]
        return mask.mask_mod(rows, torch.zeros_like(rows), queries, queries + first_key)
    diagonal = mask[:, 0].expand(-1, length, -1).diagonal(first_key, 1, 2)
    return diagonal > HIDDEN_BELOW if diagonal.is_floating_point() else diagonal.bool()
