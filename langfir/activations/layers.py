"""A decoder's blocks, width, name and tokenizer, whatever wraps it. Layer i is the output of block i."""

import functools
from contextlib import suppress
from pathlib import Path

from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hub_acros import has_vocabulary, load_tokenizer

# What configs call the number of parallel residual streams: AltUp (Gemma 3n), and hyper-connections.
STREAM_COUNTS = ("altup_num_inputs", "hc_mult")


def find_blocks(model: PreTrainedModel) -> nn.ModuleList:
    """Return the decoder's blocks, in order. Each must give one residual stream, (B,T,D)."""
    config = getattr(model, "config", None)
    stacks = {}
    if config is not None and not config.is_encoder_decoder:
        depth = getattr(config.get_text_config(), "num_hidden_layers", None)
        for name, owner in model.named_modules():
            lists = [child for child in owner.children() if isinstance(child, nn.ModuleList) and len(child) == depth]
            if lists:
                stacks[name] = lists[0]
    if not stacks:
        raise ValueError(
            f"found no decoder blocks in {type(model).__name__}; pass a Transformers causal language model"
        )
    config = model.config.get_text_config()
    if any(getattr(config, name, None) for name in STREAM_COUNTS):
        raise ValueError(
            f"the blocks of {config.model_type} pass on several residual streams, and LangFIR reads and steers one; "
            "use another model"
        )
    # The outermost, since experts are lists too, and never an image or audio tower's.
    return stacks[min(stacks, key=lambda name: ("vis" in name or "audio" in name, name.count(".")))]


def find_block(model: PreTrainedModel, layer: int) -> nn.Module:
    """Return the block whose output is `layer`, or say which layers there are."""
    blocks = find_blocks(model)
    if not 0 <= layer < len(blocks):
        raise ValueError(f"layer={layer}, but this model has {len(blocks)} layers; use 0-{len(blocks) - 1}")
    return blocks[layer]


def layer_at(model: PreTrainedModel, share: float) -> int:
    """Return the layer at a share of the model's depth: the last block within it."""
    return max(0, int(share * len(find_blocks(model))) - 1)


def percentile_layer(model: PreTrainedModel, share: float) -> int:
    """Return the layer that the paper means by a percentile, which is a share of the last block's number."""
    return int(share * (len(find_blocks(model)) - 1) + 1e-9)  # 0.7 * 90 must give 63, whatever the rounding.


def width_of(model: PreTrainedModel) -> int:
    """Return the width of the residual stream."""
    return int(model.config.get_text_config().hidden_size)


def name_of(model: PreTrainedModel) -> str | None:
    """Return the model's Hub id or folder name. An ACROS model has its backbone's, whose residual stream it shares."""
    name = getattr(model.config, "base_model", None) or model.config.name_or_path
    if not name:
        return None
    return Path(name).resolve().name if Path(name).exists() else name


def tokenizer_of(model: PreTrainedModel) -> PreTrainedTokenizerBase | None:
    """Return the tokenizer of the folder or repository that `model` came from, or None if it was built in memory."""
    own = getattr(model, "tokenizer", None)
    return own if own is not None or not model.config.name_or_path else _tokenizer_at(model.config.name_or_path)


@functools.lru_cache(4)
def _tokenizer_at(source: str) -> PreTrainedTokenizerBase:
    with suppress(OSError, ValueError, TypeError):
        tokenizer = load_tokenizer(source, local_files_only=True)
        if has_vocabulary(tokenizer):
            return tokenizer
    raise ValueError(f"found no tokenizer for {source}, and the guard needs one; pass tokenizer=, or guard=False")
