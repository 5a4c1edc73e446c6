"""Sparse autoencoders, through sae-lens."""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from torch import Tensor

from acros_common.extras import require
from acros_common.hub import is_hub_id
from langfir.activations.cache import fingerprint
from langfir.activations.layers import find_block, width_of

LEAST_VARIANCE_EXPLAINED = 0.3


@dataclass(frozen=True)
class ResidualSAE:
    """An sae-lens SAE, with the name it came by and the layer that it reads."""

    module: Any
    name: str
    layer: int

    @torch.no_grad()
    def encode(self, residuals: Tensor) -> Tensor:
        """(N,D) to (N,F)."""
        return self.module.encode(self._prepare(residuals)).float().cpu()

    def directions(self, features: list[int]) -> Tensor:
        """The decoder's rows for `features`, (n,D), as `decode` weighs them, but without its bias."""
        rows = self.module.W_dec.detach()[features].float().cpu()
        rescaled = getattr(self.module.cfg, "rescale_acts_by_decoder_norm", False)
        return torch.nn.functional.normalize(rows, dim=-1) if rescaled else rows

    def readers(self, features: list[int]) -> Tensor:
        """The encoder's weights for `features`, (n,D), with any centring of its input folded in."""
        return self._prepare(self.module.W_enc.detach().T[features]).float().cpu()

    def check_fits(self, model: Any) -> None:
        if self.module.cfg.d_in != width_of(model):
            raise ValueError(
                f"the SAE {self.name} has width {self.module.cfg.d_in}, but this model's residual stream has "
                f"{width_of(model)}; use an SAE of this model, train one with `langfir train-sae`, or use none"
            )
        find_block(model, self.layer)

    @torch.no_grad()
    def variance_explained(self, tokens: Tensor) -> float:
        """On residuals (N,D). Warns if it is so low that the features cannot be trusted."""
        inputs = self._prepare(tokens[:: max(1, len(tokens) // 2048)])
        error = (self.module(inputs) - inputs).float().square().sum()
        explained = 1 - (error / (inputs - inputs.mean(0)).float().square().sum()).item()
        if not explained >= LEAST_VARIANCE_EXPLAINED:
            warnings.warn(
                f"the SAE {self.name} explains {explained:.0%} of the variance of these activations; check that it "
                "was trained on this model, and on text in this language",
                stacklevel=3,
            )
        return explained

    def _prepare(self, residuals: Tensor) -> Tensor:
        # TransformerLens can centre the residual stream, and an SAE trained that way expects it.
        if (self.module.cfg.metadata.model_from_pretrained_kwargs or {}).get("center_writing_weights"):
            residuals = residuals - residuals.mean(-1, keepdim=True)
        return residuals.to(self.module.W_dec)


def load_sae(source: Any, sae_id: str | None = None, layer: int | None = None) -> ResidualSAE:
    """An SAE from a folder, a Hub repository, an sae-lens release, or an sae-lens object.

    `sae_id` is the id in a release, or the subfolder of a repository or folder; `source` may also be the pair.
    `{layer}` in it is filled with `layer`. A `layer` other than the one that the SAE's hook name gives is an error.
    """
    if isinstance(source, tuple):
        source, sae_id = source
    if isinstance(source, ResidualSAE):
        sae = source
    else:
        if sae_id and "{layer}" in sae_id:
            if layer is None:
                raise ValueError(f"the SAE id {sae_id} needs a layer; give one")
            sae_id = sae_id.replace("{layer}", str(layer))
        by_name = isinstance(source, str | os.PathLike)
        module, name = _fetch(os.fspath(source), sae_id) if by_name else (source, type(source).__name__)
        sae = ResidualSAE(module, name, layer_of_hook(module.cfg.metadata.hook_name, layer))
    if layer is not None and layer != sae.layer:
        raise ValueError(f"layer={layer}, but the SAE {sae.name} reads layer {sae.layer}; leave the layer out")
    return sae


class LayerSAEs:
    """A model's SAEs by layer: some that `load_sae` takes, a folder of them, or one source and an id with `{layer}`."""

    def __init__(self, sources: Any = None, sae_id: str | None = None) -> None:
        sources = [] if sources is None else sources if isinstance(sources, list) else [sources]
        self.template = (sources[0], sae_id) if len(sources) == 1 and "{layer}" in (sae_id or "") else None
        sources = [] if self.template else [part for source in sources for part in _subfolders(source, sae_id)]
        self.loaded = {sae.layer: sae for sae in (load_sae(source, sae_id) for source in sources)}
        if len(self.loaded) < len(sources):
            raise ValueError("two of the SAEs read the same layer; give one for each layer")
        self.fingerprints: dict[int, str] = {}

    def __bool__(self) -> bool:
        return bool(self.template or self.loaded)

    def __str__(self) -> str:
        return "/".join(map(str, self.template)) if self.template else ", ".join(s.name for s in self.loaded.values())

    @property
    def layers(self) -> list[int] | None:
        """None if there is one for every layer."""
        return None if self.template else sorted(self.loaded)

    def at(self, layer: int, model: Any) -> ResidualSAE:
        if layer not in self.loaded:
            if not self.template:
                raise ValueError(f"no SAE reads layer {layer}; use one of {self.layers}, or train one for it")
            self.loaded[layer] = load_sae(*self.template, layer)
        self.loaded[layer].check_fits(model)
        return self.loaded[layer]

    def fingerprint(self, layer: int, model: Any) -> str:
        if layer not in self.fingerprints:
            module = self.at(layer, model).module
            self.fingerprints[layer] = f"{fingerprint(module)} {sorted(module.cfg.to_dict().items())}"
        return self.fingerprints[layer]


def _subfolders(source: Any, sae_id: str | None) -> list[Any]:
    if sae_id or not isinstance(source, str | os.PathLike):
        return [source]
    configs = (*Path(source).glob("cfg.json"), *Path(source).glob("[!.]*/cfg.json"))
    return sorted(path.parent for path in configs) or [source]


def layer_of_hook(hook_name: str | None, fallback: int | None = None) -> int:
    """The block whose output an SAE reads."""
    if not hook_name and fallback is not None:
        return fallback
    match = re.fullmatch(r"(?:.*\.)?(?:blocks|layers|h)\.(\d+)(?:\.hook_resid_(pre|post)|\.output)?", hook_name or "")
    if not match or (layer := int(match[1]) - (match[2] == "pre")) < 0:
        raise ValueError(
            f"the SAE reads {hook_name!r}, which is no block's output; use one on blocks.N.hook_resid_post"
        )
    return layer


def _fetch(source: str, sae_id: str | None) -> tuple[Any, str]:
    loader = require("sae_lens", "sae").SAE
    suffix = f"/{sae_id}" if sae_id else ""
    if Path(source).exists():
        folder, name = Path(source + suffix), Path(source).resolve().name + suffix
    elif sae_id:
        return loader.from_pretrained(source, sae_id), source + suffix
    elif is_hub_id(source):
        folder, name = Path(snapshot_download(source, allow_patterns=["cfg.json", "sae_weights.safetensors"])), source
    else:
        raise FileNotFoundError(f"no such folder: {source}; for an sae-lens release, give the SAE's id too (--sae_id)")
    if not (folder / "cfg.json").is_file():
        raise FileNotFoundError(f"{name} has no cfg.json; give an SAE saved by sae-lens, or its subfolder (--sae_id)")
    return loader.load_from_disk(folder), name
