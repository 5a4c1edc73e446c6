"""LangFIR (sections 4 and 6.1 of the paper), and its form for models without an SAE.

Shapes: S sentences, D width, F features.
"""

import itertools
import random
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from torch import Tensor

from acros_common.data import read_texts
from acros_common.languages import language_code
from langfir.activations.layers import identity_of, layer_at
from langfir.activations.residuals import Residuals, promoted_tokens, random_sequences, read_residuals, tokenize
from langfir.discovery import calibration
from langfir.methods.equations import decode_features, specific_features
from langfir.sae.loading import ResidualSAE, load_sae
from langfir.vector.steering_vector import Feature, SteeringVector

LEAST_TO_CALIBRATE = 10
HELD_OUT_SHARE = 0.2
WEAK_SCORE = 0.25


def discover(
    model: Any,
    tokenizer: Any,
    sentences: Iterable[str],
    language: str,
    sae: Any = None,
    layer: int | None = None,
    scale: float | None = None,
    *,
    relative_scale: float | None = None,
    sae_id: str | None = None,
    contrast: Iterable[str] | None = None,
    threshold: float = 0.8,
    top_k: int = 100,
    max_sentences: int = 100,
    seed: int = 0,
    revision: str | None = None,
    progress: bool = True,
) -> SteeringVector:
    """Make a vector that steers `model` into the language of `sentences`.

    Args:
        sentences: anything that `acros.read_texts` takes. The first `max_sentences` are used.
        sae, sae_id: anything that `load_sae` takes; the layer is then the SAE's. With no SAE, the direction is the
            sentences' mean residual less that of random tokens.
        contrast: sentences of the language to steer away from, in place of random tokens. This is the DiffMean
            baseline, and takes no SAE.
        layer, scale: what is not given is chosen on a held-out fifth of the sentences.
        relative_scale: instead of `scale`, a share of the median residual norm; 0.3 to 0.6 is usual.
        threshold: tau, the share of samples in which a feature must be active.
        top_k: the most features in the direction.
        revision: the model's, for the record. By default it is read from the Hub cache.
    """
    language = language_code(language)
    if scale is not None and relative_scale is not None:
        raise ValueError("scale and relative_scale are both given; give one")
    if not 0 < threshold <= 1 or top_k < 1 or max_sentences < 1:
        raise ValueError(
            f"threshold={threshold}, top_k={top_k}, max_sentences={max_sentences}; use a share up to 1 and two counts"
        )
    texts = list(itertools.islice(read_texts(sentences), max_sentences))
    others = None if contrast is None else list(itertools.islice(read_texts(contrast), len(texts)))
    if sae is not None:
        if others:
            raise ValueError("sae and contrast are both given; LangFIR contrasts with random tokens, so give one")
        sae = load_sae(sae, sae_id, layer)
        sae.check_fits(model)
        layer = sae.layer
    free_scale = scale is None and relative_scale is None
    calibrate = layer is None or free_scale
    if calibrate and len(texts) < LEAST_TO_CALIBRATE:
        raise ValueError(
            f"choosing a layer and scale takes {LEAST_TO_CALIBRATE} sentences or more, and there are {len(texts)}; "
            "give about 100, one a line, or set both"
        )

    random.Random(seed).shuffle(texts)
    layers = sorted({layer_at(model, depth) for depth in calibration.DEPTHS}) if layer is None else [layer]
    sequences = tokenize(model, tokenizer, texts)
    own = read_residuals(model, tokenizer, sequences, layers, "Reading sentences" if progress else None)
    noise = tokenize(model, tokenizer, others) if others else random_sequences(tokenizer, sequences, seed)
    chance = read_residuals(model, tokenizer, noise, layers, "Reading their contrast" if progress else None)
    settings: dict[str, Any] = {"sentences": len(texts), "seed": seed}
    if sae is not None:
        explained = sae.variance_explained(own[sae.layer].tokens)
        settings.update(threshold=threshold, top_k=top_k, variance_explained=round(explained, 4))

    def vectors_at(layer: int, count: int) -> list[SteeringVector]:
        """From the first `count` sentences, one for each scale in question."""
        direction, features = find_direction(own[layer].first(count), chance[layer].first(count), sae, threshold, top_k)
        norm = own[layer].median_norm()
        scales = [share * own[layer].median_spread() for share in calibration.SCALE_SHARES]
        scales = [scale] if scale is not None else scales if relative_scale is None else [relative_scale * norm]
        return [SteeringVector(direction, layer, s, language, residual_norm=norm, features=features) for s in scales]

    vector = vectors_at(layers[0], len(texts))[0]
    if calibrate:
        fit = round((1 - HELD_OUT_SHARE) * len(texts))
        candidates = [candidate for layer in layers for candidate in vectors_at(layer, fit)]
        best, table = calibration.choose(model, tokenizer, candidates, texts[:fit], texts[fit:], free_scale, progress)
        vector, settings["calibration"] = replace(vectors_at(best.layer, len(texts))[0], scale=best.scale), table
        if max(row["score"] for row in table if row["finalist"]) < WEAK_SCORE:
            warnings.warn(
                f"no layer and scale made this model write text like your {language} sentences; it may not know the "
                f"language well enough{', or try without the SAE' if sae else ''}",
                stacklevel=2,
            )
    identity: dict[str, Any] = identity_of(model) | ({"revision": revision} if revision else {})
    return replace(
        _with_promoted_tokens(model, tokenizer, vector, sae),
        method="langfir" if sae else "diffmean" if others else "sae-free",
        sae=None if sae is None else sae.name,
        settings=settings,
        **identity,
    )


def find_direction(
    own: Residuals, chance: Residuals, sae: ResidualSAE | None, threshold: float, top_k: int
) -> tuple[Tensor, tuple[Feature, ...]]:
    """The direction (D,) from a language's residuals and those of random tokens, and the features in it."""
    if sae is None:
        return own.means().mean(0) - chance.means().mean(0), ()
    features = specific_features(sae.encode(own.means()), sae.encode(chance.means()), threshold)[:top_k]
    return decode_features(features, sae), features


def _with_promoted_tokens(
    model: Any, tokenizer: Any, vector: SteeringVector, sae: ResidualSAE | None
) -> SteeringVector:
    directions = [vector.direction, *(sae.directions([f.index for f in vector.features]) if sae else ())]
    whole, *parts = promoted_tokens(model, tokenizer, directions)
    features = tuple(replace(feature, promotes=part) for feature, part in zip(vector.features, parts, strict=True))
    return replace(vector, promotes=whole, features=features)
