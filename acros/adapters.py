"""LoRA adapters of ACROS models: add, save and merge them."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file

from acros.card import render_model_card
from acros_common.hub import download_file, hub_options
from configuration_acros import AcrosConfig
from modeling_acros import AcrosForCausalLM
from saving_acros import CHECKPOINT, is_acros_config
from storage_acros import CARD

if TYPE_CHECKING:
    from peft import PeftModel

# Not config.json, which would make Transformers take the folder for a whole model.
MERGED_CONFIG = "acros_config.json"
ADAPTER = replace(
    CHECKPOINT,
    name="part of an ACROS adapter",
    recognise=is_acros_config,
    marks=(MERGED_CONFIG,),
    parts=(*CHECKPOINT.parts, MERGED_CONFIG),
)
LEXICON = "pathway.lexicon"


def config_file(folder: str | os.PathLike[str]) -> Path:
    """Return the path of the ACROS configuration in a run's folder, whether that holds a whole model or an adapter."""
    merged_config = Path(folder, MERGED_CONFIG)
    return merged_config if merged_config.exists() else Path(folder, "config.json")


def add_lora(model: AcrosForCausalLM, rank: int) -> PeftModel:
    """Return `model` with LoRA of `rank` on every linear layer of the backbone and the pathway.

    The head is left out, since one that is tied to the embeddings would merge wrongly. A lexicon is saved whole.
    """
    import peft  # It takes a second, and only adapters need it.

    decoder = language_modules(model)
    targets = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module in decoder and module is not model.get_output_embeddings()
    ]
    whole = [LEXICON] if model.config.lexicon_shape else None
    return peft.get_peft_model(
        model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, modules_to_save=whole)
    )


def language_modules(model: AcrosForCausalLM) -> set[nn.Module]:
    """Return the modules that text passes through. A multimodal backbone has others, which would get no gradient."""
    backbone = model.backbone
    is_multimodal = backbone.config.get_text_config() is not backbone.config
    decoder = backbone.get_decoder() if is_multimodal else backbone
    parts = (decoder, model.get_input_embeddings(), model.get_output_embeddings(), model.pathway)
    return {module for part in parts for module in part.modules()}


def write_adapter(model: PeftModel, folder: Path, state_dict: dict[str, Tensor] | None = None) -> None:
    """Write the adapter, the merged model's configuration and a card to `folder`, a scratch one."""
    settings = model.peft_config[model.active_adapter]
    base = settings.base_model_name_or_path
    if base and Path(base).is_dir():  # So that the base is found from any working directory.
        settings.base_model_name_or_path = str(Path(base).resolve())
    model.save_pretrained(str(folder), state_dict=state_dict, save_embedding_layers=False)
    model.config.to_json_file(folder / MERGED_CONFIG)
    (folder / CARD).write_text(render_model_card(model.config, adapter=True), encoding="utf-8")


def adapter_base(name: str) -> str | None:
    """Return the model that the adapter at `name`, a folder or Hub id, was trained on.

    That is "" if the adapter does not say, and None if `name` is not an adapter of ours.
    """
    try:
        source = _reachable(name)
        merged_config = cached_file(source, MERGED_CONFIG)
    except (OSError, ValueError):
        return None
    if not merged_config:
        return None
    import peft

    return peft.PeftConfig.from_pretrained(source).base_model_name_or_path or ""


def merge_adapter(model: AcrosForCausalLM, name: str) -> AcrosForCausalLM:
    """Return `model` with the adapter at `name` merged into its weights, and the adapter's run in its configuration."""
    import peft

    source = _reachable(name)
    config = AcrosConfig.from_json_file(cached_file(source, MERGED_CONFIG))
    if config.training_runs[:-1] != model.config.training_runs:
        raise ValueError(f"{name} was not trained on {model.name_or_path} as it is now; name its own base with --base")
    model.reset_lexicon(config.lexicon_shape)
    # By default PEFT reads the file onto the accelerator, wherever the model is.
    adapted = peft.PeftModel.from_pretrained(model, source, torch_device="cpu")
    merged = adapted.merge_and_unload()
    merged.drop_reader()
    merged.config.training_runs = config.training_runs
    merged.card = None  # The base's card lacks this run, so the next save writes a new one.
    merged.name_or_path = name  # The base of any further adapter.
    return merged


def _reachable(name: str) -> str:
    """Return `name`, or while the Hub is down its folder in the cache: PEFT asks the Hub even for cached files."""
    name = os.path.expanduser(name)
    if not hub_options(name):
        return name
    return str(download_file(name, MERGED_CONFIG, local_files_only=True).parent)
