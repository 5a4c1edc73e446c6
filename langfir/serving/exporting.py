"""Write a guard or a vector as a PEFT adapter, as a whole model, or as a model for Ollama."""

import os
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download, try_to_load_from_cache
from safetensors.torch import save_file
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.cards import render_card
from acros_common.hub import hub_options, is_hub_id
from acros_common.json_types import JsonObject
from acros_common.languages import variety_name
from hub_acros import public_settings
from langfir.activations.identity import revision_of
from langfir.checking.chat_files import Source
from langfir.guard.language_guard import LanguageGuard
from langfir.serving.distillation import EXAMPLES, RANK, Adapter, Recipe, distil
from langfir.serving.fidelity import Fidelity
from langfir.serving.gguf_files import GgufModel
from langfir.serving.ollama import modelfile
from langfir.vector import SteeringVector
from storage_acros import CARD, NEW_FOLDER, check_folder, writing_folder

GGUF_ADAPTER = "adapter.gguf"
GGUF_MODEL = "model.gguf"
#: What engines and converters read from a model's folder, and neither a model nor its tokenizer saves.
SIDE_FILES = ("*processor_config.json", "tokenizer.model", "tekken.json", "LICENSE*", "NOTICE*")


def export_lora(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: LanguageGuard | SteeringVector,
    folder: str | os.PathLike[str],
    prompts: Source | None = None,
    *,
    rank: int = RANK,
    examples: int = EXAMPLES,
    strength: float = 1.0,
    guard: bool | None = None,
    same_model: bool = False,
    gguf_model: str | os.PathLike[str] | None = None,
    chat_template_kwargs: JsonObject | None = None,
    progress: bool = True,
) -> Fidelity:
    """Write a PEFT adapter that makes `model` answer as it does under `vector`, and return how closely.

    The model is not changed.

    Args:
        vector: a guard, for answers in each user's language, or a vector, for answers in its own.
        folder: a new or empty one.
        prompts: chats like your users', as anything that `read_chats` reads. They make up to half of the examples.
        examples: how many chats it is trained on.
        strength: as for `SteeringVector.apply`.
        guard: with False, the adapter steers every token. By default it follows the guard, if there is a chat template.
        same_model: `model` is a renamed copy of the one that `vector` was made for.
        gguf_model: the same model as a GGUF file. With it, the folder also gets `adapter.gguf`, for llama.cpp.
        chat_template_kwargs: variables of the chat template.

    Raises:
        ValueError: If the adapter is clearly worse than `vector` on held-out chats. Nothing is written then.

    Example:
        >>> print(export_lora(model, tokenizer, guard, "adapter"))
        >>> guarded = peft.PeftModel.from_pretrained(model, "adapter")
    """
    check_folder(folder, NEW_FOLDER)
    recipe = Recipe(rank, examples, strength, guard, same_model, chat_template_kwargs, progress)
    base = None if gguf_model is None else GgufModel(gguf_model, model)
    adapter = distil(model, tokenizer, vector, prompts, recipe, base.holds if base else None)
    save_lora(adapter, folder, base)
    return adapter.fidelity


def export_merged(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: LanguageGuard | SteeringVector,
    folder: str | os.PathLike[str],
    prompts: Source | None = None,
    *,
    chat_template_kwargs: JsonObject | None = None,
    **options: Any,
) -> Fidelity:
    """Write an ordinary model with `export_lora`'s adapter in its weights, and its tokenizer. `model` is not changed.

    The keywords are those of `export_lora`, but for `gguf_model`.

    Example:
        >>> export_merged(model, tokenizer, guard, "granite-guarded")
        >>> guarded = AutoModelForCausalLM.from_pretrained("granite-guarded")
    """
    check_folder(folder, NEW_FOLDER)
    if getattr(model, "is_quantized", False):
        raise ValueError("a quantised model's weights cannot hold the change; load it in bfloat16, or export a LoRA")
    side_files = _side_files(model)
    adapter = distil(model, tokenizer, vector, prompts, Recipe(chat_template_kwargs=chat_template_kwargs, **options))

    weights = model.state_dict()
    for factors in adapter.factors:
        name, merged = f"{factors.outlet.name}.weight", factors.merged_weight()
        weights[name] = (merged.T if factors.outlet.is_transposed else merged).to(weights[name].dtype).contiguous()
    with writing_folder(folder, NEW_FOLDER) as scratch:
        for file in side_files:
            shutil.copyfile(file, scratch / file.name)
        model.save_pretrained(scratch, state_dict=weights)
        tokenizer.save_pretrained(scratch)
        _write_card(scratch, "transformers", adapter)
    return adapter.fidelity


def export_ollama(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: LanguageGuard | SteeringVector,
    folder: str | os.PathLike[str],
    prompts: Source | None = None,
    *,
    gguf_model: str | os.PathLike[str],
    **options: Any,
) -> Fidelity:
    """Write `model.gguf`, a copy of `gguf_model` with `export_lora`'s adapter in its weights, and a Modelfile for it.

    The `options` are those of `export_lora`. llama.cpp serves the same file.

    Example:
        >>> export_ollama(model, tokenizer, guard, "granite-guarded", gguf_model="granite.gguf")
    """
    check_folder(folder, NEW_FOLDER)
    recipe = Recipe(**options)
    base = GgufModel(gguf_model, model)
    text = modelfile(model, tokenizer, base, GGUF_MODEL, recipe.chat_template_kwargs or {})
    adapter = distil(model, tokenizer, vector, prompts, recipe, base.holds)
    save_ollama(adapter, folder, base, text, recipe.progress)
    return adapter.fidelity


def save_lora(adapter: Adapter, folder: str | os.PathLike[str], base: GgufModel | None) -> None:
    """Write `adapter` in PEFT's format, and for a GGUF `base` in llama.cpp's too."""
    import peft  # It takes a second, and only adapters need it.

    rank = len(adapter.factors[0].down)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=public_settings(adapter.teacher.model.config.name_or_path) or None,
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
        if base is not None:
            base.write_adapter(adapter.factors, scratch / GGUF_ADAPTER)
        _write_card(scratch, "peft", adapter)


def save_ollama(
    adapter: Adapter, folder: str | os.PathLike[str], base: GgufModel, modelfile_text: str, progress: bool = True
) -> None:
    """Write `base` with `adapter` merged into it, beside its Modelfile."""
    with writing_folder(folder, NEW_FOLDER) as scratch:
        base.write_merged(adapter.factors, scratch / GGUF_MODEL, progress)
        (scratch / "Modelfile").write_text(modelfile_text, encoding="utf-8")
        _write_card(scratch, "gguf", adapter)


def _side_files(model: PreTrainedModel) -> list[Path]:
    source = model.config.name_or_path
    if is_hub_id(source) and isinstance(try_to_load_from_cache(source, "config.json"), str):
        options = hub_options(source, revision=revision_of(model))
        source = snapshot_download(source, allow_patterns=list(SIDE_FILES), **options)
    return [file for pattern in SIDE_FILES for file in Path(source).glob(pattern) if file.is_file()] if source else []


def _write_card(folder: Path, library: str, adapter: Adapter) -> None:
    """The card has counts only, and never the text of a user's chat."""
    teacher, vector = adapter.teacher, adapter.teacher.vector
    languages = vector.languages if isinstance(vector, LanguageGuard) else [vector.language]
    own = vector.vector("en") if isinstance(vector, LanguageGuard) else vector
    card = render_card(
        "langfir_export.md",
        own.base_model,
        own.license,
        ["langfir", "steering"],
        library_name=library,
        library=library,
        teacher=teacher,
        method=own.method,
        languages=", ".join(map(variety_name, languages)),
        rank=len(adapter.factors[0].down),
        fidelity=adapter.fidelity,
    )
    (folder / CARD).write_text(card, encoding="utf-8")
