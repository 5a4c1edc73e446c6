"""LoRA adapters of ACROS models: add, save and merge them."""

import os
from pathlib import Path
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file

from acros.card import render_model_card
from acros_common.extras import require
from acros_common.hub import hub_options
from configuration_acros import AcrosConfig
from saving_acros import WEIGHT_FILES, replacing_files

# Not config.json, which would make Transformers take the folder for a whole model.
MERGED_CONFIG = "acros_config.json"
ADAPTER_FILES = (MERGED_CONFIG, "adapter_config.json", "adapter_model.safetensors")
MODEL_FILES = ("config.json", *WEIGHT_FILES)


def config_file(folder: str | os.PathLike[str]) -> Path:
    """The ACROS configuration in a run's folder, whether it holds a whole model or an adapter."""
    return Path(folder, MERGED_CONFIG if Path(folder, MERGED_CONFIG).exists() else "config.json")


def add_lora(model: Any, rank: int) -> Any:
    """On every linear map of the backbone and the pathway, but for the head: a tied head would merge wrongly."""
    peft, head = require("peft", "lora"), model.get_output_embeddings()
    maps = [name for name, m in model.named_modules() if isinstance(m, (nn.Linear, Conv1D)) and m is not head]
    return peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=maps))


def save_adapter(model: Any, folder: Path, state_dict: Any = None) -> None:
    settings = model.peft_config[model.active_adapter]
    if Path(base := settings.base_model_name_or_path or "").is_dir() and base:
        settings.base_model_name_or_path = str(Path(base).resolve())
    with replacing_files(folder) as scratch:
        model.save_pretrained(str(scratch), state_dict=state_dict, save_embedding_layers=False)
        model.config.to_json_file(scratch / MERGED_CONFIG)
        (scratch / "README.md").write_text(render_model_card(model.config, adapter=True), encoding="utf-8")


def adapter_base(name: str) -> str | None:
    """The model that the adapter `name` was trained on, or None if `name` is not an adapter of ours."""
    try:
        found = cached_file(name, MERGED_CONFIG, **hub_options(name))
    except (OSError, ValueError):
        return None
    return (require("peft", "lora").PeftConfig.from_pretrained(name).base_model_name_or_path or "") if found else None


def merge_adapter(model: Any, name: str) -> Any:
    """`model` with the adapter `name` merged into its weights, and the adapter's run in its card."""
    config = AcrosConfig.from_json_file(cached_file(name, MERGED_CONFIG))
    if config.training_runs[:-1] != model.config.training_runs:
        raise ValueError(f"{name} was not trained on {model.name_or_path} as it is now; name its own base with --base")
    merged = require("peft", "lora").PeftModel.from_pretrained(model, name).merge_and_unload()
    merged.config.training_runs, merged.card = config.training_runs, None
    merged.name_or_path = name  # The base of any further adapter.
    return merged
