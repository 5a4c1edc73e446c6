"""What the benchmark searches (Table 3 of the paper), and the paper's three models with their SAEs (Table 2)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from transformers import PreTrainedModel

from acros_common.json_types import JsonObject
from langfir.activations.layers import find_block, percentile_layer, width_of
from langfir.methods import OVERWRITING, UNSTEERED, WITH_SAE, Setting
from langfir.methods.table import CLAMP

LARGEST_VALUE = 1e30


@dataclass(frozen=True)
class Grid:
    """The values to try for each hyperparameter. A method tries every combination of those that it has.

    Attributes:
        depths: where to steer, as shares of the model's depth.
        layers: if given, replaces `depths`.
        scales: the vector's length, as shares of the residuals' spread about their mean, since the paper's scales suit
            its own models alone.
        absolute_scales: if given, replaces `scales` with lengths.
        zhong_scales, zhong_dimensions: the factor on the values that Zhong's methods write, and how many they write.
        anchor_depths: where Zhong's monolingual method has its anchor layer, as shares of the model's depth.
        pca_components: how many principal components PCA keeps.
        thresholds, top_ks: LangFIR's tau, and how many features it keeps.
        clamp_depths, clamp_strengths: where our clamp begins, as shares of the model's depth, and its strength.

    Example:
        >>> run_benchmark(experiment, ["diffmean"], Grid(layers=(12, 16), scales=(0.5, 1.0)))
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
    clamp_depths: Sequence[float] = (0.15, 0.4, 0.65)
    clamp_strengths: Sequence[float] = (0.75, 1.0, 1.25, 1.5)

    def __post_init__(self) -> None:
        _check_shares("depths", self.depths)
        _check_positive("scales", self.scales)
        if self.absolute_scales:
            _check_positive("absolute_scales", self.absolute_scales)
        _check_positive("zhong_scales", self.zhong_scales)
        _check_positive("zhong_dimensions", self.zhong_dimensions)
        _check_shares("anchor_depths", self.anchor_depths)
        _check_positive("pca_components", self.pca_components)
        _check_shares("thresholds", self.thresholds)
        _check_positive("top_ks", self.top_ks)
        _check_shares("clamp_depths", self.clamp_depths)
        _check_positive("clamp_strengths", self.clamp_strengths)

    def layers_of(self, model: PreTrainedModel, sae_layers: Sequence[int] | None = None) -> list[int]:
        """Return the grid's layers in `model`, in order.

        With `sae_layers`, only those that are among them. If no depth falls on one, `sae_layers` themselves.
        """
        chosen = set(self.layers) or {percentile_layer(model, depth) for depth in self.depths}
        layers = sorted(chosen)
        for layer in layers:
            find_block(model, layer)
        if sae_layers is None:
            return layers
        with_sae = [layer for layer in layers if layer in sae_layers]
        if self.layers and not with_sae:
            raise ValueError(f"none of the layers {layers} has an SAE; add one of {list(sae_layers)}")
        return with_sae or list(sae_layers)

    def settings(self, method: str, model: PreTrainedModel, sae_layers: Sequence[int] | None = None) -> list[Setting]:
        """Return each distinct setting of `method` to try. `sae_layers` limits only a method that needs an SAE."""
        if method in UNSTEERED:
            return [Setting(method)]
        axes = self._axes(method, model, sae_layers)
        combinations = dict.fromkeys(itertools.product(*axes.values()))
        return [Setting(method, **dict(zip(axes, values, strict=True))) for values in combinations]

    def _axes(self, method: str, model: PreTrainedModel, sae_layers: Sequence[int] | None) -> JsonObject:
        """Return the values to try for each field of `Setting` that `method` uses."""
        if method == CLAMP:
            first_layers = [percentile_layer(model, depth) for depth in self.clamp_depths]
            return {"layer": first_layers, "scale": self.clamp_strengths}
        axes: JsonObject = {"layer": self.layers_of(model, sae_layers if method in WITH_SAE else None)}
        if method in OVERWRITING:
            axes["scale"] = self.zhong_scales
            axes["top_k"] = [min(count, width_of(model)) for count in self.zhong_dimensions]
        else:
            axes["scale"] = self.absolute_scales or self.scales
            axes["relative"] = [not self.absolute_scales]
        if method == "zhong-mono":
            axes["anchor"] = [percentile_layer(model, depth) for depth in self.anchor_depths]
        elif method == "pca":
            axes["top_k"] = self.pca_components
        elif method == "langfir":
            axes["threshold"] = self.thresholds
            axes["top_k"] = self.top_ks
        return axes


def _check_positive(name: str, values: Sequence[float]) -> None:
    if not values or not all(0 < value <= LARGEST_VALUE for value in values):
        raise ValueError(f"{name}={list(values)}; use numbers above 0")


def _check_shares(name: str, values: Sequence[float]) -> None:
    if not values or not all(0 < value <= 1 for value in values):
        raise ValueError(f"{name}={list(values)}; use numbers above 0, up to 1")


GRIDS = {
    "paper": Grid(),
    "coarse": Grid(
        depths=(0.6, 0.7),
        scales=(0.5, 0.75, 1.05),
        zhong_scales=(0.2, 0.6, 1.0),
        zhong_dimensions=(200,),
        anchor_depths=(0.5,),
        pca_components=(8,),
        thresholds=(0.8,),
        top_ks=(100,),
        clamp_depths=(0.15, 0.4),
        clamp_strengths=(0.75, 1.0, 1.25),
    ),
}


class ModelPreset(NamedTuple):
    """A model's Hub id, its sae-lens release, the id of each layer's SAE in that, and the vector lengths to try."""

    model: str
    sae: str
    sae_id: str
    absolute_scales: Sequence[float]


GEMMA_SAE_ID = "layer_{layer}_width_16k_l0_small"
GEMMA_SCALES = (0.1, 1, 10, 100, 1000, 10_000, 100_000)

PRESETS = {
    "gemma-3-1b": ModelPreset(
        model="google/gemma-3-1b-pt",
        sae="gemma-scope-2-1b-pt-res-all",
        sae_id=GEMMA_SAE_ID,
        absolute_scales=GEMMA_SCALES,
    ),
    "gemma-3-4b": ModelPreset(
        model="google/gemma-3-4b-pt",
        sae="gemma-scope-2-4b-pt-res-all",
        sae_id=GEMMA_SAE_ID,
        absolute_scales=GEMMA_SCALES,
    ),
    "llama-3.1-8b": ModelPreset(
        model="meta-llama/Llama-3.1-8B",
        sae="llama_scope_lxr_8x",
        sae_id="l{layer}r_8x",
        absolute_scales=(0.1, 0.5, 1, 2.5, 5, 10),
    ),
}
