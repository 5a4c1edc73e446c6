"""Run a backbone up to its head: the head hook, masks, and the checks of a backbone."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    PreTrainedModel,
)
from transformers.modeling_outputs import CausalLMOutputWithPast

# Later releases of Transformers 5 rename past_key_values. We take both names, and pass on the installed release's.
CACHE_NAME = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"


class Head:
    """Equation 3, with the family's own scaling or soft-capping of logits: (...,D) to (...,V)."""

    def __init__(self, backbone: PreTrainedModel) -> None:
        self.backbone = backbone

    def __call__(self, states: Tensor) -> Tensor:
        head = self.backbone.get_output_embeddings()
        states = states.to(head.weight)
        if self.is_linear:
            return head(states)
        return self._through_backbone(states.reshape(1, -1, states.shape[-1])).reshape(*states.shape[:-1], -1)

    @functools.cached_property
    @torch.no_grad()
    def is_linear(self) -> bool:
        head = self.backbone.get_output_embeddings()
        states = 100 * torch.arange(head.weight.shape[1]).sin().to(head.weight)[None, None]
        return torch.equal(head(states).float(), self._through_backbone(states).float())

    def _through_backbone(self, states: Tensor) -> Tensor:
        token = torch.zeros(1, 1, dtype=torch.long, device=self.backbone.device)
        return run_with_head_input(self.backbone, lambda _: states, input_ids=token, use_cache=False).logits


def run_with_head_input(backbone: PreTrainedModel, replace: Callable[[Tensor], Tensor], **inputs: Any) -> Any:
    """Run the backbone with `replace` applied to its head's input. Other threads' calls are left alone."""
    thread = threading.get_ident()

    def hook(head: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        return (replace(args[0]), *args[1:]) if threading.get_ident() == thread else None

    with backbone.get_output_embeddings().register_forward_pre_hook(hook):
        return backbone(**inputs, return_dict=True)


@torch.no_grad()
def head_input(backbone: Any, **inputs: Any) -> Tensor:
    """The states that a plain decoder gives its head, (B,T,D), without computing their logits."""
    seen = []

    def keep(states: Tensor) -> Tensor:
        seen.append(states)
        return states[:, :0]

    run_with_head_input(backbone, keep, **inputs, use_cache=False)
    if len(seen) != 1:
        raise ValueError(f"{type(backbone).__name__} does not call its head once a pass; use another decoder")
    return seen[0]


def takes_any_mask(backbone: PreTrainedModel, length: int) -> bool:
    """Whether a 4D mask would override no attention window or kernel, on texts of up to `length` tokens."""
    config = backbone.config.get_text_config()
    windows = [getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size", "window_size")]
    return config._attn_implementation in ("eager", "sdpa") and not any(size and size < length for size in windows)


def keeps_texts_apart(backbone: PreTrainedModel) -> bool:
    """Whether texts can share a row. Position biases, convolutions and recurrent layers would leak between them."""
    kinds = set(getattr(backbone.config.get_text_config(), "layer_types", None) or ())
    only_attends = kinds <= {"full_attention", "sliding_attention", "chunked_attention"}
    by_position = "position_ids" in inspect.signature(backbone.forward).parameters
    return only_attends and by_position and not getattr(backbone.config, "alibi", False)


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)


def find_documents(real: Tensor, position_ids: Tensor | None) -> Tensor:
    """Number each position's document from 0, and padding -1: (B,J). Packed documents restart `position_ids`."""
    starts = torch.zeros_like(real)
    if position_ids is not None and position_ids.ndim == 2 and position_ids.shape[1] == real.shape[1]:
        jumps = (position_ids[:, 1:] == 0) | (real[:, :-1] & (position_ids.diff() != 1))
        starts[:, 1:] = jumps & real[:, 1:] & (real.cumsum(1)[:, :-1] > 0)
    return starts.cumsum(1).masked_fill(~real, -1)


def _real_tokens(attention_mask: Any, batch: int, length: int, device: torch.device) -> Tensor:
    if attention_mask is None:
        return torch.ones(batch, length, dtype=torch.bool, device=device)
    if not isinstance(attention_mask, Tensor) or attention_mask.ndim != 2 or attention_mask.shape[1] < length:
        raise ValueError(
            f"attention_mask must have shape ({batch}, {length}), covering cached tokens too; "
            "mark packed documents by restarting position_ids"
        )
    return attention_mask[:, :length].to(device, torch.bool)


def _check_backbone(backbone: Any) -> None:
    def refuse(reason: str) -> ValueError:
        return ValueError(f"cannot wrap {type(backbone).__name__}: {reason}")

    if not isinstance(backbone, PreTrainedModel):
        raise refuse("expected a Transformers model; merge a PEFT model first, with merge_and_unload()")
    if backbone.config.model_type == "acros":
        raise refuse("it has a sense pathway already; load it with from_pretrained")
    if backbone.config.is_encoder_decoder or not isinstance(backbone.get_output_embeddings(), nn.Linear):
        raise refuse("expected a decoder with a linear language-model head; load one with AutoModelForCausalLM")
    if type(backbone.config) not in MODEL_FOR_CAUSAL_LM_MAPPING or type(backbone).__module__.startswith(
        "transformers_modules"
    ):
        raise refuse("its code is not part of Transformers, so a checkpoint could not rebuild it")
    if getattr(backbone, "hf_quantizer", None) is not None:
        raise refuse("a checkpoint could not rebuild its quantized layers; load it in bfloat16 instead")
    attends = getattr(backbone.config.get_text_config(), "num_attention_heads", None)
    if not attends or CACHE_NAME not in inspect.signature(backbone.forward).parameters:
        raise refuse("it keeps no past_key_values, which the pathway's cache is added to; use an attention model")

    if head_input(backbone.eval(), input_ids=torch.tensor([[3, 4]], device=backbone.device)).shape[:-1] != (1, 2):
        raise refuse("its head does not read one state a position")
    if _leaks(backbone, [[3, 4], [3, 5]], slice(0, 1)):
        raise refuse("it attends to later tokens; use a causal decoder")


def _leaks(backbone: PreTrainedModel, rows: list[list[int]], alike: slice, positions: Any = None) -> bool:
    """Whether two rows' states differ at positions that should see only what the rows have in common."""
    inputs = {"input_ids": rows, **({"position_ids": positions} if positions else {})}
    one, other = head_input(backbone, **{k: torch.tensor(v, device=backbone.device) for k, v in inputs.items()}).float()
    rounding = torch.finfo(backbone.dtype).eps * one[alike].norm()
    return bool((one - other)[alike].norm() > 1e-4 * (one - other).norm() + rounding)
