"""Read a checkpoint of the ACROS paper's authors as our model, from its weights alone. None of its code runs."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, GenerationConfig, PreTrainedModel

from acros_common.hub import download_folder, is_hub_id
from acros_common.json_types import JsonObject
from configuration_acros import USUAL_NORM_EPS
from hub_acros import load_tokenizer
from modeling_acros import AcrosForCausalLM
from saving_acros import license_in, read_card


class Family(NamedTuple):
    """A kind of backbone: our `model_type` for it, and the authors' names of one setting and two weights."""

    model_type: str
    norm_eps: str
    embeddings: str
    head: str


FAMILIES = {
    "sense_llama": Family("llama", "rms_norm_eps", "model.embed_tokens.weight", "lm_head.weight"),
    "sense_opt": Family("opt", "layer_norm_eps", "model.decoder.embed_tokens.weight", "lm_head.weight"),
    "sense_pythia": Family("gpt_neox", "layer_norm_eps", "gpt_neox.embed_in.weight", "embed_out.weight"),
}
THEIR_MODULES = {
    "sense_network.input_norm": "sense_network.ln",
    "sense_network.block_norm": "sense_network.block.ln_1",
    "sense_network.output_norm": "sense_network.block.ln_2",
    "sense_network.block_up": "sense_network.block.mlp.c_fc",
    "sense_network.block_down": "sense_network.block.mlp.c_proj",
    "sense_network.output_up": "sense_network.final_mlp.c_fc",
    "sense_network.output_down": "sense_network.final_mlp.c_proj",
    "contextualization": "sense_weight_net.c_attn",
}
THEIR_KEYS = {  # by ours
    "gate": "gate",
    **{f"{ours}.{part}": f"{theirs}.{part}" for ours, theirs in THEIR_MODULES.items() for part in ("weight", "bias")},
}
EMBEDDINGS_COPY = "word_embeddings.weight"
UNUSED = "aux_recon_proj.weight"
THEIR_SETTINGS = ("model_type", "auto_map", "architectures", "gate_init", "freeze_backbone", "freeze_lm_head")
DOWNLOADED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "README.md"]


def convert_checkpoint(source: str) -> AcrosForCausalLM:
    """Return the model in one of the authors' folders or Hub repositories, for a Llama, OPT or Pythia backbone.

    A weight that is missing, left over or of another shape is a ValueError that names it.

    Example:
        >>> convert_checkpoint("jcblaise/sense-smollm2-360M-k32").save_pretrained("runs/authors")
    """
    folder = _folder(source)
    settings = _read_settings(folder / "config.json")
    family = FAMILIES.get(settings.get("model_type", ""))
    if family is None:
        raise ValueError(f"{source} has model_type={settings.get('model_type')!r}; give one of {', '.join(FAMILIES)}")
    shape = {name: settings.pop(name) for name in ("num_senses", "sense_intermediate_scale") if name in settings}

    weights = _read_weights(folder)
    _refuse(source, "lacks", [key for key in THEIR_KEYS.values() if key not in weights])
    pathway_weights = {ours: weights.pop(theirs) for ours, theirs in THEIR_KEYS.items()}
    backbone = _backbone(source, family, settings, weights)

    license = license_in(read_card(folder, {}))
    norm_eps = getattr(backbone.config, family.norm_eps, USUAL_NORM_EPS)
    model = AcrosForCausalLM.from_backbone(backbone, sense_norm_eps=norm_eps, base_model_license=license, **shape)
    wanted = model.pathway.state_dict()
    misfits = [THEIR_KEYS[name] for name, weight in pathway_weights.items() if weight.shape != wanted[name].shape]
    _refuse(source, "has another shape than its config.json gives for", misfits)
    model.pathway.load_state_dict(pathway_weights)

    name = folder.resolve().name if Path(source).expanduser().is_dir() else source
    results = {"gate": model.pathway.gate.item()}
    model.config.training_runs = [{"kind": "conversion", "settings": {"checkpoint": name}, "results": results}]
    if (folder / "generation_config.json").exists():
        model.generation_config = GenerationConfig.from_pretrained(folder)
        model.generation_config.use_cache = True  # Theirs has no cache.
    if (folder / "tokenizer_config.json").exists() or (folder / "tokenizer.json").exists():
        model.tokenizer = load_tokenizer(folder, config=backbone.config)
    return model


def _folder(source: str) -> Path:
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder
    if not is_hub_id(source):
        raise FileNotFoundError(f"no such folder: {source}; give a checkpoint's folder, or a Hub id")
    return download_folder(source, DOWNLOADED)


def _read_settings(path: Path) -> JsonObject:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a model's configuration ({error}); get a whole copy") from error


def _read_weights(folder: Path) -> dict[str, Tensor]:
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise FileNotFoundError(
            f"{folder} has no model.safetensors; pickled weights are not read, so save them as that"
        )
    return {name: weight for file in files for name, weight in load_file(file).items()}


def _backbone(source: str, family: Family, settings: JsonObject, weights: dict[str, Tensor]) -> PreTrainedModel:
    """`weights` are all that are not the pathway's. Of tied copies, any one may be the only one that was saved."""
    config = AutoConfig.for_model(
        family.model_type, **{name: value for name, value in settings.items() if name not in THEIR_SETTINGS}
    )
    config.use_cache = True
    weights.pop(UNUSED, None)
    copies = [weights.pop(EMBEDDINGS_COPY, None)]
    if config.tie_word_embeddings:
        copies.append(weights.pop(family.head, None))
    for copy in copies:
        if copy is not None:
            weights.setdefault(family.embeddings, copy)

    dtype = weights[family.embeddings].dtype if family.embeddings in weights else torch.float32
    options = {"dtype": dtype, "output_loading_info": True, "ignore_mismatched_sizes": True}
    decoder_class = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    backbone, info = decoder_class.from_pretrained(None, config=config, state_dict=weights, **options)
    _refuse(source, "lacks", info["missing_keys"])
    _refuse(source, "has no use for", info["unexpected_keys"])
    _refuse(source, "has another shape than its config.json gives for", [key for key, *_ in info["mismatched_keys"]])
    backbone.name_or_path = backbone.config.name_or_path = ""
    return backbone


def _refuse(source: str, fault: str, keys: Iterable[str]) -> None:
    names = sorted(keys)
    if names:
        raise ValueError(f"{source} {fault} {', '.join(names)}; it is not a whole checkpoint in the authors' layout")
