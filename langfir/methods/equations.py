"""LangFIR (sections 4 and 6.1 of the paper): the SAE features that a language uses and random tokens do not.

Shapes: S sentences, D width, F features.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from langfir.sae import ResidualSAE
from langfir.vector import Feature


class NoDirection(ValueError):
    """A method found nothing to steer with, at this setting and for this language."""


def langfir_direction(
    target: Tensor, random: Tensor, sae: ResidualSAE, threshold: float, top_k: int, filtered: bool = True
) -> tuple[Tensor, tuple[Feature, ...]]:
    """Return the paper's direction (D,) and the features in it.

    Args:
        target, random: the mean residual of each sentence, and of each random-token sequence: (S,D).
        threshold: tau, the share of samples in which a frequent feature is active.
        top_k: the most features in the direction.
        filtered: whether the features of random tokens are removed. Keeping them is the paper's ablation.
    """
    target_latents = sae.encode(target)  # Equation 1
    random_latents = sae.encode(random) if filtered else torch.zeros_like(target_latents)
    features = specific_features(target_latents, random_latents, threshold)  # Equation 2
    strongest = features[:top_k]  # Equation 3
    return decode_features(strongest, sae), strongest  # Equation 4


def activation_frequency(latents: Tensor) -> Tensor:
    """Equation 2: return the share of the samples (S,F) in which each feature is active, (F,)."""
    return (latents > 0).double().mean(0)


def frequent(latents: Tensor, threshold: float) -> Tensor:
    """Return which features (F,) are active in a share `threshold` of the samples (S,F), or more."""
    return activation_frequency(latents) >= threshold - 1e-9  # 8 of 10 must count as 0.8, whatever the rounding.


def is_specific(target: Tensor, random: Tensor, threshold: float) -> Tensor:
    """Return which features (F,) are frequent in the `target` latents (S,F), but not in the `random` ones."""
    return frequent(target, threshold) & ~frequent(random, threshold)


def specific_features(target: Tensor, random: Tensor, threshold: float) -> tuple[Feature, ...]:
    """Return the features that `is_specific` marks, strongest first."""
    specific = is_specific(target, random, threshold).nonzero()[:, 0].tolist()
    if not specific:
        cause = f"none is active in {threshold:.0%} of the sentences"
        if frequent(target, threshold).any():
            cause = f"random tokens activate all that are active in {threshold:.0%} of the sentences"
        raise NoDirection(f"no feature survives: {cause}; try a lower threshold, an SAE of a later layer, or no SAE")

    frequency = activation_frequency(target).tolist()
    random_frequency = activation_frequency(random).tolist()
    mean_activation = target.mean(0).tolist()
    features = [Feature(index, frequency[index], random_frequency[index], mean_activation[index]) for index in specific]
    return tuple(sorted(features, key=lambda feature: -feature.mean_activation))


def decode_features(features: Sequence[Feature], sae: ResidualSAE) -> Tensor:
    """Equation 4: return the features' decoder rows, summed by their mean activations, (D,)."""
    strengths = torch.tensor([feature.mean_activation for feature in features])
    return strengths @ sae.directions([feature.index for feature in features])
