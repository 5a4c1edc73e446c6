"""Run any Transformers decoder up to its head: the head hook, masks and packing, and the checks of a backbone.

This file travels with every checkpoint, so it needs only torch and Transformers.

Shapes: B batch, T new tokens, J all positions so far (cached ones too), D the width of the head, V vocabulary.
"""

import functools
import inspect
import itertools
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    GenerationConfig,
    GenerationMixin,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.cache_utils import Cache
from transformers.modeling_outputs import CausalLMOutputWithPast

# Later releases of Transformers 5 rename past_key_values. We take both names, and pass on the installed release's.
CACHE_NAME = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"

ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}
WINDOW_SETTINGS = ("sliding_window", "attention_chunk_size", "window_size")


def auto_class_of(config: PreTrainedConfig) -> type[AutoModelForCausalLM] | type[AutoModelForImageTextToText] | None:
    """Return what builds a decoder from `config`, if anything does. Some that read images have no causal class."""
    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    reads_images = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return AutoModelForImageTextToText if reads_images and not config.is_encoder_decoder else None


def run_with_head_input(
    backbone: PreTrainedModel, replace: Callable[[Tensor], Tensor], **inputs: Any
) -> CausalLMOutputWithPast:
    """Return the backbone's output with `replace` applied to its head's input. Other threads' calls are left alone."""
    thread = threading.get_ident()
    calls = []

    def hook(head: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        if threading.get_ident() != thread:
            return None
        calls.append(head)
        return (replace(args[0]), *args[1:])

    with backbone.get_output_embeddings().register_forward_pre_hook(hook):
        output = backbone(**inputs, return_dict=True)
    if len(calls) != 1:  # A fused loss reads the head's weights, and would leave the senses out without a word.
        raise ValueError(f"{type(backbone).__name__} does not call its head once a pass; use another decoder or kernel")
    return output


@torch.no_grad()
def run_without_logits(backbone: PreTrainedModel, **inputs: Any) -> tuple[Tensor, CausalLMOutputWithPast]:
    """Return the states that a plain decoder gives its head, (B,T,D), and its output, whose logits are empty."""
    seen = []

    def keep(states: Tensor) -> Tensor:
        seen.append(states)
        return states[..., :0, :]

    output = run_with_head_input(backbone, keep, **inputs, use_cache=False)
    return seen[0].to(backbone.get_output_embeddings().weight.device), output


def head_input(backbone: PreTrainedModel, **inputs: Any) -> Tensor:
    """Return the states that a plain decoder gives its head, (B,T,D), without computing their logits."""
    return run_without_logits(backbone, **inputs)[0]


class Head:
    """Equation 3: a decoder's language-model head, with the family's own scaling or soft-capping of logits."""

    def __init__(self, backbone: PreTrainedModel) -> None:
        self.backbone = backbone

    def __call__(self, states: Tensor) -> Tensor:
        """Return the logits of states: (...,D) to (...,V)."""
        head = self.backbone.get_output_embeddings()
        states = states.to(head.weight)
        if self._keeps_logits:
            return head(states)
        logits = self._through_backbone(states.reshape(1, -1, states.shape[-1]))
        return logits.reshape(*states.shape[:-1], -1)

    @property
    def is_linear(self) -> bool:
        """Whether a change of the state moves the logits by its product with the head's `weight`."""
        has_adapter = type(self.backbone.get_output_embeddings()) is not nn.Linear
        return self._keeps_logits and not has_adapter

    @functools.cached_property
    @torch.no_grad()
    def _keeps_logits(self) -> bool:
        """Whether the decoder returns its last layer's output as it is."""
        head = self.backbone.get_output_embeddings()
        probe = torch.arange(head.weight.shape[1]).sin().to(head.weight)
        states = 100 * probe[None, None]  # Large enough for a soft cap to show.
        return torch.equal(head(states).float(), self._through_backbone(states).float())

    def _through_backbone(self, states: Tensor) -> Tensor:
        """Each family scales logits inside its `forward`, so run that on one token and swap `states` in."""
        token = torch.zeros(1, 1, dtype=torch.long, device=self.backbone.device)
        return run_with_head_input(self.backbone, lambda _: states, input_ids=token, use_cache=False).logits


class KeptLogits:
    """The positions whose logits a call asks for with `logits_to_keep`.

    That is a number of last positions (0 for all), positions that all rows share (Q,), each row's own positions (B,Q),
    or a mask (B,T). `computed` has the positions at which the states must be computed.
    """

    def __init__(self, logits_to_keep: int | Tensor, positions: Tensor, needs_all_states: bool) -> None:
        self.by_row: Tensor | None = None
        if isinstance(logits_to_keep, int):
            self.shared = positions[-logits_to_keep:]
        elif isinstance(logits_to_keep, Tensor) and logits_to_keep.ndim == 2:
            self.shared = positions
            self.by_row = logits_to_keep
        else:
            self.shared = positions[logits_to_keep]
        self.computed = positions if needs_all_states or len(self.shared) == 0 else self.shared

    def select(self, states: Tensor, like: Tensor) -> Tensor:
        """Return the kept ones among the states at `computed`, with the device and dtype of `like`."""
        if self.computed is not self.shared:
            states = states[:, self.shared.to(states.device)]
        states = states.to(like)
        if self.by_row is None:
            return states
        by_row = self.by_row.to(states.device)
        if by_row.dtype == torch.bool:
            return states[by_row]
        return states.take_along_dim(by_row[..., None], 1)


class TokenBatch:
    """The new tokens of one call, after `past` cached ones, and the documents that they belong to.

    Attributes:
        tokens: their ids (B,T), or their embeddings (B,T,width).
        positions: 0 to T - 1.
        documents: each position's document, and -1 for padding, (B,J).
        is_packed: whether a row holds more than one document.
    """

    def __init__(
        self,
        input_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        attention_mask: Tensor | None,
        position_ids: Tensor | None,
        past: int,
    ) -> None:
        given = [tokens for tokens in (input_ids, inputs_embeds) if tokens is not None]
        if len(given) != 1:
            raise ValueError("give exactly one of input_ids and inputs_embeds")
        self.tokens = given[0]
        batch_size, length = self.tokens.shape[:2]
        real = _real_tokens(attention_mask, batch_size, past + length, self.tokens.device)
        self.positions = torch.arange(length, device=self.tokens.device)
        self.documents = find_documents(real, position_ids)
        self.is_packed = past == 0 and position_ids is not None and bool(self.documents.max() > 0)


def _real_tokens(attention_mask: Tensor | None, batch_size: int, length: int, device: torch.device) -> Tensor:
    if attention_mask is None:
        return torch.ones(batch_size, length, dtype=torch.bool, device=device)
    if not isinstance(attention_mask, Tensor) or attention_mask.ndim != 2 or attention_mask.shape[1] < length:
        raise ValueError(
            f"attention_mask must have shape ({batch_size}, {length}), covering cached tokens too; "
            "mark packed documents by restarting position_ids"
        )
    return attention_mask[:, :length].to(device, torch.bool)


def find_documents(real: Tensor, position_ids: Tensor | None) -> Tensor:
    """Return each position's document, numbered from 0, and -1 for padding: (B,J).

    `real`, (B,J), is false at padding. A packed document starts where `position_ids` restart or jump.
    """
    starts = torch.zeros_like(real)
    if position_ids is not None and position_ids.ndim == 2 and position_ids.shape[1] == real.shape[1]:
        restarts = position_ids[:, 1:] == 0
        jumps = real[:, :-1] & (position_ids.diff() != 1)
        follows_text = real.cumsum(1)[:, :-1] > 0
        starts[:, 1:] = (restarts | jumps) & real[:, 1:] & follows_text
    return starts.cumsum(1).masked_fill(~real, -1)


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a boolean mask as what attention adds to its scores: 0 where `visible`, and else the lowest number."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)


def takes_any_mask(backbone: PreTrainedModel, length: int) -> bool:
    """Return whether a 4D mask would override no attention window or kernel, on texts of up to `length` tokens."""
    config = backbone.config.get_text_config()
    windows = [getattr(config, setting, None) for setting in WINDOW_SETTINGS]
    has_shorter_window = any(size and size < length for size in windows)
    return config._attn_implementation in ("eager", "sdpa") and not has_shorter_window


def keeps_texts_apart(backbone: PreTrainedModel) -> bool:
    """Return whether texts can share a row. Position biases, convolutions and recurrent layers leak between them."""
    layer_types = getattr(backbone.config.get_text_config(), "layer_types", None) or ()
    only_attends = set(layer_types) <= ATTENTION_LAYER_TYPES
    takes_positions = "position_ids" in inspect.signature(backbone.forward).parameters
    return only_attends and takes_positions and not getattr(backbone.config, "alibi", False)


class Packing:
    """Keep the documents that share a row from seeing each other in a backbone."""

    def __init__(self, backbone: PreTrainedModel) -> None:
        self.backbone = backbone

    def is_possible(self, length: int) -> bool:
        """Return whether they can be kept apart in a row of `length` tokens, by our mask or by the backbone's own."""
        if not keeps_texts_apart(self.backbone):
            return False
        return takes_any_mask(self.backbone, length) or self._masks_by_itself

    def mask(self, documents: Tensor, cache: Cache | None) -> Tensor | None:
        """Return the attention mask, (B,1,T,T), for packed `documents`, (B,T), or None if the backbone makes its own.

        Not every family reads packing from `position_ids`, so ours is used wherever it can be.
        """
        length = documents.shape[1]
        if not self.is_possible(length):
            raise ValueError("this backbone cannot keep packed documents apart; give each a row of its own")
        if cache is not None:
            raise ValueError("position_ids show packed documents, which cannot be cached; pass use_cache=False")
        if not takes_any_mask(self.backbone, length):
            return None
        same_document = documents[:, :, None] == documents[:, None, :]
        return additive_mask(same_document.tril()[:, None], self.backbone.dtype)

    @functools.cached_property
    def _masks_by_itself(self) -> bool:
        """Whether a second document's states stay the same when the first one changes."""
        input_ids = torch.tensor([[3, 4, 5, 6], [7, 8, 5, 6]], device=self.backbone.device)
        position_ids = torch.tensor([[0, 1, 0, 1], [0, 1, 0, 1]], device=self.backbone.device)
        return not _leaks(self.backbone, slice(2, 4), input_ids=input_ids, position_ids=position_ids)


def keep_in_memory(*modules: nn.Module) -> None:
    """Load for good those weights of `modules` that a `device_map` has offloaded."""
    for part in itertools.chain.from_iterable(module.modules() for module in modules):
        hook = getattr(part, "_hf_hook", None)  # accelerate's, which loads the weights for a call and then drops them
        for single_hook in getattr(hook, "hooks", [hook]):
            if getattr(single_hook, "offload", False):
                single_hook.pre_forward(part)
                single_hook.offload = False


class WrapsBackbone(GenerationMixin):
    """What a model with a `backbone` and a `pathway` leaves to the backbone, and what it cannot do that that can."""

    backbone: PreTrainedModel
    pathway: nn.Module

    def settle_backbone(self) -> None:
        """Freeze the backbone, and put the pathway by its head. What the senses are read from is never offloaded."""
        self.backbone.requires_grad_(False)
        head = self.get_output_embeddings()
        keep_in_memory(self.get_input_embeddings(), head, self.pathway)
        if not hasattr(self.pathway, "_hf_hook"):
            self.pathway.to(head.weight.device)
        places = getattr(self.backbone, "hf_device_map", None)
        if places:  # It tells trainers and pipelines not to move the model.
            self.hf_device_map = {f"backbone.{name}".rstrip("."): place for name, place in places.items()}
            self.hf_device_map["pathway"] = str(head.weight.device)
        quantization = getattr(self.config, "quantization_config", None)
        if quantization is not None:  # A whole checkpoint was quantized as it loaded.
            self.backbone.config.quantization_config = quantization
        self.is_quantized = False  # The Trainer refuses a model that is, as having nothing to train.

    def train(self, mode: bool = True) -> "WrapsBackbone":
        """Switch to training mode, but for a frozen backbone: it is also the teacher, so it never uses dropout."""
        super().train(mode)
        if not any(parameter.requires_grad for parameter in self.backbone.parameters()):
            self.backbone.eval()
        return self

    def get_input_embeddings(self) -> nn.Embedding:
        """Return the backbone's token embeddings, which the sense network reads too."""
        return self.backbone.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        """Replace the backbone's token embeddings."""
        self.backbone.set_input_embeddings(value)

    def get_output_embeddings(self) -> nn.Linear:
        """Return the backbone's language-model head."""
        return self.backbone.get_output_embeddings()

    def set_output_embeddings(self, new_embeddings: nn.Module) -> None:
        """Replace the backbone's language-model head."""
        self.backbone.set_output_embeddings(new_embeddings)

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        """Resize the backbone's embeddings and head, as it does itself. New tokens have senses at once."""
        return self.backbone.resize_token_embeddings(new_num_tokens, pad_to_multiple_of, mean_resizing)

    @torch.no_grad()
    def initialize_weights(self) -> None:
        """Let the backbone initialise itself first. As a part of remote code, some of its buffers would stay empty."""
        self.backbone.initialize_weights()
        super().initialize_weights()

    def wants_cache(self, use_cache: bool | None) -> bool:
        """Return whether a pass with this argument keeps a cache. One that the senses cannot join is refused."""
        can_join = self.backbone._supports_default_dynamic_cache()
        if use_cache is None:
            is_default = getattr(self.backbone.config.get_text_config(), "use_cache", True)
            return can_join and is_default and not self.training
        if use_cache and not can_join:
            name = type(self.backbone).__name__
            raise ValueError(f"{name} keeps a cache of its own kind, with no place for senses; pass use_cache=False")
        return use_cache

    def init_continuous_batching(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuse `generate_batch` and its managers, whose paged cache has no place for the senses."""
        raise ValueError("an ACROS model cannot do continuous batching (generate_batch); call generate on a batch")

    def _get_candidate_generator(self, generation_config: GenerationConfig, *args: object, **kwargs: object) -> object:
        if generation_config.assistant_early_exit is not None:
            raise ValueError("an ACROS model cannot exit early (assistant_early_exit); pass an assistant_model instead")
        return super()._get_candidate_generator(generation_config, *args, **kwargs)

    @staticmethod
    def create_masks_for_generate(attention_mask: Tensor | None, **kwargs: Any) -> Tensor | None:
        """Return the 2D mask as it is. The pathway needs it, and a static cache would have expanded it."""
        return attention_mask


def check_backbone(backbone: object) -> None:
    """Raise a ValueError that gives the reason, if a sense pathway cannot be put beside `backbone`."""
    reason = _fault_in_kind(backbone) or _fault_in_states(backbone)
    if reason:
        raise ValueError(f"cannot wrap {type(backbone).__name__}: {reason}")


def _fault_in_kind(backbone: PreTrainedModel) -> str | None:
    """What rules the model out without running it."""
    if not isinstance(backbone, PreTrainedModel):
        return "expected a Transformers model; merge a PEFT model first, with merge_and_unload()"
    config = backbone.config
    if config.model_type == "acros":
        return "it has a sense pathway already; load it with from_pretrained"
    if config.is_encoder_decoder or not isinstance(backbone.get_output_embeddings(), nn.Linear):
        return "expected a decoder with a linear language-model head; load one with AutoModelForCausalLM"
    if type(backbone).__module__.startswith("transformers_modules"):
        return "its code is not part of Transformers, so a checkpoint could not rebuild it"
    if auto_class_of(config) is None:
        return "AutoModelForCausalLM cannot build it from its configuration, so a checkpoint could not rebuild it"
    if not backbone.get_output_embeddings().weight.is_floating_point():
        return "its head is quantized; leave that out of the quantization, as Transformers does by default"
    attends = getattr(config.get_text_config(), "num_attention_heads", None)
    if not attends or CACHE_NAME not in inspect.signature(backbone.forward).parameters:
        return "it keeps no past_key_values, which the pathway's cache is added to; use an attention model"
    return None


def _fault_in_states(backbone: PreTrainedModel) -> str | None:
    """What two tokens show to be wrong with the states that the head reads."""
    backbone.eval()
    keep_in_memory(backbone.get_input_embeddings(), backbone.get_output_embeddings())
    input_ids = torch.tensor([[3, 4], [3, 5]], device=backbone.device)
    if head_input(backbone, input_ids=input_ids[:1]).shape[:-1] != (1, 2):
        return "its head does not read one state a position"
    if _leaks(backbone, slice(0, 1), input_ids=input_ids):
        return "it attends to later tokens; use a causal decoder"
    return None


def _leaks(backbone: PreTrainedModel, alike: slice, **inputs: Tensor) -> bool:
    """Whether two rows' states differ at the positions `alike`, which should see only what the rows have in common."""
    first, second = head_input(backbone, **inputs).float()
    difference = first - second
    rounding = torch.finfo(backbone.dtype).eps * first[alike].norm()
    return bool(difference[alike].norm() > 1e-4 * difference.norm() + rounding)
