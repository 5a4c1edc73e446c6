"""Find a decoder's blocks and its identity, whatever wraps it. Layer i is the output of block i."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from acros_common.cards import license_of
from acros_common.hub import is_hub_id


def find_decoder(model: Any) -> tuple[nn.Module, nn.ModuleList]:
    """The module that runs the blocks, and the blocks."""
    config = getattr(model, "config", None)
    if config is not None and not config.is_encoder_decoder:
        depth = getattr(config.get_text_config(), "num_hidden_layers", None)
        stacks = [
            (name, owner, child)
            for name, owner in model.named_modules()
            for child in owner.children()
            if isinstance(child, nn.ModuleList) and len(child) == depth
        ]
        if stacks:  # The outermost, since experts are lists too, and never an image or audio tower's.
            _, owner, blocks = min(stacks, key=lambda s: (any(x in s[0] for x in ("vis", "audio")), s[0].count(".")))
            return owner, blocks
    raise ValueError(f"found no decoder blocks in {type(model).__name__}; pass a Transformers causal language model")


def find_block(model: Any, layer: int) -> nn.Module:
    blocks = find_decoder(model)[1]
    if not 0 <= layer < len(blocks):
        raise ValueError(f"layer={layer}, but this model has {len(blocks)} layers; use 0-{len(blocks) - 1}")
    return blocks[layer]


def layer_at(model: Any, share: float) -> int:
    """The layer at a share of the model's depth, counted as the paper's percentiles are."""
    return max(0, int(share * len(find_decoder(model)[1])) - 1)


def width_of(model: Any) -> int:
    return int(model.config.get_text_config().hidden_size)


def name_of(model: Any) -> str | None:
    """The model's Hub id or folder name; for an ACROS model, its backbone's, whose residual stream it shares."""
    name = getattr(model.config, "base_model", None) or model.config.name_or_path
    return (Path(name).resolve().name if Path(name).exists() else name) if name else None


def revision_of(model: Any) -> str | None:
    """The Hub commit of the model's weights. A loaded model does not say, so it is known only if one is cached."""
    name = name_of(model) or ""
    config = try_to_load_from_cache(name, "config.json") if is_hub_id(name) else None
    snapshots = list(Path(config).parents[1].iterdir()) if isinstance(config, str) else []
    return snapshots[0].name if len(snapshots) == 1 else None


def identity_of(model: Any) -> dict[str, Any]:
    """What a vector records of the model that it was made for."""
    config = model.config
    return {
        "base_model": name_of(model),
        "revision": revision_of(model),
        "model_type": config.get_text_config().model_type,
        "license": getattr(config, "base_model_license", None) or license_of(config.name_or_path),
    }


@contextmanager
def changing_output(block: nn.Module, change: Callable[[Tensor], Tensor], all_threads: bool = False) -> Iterator[None]:
    """Pass the block's output (B,T,D) through `change`, in this thread's calls or in everyone's."""
    thread = threading.get_ident()

    def hook(module: nn.Module, args: Any, output: Any) -> Any:
        if module is not block or not (all_threads or threading.get_ident() == thread):  # A copy inherits hooks.
            return None
        return (change(output[0]), *output[1:]) if isinstance(output, tuple | list) else change(output)

    with block.register_forward_hook(hook, prepend=True):  # First, so that recorded hidden states show the change.
        yield
