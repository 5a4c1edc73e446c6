"""The one table of steering methods, and a `Setting`: one of them with its hyperparameters.

A row says what a method contrasts, and how it finds its direction. The mathematics is in `equations` and `baselines`.

Shapes: S sentences, D width.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from torch import Tensor
from transformers import PreTrainedModel

from acros_common.json_types import JsonObject
from langfir.activations.layers import layer_at
from langfir.activations.store import SOURCE, TARGET, TextSet
from langfir.methods import baselines
from langfir.methods.equations import langfir_direction
from langfir.sae import ResidualSAE
from langfir.vector import Feature

DEFAULT_ANCHOR_DEPTH = 0.5


@dataclass(frozen=True)
class MethodInputs:
    """What a method makes its direction from. `Setting` describes the hyperparameters."""

    target: Tensor  # (S,D), each sentence's mean residual
    contrast: Tensor  # (S,D), the same for what the method contrasts them with
    given_sae: ResidualSAE | None
    top_k: int
    threshold: float
    filtered: bool

    @property
    def sae(self) -> ResidualSAE:
        if self.given_sae is None:
            raise ValueError("this method needs an SAE; give one, or train one with `langfir train-sae`")
        return self.given_sae


class Direction(NamedTuple):
    """A direction (D,) of any length, and the SAE features that it is made of."""

    values: Tensor
    features: tuple[Feature, ...] = ()


@dataclass(frozen=True)
class SteeringMethod:
    """A row of the table.

    Attributes:
        contrast: "random" tokens, "source" sentences, the same sentences at an "anchor" layer, or "none".
        top_k: the default number of features, components or dimensions, if the method keeps some.
        operator: how its vector is applied; see `SteeringVector`. To "overwrite" is to write the last layer's values.
    """

    find_direction: Callable[[MethodInputs], Direction]
    contrast: Literal["random", "source", "anchor", "none"]
    needs_sae: bool = False
    top_k: int = 0
    operator: Literal["add", "gate", "overwrite"] = "add"


def _langfir(given: MethodInputs) -> Direction:
    found = langfir_direction(given.target, given.contrast, given.sae, given.threshold, given.top_k, given.filtered)
    return Direction(*found)


def _mean_difference(given: MethodInputs) -> Direction:
    return Direction(baselines.diffmean(given.target, given.contrast))


def _latent_mean_difference(given: MethodInputs) -> Direction:
    return Direction(baselines.sae_diffmean(given.target, given.contrast, given.sae))


def _pca(given: MethodInputs) -> Direction:
    return Direction(baselines.pca(given.target, given.top_k))


def _lda(given: MethodInputs) -> Direction:
    return Direction(baselines.lda(given.target, given.contrast))


def _zhong(given: MethodInputs) -> Direction:
    return Direction(baselines.zhong(given.target, given.contrast, given.top_k))


STEERING_METHODS = {
    "langfir": SteeringMethod(_langfir, contrast="random", needs_sae=True, top_k=100),
    "sae-free": SteeringMethod(_mean_difference, contrast="random"),
    "pca": SteeringMethod(_pca, contrast="none", top_k=8),
    "zhong-mono": SteeringMethod(_zhong, contrast="anchor", top_k=200, operator="overwrite"),
    "diffmean": SteeringMethod(_mean_difference, contrast="source"),
    "gated-diffmean": SteeringMethod(_mean_difference, contrast="source", needs_sae=True, operator="gate"),
    "sae-diffmean": SteeringMethod(_latent_mean_difference, contrast="source", needs_sae=True),
    "lda": SteeringMethod(_lda, contrast="source"),
    "zhong-parallel": SteeringMethod(_zhong, contrast="source", top_k=200, operator="overwrite"),
}

#: The benchmark's two controls, which make no vector.
UNSTEERED = ("none", "prompt")
#: Ours. It edits many layers, and `langfir.discovery` fits it.
CLAMP = "clamp"
METHODS = (*UNSTEERED, *STEERING_METHODS, CLAMP)
#: The methods that are in neither the paper nor its baselines.
OURS = ("sae-free", CLAMP)
WITH_PARALLEL_TEXT = tuple(name for name, method in STEERING_METHODS.items() if method.contrast == "source")
WITH_SAE = tuple(name for name, method in STEERING_METHODS.items() if method.needs_sae)
OVERWRITING = tuple(name for name, method in STEERING_METHODS.items() if method.operator == "overwrite")


class NeededActivations(NamedTuple):
    """Each is a set of texts, and the layer at which it is read."""

    steered: tuple[TextSet, int]  # gives the vector its scale
    target: tuple[TextSet, int]  # with `contrast`, gives it its direction
    contrast: tuple[TextSet, int]


@dataclass(frozen=True)
class Setting:
    """A method and its hyperparameters.

    Attributes:
        method: one of `langfir.methods.METHODS`.
        layer: the block whose output is steered. A clamp edits that block and all later ones.
        scale: the added vector's length; with `relative`, as a share of the residuals' spread about their mean. For
            Zhong's methods, the factor on the values that they write. For a clamp, its strength.
        top_k: LangFIR's features, PCA's components or Zhong's dimensions.
        threshold, filtered: LangFIR's tau, and whether the features of random tokens are removed.
        anchor: the layer that Zhong's monolingual method compares with the last; by default the middle one.
        sentences: use only the first so many.
        seed, random_length: of the random tokens; their length is a multiple of the sentences'.
    """

    method: str
    layer: int = 0
    scale: float = 1.0
    relative: bool = False
    top_k: int | None = None
    threshold: float = 0.8
    filtered: bool = True
    anchor: int | None = None
    sentences: int | None = None
    seed: int = 0
    random_length: float = 1.0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method={self.method!r}; use one of {', '.join(METHODS)}")
        if not 0 < self.threshold <= 1:
            raise ValueError(f"threshold={self.threshold}; use a share above 0, up to 1")
        for name in ("scale", "top_k", "sentences", "random_length"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"{name}={value}; use a positive number")

    def changes(self) -> JsonObject:
        """Return the layer, the scale, and the other hyperparameters that are not at their defaults."""
        if self.method in UNSTEERED:
            return {}
        changes = {"layer": self.layer, "scale": self.scale}
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name != "method" and value != field.default:
                changes[field.name] = value
        return changes

    def needs(self, model: PreTrainedModel) -> NeededActivations:
        """Return the activations of `model` that this setting's vector is made from."""
        method = STEERING_METHODS[self.method]
        layer = layer_at(model, 1.0) if method.operator == "overwrite" else self.layer
        anchor = layer_at(model, DEFAULT_ANCHOR_DEPTH) if self.anchor is None else self.anchor
        contrasts = {
            "random": (TextSet("random", self.seed, self.random_length), layer),
            "source": (SOURCE, layer),
            "anchor": (TARGET, anchor),
            "none": (TARGET, layer),
        }
        return NeededActivations((TARGET, self.layer), (TARGET, layer), contrasts[method.contrast])
