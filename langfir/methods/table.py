"""Every steering method behind one call: a `Setting` in, a `SteeringVector` out."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import Tensor

from acros_common.data import read_texts
from langfir.activations.layers import find_block, identity_of, layer_at
from langfir.activations.store import SOURCE, TARGET, Readings, Texts
from langfir.methods import baselines
from langfir.methods.equations import NoDirection, decode_features, specific_features
from langfir.sae.loading import ResidualSAE, load_sae
from langfir.vector.steering_vector import Feature, SteeringVector

UNSTEERED = ("none", "prompt")
MONOLINGUAL = ("langfir", "sae-free", "pca", "zhong-mono")
PARALLEL = ("diffmean", "gated-diffmean", "sae-diffmean", "lda", "zhong-parallel")
METHODS = (*UNSTEERED, *MONOLINGUAL, *PARALLEL)
WITH_SAE = ("langfir", "gated-diffmean", "sae-diffmean")
OVERWRITING = ("zhong-mono", "zhong-parallel")
DEFAULT_TOP_K = {"langfir": 100, "pca": 8, "zhong-mono": 200, "zhong-parallel": 200}


@dataclass(frozen=True)
class Setting:
    """A method and its hyperparameters.

    Attributes:
        scale: the added vector's length; with `relative`, as a share of the residuals' spread about their mean. For
            Zhong's methods, the factor on the values that they write.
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
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise ValueError(f"{name}={value}; use a positive number")

    def changes(self) -> dict[str, Any]:
        """The hyperparameters, less those left at their defaults."""
        given = {name: value for name, value in asdict(self).items() if value != getattr(Setting, name, self.method)}
        return {} if self.method in UNSTEERED else {"layer": self.layer, "scale": self.scale, **given}

    def needs(self, model: Any) -> list[tuple[Texts, int]]:
        """The target's activations at the steered layer, then those that the direction is made from."""
        own, last = (TARGET, self.layer), layer_at(model, 1.0)
        if self.method == "zhong-mono":
            return [own, (TARGET, last), (TARGET, layer_at(model, 0.5) if self.anchor is None else self.anchor)]
        if self.method == "zhong-parallel":
            return [own, (TARGET, last), (SOURCE, last)]
        random = Texts("random", self.seed, self.random_length)
        contrast = SOURCE if self.method in PARALLEL else TARGET if self.method == "pca" else random
        return [own, own, (contrast, self.layer)]


def make_vector(
    model: Any,
    tokenizer: Any,
    sentences: Iterable[str],
    language: str,
    setting: Setting,
    *,
    source: Iterable[str] | None = None,
    sae: Any = None,
) -> SteeringVector:
    """The vector of any steering method. `source` is the sentences in English, for the parallel methods."""
    if setting.method in UNSTEERED:
        raise ValueError(f"{setting.method} makes no vector; use one of {', '.join((*MONOLINGUAL, *PARALLEL))}")
    if setting.method not in WITH_SAE:
        sae = None
    elif sae is None:
        raise ValueError(f"{setting.method} needs an SAE; give one, or train one with `langfir train-sae`")
    else:
        sae = load_sae(sae, layer=setting.layer)
        sae.check_fits(model)
    find_block(model, setting.layer)
    readings = Readings(model, tokenizer, list(read_texts(sentences)), [] if source is None else [*read_texts(source)])
    return replace(vector_from(readings, language, setting, sae), **identity_of(model))


def vector_from(readings: Readings, language: str, setting: Setting, sae: ResidualSAE | None) -> SteeringVector:
    method, needs = setting.method, setting.needs(readings.model)
    readings.prepare(needs)
    own, first, second = (readings.at(*need) for need in needs)
    direction, features = _direction(setting, first.means[: setting.sentences], second.means[: setting.sentences], sae)
    if not direction.any():
        raise NoDirection(f"{method} finds no direction for {language} at layer {setting.layer}; try another layer")
    unit = direction.norm().item() if method in OVERWRITING else own.spread.item() if setting.relative else 1.0
    gate = baselines.source_gate(first.tokens, second.tokens, sae) if sae and method == "gated-diffmean" else None
    return SteeringVector(
        direction,
        setting.layer,
        setting.scale * unit,
        language,
        method,
        residual_norm=own.norm.item(),
        sae=sae.name if sae else None,
        features=features,
        settings={"sentences": len(first.means), **setting.changes()},
        operator="overwrite" if method in OVERWRITING else "add" if gate is None else "gate",
        gate=gate,
    )


def _direction(setting: Setting, target: Tensor, contrast: Tensor, sae: Any) -> tuple[Tensor, tuple[Feature, ...]]:
    top_k = setting.top_k or DEFAULT_TOP_K.get(setting.method, 0)
    match setting.method:
        case "langfir":
            chance = sae.encode(contrast) * setting.filtered
            features = specific_features(sae.encode(target), chance, setting.threshold)[:top_k]
            return decode_features(features, sae), features
        case "pca":
            return baselines.pca(target, top_k), ()
        case "lda":
            return baselines.lda(target, contrast), ()
        case "sae-diffmean":
            return baselines.sae_diffmean(target, contrast, sae), ()
        case "zhong-mono" | "zhong-parallel":
            return baselines.zhong(target, contrast, top_k), ()
    return baselines.diffmean(target, contrast), ()
