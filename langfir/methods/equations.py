"""LangFIR's equations (section 4 of the paper).

Shapes: S sentences, D width, F features.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from langfir.sae.loading import ResidualSAE
from langfir.vector.steering_vector import Feature


class NoDirection(ValueError):
    """A method found nothing to steer with, at this setting and for this language."""


def decode_features(features: Sequence[Feature], sae: ResidualSAE) -> Tensor:
    """Equation 4: (D,)."""
    strengths = torch.tensor([feature.mean_activation for feature in features])
    return strengths @ sae.directions([feature.index for feature in features])


def frequent(encoding: Tensor, threshold: float) -> Tensor:
    """Which features (F,) are active in a share `threshold` of the samples (S,F)."""
    return (encoding > 0).double().mean(0) >= threshold - 1e-9


def specific_features(own: Tensor, chance: Tensor, threshold: float) -> tuple[Feature, ...]:
    """Equations 2 and 3, on two encodings (S,F): features frequent in the language but not at random, by strength."""
    frequency, random_frequency = ((encoding > 0).double().mean(0) for encoding in (own, chance))
    consistent, agnostic = frequent(own, threshold), frequent(chance, threshold)
    strength = own.mean(0)
    features = [
        Feature(index, frequency[index].item(), random_frequency[index].item(), strength[index].item())
        for index in (consistent & ~agnostic).nonzero()[:, 0].tolist()
    ]
    if not features:
        raise NoDirection(
            f"no feature survives: {int(consistent.sum())} are active in {threshold:.0%} of the sentences, and random "
            "tokens activate them all too; try a lower threshold, an SAE of a later layer, or no SAE"
        )
    return tuple(sorted(features, key=lambda feature: -feature.mean_activation))
