"""Load a model by name, plain or ACROS, without ever running a repository's code."""

import os
from pathlib import Path

import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from acros.adapters import adapter_base, merge_adapter
from acros_common.hub import hub_options, is_hub_id, not_cached
from acros_common.json_types import JsonObject
from hub_acros import has_vocabulary, load_tokenizer
from origin_acros import load_decoder


def read_config(name: str) -> PreTrainedConfig:
    """Return the configuration of the model in a folder or Hub repository, without loading its weights."""
    name = os.path.expanduser(name)
    path = Path(name)
    if path.exists() and not (path / "config.json").is_file():
        raise FileNotFoundError(f"{name} has no config.json; give the folder of a saved model, or a Hub id")
    if not path.exists() and not is_hub_id(name, needs_owner=False):
        raise FileNotFoundError(f"no such folder: {name}; give the folder of a saved model, or a Hub id")
    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options(name))
    except OSError as error:
        if not isinstance(error.__cause__, LocalEntryNotFoundError):
            raise
        raise not_cached(name) from error


def load_model(
    name: str, dtype: str = "float32", device: str | None = None, base: str | None = None
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Return a model, in evaluation mode, and its tokenizer.

    Args:
        name: the folder or Hub id of a plain decoder, which may read images too; of an ACROS checkpoint; or of a LoRA
            adapter from `acros adapt`, which is merged into its base.
        dtype: the precision of the decoder's weights. A sense pathway stays in float32.
        device: by default the accelerator, if there is one. "auto" spreads a large model over all devices, and
            offloads what does not fit.
        base: an adapter's base model, or the backbone that a checkpoint only names, if that has moved.

    Example:
        model, tokenizer = acros.load_model("runs/mine", dtype="bfloat16")
    """
    name = os.path.expanduser(name)
    try:
        config = read_config(name)
    except (OSError, ValueError):  # An adapter has no config.json.
        recorded_base = adapter_base(name)
        if recorded_base is None:
            raise
        model, tokenizer = load_model(base or _existing_base(name, recorded_base), dtype, device)
        return merge_adapter(model, name).eval(), tokenizer

    device = _choose_device(device)
    options = hub_options(name)
    tokenizer = _checked_tokenizer(name, options)
    options["trust_remote_code"] = False
    if base is not None and getattr(config, "names_backbone", False):
        options["backbone"] = base
    if device == "auto" or getattr(config, "quantization_config", None):  # Such a model cannot be moved afterwards.
        model = load_decoder(name, config=config, dtype=dtype, device_map=device, **options)
    else:
        model = load_decoder(name, config=config, dtype=dtype, **options).to(device)
    if hasattr(model, "tokenizer"):  # One tokenizer, so that tokens which are added to it are saved with the model.
        model.tokenizer = tokenizer
    return model.eval(), tokenizer


def _checked_tokenizer(name: str, options: JsonObject) -> PreTrainedTokenizerBase:
    remedy = f"save the model's own there, with tokenizer.save_pretrained({name!r})"
    try:
        tokenizer = load_tokenizer(name, **options)
    except (ValueError, TypeError) as error:  # Which of them depends on the family.
        raise ValueError(f"{name} has no tokenizer that loads ({error}); {remedy}") from error
    if not has_vocabulary(tokenizer):
        raise FileNotFoundError(f"{name} has no tokenizer; {remedy}")
    return tokenizer


def _existing_base(adapter: str, recorded_base: str) -> str:
    has_moved = Path(recorded_base).is_absolute() and not Path(recorded_base).exists()
    if has_moved or not recorded_base:
        raise FileNotFoundError(
            f"the base of the adapter {adapter} is not at {recorded_base!r}; name it with `acros merge --base`"
        ) from None
    return recorded_base


def _choose_device(device: str | None) -> str:
    available = ["cpu"]
    if torch.accelerator.is_available():
        kind = str(torch.accelerator.current_accelerator())
        numbered = [f"{kind}:{index}" for index in range(torch.accelerator.device_count())]
        available = [kind, *numbered, "cpu"]
    if device is None:
        return available[0]
    if device not in (*available, "auto"):
        raise ValueError(f"device={device!r}, but this machine has {', '.join(available)}; use one of these")
    return device
