"""The search space (Table 3 of the paper), and its three pairs of a model and SAEs (Table 2)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from langfir.activations.layers import find_block, layer_at, width_of
from langfir.methods import OVERWRITING, UNSTEERED, WITH_SAE, Setting


@dataclass(frozen=True)
class Grid:
    """`depths` and `anchor_depths` are shares of the model's depth, and `layers` replaces `depths`.

    The paper's scales suit its own models alone, so `scales` are shares of the residuals' spread about their mean.
    `absolute_scales` replaces them with lengths.
    """

    depths: Sequence[float] = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
    layers: Sequence[int] = ()
    scales: Sequence[float] = (0.1, 0.3, 0.5, 0.75, 1.05, 1.5)
    absolute_scales: Sequence[float] = ()
    zhong_scales: Sequence[float] = (0.2, 0.6, 1.0, 1.4, 1.8, 2.0)
    zhong_dimensions: Sequence[int] = (200, 400, 600)
    anchor_depths: Sequence[float] = (0.375, 0.5, 0.625)
    pca_components: Sequence[int] = (1, 4, 8, 16, 32)
    thresholds: Sequence[float] = (0.8, 0.9, 1.0)
    top_ks: Sequence[int] = (1, 2, 100)

    def __post_init__(self) -> None:
        for name in (item.name for item in fields(self) if item.name != "layers"):
            values, highest = getattr(self, name), 1 if name.endswith(("depths", "thresholds")) else 1e30
            if not all(0 < value <= highest for value in values) or not (values or name == "absolute_scales"):
                raise ValueError(f"{name}={list(values)}; use numbers above 0{', up to 1' * (highest == 1)}")

    def layers_of(self, model: Any, sae_layers: Sequence[int] | None = None) -> list[int]:
        """Those of the grid's layers that are among `sae_layers`, if given; if none is, `sae_layers` themselves."""
        layers = sorted(set(self.layers) or {layer_at(model, depth) for depth in self.depths})
        for layer in layers:
            find_block(model, layer)
        return layers if sae_layers is None else [layer for layer in layers if layer in sae_layers] or [*sae_layers]

    def settings(self, method: str, model: Any, sae_layers: Sequence[int] | None = None) -> list[Setting]:
        if method in UNSTEERED:
            return [Setting(method)]
        axes: dict[str, Sequence[Any]] = {"layer": self.layers_of(model, sae_layers if method in WITH_SAE else None)}
        if method in OVERWRITING:
            axes |= {"scale": self.zhong_scales, "top_k": [min(k, width_of(model)) for k in self.zhong_dimensions]}
        else:
            axes |= {"scale": self.absolute_scales or self.scales, "relative": [not self.absolute_scales]}
        own_axes: dict[str, dict[str, Sequence[Any]]] = {
            "zhong-mono": {"anchor": [layer_at(model, depth) for depth in self.anchor_depths]},
            "pca": {"top_k": self.pca_components},
            "langfir": {"threshold": self.thresholds, "top_k": self.top_ks},
        }
        axes |= own_axes.get(method, {})
        points = dict.fromkeys(itertools.product(*axes.values()))
        return [Setting(method, **dict(zip(axes, point, strict=True))) for point in points]


GRIDS = {
    "paper": Grid(),
    "coarse": Grid((0.6, 0.7), (), (0.5, 0.75, 1.05), (), (0.2, 0.6, 1.0), (200,), (0.5,), (8,), (0.8,), (100,)),
}


class Preset(NamedTuple):
    model: str
    sae: str
    sae_id: str
    absolute_scales: Sequence[float]


_GEMMA = "layer_{layer}_width_16k_l0_small", (0.1, 1, 10, 100, 1000, 10_000, 100_000)
PRESETS = {
    "gemma-3-1b": Preset("google/gemma-3-1b-pt", "gemma-scope-2-1b-pt-res-all", *_GEMMA),
    "gemma-3-4b": Preset("google/gemma-3-4b-pt", "gemma-scope-2-4b-pt-res-all", *_GEMMA),
    "llama-3.1-8b": Preset("meta-llama/Llama-3.1-8B", "llama_scope_lxr_8x", "l{layer}r_8x", (0.1, 0.5, 1, 2.5, 5, 10)),
}
