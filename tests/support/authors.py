"""The ACROS authors' layout, written from the names that they use."""

import json

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from support.tiny import tiny_backbone, tiny_tokenizer

KINDS = {  # the backbone, its own settings, and what its sense network then uses
    "sense_llama": ("llama", {"rms_norm_eps": 0.01}, F.silu, 0.01),
    "sense_opt": ("opt-narrow", {}, F.relu, 1e-5),
    "sense_pythia": ("neox", {"layer_norm_eps": 0.02}, F.gelu, 0.02),
}


def write_theirs(folder, kind="sense_llama"):
    family, settings, _, _ = KINDS[kind]
    backbone = tiny_backbone(family, **settings)
    backbone.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    theirs = {"model_type": kind, "num_senses": 4, "sense_intermediate_scale": 2, "auto_map": {"AutoConfig": "a.B"}}
    (folder / "config.json").write_text(json.dumps(config | theirs))
    (folder / "a.py").write_text("raise SystemExit('their code ran')")

    embeddings = backbone.get_input_embeddings().weight.detach()
    width = embeddings.shape[1]
    shapes = {f"sense_network.{norm}": (width,) for norm in ("ln", "block.ln_1", "block.ln_2")} | {
        "sense_network.block.mlp.c_fc": (4 * width, width),
        "sense_network.block.mlp.c_proj": (width, 4 * width),
        "sense_network.final_mlp.c_fc": (2 * width, width),
        "sense_network.final_mlp.c_proj": (4 * width, 2 * width),
        "sense_weight_net.c_attn": (2 * width, width),
    }
    weights = load_file(folder / "model.safetensors")
    weights |= {
        "gate": torch.tensor(0.6),
        "word_embeddings.weight": embeddings,
        "aux_recon_proj.weight": torch.eye(width),
    }
    for name, shape in shapes.items():
        weights |= {f"{name}.weight": 0.3 * torch.randn(shape), f"{name}.bias": 0.3 * torch.randn(shape[0])}
    save_file(weights, folder / "new.safetensors")
    (folder / "new.safetensors").replace(folder / "model.safetensors")
    return backbone, weights
