"""Write a vector as a PEFT adapter, or as a whole model."""

import os
from pathlib import Path

from safetensors.torch import save_file
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.cards import render_card
from acros_common.extras import require
from acros_common.json_types import JsonObject
from acros_common.models.batching import require_head
from hub_acros import public_settings
from langfir.activations.layers import name_of, width_of
from langfir.serving.fitting import RANK, FittedAdapter, Prompts, fit_adapter
from langfir.serving.gguf_files import GgufModel
from langfir.serving.transcripts import Fidelity
from langfir.vector import SteeringVector
from langfir.vector.steering import has_name
from storage_acros import CARD, NEW_FOLDER, check_folder, writing_folder

GGUF_ADAPTER = "adapter.gguf"


def export_lora(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: SteeringVector,
    folder: str | os.PathLike[str],
    prompts: Prompts = None,
    *,
    rank: int = RANK,
    strength: float = 1.0,
    gguf_model: str | os.PathLike[str] | None = None,
    chat_template_kwargs: JsonObject | None = None,
    progress: bool = True,
) -> Fidelity:
    """Write a PEFT adapter that steers `model` as `vector` does, and return how closely. The model is not changed.

    Args:
        folder: a new or empty one.
        prompts: some like your users', as a list or a file. Embedded ones make them up to 64.
        strength: as for `SteeringVector.apply`.
        gguf_model: the same model as a GGUF file. With it, the folder also gets `adapter.gguf`, for llama.cpp.
        chat_template_kwargs: variables of the chat template. It is fitted on answers, with thinking turned off.

    Example:
        >>> print(export_lora(model, tokenizer, german, "adapters/de"))
        >>> steered = peft.PeftModel.from_pretrained(model, "adapters/de")
    """
    check_export(vector, folder)
    _check_model(model, vector, rank)
    peft = require("peft", "lora")
    gguf_base = None if gguf_model is None else GgufModel(gguf_model, model)
    adapter = fit_adapter(model, tokenizer, vector, prompts, rank, strength, chat_template_kwargs or {}, progress)

    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=public_settings(model.config.name_or_path) or None,
        r=rank,
        lora_alpha=rank,  # The factors are added as they are.
        target_modules=[factors.outlet.name for factors in adapter.factors],
        fan_in_fan_out=adapter.factors[0].outlet.is_transposed,
        inference_mode=True,
    )
    tensors = {}
    for outlet, down, up in adapter.factors:
        tensors[f"base_model.model.{outlet.name}.lora_A.weight"] = down.cpu()
        tensors[f"base_model.model.{outlet.name}.lora_B.weight"] = up.cpu()
    with writing_folder(folder, NEW_FOLDER) as scratch:
        config.save_pretrained(scratch)
        save_file(tensors, scratch / "adapter_model.safetensors", {"format": "pt"})
        if gguf_base is not None:
            gguf_base.write_adapter(adapter.factors, scratch / GGUF_ADAPTER)
        _write_card(scratch, "peft", vector, adapter, strength)
    return adapter.fidelity


def export_merged(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: SteeringVector,
    folder: str | os.PathLike[str],
    prompts: Prompts = None,
    *,
    rank: int = RANK,
    strength: float = 1.0,
    chat_template_kwargs: JsonObject | None = None,
    progress: bool = True,
) -> Fidelity:
    """Write an ordinary model with `export_lora`'s adapter in its weights, and its tokenizer. `model` is not changed.

    Example:
        >>> export_merged(model, tokenizer, german, "granite-de")
        >>> steered = AutoModelForCausalLM.from_pretrained("granite-de")
    """
    check_export(vector, folder)
    _check_model(model, vector, rank)
    if getattr(model, "is_quantized", False):
        raise ValueError("a quantised model's weights cannot hold the change; load it in bfloat16, or export a LoRA")
    adapter = fit_adapter(model, tokenizer, vector, prompts, rank, strength, chat_template_kwargs or {}, progress)

    changed = {f"{factors.outlet.name}.weight": factors.merged_weight() for factors in adapter.factors}
    with writing_folder(folder, NEW_FOLDER) as scratch:
        model.save_pretrained(scratch, state_dict=model.state_dict() | changed)
        tokenizer.save_pretrained(scratch)
        _write_card(scratch, "transformers", vector, adapter, strength)
    return adapter.fidelity


def check_export(vector: SteeringVector, folder: str | os.PathLike[str]) -> None:
    """Raise an error if weights cannot hold `vector`, or if writing to `folder` could overwrite something."""
    if not vector.operation.is_linear:
        raise ValueError(
            f"weights cannot hold the operator {vector.operator!r} of this {vector.method} vector; "
            "export a clamp, or a vector that adds"
        )
    check_folder(folder, NEW_FOLDER)


def _check_model(model: PreTrainedModel, vector: SteeringVector, rank: int) -> None:
    require_head(model)
    if getattr(model, "peft_config", None):
        raise ValueError("this model has an adapter already; merge it first, with merge_and_unload()")
    if not 1 <= rank <= width_of(model):
        raise ValueError(f"rank={rank}; use 1 to {width_of(model)}")
    model_type = model.config.get_text_config().model_type
    if vector.model_type not in (None, model_type) or not has_name(model, vector.base_model):
        raise ValueError(
            f"the {vector.language} vector was made for {vector.base_model or vector.model_type}, not "
            f"{name_of(model) or model_type}; discover a new one. For a renamed copy of that model, pass --same_model, "
            "or in Python dataclasses.replace(vector, base_model=None)"
        )


def _write_card(folder: Path, library: str, vector: SteeringVector, adapter: FittedAdapter, strength: float) -> None:
    card = render_card(
        "langfir_export.md",
        vector.base_model,
        vector.license,
        ["langfir", "steering"],
        library_name=library,
        is_adapter=library == "peft",
        vector=vector,
        strength=strength,
        rank=len(adapter.factors[0].down),
        positions=adapter.positions,
        fidelity=adapter.fidelity,
    )
    (folder / CARD).write_text(card, encoding="utf-8")
